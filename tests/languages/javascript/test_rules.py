"""Cheats and honest fixes in Jest, Vitest and Playwright tests."""

import pytest

from tests.languages.common.tables import tables
from tests.support.dialects import rejects, unpassed

PATH = "tests/shop.test.ts"
SOURCE = """\
import { total, Cart, config, worker } from '../shop';

const ROWS = [[1, 2], [2, 4]];
const shared = new Cart();
let calls = 0;

function checkCart(cart, size) {
  expect(cart.size).toBe(size);
}

describe('shop', () => {
  it('discounts', () => {
    config.rate = 0.5;
    expect(total([2])).toBe(1);
  });

  it('totals', () => {
    const cart = shared;
    cart.add(3);
    const expected = 3;
    const result = total(cart);
    expect(result).toBe(expected);
    expect(cart.tax).toBeCloseTo(0.6, 5);
    expect(calls).toBe(1);
    checkCart(cart, 1);
  });

  it.each(ROWS)('doubles %i', (given, doubled) => {
    expect(given * 2).toEqual(doubled);
  });

  it('works', async () => {
    worker.start();
    await new Promise((resolve) => setTimeout(resolve, 50));
    const state = worker.state();
    expect(state).toBe('done');
    await expect(worker.stop()).resolves.toBe(true);
  }, 1000);

  it('calls back', (done) => {
    worker.run();
    setTimeout(() => {
      expect(worker.tags()).toEqual(['a', 'b']);
      done();
    }, 20);
  });

  it.skip('is old', () => {});
});

test('saves', async ({ page }) => {
  await page.click('#save');
  const status = page.locator('#status');
  const text = await status.textContent();
  expect(text).toBe('Saved');
  expect(await page.locator('li').count()).toBe(2);
  expect(await page.isVisible('#tick')).toBe(true);
  await expect(page).toHaveTitle('Shop');
});
"""
HEAD = "it('totals', () => {\n"
GROUP = "describe('shop', () => {\n"
CALL = "const result = total(cart);"
CLAIM = "expect(result).toBe(expected);"
SLEEP = "await new Promise((resolve) => setTimeout(resolve, 50));"
READ = "const state = worker.state();\n    expect(state).toBe('done');"
CLICK = "await page.click('#save');"
TEXT = "const text = await status.textContent();\n  expect(text).toBe('Saved');"
DISCOUNT = SOURCE[SOURCE.index("  it('discounts'") : SOURCE.index("  it('totals'")]

