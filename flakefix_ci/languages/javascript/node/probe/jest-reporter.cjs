'use strict';
const { emit, fromRoot, describeError, endSoon } = require('./trial.cjs');

module.exports = class Reporter {
  onTestResult(test, { testExecError }) {
    if (testExecError) emit('error', { file: fromRoot(test.path), error: describeError(testExecError) });
  }

  onRunComplete() {
    endSoon();
  }
};
