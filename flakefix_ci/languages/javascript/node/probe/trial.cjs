// The trial's plan, and the records that go back. They are appended at once, so that a crash loses none.
'use strict';
const { appendFileSync, existsSync, readFileSync, realpathSync } = require('node:fs');
const Module = require('node:module');
const { relative } = require('node:path');
const { inspect } = require('node:util');

const plan = JSON.parse(readFileSync(process.env._FLAKEFIX_PLAN, 'utf8'));
const PATIENCE_MS = 2000;
const { stringify } = JSON;
const { setTimeout } = globalThis; // a test may leave fake timers behind
const ranks = new Map(plan.order?.map((id, index) => [id, index]));
const times = new Map();
for (const id of plan.order ?? []) times.set(id, (times.get(id) ?? 0) + 1);

function emit(record, fields) {
  appendFileSync(plan.records, `${stringify({ record, ...fields })}\n`);
}

const fromRoot = (file) => relative(plan.root, file);

/** Says which file has begun to load, or with null that it has ended. */
const loading = (file) => emit('loading', { file: file && fromRoot(file) });

function describeError(error) {
  const message = typeof error?.message === 'string' ? error.message : typeof error === 'string' ? error : inspect(error);
  return { name: String(error?.name ?? 'Error'), message, stack: String(error?.stack ?? '') };
}

/** Gives the tests of one file their ids. It must meet them in the order of their declaration. */
function namer(file, project) {
  const seen = new Map();
  return (names) => {
    const title = names.join(' > ');
    seen.set(title, (seen.get(title) ?? 0) + 1);
    const repeat = seen.get(title) > 1 ? ` #${seen.get(title)}` : '';
    return `${fromRoot(file)}::${title}${repeat}${project ? ` [${project}]` : ''}`;
  };
}

/** The planned files among those that the command found, in the plan's order. */
function chooseFiles(found, pathOf) {
  const place = new Map(plan.files?.map((file, index) => [file, index]));
  const key = (each) => fromRoot(pathOf(each));
  if (!plan.files) return [...found].sort((a, b) => (key(a) > key(b)) - (key(a) < key(b)));
  return found.filter((each) => place.has(key(each))).sort((a, b) => place.get(key(a)) - place.get(key(b)));
}

/**
 * Names a file's tests, skips those that are not planned, and orders the rest. Returns each planned test's id.
 * A group stays together, as in any real run, so its `beforeAll` runs once.
 */
function arrange(root, file, project, { children, title, copy }, name = namer(file, project)) {
  const ids = new Map();
  const visit = (node, names) => {
    const members = children(node);
    if (!members) {
      const id = name(names);
      if (plan.collect) emit('case', { id, file: fromRoot(file), names, project });
      if (!plan.order || ranks.has(id)) ids.set(node, id);
      else node.mode = 'skip';
      return ranks.get(id) ?? -1;
    }
    const ranked = members.map((each) => [visit(each, [...names, title(each)]), each]);
    if (plan.shuffle === null) ranked.sort((a, b) => a[0] - b[0]);
    members.length = 0;
    for (const [, each] of ranked) {
      members.push(each);
      for (let run = 1; run < (times.get(ids.get(each)) ?? 0); run++) {
        members.push(copy(each));
        ids.set(members.at(-1), ids.get(each));
      }
    }
    const last = ranked.reduce((most, [rank]) => Math.max(most, rank), -1);
    if (plan.order && last < 0) node.mode = 'skip';
    return last;
  };
  visit(root, []);
  if (root.result?.state !== 'fail') emit('loaded', { file: fromRoot(file) }); // Vitest also passes a file that threw
  return ids;
}

/** The path of this process's script, if it matches. */
function script(pattern) {
  const path = process.argv[1] && existsSync(process.argv[1]) ? realpathSync(process.argv[1]) : '';
  return pattern.test(path) ? path : null;
}

/** Lets `change` replace what `require` returns. */
function onRequire(change) {
  const load = Module._load;
  Module._load = function (request, ...rest) {
    const exported = load.call(this, request, ...rest);
    return change(request, exported) ?? exported;
  };
}

/** A test that leaves a handle open would keep its runner waiting for ever. */
const endSoon = () => setTimeout(() => process.exit(), PATIENCE_MS).unref();

module.exports = { endSoon, plan, ranks, emit, fromRoot, loading, describeError, namer, chooseFiles, arrange, script, onRequire };
