// Vitest's own runner, in its worker, with the tests of each file arranged and followed.
import { createRequire } from 'node:module';
import { pathToFileURL } from 'node:url';

const require = createRequire(import.meta.url);
const { plan, arrange, describeError, loading } = require('./trial.cjs');
const { Observer } = require('./observer.cjs');

const part = (name) => import(pathToFileURL(`${process.env._FLAKEFIX_VITEST}/dist/${name}.js`).href);
const vitest = await part('index');
const Base = vitest.TestRunner ?? (await part('runners')).VitestTestRunner;
const observer = new Observer(globalThis);
const TREE = { children: (task) => task.tasks, title: (task) => task.name, copy: (test) => test };
const STATUSES = { pass: 'passed', fail: 'failed' };

const descendants = (task) => [task, ...(task.tasks ?? []).flatMap(descendants)];

export default class Runner extends Base {
  #waiting = new Map();
  #skippable;

  async importFile(file, ...rest) {
    loading(file);
    return super.importFile(file, ...rest);
  }

  async onCollected(files) {
    loading(null); // only now, since the bodies of `describe` run after the import
    for (const file of files) {
      for (const [test, id] of arrange(file, file.filepath, file.projectName, TREE)) this.#waiting.set(test, id);
      for (const task of descendants(file)) {
        Object.assign(task, { retry: 0 }, plan.shuffle === null && { shuffle: false });
      }
    }
    observer.loaded(vitest.vi);
    await super.onCollected?.(files);
  }

  async onBeforeRunTask(test) {
    const id = this.#waiting.get(test);
    if (test.ranBefore) test.result = undefined;
    await super.onBeforeRunTask(test);
    if (id && test.mode === 'run' && !test.result) {
      this.#settle();
      this.#skippable = test.concurrent ? undefined : test;
      observer.start(id);
    }
  }

  async onAfterRunTask(test) {
    await super.onAfterRunTask(test);
    this.#end(test, test.result);
  }

  async onBeforeRunSuite(suite) {
    this.#settle();
    await super.onBeforeRunSuite(suite);
  }

  async onAfterRunSuite(suite) {
    await super.onAfterRunSuite(suite);
    // When `beforeAll` fails, Vitest calls the tests skipped. For the lab, they failed.
    const result = suite.result?.errors?.length ? suite.result : undefined;
    for (const task of descendants(suite)) {
      if (!task.ranBefore) this.#end(task, result ?? task.result, result && suite.id);
    }
  }

  async onAfterRunFiles(files) {
    for (const task of files.flatMap(descendants)) if (!task.ranBefore) this.#end(task, task.result);
    await super.onAfterRunFiles(files);
  }

  /** No hook follows a test that skips itself as it runs. */
  #settle() {
    if (this.#skippable && !this.#skippable.ranBefore) this.#end(this.#skippable, this.#skippable.result);
  }

  #end(test, result, task = test.id) {
    if (!this.#waiting.has(test)) return;
    test.ranBefore = true;
    const errors = (result?.errors ?? []).map(describeError);
    observer.end(this.#waiting.get(test), STATUSES[result?.state] ?? 'skipped', errors, task);
  }
}
