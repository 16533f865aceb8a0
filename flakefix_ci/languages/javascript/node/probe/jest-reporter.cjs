'use strict';
const { emit, fromRoot, describeError } = require('./trial.cjs');

const PATIENCE_MS = 2000;

module.exports = class Reporter {
  onTestResult(test, { testExecError }) {
    if (testExecError) emit('error', { file: fromRoot(test.path), error: describeError(testExecError) });
  }

  onRunComplete() {
    // A test that leaves a handle open would keep Jest waiting for ever.
    setTimeout(() => process.exit(), PATIENCE_MS).unref();
  }
};
