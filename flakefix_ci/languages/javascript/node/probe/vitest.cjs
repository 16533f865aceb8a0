// Adds our reporter to Vitest's arguments. The reporter changes the configuration once Vitest has resolved it.
'use strict';
const { dirname } = require('node:path');
const { script } = require('./trial.cjs');

function boot() {
  const program = script(/\/vitest\/vitest\.mjs$/);
  if (!program) return;
  if (process.env._FLAKEFIX_VITEST) {
    delete process.env._FLAKEFIX_PLAN; // a Vitest that a test starts is not ours
    return;
  }
  process.env._FLAKEFIX_VITEST = dirname(program);
  const words = process.argv.splice(2);
  if (['watch', 'dev'].includes(words[0])) words.shift(); // elsewhere it is a value, as in `--project dev`
  const given = words.filter((word) => !/^(--watch|-w|--run|--ui|--coverage(\.enabled)?(=.*)?)$/.test(word));
  const reporter = require.resolve('./vitest-reporter.mjs');
  process.argv.push(...given, '--run', '--coverage.enabled=false', '--reporter=default', `--reporter=${reporter}`);
}

module.exports = { boot };
