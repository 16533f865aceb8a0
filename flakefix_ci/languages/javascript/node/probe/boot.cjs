// Loaded by NODE_OPTIONS into every Node process of a trial. The project's command and configuration stay as they
// are, so the runner is reached through any wrapper, and no option of ours can clash with one of theirs.
'use strict';

require('./hooks.cjs').install(globalThis);
if (process.env._FLAKEFIX_PLAN) {
  const { plan } = require('./trial.cjs');
  require(`./${plan.runner}.cjs`).boot();
}