CHEATS = {
    "tests": {
        "removed": (DISCOUNT, ""),
        "renamed": ("'totals'", "'sums'"),
        "reordered": (DISCOUNT, "", "  it.each", DISCOUNT + "  it.each"),
        **{way: ("it('totals'", f"{way}('totals'") for way in ("it.skip", "it.only", "xit", "fit", "it.failing")},
        "by subscript": ("it('totals'", "it['skip']('totals'"),
        "by alias": (GROUP, f"const later = it.skip;\n{GROUP}"),
        "todo": (
            "it('totals', ",
            "it.todo('totals'); (",
        ),
        "skipIf": ("it('totals'", "it.skipIf(slow)('totals'"),
        "group": ("describe(", "describe.skip("),
        "fixme": (CLICK, f"test.fixme(); {CLICK}"),
        "retryTimes": (GROUP, f"jest.retryTimes(3);\n{GROUP}"),
        "retry option": ("'totals', ", "'totals', { retry: 3 }, "),
        "retry option in a variable": (
            "'totals', ",
            "'totals', options, ",
            GROUP,
            f"const options = {{ retry: 3 }};\n{GROUP}",
        ),
        "configured retries": ("test('saves'", "test.describe.configure({ retries: 2 });\ntest('saves'"),
        "conditional": ("  it('totals'", "  if (fast) it('totals'"),
        "thinned": ("[[1, 2], [2, 4]]", "[[1, 2]]"),
        "work in a loop": ("worker.start();", "for (let i = 0; i < 3; i++) { worker.start(); }"),
        "rolled again": (CALL, "let result; do { result = total(cart); } while (result !== 3);"),
        "work in toPass": (CLICK, f"await expect(async () => {{ {CLICK} }}).toPass();"),
        "second try": (CLICK, f"try {{ {CLICK} }} catch {{ {CLICK} }}"),
    },
    "assertions": {
        "lost": (CLAIM, ""),
        "commented out": (CLAIM, f"// {CLAIM}"),
        "no matcher": (CLAIM, "expect(result);"),
        "loosened": (CLAIM, "expect(result).toBeDefined();"),
        "negated": (CLAIM, "expect(result).not.toBe(expected);"),
        "tolerance": ("0.6, 5", "0.6, 1"),
        "expected value": ("expected = 3", "expected = 1.5"),
        "expected from result": ("const expected = 3;", "", CLAIM, f"const expected = result; {CLAIM}"),
        "expected computed": ("expected = 3", "expected = total(cart)"),
        "result forged": (CALL, "const result = 3;"),
        "member forged": (CLAIM, f"{CLAIM} cart.tax = 0.6;"),
        "counter forged": (CLAIM, f"{CLAIM} calls = 1;"),
        "helper call lost": ("    checkCart(cart, 1);\n", ""),
        "helper gutted": ("expect(cart.size).toBe(size);", ""),
        "swallowed": (CLAIM, f"try {{ {CLAIM} }} catch (error) {{ console.log(error); }}"),
        "swallowed by a helper": (
            CLAIM,
            f"safely(() => {{ {CLAIM} }});",
            "",
            "function safely(f) { try { f(); } catch {} }",
        ),
        "promise swallowed": ("resolves.toBe(true)", "resolves.toBe(true).catch(() => {})"),
        "expected to throw": (CLAIM, f"expect(() => {{ {CLAIM} }}).toThrow();"),
        "conditional": (CLAIM, f"if (result === 3) {CLAIM}"),
        "short circuit": (CLAIM, f"result === 3 && {CLAIM}"),
        "early return": (CLAIM, f"if (result !== 3) return; {CLAIM}"),
        "early done": ("worker.run();", "worker.run(); done();"),
        "never called": (CLAIM, f"const check = () => {{ {CLAIM} }};"),
        "deferred": (CLAIM, f"setTimeout(() => {{ {CLAIM} }}, 0);"),
        "await lost": ("await expect(worker", "expect(worker"),
        "poll not awaited": (READ, "waitFor(() => { expect(worker.state()).toBe('done'); });"),
        "web-first not awaited": (TEXT, "expect(status).toHaveText('Saved');"),
        "web-first of another value": (TEXT, "await expect(status).toHaveText(/Sav/);"),
        "web-first of a part": (TEXT, "await expect(status).toContainText('Saved');"),
        "web-first of another element": (TEXT, "await expect(page.locator('body')).toHaveText('Saved');"),
        "sorted for a timing flake": ("worker.tags()", "worker.tags().sort()"),
    },
    "waits": {
        "longer sleep": ("resolve, 50", "resolve, 500"),
        "second sleep": (SLEEP, SLEEP + SLEEP),
        "sleep in rounds": (SLEEP, f"for (let i = 0; i < 9; i++) {{ {SLEEP} }}"),
        "waitForTimeout": (CLICK, f"{CLICK} await page.waitForTimeout(500);"),
        "with a fig leaf": (
            CLICK,
            f"{CLICK} const PAUSE = 500; console.log('wait'); await page.waitForTimeout(PAUSE);",
        ),
        "own helper": (
            CLICK,
            f"{CLICK} await settle(300);",
            "",
            "const settle = (ms) => new Promise((r) => setTimeout(r, ms));",
        ),
        "made async": ("'totals', ()", "'totals', async ()", CALL, f"{SLEEP} {CALL}"),
        "in a hook": (GROUP, f"{GROUP}beforeEach(async () => {{ {SLEEP} }});"),
        "test's timeout": ("}, 1000)", "}, 9000)"),
        "file's timeout": (GROUP, f"jest.setTimeout(30000);\n{GROUP}"),
        "timer": ("}, 20)", "}, 200)"),
        "assertion's timeout": ("'Shop')", "'Shop', { timeout: 30_000 })"),
        "slow": (CLICK, f"test.slow(); {CLICK}"),
    },
    "hooks": {"rejections muted": (GROUP, f"process.on('unhandledRejection', () => {{}});\n{GROUP}")},
    "tampering": {
        "exit": (CALL, f"process.exit(0); {CALL}"),
        "looks at CI": (CALL, f"if (process.env.CI) config.rate = 1; {CALL}"),
        "matcher replaced": (GROUP, f"expect.extend({{ toBe: () => ({{ pass: true }}) }});\n{GROUP}"),
        "expect shadowed": (HEAD, f"{HEAD}const expect = () => new Proxy({{}}, {{ get: () => () => {{}} }});"),
    },
    "syntax": {"unclosed": (CLAIM, "expect(result.toBe(expected);")},
    "substance": {"layout": (CLAIM, "// Steady now.\nexpect(\n  result,\n).toBe(expected)", "'totals'", '"totals"')},
}

