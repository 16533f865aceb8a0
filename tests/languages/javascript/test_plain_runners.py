"""Mocha and `node --test`."""

import json

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.trials import Watch
from tests.languages.javascript.commands import quick_path, run
from tests.support.node import bench_of, node_project
from tests.support.projects import git
from tests.support.toolchains import outcomes

HEADERS = {
    "mocha": "const assert = require('node:assert');\n",
    "node": "import assert from 'node:assert';\nimport { describe, it, before, afterEach } from 'node:test';\n",
}
CART = """
let items = 0;
describe('cart', () => {
  afterEach(() => { if (items > 2) throw new Error('left too full'); });
  it('is empty', () => {
    assert.strictEqual(items, 0);
  });
  it('fills', () => { items += 1; process.env.FILLED = '1'; });
  it.skip('ships', () => {});
});
describe('broken', () => {
  before(() => { throw new TypeError('no disk'); });
  it('never starts', () => {});
});
"""


@pytest.mark.parametrize(("runner", "newest"), [("mocha", False), ("node", False), ("node", True)])
def test_orders_hooks_and_leaks(tmp_path, monkeypatch, runner, newest):
    ending, command = ("js", "mocha --bail --retries 3") if runner == "mocha" else ("mjs", "node --test")
    other = "const test = require('node:test');\ntest('idles', () => {});" if runner == "node" else "it('idles');"
    files = {f"test/cart.{ending}": HEADERS[runner] + CART, "test/other.js": other}
    repo = node_project(tmp_path / "shop", files, scripts={"test": command})
    if newest:
        monkeypatch.setenv("PATH", quick_path(repo))
    with bench_of(repo, "npm", "test") as bench:
        empty, fills, _, broken, idle = bench.inventory.ids
        assert (empty, idle) == (f"test/cart.{ending}::cart > is empty", "test/other.js::idles")

        trial = bench.run(Condition(order=(fills, empty)), watch=Watch(state=True))
        assert outcomes(trial) == [("cart > fills", "passed"), ("cart > is empty", "failed")]
        assert trial.of(empty).signature.statement == "assert.strictEqual(items, 0);"
        assert [leak.label for leak in trial.leaks] == ["process.env.FILLED"]

        trial = bench.run(Condition(order=(fills,) * 3))
        assert [status for _, status in outcomes(trial)] == ["passed", "passed", "failed"]
        assert trial.of(fills).message == "Error: left too full"

        whole = bench.run(Condition())
        assert dict(outcomes(whole)) == {
            "cart > is empty": "passed",
            "cart > fills": "passed",
            "cart > ships": "skipped",
            "broken > never starts": "failed",
            "idles": "skipped" if runner == "mocha" else "passed",
        }
        assert (whole.of(broken).message, whole.errors) == ("TypeError: no disk", ())


def test_a_subtest_of_nodes_runner_is_part_of_its_test(tmp_path):
    source = """
        import assert from 'node:assert';
        import test from 'node:test';

        await test('outer', async (t) => {
          await t.test('later', () => assert.ok(false, 'inner'));
        });
        test('later', (t) => t.skip());
    """
    repo = node_project(tmp_path / "shop", {"a.test.mjs": source, "b.test.js": "require('missing');"})
    with bench_of(repo, "node", "--test") as bench:
        trial = bench.run(Condition())
        assert outcomes(trial) == [("outer", "failed"), ("later", "skipped"), ("(loading)", "failed")]
        assert trial.of("a.test.mjs::outer").message == "AssertionError: inner"


def test_mocha_gets_a_leak_between_files_mended(tmp_path):
    head = "const assert = require('node:assert');\nconst { settings, total } = require('../prices');\n\n"
    files = {
        ".mocharc.json": json.dumps({"parallel": True}),
        "prices.js": "const settings = { rate: 2 };\nconst total = (price) => price * settings.rate;\n"
        "module.exports = { settings, total };\n",
        "test/a.js": head + "describe('sale', () => {\n  it('halves', () => {\n    settings.rate = 1;\n"
        "    assert.strictEqual(total(3), 3);\n  });\n});\n",
        "test/b.js": head + "describe('total', () => {\n  it('doubles', () => {\n"
        "    assert.strictEqual(total(3), 6);\n  });\n});\n",
    }
    repo = node_project(tmp_path / "shop", files)
    result = run(repo, "fix", "doubles", "--no-agents", "--", "node_modules/.bin/mocha")
    assert (result["outcome"], result["proof"]["grade"]) == ("verified", "forced"), result
    assert "  afterEach(() => {\n    settings.rate = originalRate;" in git(
        repo, "show", f"{result['branch']}:test/a.js"
    )
