// Arranges and follows Mocha's tests. All its files share one process and one root suite.
'use strict';
const { resolve } = require('node:path');
const { plan, emit, fromRoot, loading, describeError, chooseFiles, arrange, script, onRequire, endSoon } = require('./trial.cjs');

const TREE = {
  children: (node) => node.members,
  title: (node) => (node.test ?? node.suite).title,
  copy: (node) => ({ test: node.test.clone() }),
};

/** Mocha runs a suite's own tests before its inner suites, so that order cannot be changed. Returns each test's id. */
function arrangeAll(root, loaded, chosen) {
  const ids = new Map();
  const nodes = (suite) => [
    ...suite.tests.filter(chosen).map((test) => ({ test })),
    ...suite.suites.map((inner) => ({ suite: inner, members: nodes(inner) })),
  ];
  const apply = (suite, members) => {
    const kept = members.filter((node) => node.mode !== 'skip');
    suite.tests = kept.flatMap((node) => node.test ?? []);
    suite.suites = kept.flatMap((node) => node.suite ?? []);
    for (const node of kept) if (node.suite) apply(node.suite, node.members);
  };
  const files = new Map(loaded.map((file) => [resolve(file), { members: [] }]));
  for (const node of nodes(root)) {
    const { file } = node.test ?? node.suite;
    if (!files.has(file)) files.set(file, { members: [] });
    files.get(file).members.push(node);
  }
  for (const [file, tree] of files) for (const [node, id] of arrange(tree, file, '', TREE)) ids.set(node.test, id);
  apply(root, [...files.values()].flatMap((tree) => tree.members));
  return ids;
}

/** Mocha announces a test's end before its `afterEach` hooks, so a test is open until something else begins. */
function follow(runner, ids, observer) {
  const broken = new Map();
  let open = null;
  const settle = () => {
    if (open) observer.end(open.id, open.errors.length ? 'failed' : open.test.isPassed() ? 'passed' : 'skipped', open.errors);
    open = null;
  };
  runner.on('test', (test) => {
    settle();
    open = { test, id: ids.get(test), errors: [] };
    ids.delete(test);
    observer.start(open.id);
  });
  runner.on('hook', (hook) => /^"(before|after) all"/.test(hook.title) && settle());
  runner.on('suite', settle);
  runner.on('fail', (runnable, thrown) => {
    const error = describeError(thrown);
    if (runnable.type === 'hook') broken.set(runnable.parent, error);
    if (open) open.errors.push(error);
    else if (!runnable.title.startsWith('"before all"')) emit('error', { error });
  });
  runner.on('suite end', (suite) => {
    settle();
    if (!broken.has(suite) && !suite.root) return;
    suite.eachTest((test) => {
      const errors = broken.has(suite) && !test.isPending() ? [broken.get(suite)] : [];
      if (ids.has(test) && (errors.length || test.isPending())) observer.end(ids.get(test), errors.length ? 'failed' : 'skipped', errors);
      ids.delete(test);
    });
  });
  runner.on('end', () => (settle(), endSoon()));
}

function adapt(Mocha) {
  let observer;
  for (const name of ['loadFiles', 'loadFilesAsync']) {
    const load = Mocha.prototype[name];
    Mocha.prototype[name] = function (...given) {
      if (!observer) {
        delete process.env._FLAKEFIX_PLAN; // a Mocha that a test starts is not ours
        emit('session', { shared: true });
        observer = new (require('./observer.cjs').Observer)(globalThis);
        // A file without tests is there for its root hooks.
        const helpers = this.files.filter((file) => !plan.surroundings.testFiles.includes(fromRoot(file)));
        if (plan.files) this.files = [...helpers, ...chooseFiles(this.files, (file) => file)];
        this.suite.on('pre-require', (_, file) => loading(file));
        this.suite.on('post-require', () => loading(null));
        takeOver(this, Mocha, observer);
      }
      return load.apply(this, given);
    };
  }
  Mocha.prototype.parallelMode = function () {
    return this;
  };
}

function takeOver({ suite: root, files }, { Runner }, observer) {
  const { runSuite } = Runner.prototype;
  Runner.prototype.runSuite = function (suite, ...rest) {
    if (suite === root) {
      const ids = arrangeAll(root, files, (test) => this._grep.test(test.fullTitle()) !== Boolean(this._invert));
      for (const test of ids.keys()) {
        Object.defineProperty(test, '_retries', { get: () => 0, set() {} });
        for (let parent = test.parent; parent; parent = parent.parent) parent.bail(false);
      }
      observer.loaded({});
      this.fullStackTrace = true; // or the paths are cut short
      follow(this, ids, observer);
    }
    return runSuite.call(this, suite, ...rest);
  };
}

function boot() {
  if (script(/\/mocha\/bin\/_?mocha(\.js)?$/)) process.argv = process.argv.filter((word) => !/^(--watch|-w)$/.test(word));
  let adapted = false;
  onRequire((_, exported) => {
    if (adapted || typeof exported !== 'function' || !exported.prototype?.parallelMode) return;
    adapted = true;
    adapt(exported);
  });
}

module.exports = { boot };
