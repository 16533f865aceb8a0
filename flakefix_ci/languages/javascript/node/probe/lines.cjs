// The project's lines that ran, from V8's own counters. No coverage package is needed.
'use strict';
const { Session } = require('node:inspector');
const { SourceMap } = require('node:module');
const { fileURLToPath } = require('node:url');
const { plan, fromRoot } = require('./trial.cjs');

const INLINE_MAP = /\/\/# sourceMappingURL=data:application\/json[^,\n]*base64,([\w+/=]+)\s*(?:\}+[\s);]*)?$/m;
const session = new Session();

/** A session with its own thread answers before `post` returns. */
function ask(method, parameters) {
  let answer;
  session.post(method, parameters, (_, result) => (answer = result));
  return answer;
}

function linesOf({ scriptId, functions }) {
  const source = ask('Debugger.getScriptSource', { scriptId })?.scriptSource ?? '';
  const ran = new Uint8Array(source.length);
  const width = (range) => range.endOffset - range.startOffset;
  for (const range of functions.flatMap((each) => each.ranges).sort((a, b) => width(b) - width(a))) {
    ran.fill(Math.min(range.count, 1), range.startOffset, range.endOffset);
  }
  const inline = INLINE_MAP.exec(source);
  const map = inline && new SourceMap(JSON.parse(Buffer.from(inline[1], 'base64')));
  const lines = new Set();
  let offset = 0;
  source.split('\n').forEach((text, line) => {
    for (const { index } of text.startsWith('//') ? [] : text.matchAll(/[\w$]+/g)) {
      if (!ran[offset + index]) continue;
      const entry = map ? map.findEntry(line, index) : { generatedLine: line, originalLine: line };
      if (entry.generatedLine === line && entry.originalLine !== undefined) lines.add(entry.originalLine + 1);
    }
    offset += text.length + 1;
  });
  return [...lines];
}

// V8 counts blocks only in code that it compiles from here on.
session.connect();
ask('Profiler.enable');
ask('Profiler.startPreciseCoverage', { callCount: true, detailed: true });

const forget = () => void ask('Profiler.takePreciseCoverage');

/** The lines run since `forget`, as pairs of a file and its lines. */
function take() {
  const scripts = ask('Profiler.takePreciseCoverage').result;
  ask('Debugger.enable');
  const found = [];
  for (const script of scripts) {
    const file = script.url.startsWith('file:') ? fileURLToPath(script.url) : script.url;
    if (file.startsWith(`${plan.root}/`) && !file.includes('/node_modules/')) found.push([fromRoot(file), linesOf(script)]);
  }
  ask('Debugger.disable');
  return found;
}

module.exports = { forget, take };
