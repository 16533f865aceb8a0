"""A command at a workspace's root, and the state of a simulated browser."""

import json
from types import SimpleNamespace

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.findings import Diagnosis
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.domain.trials import Watch
from flakefix_ci.languages.javascript.edits.restore import restore_leaks
from flakefix_ci.languages.javascript.workspaces import spread_of
from flakefix_ci.repair.targets import resolve
from tests.support.node import bench_of, node_project
from tests.support.toolchains import outcomes

PACKAGES = {"@shop/core": "packages/core", "@shop/ui": "packages/ui", "e2e": "apps/e2e"}


@pytest.mark.parametrize(
    ("command", "chosen", "arguments"),
    [
        ("pnpm -r test", "@shop/core @shop/ui e2e", ()),
        ("pnpm run -r --workspace-concurrency 1 test --run", "@shop/core @shop/ui e2e", ("--run",)),
        ("pnpm --filter ./packages/* --filter !core test", "@shop/ui", ()),
        ("pnpm --filter ...[origin/main] test", "@shop/core @shop/ui e2e", ()),
        ("npm test --workspaces --if-present -- -t a", "@shop/core @shop/ui e2e", ("-t", "a")),
        ("npm run test -w apps/e2e", "e2e", ()),
        ("yarn workspaces run test", "@shop/core @shop/ui e2e", ()),
        ("yarn workspaces foreach -Ap -j 2 --exclude e2e run test", "@shop/core @shop/ui", ()),
        ("yarn workspace @shop/ui test", "@shop/ui", ()),
        ("npx turbo run test --filter=@shop/* --concurrency 2", "@shop/core @shop/ui", ()),
        ("pnpm turbo test", "@shop/core @shop/ui e2e", ()),
    ],
)
def test_the_command_chooses_packages(command, chosen, arguments):
    spread = spread_of(command.split())
    assert (spread.scripts, spread.arguments) == (("test",), arguments)
    assert [name for name, folder in PACKAGES.items() if spread.chooses(name, folder)] == chosen.split()


def test_other_commands_choose_none_and_a_filter_on_dependencies_is_refused():
    assert not any(spread_of(each.split()) for each in ("", "pnpm test -r", "npm test", "yarn", "turbo", "jest -w 2"))
    with pytest.raises(UsageError, match="`--filter ui`"):
        spread_of(["pnpm", "--filter", "ui...", "test"]).chooses("ui", "ui")


def test_packages_with_different_runners_are_one_suite_that_sees_the_patch(tmp_path):
    def package(name, script):
        return json.dumps({"name": name, "scripts": {"test": script}})

    check = "require('node:assert').strictEqual(require('core').rate, 2)"
    files = {
        "pnpm-workspace.yaml": "packages: ['packages/*', '!packages/old']",
        "packages/core/package.json": package("core", "node --test"),
        "packages/core/index.js": "exports.rate = 2;",
        "packages/core/a.test.js": "require('node:test')('fails first', () => { throw new Error('no'); });",
        "packages/docs/package.json": package("docs", "exit 1"),
        "packages/api/package.json": package("api", "ava"),
        "packages/old/package.json": package("old", "jest"),
        "packages/ui/package.json": package("ui", "mocha"),
        "packages/ui/test/a.js": f"it('reads', () => {check});",
    }
    repo = node_project(tmp_path / "shop", files, scripts={"test": "turbo run test"})
    (repo / "node_modules/core").symlink_to("../packages/core")
    with bench_of(repo, "pnpm", "test") as bench:
        assert outcomes(bench.run(Condition())) == [("fails first", "failed"), ("reads", "passed")]
        with pytest.raises(UsageError, match=r"selects it.\nLeft out packages/api/, [^\n]*$"):
            resolve("answers", bench.inventory)
        alone = Condition(order=("packages/ui/test/a.js::reads",))
        patch = Patch((Edit("packages/core/index.js", b"exports.rate = 2;", b"exports.rate = 3;"),))
        assert outcomes(bench.run(alone, patch)) == [("reads", "failed")]
        assert bench.plain_command(alone)[:5] == ["npm", "--prefix", "packages/ui", "run", "test"]


def test_what_a_test_leaves_in_jsdom_is_named_and_can_be_undone(tmp_path):
    source = """
        // @vitest-environment jsdom
        import { expect, test } from 'vitest';

        test('is clean', () => {
          const left = [localStorage.length, document.cookie, document.body.innerHTML, document.documentElement.lang];
          expect(left).toEqual([0, '', '', '']);
        });

        test('litters', () => {
          localStorage.setItem('seen', '1');
          document.cookie = 'user=1';
          document.body.innerHTML = '<p>';
          document.documentElement.lang = 'fr';
        });
    """
    with bench_of(node_project(tmp_path / "shop", {"a.test.js": source}), "vitest", "--pool=threads") as bench:
        clean, litters = bench.inventory.ids
        condition = Condition(order=(litters, clean))
        leaks = bench.run(condition, watch=Watch(state=True)).leaks
        assert [leak.label for leak in leaks] == [
            "localStorage",
            "document.cookie",
            "document.body",
            "the attributes of document.documentElement",
        ]
        assert bench.run(condition, watch=Watch(state=True, restore=tuple(x.key for x in leaks))).passed(clean)
        reproduction = SimpleNamespace(test=clean, culprits=(litters,))
        context = Context(Diagnosis(reproduction, leaks), bench.inventory, bench.read, bool, bool)
        assert bench.run(condition, next(restore_leaks(context))).passed(clean)
