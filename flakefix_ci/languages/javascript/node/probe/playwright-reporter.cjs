'use strict';
const { plan, emit, fromRoot, namer } = require('./trial.cjs');

function failure({ message, value, stack }) {
  const text = message ?? value ?? '';
  return { name: /^(\w*Error): /.exec(text)?.[1] ?? 'Error', message: text, stack: stack ?? '' };
}

/** Where Playwright would take a running server in place of starting one. A list of servers is not public. */
function reusableServers(config) {
  const listed = Object.getOwnPropertySymbols(config).flatMap((key) => config[key]?.webServers ?? []);
  return [...listed, config.webServer]
    .filter((server) => server?.reuseExistingServer && (server.url || server.port))
    .map(({ url, port }) => url || `http://localhost:${port}`);
}

module.exports = class Reporter {
  #ids = new Map();

  printsToStdio() {
    return false;
  }

  onBegin(config, suite) {
    emit('session', { reusable: reusableServers(config) });
    const namers = new Map();
    for (const test of suite.allTests()) {
      const [, project, listed, ...titles] = test.titlePath();
      let holder = test.parent;
      while (holder.parent.parent.parent) holder = holder.parent; // a helper in another file may declare the test
      const file = holder.location.file;
      const names = titles.filter(Boolean);
      const key = JSON.stringify([project, file, test.repeatEachIndex]);
      if (!namers.has(key)) namers.set(key, namer(file, project));
      const id = namers.get(key)(names);
      this.#ids.set(test, id);
      const { browserName, defaultBrowserType } = test.parent.project().use;
      const browser = browserName ?? defaultBrowserType ?? 'chromium';
      const facts = { project, listed, browser, key: test.id, timeout: test.timeout / 1000 };
      if (plan.collect) emit('case', { id, file: fromRoot(file), names, ...facts });
    }
  }

  // A file can ask for retries whatever the command says. Only the first attempt counts.
  onTestBegin(test, { retry }) {
    if (!retry) emit('start', { test: this.#ids.get(test) });
  }

  onTestEnd(test, { status, duration, errors, attachments, retry }) {
    if (retry) return;
    const failed = status !== 'skipped' && status !== test.expectedStatus;
    emit('result', {
      test: this.#ids.get(test),
      status: failed ? 'failed' : status === 'skipped' ? 'skipped' : 'passed',
      seconds: duration / 1000,
      errors: (errors.length || !failed ? errors : [{ message: `Expected it to have ${test.expectedStatus}.` }]).map(failure),
      attachments: Object.fromEntries(attachments.map(({ name, path }) => [name, path])),
    });
  }

  onError(error) {
    emit('error', { error: failure(error) });
  }
};
