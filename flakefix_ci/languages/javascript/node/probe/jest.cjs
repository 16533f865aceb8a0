// Changes Jest's configuration once Jest has resolved it.
'use strict';
const { plan, emit, describeError, onRequire } = require('./trial.cjs');

const originalRunners = new Map();

function adapt({ globalConfig, configs, ...rest }) {
  delete process.env._FLAKEFIX_PLAN; // a Jest that a test starts is not ours
  emit('session', {});
  process.on('uncaughtExceptionMonitor', (error) => {
    if (!process.listenerCount('uncaughtException')) emit('error', { error: describeError(error) });
  });
  const shuffling = plan.shuffle === null ? { randomize: false } : { randomize: true, seed: plan.shuffle };
  return {
    ...rest,
    globalConfig: Object.freeze({
      ...globalConfig,
      ...shuffling,
      bail: 0,
      collectCoverage: false,
      maxWorkers: 1,
      runInBand: true,
      workerIdleMemoryLimit: undefined,
      passWithNoTests: true,
      watch: false,
      watchAll: false,
      watchman: false,
      testResultsProcessor: undefined,
      reporters: [['default', {}], [require.resolve('./jest-reporter.cjs'), {}]],
      testSequencer: require.resolve('./jest-sequencer.cjs'),
    }),
    configs: configs.map((config) => {
      originalRunners.set(config.id, config.testRunner);
      const testRunner = require.resolve('./jest-runner.cjs');
      return Object.freeze({ ...config, testRunner, cacheDirectory: plan.cache });
    }),
  };
}

function boot() {
  onRequire((request, exported) => {
    if (request !== 'jest-config') return undefined;
    const readConfigs = async (...values) => adapt(await exported.readConfigs(...values));
    return Object.create(exported, { readConfigs: { value: readConfigs } });
  });
}

module.exports = { boot, originalRunners };
