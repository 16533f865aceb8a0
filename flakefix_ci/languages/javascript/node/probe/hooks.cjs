// What the hooks in the sources call. lab/instrumentation.py gives the formats.
'use strict';
const { appendFileSync, existsSync, readFileSync } = require('node:fs');
const { setTimeout: later } = require('node:timers');
const { threadId } = require('node:worker_threads');

const MOST_PASSES = 200;
const path = `${process.env._FLAKEFIX_HOOKS}0`;
const [head, ...rows] = existsSync(path) ? readFileSync(path, 'utf8').trim().split('\n').map((x) => x.split(' ').map(Number)) : [];
const recording = Boolean(head?.[0]);
const planned = new Set(rows.map(([point]) => point));
const passes = new Map();
const starts = new Map();
const { nextTick } = process;
const { bigint: nanoseconds } = process.hrtime;
const { then } = Promise.prototype;
let realm, steps = 0, turn = 0, turnHasBegun = false;

/** The outermost function of the project that runs or awaits this code, and its place in a Promise.all. */
function actor() {
  const { stackTraceLimit, prepareStackTrace } = Error;
  Object.assign(Error, { stackTraceLimit: 100, prepareStackTrace: (_, sites) => sites });
  const sites = new Error().stack;
  Object.assign(Error, { stackTraceLimit, prepareStackTrace });
  const own = sites.filter((site) => /^(file:)?\//.test(site.getFileName() ?? '') && !site.getFileName().includes('/node_modules/'));
  const branches = sites.map((site) => site.getPromiseIndex()).filter((index) => index !== null);
  const outermost = own.at(-1);
  return `${process.pid}.${threadId} task ${outermost?.getFileName()}:${outermost?.getEnclosingLineNumber()}/${branches}`;
}

function log(mark, point, who) {
  if (recording) appendFileSync(`${path}.events`, `${mark} ${point} ${nanoseconds()} ${who ?? actor()}\n`);
}

/** A turn of the event loop ends once its promises have run. */
function beginTurn() {
  if (turnHasBegun) return;
  turnHasBegun = true;
  Promise.resolve().then(() => nextTick(() => ((turnHasBegun = false), turn++)));
}

/** The milliseconds for which this pass pauses, if it does. */
function reach(point) {
  if (!recording && !planned.has(point)) return undefined;
  if (recording) beginTurn();
  steps++;
  const count = (passes.get(point) ?? 0) + 1;
  passes.set(point, count);
  if (count <= MOST_PASSES) log('r', point);
  const row = rows.find(([each, , first, last]) => each === point && first <= count && count <= last);
  return row && row[1] / 1000;
}

/** Under fake timers the test decides what happens when, and nothing can be late. */
const timersAreFake = () => Boolean(realm.setTimeout?.clock || realm.setTimeout?._isMockFunction);

const hooks = {
  at(point) {
    const milliseconds = reach(point);
    if (milliseconds === undefined) return;
    log('i', point);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
    log('c', point);
  },

  show(number, read) {
    passes.set(-1 - number, (passes.get(-1 - number) ?? 0) + 1);
    if (passes.get(-1 - number) > MOST_PASSES) return;
    let value;
    try {
      value = require('node:util').inspect(read());
    } catch (error) {
      value = `(${error})`;
    }
    log('l', number, `${actor()}\t${value.replace(/\s+/g, ' ').slice(0, 300)}`);
  },

  due(point) {
    const milliseconds = reach(point);
    starts.set(point, { steps, milliseconds });
    return milliseconds !== undefined && !timersAreFake();
  },

  pause(point) {
    const who = recording && actor();
    log('i', point, who);
    return new Promise((resolve) => later(resolve, starts.get(point).milliseconds)).then(() => log('c', point, who));
  },

  /** Notes an awaited operation that ran none of the project's code, and ended in a later turn. */
  watch(operation, point) {
    const isLeaf = recording && starts.get(point)?.steps === steps && passes.get(point) <= MOST_PASSES;
    if (isLeaf && !timersAreFake() && require('node:util').types.isPromise(operation)) {
      const [began, who] = [turn, actor()];
      const ended = () => turn > began && log('s', point, who);
      then.call(operation, ended, ended);
    }
    return operation;
  },

  late(point, body) {
    const opensTurn = recording && !turnHasBegun && !timersAreFake();
    if (hooks.due(point)) return hooks.pause(point).then(body);
    if (opensTurn && passes.get(point) <= MOST_PASSES) log('s', point);
    return body();
  },
};

function install(global) {
  realm = global;
  if (head) Object.defineProperty(global, '_ffx', { value: hooks, configurable: true });
}

module.exports = { install };
