// Stands in front of jest-circus for each test file, and listens to its events.
'use strict';
const { originalRunners } = require('./jest.cjs');
const { Observer } = require('./observer.cjs');
const { arrange, describeError, loading } = require('./trial.cjs');

const TREE = {
  children: (node) => node.children,
  title: (node) => node.name,
  copy: (test) => ({ ...test, errors: [], retryReasons: [] }),
};

/** Circus pairs what was thrown with an error that shows where the test or hook was declared. */
function failure(entry) {
  const [thrown, declared] = Array.isArray(entry) ? entry : [entry];
  return describeError(thrown?.stack || !declared ? thrown : { message: String(thrown), stack: declared.stack });
}

module.exports = function run(globalConfig, config, environment, runtime, file, ...rest) {
  const observer = new Observer(environment.global);
  const ownHandler = environment.handleTestEvent?.bind(environment);
  const ran = new Set();
  let ids, expect;

  function handle({ name, test, runtimeGlobals }, state) {
    if (name === 'setup') expect = runtimeGlobals?.expect;
    if (name === 'run_start') {
      loading(null);
      environment.global[Symbol.for('RETRY_TIMES')] = 0;
      state.describeRetryOptions &&= new WeakMap();
      ids = arrange(state.rootDescribeBlock, file, config.displayName?.name, TREE);
      const timers = environment.fakeTimersModern;
      observer.loaded({
        useFakeTimers: () => timers.useFakeTimers(),
        useRealTimers: () => [timers, environment.fakeTimers].forEach((each) => each.useRealTimers()),
        clearAllMocks: () => runtime.clearAllMocks(),
        resetAllMocks: () => runtime.resetAllMocks(),
        restoreAllMocks: () => runtime.restoreAllMocks(),
      });
    }
    const id = ids?.get(test);
    if (!id) return;
    if (name === 'test_start') {
      // Snapshots are numbered by call, so a second run would look for ones that were never written.
      if (ran.has(id)) expect?.getState().snapshotState?._counters?.clear();
      ran.add(id);
      observer.start(id);
    } else if (name === 'test_done') {
      const errors = [...test.errors, ...(expect?.getState().suppressedErrors ?? [])];
      observer.end(id, errors.length ? 'failed' : 'passed', errors.map(failure));
    } else if (name === 'test_skip' || name === 'test_todo') {
      observer.end(id, 'skipped', []);
    }
  }

  environment.handleTestEvent = (event, state) => {
    const pending = ownHandler?.(event, state);
    return pending?.then ? pending.then(() => handle(event, state)) : handle(event, state);
  };
  const circus = require(originalRunners.get(config.id));
  loading(file);
  return (circus.default ?? circus)(globalConfig, config, environment, runtime, file, ...rest).finally(() => loading(null));
};
