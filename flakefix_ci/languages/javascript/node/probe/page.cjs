// What tests leave behind in a simulated browser, such as jsdom's.
'use strict';

function storage(name) {
  return {
    label: name,
    read: (global) => JSON.stringify(Object.entries({ ...global[name] }).sort()),
    write(global, saved) {
      global[name].clear();
      for (const [key, value] of JSON.parse(saved)) global[name].setItem(key, value);
    },
  };
}

function markup(part) {
  return {
    label: `document.${part}`,
    read: ({ document }) => document[part].innerHTML,
    write: ({ document }, saved) => (document[part].innerHTML = saved),
  };
}

function attributes(part) {
  return {
    label: `the attributes of document.${part}`,
    read: ({ document }) => JSON.stringify([...document[part].attributes].map(({ name, value }) => [name, value])),
    write({ document }, saved) {
      for (const name of document[part].getAttributeNames()) document[part].removeAttribute(name);
      for (const [name, value] of JSON.parse(saved)) document[part].setAttribute(name, value);
    },
  };
}

const PIECES = {
  localStorage: storage('localStorage'),
  sessionStorage: storage('sessionStorage'),
  cookie: {
    label: 'document.cookie',
    read: ({ document }) => document.cookie,
    write({ document }, saved) {
      for (const cookie of document.cookie.split('; ')) document.cookie = `${cookie.split('=')[0]}=; max-age=0; path=/`;
      for (const cookie of saved.split('; ').filter(Boolean)) document.cookie = cookie;
    },
  },
  location: {
    label: 'window.location',
    read: ({ location }) => location.href,
    write: ({ history }, saved) => history.replaceState(null, '', saved),
  },
  body: markup('body'),
  head: markup('head'),
  bodyAttributes: attributes('body'),
  documentElementAttributes: attributes('documentElement'),
};

/** A piece that cannot be read is left out, as storage is on a page without an origin. */
function snapshot(global) {
  const saved = {};
  for (const [name, { read }] of global.document ? Object.entries(PIECES) : []) {
    try {
      saved[name] = read(global);
    } catch {}
  }
  return saved;
}

/** The pieces that differ, each as its name, its label and how to undo it. */
function changes(before, after, global) {
  const changed = Object.keys(before).filter((name) => name in after && before[name] !== after[name]);
  return changed.map((name) => [name, PIECES[name].label, () => PIECES[name].write(global, before[name])]);
}

module.exports = { snapshot, changes };
