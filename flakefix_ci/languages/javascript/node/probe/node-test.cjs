// `node --test` starts a process for each file. There, our own module stands in for `node:test`.
'use strict';
const { spawnSync } = require('node:child_process');
const Module = require('node:module');
const { join } = require('node:path');
const { pathToFileURL } = require('node:url');
const { plan, emit, fromRoot, onRequire } = require('./trial.cjs');

const OURS = /^--(watch|test-concurrency|test-shard|test-rerun-failures|test-random\w*|experimental-test-coverage|test-coverage-\w+)(=|$)/;
const VALUED = /^--test-(concurrency|shard|rerun-failures)$/;

/** Node has read its options by now, so it starts again: one file at a time, and only the planned ones. */
function restart() {
  const { execArgv, argv } = process;
  const shared = /isolation[= ]none/.test(execArgv.join(' '));
  emit('session', { unsupported: shared ? 'all files in one process' : undefined });
  if (shared) process.exit(1);
  const options = execArgv.filter((word, index) => !OURS.test(word) && !VALUED.test(execArgv[index - 1]));
  const planned = plan.files?.map((file) => join(plan.root, file));
  const files = planned?.length && !/[*?[\]{}()!]/.test(planned.join('')) ? planned : argv.slice(1); // they are read as globs
  const env = { ...process.env, _FLAKEFIX_RESTARTED: '1' };
  process.on('SIGINT', () => {}); // the files' own clean-up must end first
  process.exit(spawnSync(process.execPath, [...options, '--test-concurrency=1', ...files], { stdio: 'inherit', env }).status ?? 1);
}

function enterFile(file) {
  delete process.env._FLAKEFIX_PLAN; // a process that a test starts is not ours
  emit('session', {});
  if (plan.files && !plan.files.includes(fromRoot(file))) process.exit(0);
  const api = require('./node-test-api.cjs');
  onRequire((request) => (request === 'node:test' ? api : undefined));
  const url = pathToFileURL(require.resolve('./node-test-api.mjs')).href;
  const resolve = `(name, context, next) => next(name === 'node:test' && context.parentURL !== ${JSON.stringify(url)} && !context.conditions.includes('require') ? ${JSON.stringify(url)} : name, context)`;
  Module.register(`data:text/javascript,${encodeURIComponent(`export const resolve = ${resolve};`)}`);
}

function boot() {
  if (process.env.NODE_TEST_CONTEXT) enterFile(process.argv[1]);
  else if (process.execArgv.includes('--test') && !process.env._FLAKEFIX_RESTARTED) restart();
}

module.exports = { boot };
