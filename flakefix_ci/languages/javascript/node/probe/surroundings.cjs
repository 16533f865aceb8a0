'use strict';

/**
 * Imposes the seed, clock and delays on one global object, and notes which of them the project's code uses.
 * It refers to nothing outside itself, because its source is also sent to browser pages, where `root` is null.
 */
function impose(global, { root, testFiles, seed, clockOffset, oversleep, lag, uses: watching }) {
  const uses = { clock: false, sleeps: 0, threads: false, generators: [] };
  const tests = new Set(testFiles);

  function caller() {
    if (!root) return 'product';
    const limit = Error.stackTraceLimit;
    Error.stackTraceLimit = 12;
    const frames = String(new Error().stack).split('\n');
    Error.stackTraceLimit = limit;
    const frame = frames.find((each) => each.includes(`${root}/`) && !each.includes('/node_modules/'));
    if (!frame) return null;
    const file = frame.slice(frame.indexOf(root) + root.length + 1).replace(/:\d+:\d+\)?$/, '');
    return tests.has(file) || /(^|\/)(tests?|__tests__|e2e|test-?utils)[/.]/i.test(file) ? 'test' : 'product';
  }

  let state = seed;
  if (seed !== null || watching) {
    const random = global.Math.random;
    global.Math.random = () => {
      if (watching && !uses.generators.length && caller()) uses.generators.push('Math.random');
      if (seed === null) return random();
      state = (state + 0x9e3779b9) | 0; // SplitMix32
      let mixed = Math.imul(state ^ (state >>> 16), 0x21f0aaad);
      mixed = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97);
      return ((mixed ^ (mixed >>> 15)) >>> 0) / 2 ** 32;
    };
  }

  const RealDate = global.Date;
  let MovedDate = RealDate;
  if (clockOffset !== null || watching) {
    const realNow = RealDate.now;
    const now = () => {
      if (watching && !uses.clock && caller()) uses.clock = true;
      return realNow() + (clockOffset ?? 0);
    };
    RealDate.now = now;
    MovedDate = global.Date = new Proxy(RealDate, {
      construct: (target, values, kind) => Reflect.construct(target, values.length ? values : [now()], kind),
      apply: () => new RealDate(now()).toString(),
    });
    RealDate.prototype.constructor = MovedDate;
  }

  if (oversleep || lag || watching) {
    global.setTimeout = new Proxy(global.setTimeout, {
      apply(target, self, [callback, delay, ...rest]) {
        const who = caller();
        uses.sleeps += who === 'test';
        uses.threads ||= who === 'product';
        const extra = 1000 * ((who ? oversleep : 0) + (who === 'product' ? lag : 0));
        return Reflect.apply(target, self, [callback, extra ? (Number(delay) || 0) + extra : delay, ...rest]);
      },
    });
  }

  function beforeTest(earlierRuns = 0) {
    state = seed + earlierRuns;
    if (global.Date === RealDate) global.Date = MovedDate; // fake timers put back the Date that they first saw
  }
  return { uses, beforeTest };
}

module.exports = { impose };
