// The state that tests leave behind in one file's realm, and how to undo each piece of it.
'use strict';
const page = require('./page.cjs');

const TIMER_GLOBALS = /^(Date|Intl|Temporal|performance|queueMicrotask|(set|clear)(Timeout|Interval|Immediate)|(request|cancel)(AnimationFrame|IdleCallback))$/;
// Mocks cannot be listed, so these are always suspects. The lab keeps one only if undoing it flips the test.
const MOCKS = {
  clearAllMocks: 'the calls recorded by mocks',
  restoreAllMocks: 'spies that were not restored',
  resetAllMocks: 'the implementations given to mocks',
};

function snapshot(global) {
  return {
    environment: { ...global.process.env },
    globals: Object.getOwnPropertyDescriptors(global),
    fakeTimers: Boolean(global.setTimeout?.clock || global.setTimeout?._isMockFunction || global.Date?.isFake),
    date: global.Date,
    page: page.snapshot(global),
  };
}

function differences(before, after, same) {
  return [...new Set([...Object.keys(before), ...Object.keys(after)])]
    .filter((name) => !(name in before && name in after && same(before[name], after[name])))
    .map((name) => [name, !(name in before) ? 'added' : name in after ? 'changed' : 'removed']);
}

/** What differs from `before`, each with its `undo`. `api` is `jest` or `vi`, or empty for a runner without mocks. */
function leaks(before, global, api) {
  const after = snapshot(global);
  const found = [];
  const add = (kind, name, label, change, undo) => found.push({ key: `${kind}:${name}`, kind, name, label, change, undo });
  const hasTimers = !api || api.useRealTimers;
  if (hasTimers && before.fakeTimers && !after.fakeTimers) {
    add('setting', 'useFakeTimers', 'fake timers', 'removed', () => api.useFakeTimers());
  } else if (hasTimers && !before.fakeTimers && (after.fakeTimers || before.date !== after.date)) {
    add('setting', 'useRealTimers', 'fake timers', 'added', () => api.useRealTimers());
  }
  for (const [name, change] of differences(before.environment, after.environment, Object.is)) {
    add('environment', name, `process.env.${name}`, change, () => {
      if (change === 'added') delete global.process.env[name];
      else global.process.env[name] = before.environment[name];
    });
  }
  for (const [name, label, undo] of page.changes(before.page, after.page, global)) add('page', name, label, 'changed', undo);
  const sameGlobal = (a, b) => Object.is(a.value, b.value) && a.get === b.get;
  for (const [name, change] of differences(before.globals, after.globals, sameGlobal)) {
    if (TIMER_GLOBALS.test(name) || name.startsWith('__vitest')) continue;
    add('attribute', name, `globalThis.${name}`, change, () => {
      if (change === 'added') Reflect.deleteProperty(global, name);
      else Reflect.defineProperty(global, name, before.globals[name]);
    });
  }
  return found;
}

function suspects(api) {
  return Object.entries(MOCKS).filter(([name]) => api[name]).map(([name, label]) => (
    { key: `mock:${name}`, kind: 'mock', name, label, change: 'changed', undo: () => api[name]() }
  ));
}

module.exports = { snapshot, leaks, suspects };
