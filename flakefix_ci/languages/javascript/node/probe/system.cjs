// Imposes what comes from the operating system: its random bytes, the times of files, and a slow disk.
'use strict';
const { syncBuiltinESMExports } = require('node:module');
const { plan } = require('./trial.cjs');

const { secureSeed, fileTick, slowRemoval, uses: watching } = plan.surroundings;
const uses = { entropy: false };
const { now } = Date;
let seed = null, drawn = 0, testBegan = Infinity;

if (secureSeed !== null || watching) {
  const crypto = require('node:crypto');
  const bytes = (size) => crypto.createHash('shake256', { outputLength: size }).update(`${seed}/${drawn++}`).digest();
  const fill = (array) => (new Uint8Array(array.buffer, array.byteOffset, array.byteLength).set(bytes(array.byteLength)), array);
  const uuid = () => bytes(16).toString('hex').replace(/(.{8})(.{4}).(.{3}).(.{3})/, '$1-$2-4$3-a$4-');
  const integer = (...ends) => {
    const [least, end] = ends.length > 1 ? ends : [0, ends[0]];
    return least + (bytes(6).readUIntBE(0, 6) % (end - least));
  };
  const replace = (owner, name, seeded, mostArguments = 1) => {
    const real = owner[name];
    owner[name] = function (...given) {
      uses.entropy ||= testBegan < Infinity;
      const plain = given.length <= mostArguments && typeof given.at(-1) !== 'function';
      return seed !== null && plain ? seeded(...given) : real.apply(this, given);
    };
  };
  replace(crypto, 'randomBytes', bytes);
  replace(crypto, 'randomFillSync', fill);
  replace(crypto, 'randomUUID', uuid);
  replace(crypto, 'randomInt', integer, 2);
  replace(crypto.webcrypto, 'getRandomValues', fill);
  replace(crypto.webcrypto, 'randomUUID', uuid);
  syncBuiltinESMExports();
}

if (fileTick) {
  const fs = require('node:fs');
  const coarse = (stats) => {
    for (const name of ['mtime', 'ctime']) {
      const since = stats?.[`${name}Ms`];
      if (typeof since !== 'number' || since < testBegan) continue;
      stats[`${name}Ms`] = since - ((since - testBegan) % (1000 * fileTick));
      stats[name] = new Date(stats[`${name}Ms`]);
    }
    return stats;
  };
  for (const name of ['stat', 'lstat']) {
    const [sync, promised, withCallback] = [fs[`${name}Sync`], fs.promises[name], fs[name]];
    fs[`${name}Sync`] = (...given) => coarse(sync(...given));
    fs.promises[name] = (...given) => promised(...given).then(coarse);
    fs[name] = (...given) => withCallback(...given.slice(0, -1), (error, stats) => given.at(-1)(error, coarse(stats)));
  }
  syncBuiltinESMExports();
}

if (slowRemoval) {
  const fs = require('node:fs');
  const { setTimeout: later } = require('node:timers');
  const { readdir } = fs;
  fs.readdir = (...given) => {
    const removing = /rimraf|remove/.test(new Error().stack);
    const done = given.pop();
    readdir(...given, removing ? (...found) => later(done, 1000 * slowRemoval, ...found) : done);
  };
}

function beforeTest(earlierRuns) {
  [seed, drawn] = [secureSeed === null ? null : secureSeed + earlierRuns, 0];
  testBegan = now() - 10; // the file system's clock lags a little
}

module.exports = { uses, beforeTest };
