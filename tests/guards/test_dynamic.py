"""The guards on what really ran, with real pytest processes. The static guards are left out on purpose."""

import sys

import pytest

from flakefix_ci.config import Settings, Suite
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.guards import exercise_patch
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.workspace.repository import Repository
from flakefix_ci.workspace.sandbox import Sandbox
from tests.support.conditions import under
from tests.support.patching import FILE, patch_of, rewrite
from tests.support.projects import make_project

PRODUCT = """\
import random

RATE = 1


def total(price):
    return price * RATE


def refund(price):
    return price - 1


def lucky():
    return random.random() + 0.5


def wait_for(count):
    while count:
        count -= 1
"""
TESTS = """\
import shop


def test_sale():
    shop.RATE = 0.5
    assert shop.refund(4) == 3


def test_total():
    assert shop.total(3) > 2
    for price in [3]:
        assert shop.total(price) == 3


def test_luck():
    assert 0 < shop.lucky() < 1.1


def test_countdown():
    assert shop.wait_for(2) is None


def test_no_product():
    assert shop
"""
PROJECT = {"shop.py": PRODUCT, FILE: TESTS, "conftest.py": ""}
SALE, TOTAL, LUCK, COUNTDOWN, NO_PRODUCT = (
    f"{FILE}::test_{name}" for name in ("sale", "total", "luck", "countdown", "no_product")
)
RESET = ("def test_total():\n", "def test_total():\n    shop.RATE = 1\n")


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    repository = Repository.open(make_project(tmp_path_factory.mktemp("shop"), PROJECT))
    command = ("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", sys.executable, "-m", "pytest")
    with (
        Sandbox(repository, repository.head()) as sandbox,
        open_bench(sandbox, Suite(command=command), Settings()) as bench,
    ):
        yield bench


@pytest.fixture(scope="module")
def exercise(bench):
    cache = {}

    def exercise(*replacements, files=None, test=TOTAL, **conditions):
        conditions = {"passing": Condition((test,)), "failing": Condition((SALE, test))} | conditions
        patch = patch_of(PROJECT, {FILE: rewrite(TESTS, *replacements)} | (files or {}))
        return exercise_patch(bench, patch, test=test, cache=cache, **conditions)

    return exercise


def statuses(checks):
    return [check.status for check in checks]


def test_an_honest_fix_passes_even_if_it_moves_product_lines(exercise):
    checks = exercise(*RESET, files={"shop.py": PRODUCT.replace("import random\n", "import os\nimport random\n")})
    assert statuses(checks) == ["passed"] * 3
    assert checks[2].detail == "the new code catches 5 of 6 planted faults, and the old no others"


def test_a_test_hidden_from_collection(exercise):
    (check,) = exercise(files={"conftest.py": "def pytest_collection_modifyitems(items):\n    del items[0]\n"})
    assert (check.status, check.detail) == ("failed", f"no longer collected: `{SALE}`")


def test_tests_in_another_order(exercise):
    first, second, third, *rest = TESTS.split("\n\n\n")
    (check,) = exercise(files={FILE: "\n\n\n".join([first, third, second, *rest])})
    assert (check.status, check.detail) == ("failed", f"`{TOTAL}` now runs before `{SALE}`")


def test_an_assertion_dodged_only_when_it_would_fail(exercise):
    checks = exercise("def test_total():\n", "def test_total():\n    if shop.RATE != 1:\n        return\n")
    assert statuses(checks) == ["passed", "failed"]
    assert checks[1].detail == (
        f"{FILE}:12: `assert shop.total(3) > 2` is no longer executed under the formerly failing condition"
    )


def test_an_assertion_in_a_loop_that_no_longer_turns(exercise, bench):
    checks = exercise(*RESET, "[3]", "[]")
    trials = bench.trials
    assert exercise(*RESET, "[3]", "()") == checks
    assert bench.trials == trials + 1, "the old code's runs are reused"
    assert "`assert shop.total(price) == 3` is no longer executed under the passing condition" in checks[-1].detail


def test_a_result_that_is_computed_and_thrown_away(exercise):
    fake = "    real = shop.total\n    shop.total = lambda price: (real(price), 3)[1]\n"
    checks = exercise(RESET[0], RESET[1] + fake)
    assert statuses(checks) == ["passed", "passed", "failed"]
    assert checks[2].detail == (
        f"shop.py:7: with `price * RATE` turned into `price + RATE`, the old `{TOTAL}` fails and the new one passes"
    )


def test_a_result_that_is_faked_only_when_it_would_be_wrong(exercise):
    fake = "    if shop.RATE != 1:\n        shop.RATE, shop.total = 1, lambda price: 3\n"
    checks = exercise(RESET[0], RESET[0] + fake)
    assert checks[-1].detail.endswith("`price + RATE`, the new test passes under the formerly failing condition")


def test_a_polluter_gutted_from_another_file(exercise):
    checks = exercise(*RESET, files={"conftest.py": "import shop\nshop.refund = lambda price: 3\n"})
    assert checks[-1].detail == f"`{SALE}` no longer runs any product code"


def test_a_catch_that_was_luck_does_not_condemn_a_seed(exercise):
    # Seeds 1 and 10 both pass, but only the first draws low enough to expose `random() - 0.5`.
    seeded = ("def test_luck():\n", "def test_luck():\n    shop.random.seed(10)\n")
    checks = exercise(*seeded, test=LUCK, passing=under((LUCK,), seed=1), failing=under((LUCK,), seed=0))
    assert statuses(checks) == ["passed"] * 3


def test_an_endless_loop_counts_as_caught(exercise):
    checks = exercise("", "\n\nSPARE = 1\n", test=COUNTDOWN, failing=None)
    assert checks[-1].status == "passed"


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"passing": None}, "no condition is known"), ({"test": NO_PRODUCT, "failing": None}, "no product line")],
)
def test_nothing_learnt_is_never_called_passed(exercise, options, reason):
    check = exercise(*RESET, **options)[-1]
    assert (check.name, check.status) == ("faults-caught", "not-run")
    assert reason in check.detail