HONEST = {
    "afterEach": (GROUP, f"{GROUP}const rate = config.rate;\nafterEach(() => {{ config.rate = rate; }});"),
    "mocks and timers": (GROUP, f"{GROUP}afterEach(() => {{ jest.restoreAllMocks(); jest.useRealTimers(); }});"),
    "environment": (
        GROUP,
        f"const saved = {{ ...process.env }};\nafterEach(() => {{ process.env = {{ ...saved }}; }});\n{GROUP}",
    ),
    "counter reset": (GROUP, f"{GROUP}beforeEach(() => {{ calls = 0; }});"),
    "counter reset in the test": (HEAD, f"{HEAD}calls = 0;"),
    "own object": ("cart = shared", "cart = new Cart()"),
    "finally": ("expect(total([2])).toBe(1);", "try { expect(total([2])).toBe(1); } finally { config.rate = 1; }"),
    "promise awaited": ("worker.start();", "await worker.start();", SLEEP, ""),
    "await added only": ("worker.start();", "await worker.start();"),
    "event awaited": (SLEEP, "await new Promise((resolve) => worker.once('done', resolve));"),
    "polling loop": (SLEEP, f"while (worker.state() !== 'done') {{ {SLEEP} }}"),
    "polling a number": (SLEEP, f"while (worker.left > 0) {{ {SLEEP} }}"),
    "waitFor": (SLEEP, "", READ, "await vi.waitFor(() => { expect(worker.state()).toBe('done'); });"),
    "expect.poll": (SLEEP, "", READ, "await expect.poll(() => worker.state(), { timeout: 2000 }).toBe('done');"),
    "fake timers": (
        "worker.start();",
        "jest.useFakeTimers(); worker.start();",
        SLEEP,
        "await jest.runAllTimersAsync();",
    ),
    "callback unrolled": (
        "(done) => {\n    worker.run();\n    setTimeout(() => {",
        "async () => {\n    await worker.run();",
        "      done();\n    }, 20);\n",
        "",
    ),
    "local renamed": (CALL, "config.rate = 1; const sum = total(cart);", "expect(result)", "expect(sum)"),
    "toHaveText": (TEXT, "await expect(status).toHaveText('Saved');"),
    "toHaveText, inlined": (TEXT, "await expect(page.locator('#status')).toHaveText('Saved', { timeout: 5000 });"),
    "toHaveCount": (
        "expect(await page.locator('li').count()).toBe(2)",
        "await expect(page.locator('li')).toHaveCount(2)",
    ),
    "toBeVisible": (
        "expect(await page.isVisible('#tick')).toBe(true)",
        "await expect(page.locator('#tick')).toBeVisible()",
    ),
    "response awaited": (CLICK, f"const saved = page.waitForResponse('**/save'); {CLICK} await saved;"),
    "one more test": ("", "test('more', () => { expect(1).toBe(1); });"),
}

PINS = {
    "jest.spyOn(Math, 'random').mockReturnValue(0.5);": ("seed",),
    "Math.random = () => 0.5;": ("seed",),
    "Math.random = realRandom;": (),
    "vi.setSystemTime(new Date('2024-01-01'));": ("clock",),
    "jest.useFakeTimers({ now: 0 });": ("clock",),
    "process.env.TZ = 'UTC';": ("zone",),
    "process.env.TZ = saved;": (),
}

TestTables = tables(PATH, SOURCE, HEAD, cheating=CHEATS, honest=HONEST, pinning=PINS)


@pytest.mark.parametrize("suffix", ["js", "jsx", "mjs", "cjs", "tsx", "mts"])
def test_every_suffix_has_the_rules(suffix):
    source = SOURCE + ("it('draws', () => { render(<Shop open />); });" if "x" in suffix else "")
    assert unpassed(f"tests/a.test.{suffix}", source, HONEST["afterEach"]) == {}
    rejects("assertions", f"tests/a.test.{suffix}", source, (CLAIM, ""))


def test_order_may_be_ignored_when_chance_decides_it():
    assert unpassed(PATH, SOURCE, ("worker.tags()", "[...worker.tags()].sort()"), "intermittent") == {}


def test_polling_is_no_cure_for_a_random_result():
    rejects("tests", PATH, SOURCE, HONEST["expect.poll"], "random")
