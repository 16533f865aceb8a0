// Stands in for `node:test`, which starts a test as soon as it is declared. This collects a file's declarations,
// and hands them on in the plan's order.
'use strict';
const { AsyncLocalStorage } = require('node:async_hooks');
const real = require('node:test');
const { Observer } = require('./observer.cjs');
const { emit, fromRoot, loading, describeError, arrange, namer } = require('./trial.cjs');

const TREE = { children: (node) => node.members, title: (node) => node.name, copy: (node) => ({ ...node }) };
const RUNNING = Symbol('what is declared inside a running test is a subtest, and belongs to that test');
const { setImmediate } = globalThis; // mock timers replace it later
const file = process.argv[1];
const observer = new Observer(globalThis);
const scope = new AsyncLocalStorage();
const name = namer(file);
const waiting = [];
const open = new Set();
let batch = null, listening = false, loaded = false;

loading(file);
process.on('uncaughtExceptionMonitor', (error) => loaded || emit('error', { file: fromRoot(file), error: describeError(error) }));
process.on('exit', () => {
  loading(null);
  settle();
  if (open.size) return; // it ended the process
  for (const { id, groups } of waiting) {
    const errors = groups.flatMap((group) => group.errors);
    observer.end(id, errors.length ? 'failed' : 'skipped', errors);
  }
});

function settle() {
  for (const run of open) {
    if (!run.context.signal.aborted) continue;
    open.delete(run);
    const { error } = run.context;
    const errors = error && !run.skipped ? [describeError(error.cause instanceof Object ? error.cause : run.inner ?? error)] : [];
    observer.end(run.id, errors.length ? 'failed' : run.skipped ? 'skipped' : 'passed', errors);
  }
}

/** The first of all `beforeEach` hooks. Subtests come here too. */
function begin(context) {
  settle();
  const index = waiting.findIndex((each) => each.name === context.name && !each.leftOut);
  const parent = [...open].find((run) => run.context.fullName && context.fullName.startsWith(`${run.context.fullName} > `));
  if (parent) context.signal.addEventListener('abort', () => (parent.inner ??= context.error?.cause));
  if (parent || index < 0) return;
  const run = { id: waiting.splice(index, 1)[0].id, context };
  for (const method of ['skip', 'todo']) {
    const mark = context[method].bind(context);
    context[method] = (...given) => ((run.skipped = true), mark(...given));
  }
  open.add(run);
  context.signal.addEventListener('abort', () => setImmediate(settle));
  observer.start(run.id);
}

const top = { errors: [] };

function listen() {
  if (listening) return;
  listening = true;
  real.beforeEach(begin);
}

function handOn(members, ids, groups) {
  return Promise.all(members.map((node) => {
    const leftOut = node.options.skip || node.options.todo;
    if (node.mode === 'skip') return undefined;
    if (node.members) {
      return real.describe(node.name, node.options, () => {
        for (const [hook, given] of node.hooks) real[hook](...given);
        handOn(node.members, ids, [...groups, node]);
      });
    }
    waiting.push({ id: ids.get(node), name: node.name, leftOut, groups: leftOut ? [] : groups });
    return leftOut ? undefined : real.test(node.name, node.options, node.body);
  }));
}

/** What a file declares before it next waits for anything. */
function currentBatch() {
  listen();
  if (batch) return batch;
  const own = (batch = { members: [], building: [] });
  own.done = new Promise((resolve) => setImmediate(resolve)).then(async () => {
    while (own.building.length) await own.building.shift();
    [batch, loaded] = [null, true];
    loading(null);
    const ids = arrange(own, file, '', TREE, name);
    observer.loaded({});
    await scope.run(RUNNING, handOn, own.members, ids, [top]);
  });
  return own;
}

function declaring(kind, marks = {}) {
  return (...given) => {
    const group = scope.getStore();
    if (group === RUNNING) return (real[kind][Object.keys(marks)[0]] ?? real[kind])(...given);
    const body = given.find((each) => typeof each === 'function');
    const options = { ...given.find((each) => each && typeof each === 'object'), ...marks };
    const node = { name: (typeof given[0] === 'string' && given[0]) || body?.name || '<anonymous>', options, body };
    const { members, building, done } = currentBatch();
    (group?.members ?? members).push(node);
    if (kind === 'describe') {
      Object.assign(node, { members: [], hooks: [], errors: [] });
      const context = { name: node.name, filePath: file, signal: new AbortController().signal };
      const build = async () => options.skip || body?.call(context, context);
      const failed = (error) => emit('error', { file: fromRoot(file), error: describeError(error) });
      building.push(scope.run(node, build).catch(failed));
    }
    return group ? Promise.resolve() : done;
  };
}

/** When `before` fails, its group's tests never begin. For the lab, they failed. */
function noting(group, hook) {
  if (hook.length > 1) return hook;
  return async function (context) {
    try {
      return await hook.call(this, context);
    } catch (error) {
      group.errors.push(describeError(error));
      throw error;
    }
  };
}

function hooking(hook) {
  return (body, ...rest) => {
    const group = scope.getStore();
    if (group === RUNNING) return real[hook](body, ...rest);
    listen();
    const given = [hook === 'before' ? noting(group ?? top, body) : body, ...rest];
    return group ? void group.hooks.push([hook, given]) : real[hook](...given);
  };
}

function withMarks(kind) {
  const marked = ['skip', 'todo', 'only'].map((mark) => [mark, declaring(kind, { [mark]: true })]);
  return Object.assign(declaring(kind), Object.fromEntries(marked));
}

const test = withMarks('test');
const describe = withMarks('describe');
const hooks = ['before', 'after', 'beforeEach', 'afterEach'].map((hook) => [hook, hooking(hook)]);
Object.assign(test, { test, it: test, describe, suite: describe }, Object.fromEntries(hooks));
module.exports = Object.setPrototypeOf(test, real);
