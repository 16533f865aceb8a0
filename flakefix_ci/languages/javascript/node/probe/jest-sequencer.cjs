'use strict';
const { chooseFiles } = require('./trial.cjs');

module.exports = class Sequencer {
  sort(tests) {
    return chooseFiles(tests, (test) => test.path);
  }

  // Shards hold different files, which share nothing. The failing test may be in any of them.
  shard(tests) {
    return tests;
  }

  cacheResults() {}
};
