// Adds to Playwright's arguments, orders its tests, and imposes the condition on each browser context.
'use strict';
const { setTimeout: sleep } = require('node:timers/promises');
const { impose } = require('./surroundings.cjs');
const { plan, ranks, loading, script, onRequire } = require('./trial.cjs');

const THROTTLE = 8;
const patched = new WeakSet();

/** Passes what the method resolves to through `then`. */
function after(object, method, then) {
  const original = object[method];
  object[method] = async function (...values) {
    const result = await original.apply(this, values);
    await then(result);
    return result;
  };
}

/** Runs in the page, whose scripts have hooks if they are served from the scratch copy. */
function reportLines() {
  const seen = new Set();
  globalThis._ffx = { at: (point) => seen.has(point) || (seen.add(point), globalThis._ffxReached(point)), due: () => false };
}

async function prepareContext(context) {
  const { seed, clockOffset, oversleep, lag } = plan.surroundings;
  if (seed !== null || clockOffset !== null || oversleep || lag) {
    const surroundings = JSON.stringify({ ...plan.surroundings, root: null, testFiles: [] });
    await context.addInitScript(`(${impose})(globalThis, ${surroundings})`);
  }
  if (plan.watch.lines && globalThis._ffx) {
    await context.exposeFunction('_ffxReached', globalThis._ffx.at);
    await context.addInitScript(`(${reportLines})()`);
  }
  if (plan.latency) {
    await context.route('**/*', async (route) => {
      if (['fetch', 'xhr'].includes(route.request().resourceType())) await sleep(1000 * plan.latency);
      await route.fallback().catch(() => {}); // the test may have ended meanwhile
    });
  }
  if (plan.throttle) {
    after(context, 'newPage', async (page) => {
      const session = await context.newCDPSession(page);
      await session.send('Emulation.setCPUThrottlingRate', { rate: THROTTLE });
    });
  }
}

function patchBrowsers({ chromium }) {
  const browserType = Object.getPrototypeOf(chromium);
  for (const method of ['launch', 'connect', 'connectOverCDP']) {
    after(browserType, method, (browser) => after(browser, 'newContext', prepareContext));
  }
  after(browserType, 'launchPersistentContext', prepareContext);
}

/** Both the dispatcher and the workers take their order from this one method. */
function patchOrder({ prototype }) {
  const { allTests } = prototype;
  const rank = (test) => ranks.get(plan.ids[test.id]) ?? -1;
  prototype.allTests = function () {
    return allTests.call(this).sort((a, b) => rank(a) - rank(b));
  };
}

function followLoading(globals) {
  const value = (suite) => {
    loading(suite?.location?.file ?? null);
    return globals.setCurrentlyLoadingFileSuite(suite);
  };
  return Object.defineProperties({}, { ...Object.getOwnPropertyDescriptors(globals), setCurrentlyLoadingFileSuite: { value, enumerable: true } });
}

function boot() {
  if (script(/\/(@playwright\/test|playwright)\/cli\.js$/) && process.argv[2] === 'test') {
    process.argv.push(...plan.arguments, `--reporter=list,${require.resolve('./playwright-reporter.cjs')}`);
  } else if (!script(/\/playwright\/lib\//)) {
    if (plan.order && !script(/\/(npm|npx|yarn|pnpm)[^/]*$/)) impose(globalThis, plan.surroundings); // the web server
    return;
  } else {
    impose(globalThis, plan.surroundings);
  }
  const once = (patch, target) => {
    if (!patched.has(target)) patch(target, patched.add(target));
  };
  onRequire((request, exported) => {
    if (/^\.\.?\/(common\/)?globals(\.js)?$/.test(request) && exported.setCurrentlyLoadingFileSuite) {
      return followLoading(exported);
    }
    if (request === 'playwright-core' && exported.chromium) once(patchBrowsers, exported);
    if (plan.order && plan.shuffle === null && /^\.\.?\/(common(\/test|\/index\.js)?|test)$/.test(request)) {
      const Suite = exported.Suite ?? exported.test?.Suite;
      if (Suite?.prototype.allTests) once(patchOrder, Suite);
    }
  });
}

module.exports = { boot };
