// Loaded by NODE_OPTIONS into every Node process of a trial. The project's command and configuration stay as they
// are, so the runner is reached through any wrapper, and no option of ours can clash with one of theirs.
'use strict';

require('./hooks.cjs').install(globalThis);
if (process.env._FLAKEFIX_PLAN) {
  const { plan, script } = require('./trial.cjs');
  const launch = process.env._FLAKEFIX_LAUNCH;
  if (launch && script(new RegExp(`/node_modules/@?${plan.runner}[/-]`))) {
    // How the package manager started the runner, for shortcut.py.
    delete process.env._FLAKEFIX_LAUNCH;
    const command = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
    require('node:fs').writeFileSync(launch, JSON.stringify({ command, cwd: process.cwd(), env: process.env }), { mode: 0o600 });
  }
  require(`./${plan.runner}.cjs`).boot();
}
