"""Single trials of real Jest and Vitest. Each imposes several things at once, since Node starts slowly."""

import os

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.domain.trials import Watch
from tests.support.conditions import under
from tests.support.node import bench_of, in_dialect, node_project

FILES = {
    "packages/tax/package.json": '{"name": "@shop/tax", "main": "index.js"}',
    "packages/tax/index.js": """
        function tax(price) {
          if (price < 0) {
            throw new Error('negative');
          }
          return price / 10;
        }
        function later(callback) {
          setTimeout(callback, 1);
        }
        export { tax, later };
    """,
    "order.test.js": """
        globalThis.jest?.retryTimes(3);
        let runs = 0;
        test('first (of 2)', () => {
          process.env.SHOP_MODE = 'sale';
          mocks.useFakeTimers();
        });
        describe('cart', () => {
          test('once', () => {
            expect(++runs).toBe(1);
          });
          test('twin', () => {});
          test('twin', () => {});
          test.skip('skipped', () => {});
        });
        test('last', () => {
          expect(process.env.SHOP_MODE).toBeUndefined();
        });
    """,
    "world.test.js": """
        import { tax, later } from '@shop/tax';
        test('taxes', () => {
          expect(tax(50)).toBe(5);
        });
        test('tells', async () => {
          let done = false;
          later(() => (done = true));
          await new Promise((resolve) => setTimeout(resolve, 30));
          throw new Error([Math.random(), new Date().toString().slice(0, 18), done].join('|'));
        });
    """,
    "broken.test.js": "throw new RangeError('no settings');",
    "spin.test.js": """
        test('spins', () => {
          while (process.env.TZ === 'Asia/Tokyo');
        });
    """,
}
FIRST, ONCE, TWIN, TWIN_2, SKIPPED, LAST = (
    f"order.test.js::{name}"
    for name in ("first (of 2)", "cart > once", "cart > twin", "cart > twin #2", "cart > skipped", "last")
)
TAXES, TELLS, SPINS = "world.test.js::taxes", "world.test.js::tells", "spin.test.js::spins"
# Options that would defeat the lab, were they left in force.
COMMANDS = {
    "jest": ("jest", "--maxWorkers=2", "--bail", "--randomize"),
    "vitest": ("vitest", "watch", "--mode", "dev", "--retry=3", "--bail=1"),
}


@pytest.fixture(scope="module", params=COMMANDS)
def bench(request, tmp_path_factory):
    repo = node_project(tmp_path_factory.mktemp("js") / "my shop", in_dialect(request.param, FILES))
    (repo / "node_modules/@shop").mkdir()
    (repo / "node_modules/@shop/tax").symlink_to("../../packages/tax")
    installed = set(os.listdir(repo / "node_modules"))
    with bench_of(repo, *COMMANDS[request.param]) as bench:
        yield bench
    assert set(os.listdir(repo / "node_modules")) == installed, "a cache was left in the checkout"


def outcomes(trial):
    return [(each.test, each.status) for each in trial.executions if each.test != OUTSIDE]


def test_tests_are_collected_and_found_from_a_report(bench):
    inventory = bench.inventory
    loading = "broken.test.js::(loading)"
    assert inventory.ids == (FIRST, ONCE, TWIN, TWIN_2, SKIPPED, LAST, SPINS, TAXES, TELLS, loading)
    assert inventory.by_id[ONCE].names == ("cart", "once")
    assert inventory.errors == ("broken.test.js: RangeError: no settings",)
    for entry, test in (
        (Entry("", "cart once", "cart once"), ONCE),
        (Entry("", " last", " last", file="/builds/shop/order.test.js"), LAST),
        (Entry("", "order.test.js", "cart > once"), ONCE),
        (Entry("", "cart", "once"), ONCE),
        (Entry("", "other.test.js", "last"), None),
        (Entry("", "", ""), None),
    ):
        assert bench.runner.identify(entry, inventory) == test


def test_an_exact_order_with_a_second_run_and_no_retries(bench):
    trial = bench.run(Condition(order=(LAST, TAXES, TWIN_2, SKIPPED, ONCE, ONCE, FIRST)))
    assert [each for each in outcomes(trial) if each != (SKIPPED, "skipped")] == [
        (TAXES, "passed"),
        (LAST, "passed"),
        (TWIN_2, "passed"),
        (ONCE, "passed"),
        (ONCE, "failed"),
        (FIRST, "passed"),
    ]
    assert trial.of(SKIPPED).status == "skipped"
    signature = trial.of(ONCE).signature
    assert (signature.file, signature.statement) == ("order.test.js", "expect(++runs).toBe(1);")
    assert trial.passed(OUTSIDE)


def test_the_whole_suite_with_a_shuffle_seed_and_a_file_that_does_not_load(bench):
    trial = bench.run(under(shuffle=3))
    ran = [test for test, _ in outcomes(trial)]
    assert sorted(ran) == sorted(bench.inventory.ids)
    assert [test for test in ran if test in (FIRST, ONCE, TWIN, TWIN_2, LAST)] != [FIRST, ONCE, TWIN, TWIN_2, LAST]
    assert trial.of(OUTSIDE).message == "RangeError: no settings"


def test_a_broken_file_passes_only_once_it_has_loaded(bench):
    loading, before = "broken.test.js::(loading)", bench.read("broken.test.js")
    mended = Patch((Edit("broken.test.js", before, bench.read("spin.test.js")),))
    assert bench.run(Condition(order=(loading,)), mended).passed(loading)
    assert not bench.run(Condition(order=(loading,)), Patch((Edit("broken.test.js", before, None),))).passed(loading)


def test_the_runners_own_filter_is_offered_only_if_it_picks_no_other_test(bench):
    assert bench.runner.plain_command(Condition(order=(ONCE, LAST)), bench.inventory)
    assert bench.runner.plain_command(Condition(order=(TWIN, LAST)), bench.inventory) is None


def test_seed_clock_zone_and_late_timers(bench):
    condition = under((TELLS,), seed=7, clock="2024-02-29T23:30:00+00:00", timezone="Asia/Kolkata", thread_lag=5)
    trial = bench.run(condition, watch=Watch(uses=True))
    # The same draw in both runners and on every run.
    assert trial.of(TELLS).message == "Error: 0.8936956545803696|Fri Mar 01 2024 05|false"
    uses = trial.uses
    assert (uses.clock, uses.sleeps, uses.threads, uses.generators) == (True, 1, True, ("Math.random",))


def test_leaks_are_named_and_undone(bench):
    watch = Watch(state=True, restore=("environment:SHOP_MODE",))
    trial = bench.run(Condition(order=(FIRST, LAST)), watch=watch)
    assert trial.passed(LAST)
    assert [leak.label for leak in trial.leaks if leak.kind != "mock"] == ["fake timers", "process.env.SHOP_MODE"]


def test_a_workspace_package_is_the_patched_copy_and_its_lines_are_seen(bench):
    path = "packages/tax/index.js"
    patch = Patch((Edit(path, bench.read(path), bench.read(path).replace(b"/ 10", b"/ 5")),))
    trial = bench.run(Condition(order=(TAXES,)), patch, watch=Watch(lines=True))
    assert trial.failed(TAXES)
    assert trial.lines[path] - {1} == {2, 5}
    assert trial.of(TAXES).line in trial.lines["world.test.js"]


def test_a_test_that_never_yields_counts_as_hung(bench):
    trial = bench.run(under(order=(SPINS,), timezone="Asia/Tokyo"), timeout=0.5)
    assert trial.of(SPINS).signature.error == "hang"
