// Follows the tests of one realm, for any runner but Playwright.
'use strict';
const { plan, emit } = require('./trial.cjs');
const { impose } = require('./surroundings.cjs');
const state = require('./state.cjs');

const { bigint: nanoseconds } = process.hrtime; // fake timers replace it later

class Observer {
  constructor(global) {
    this.global = global;
    require('./hooks.cjs').install(global);
    this.surroundings = impose(global, plan.surroundings);
    this.lines = plan.watch.lines && require('./lines.cjs');
    this.system = require('./system.cjs');
    this.started = new Map();
    this.runs = new Map();
    this.runsLeft = plan.order?.filter((id) => id === plan.target).length;
  }

  /** Call it once a file has loaded, before its first hook. */
  loaded(api) {
    this.api = api;
    if (plan.watch.state) this.initial ??= state.snapshot(this.global);
  }

  start(test) {
    emit('start', { test });
    const earlier = this.runs.get(test) ?? 0;
    this.runs.set(test, earlier + 1);
    this.surroundings.beforeTest(earlier);
    this.system.beforeTest(earlier);
    if (plan.watch.writers.length) this.before = state.snapshot(this.global);
    if (test === plan.target && --this.runsLeft === 0) {
      if (plan.watch.state) this.undoLeaks();
      if (this.lines) this.lines.forget();
    }
    this.started.set(test, nanoseconds());
  }

  undoLeaks() {
    const leaks = [...state.leaks(this.initial, this.global, this.api), ...state.suspects(this.api)];
    emit('leaks', { leaks });
    for (const leak of leaks) if (plan.watch.restore.includes(leak.key)) leak.undo();
  }

  end(test, status, errors, task) {
    const seconds = Number(nanoseconds() - (this.started.get(test) ?? nanoseconds())) / 1e9;
    if (this.before && state.leaks(this.before, this.global).some(({ key }) => plan.watch.writers.includes(key))) {
      emit('writer', { test });
    }
    if (test === plan.target && this.runsLeft === 0) {
      if (plan.watch.uses) emit('uses', { uses: { ...this.surroundings.uses, ...this.system.uses } });
      if (this.lines) emit('lines', { lines: this.lines.take() });
    }
    emit('result', { test, status, seconds, errors, task });
  }
}

module.exports = { Observer };
