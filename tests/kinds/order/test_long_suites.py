"""Suites too long to try pair by pair: chunks, trials side by side, and suspects from the state diff."""

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.reports import Report
from flakefix_ci.domain.trials import Watch
from flakefix_ci.kinds.order.similarity import definition, score
from flakefix_ci.repair.reproduction import reproduce
from flakefix_ci.repair.targets import failures
from tests.support.lab import open_lab

SHOP = """
    import os, time
    flags = set()
    def enter(name): flags.add(name)
    def leave(name): flags.discard(name)
    def has(name): return name in flags
    def in_company_until(path):
        forks = f"/proc/{os.getppid()}/task/{os.getppid()}/children"
        while len(open(forks).read().split()) > 1 and not os.path.exists(path): time.sleep(0.01)
"""


def suite(victims, special, at_import=""):
    """Eight files of 32 tests. `special` gives bodies by (file, number)."""
    files = {"shop.py": SHOP, "test_victims.py": "import os, time, shop\n"}
    files["test_victims.py"] += "".join(f"def {name}():\n    {body}\n" for name, body in victims.items())
    for file in range(8):
        tests = "".join(f"def test_{n}():\n    {special.get((file, n), 'pass')}\n" for n in range(32))
        files[f"test_{file}.py"] = f"import os, time, shop\n{at_import}\n{tests}"
    return files


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    victims = {
        "test_near": "assert not shop.has('n')",
        "test_far": "assert not shop.has('f')",
        "test_named": "assert not shop.has('voucher')",
        "test_two": "assert not (shop.has('l') and shop.has('r'))",
        "test_masked": "assert not shop.has('m')",
    }
    special = {
        (7, 20): "shop.enter('n')",
        (0, 3): "shop.enter('f')",
        (0, 9): "shop.enter('voucher')",
        (0, 30): "shop.enter('l')",
        (7, 1): "shop.enter('r')",
        (1, 16): "shop.enter('m')",
        (1, 17): "shop.leave('m')",
    }
    with open_lab(tmp_path_factory.mktemp("long"), suite(victims, special)) as lab:
        yield lab


def search(lab, name, monkeypatch):
    """The culprits, the result, and how many tests ran in all."""
    ran, count = [], lab.bench._count
    monkeypatch.setattr(lab.bench, "_count", lambda trial, **how: (ran.extend(trial.executions), count(trial, **how)))
    result = reproduce(lab.job(name), writers=False)
    found = result.diagnosis.reproduction
    assert found.kind == "victim" and found.certain and found.minimal
    return found.culprits, result, len(ran)


@pytest.mark.parametrize(
    ("victim", "polluter", "most_runs_of_the_suite"),
    [
        ("test_near", "test_7.py::test_20", 0.75),
        ("test_named", "test_0.py::test_9", 0.75),
        ("test_far", "test_0.py::test_3", 2),
    ],
)
def test_one_polluter_costs_about_one_run_at_most(lab, monkeypatch, victim, polluter, most_runs_of_the_suite):
    culprits, _, ran = search(lab, victim, monkeypatch)
    assert culprits == (polluter,)
    assert ran < most_runs_of_the_suite * len(lab.bench.inventory.ids)


def test_polluters_that_act_only_together_are_found_in_the_whole_order(lab, monkeypatch):
    assert search(lab, "test_two", monkeypatch)[0] == ("test_0.py::test_30", "test_7.py::test_1")


def test_the_state_diff_names_a_polluter_that_a_cleaner_hides(lab, monkeypatch):
    culprits, result, _ = search(lab, "test_masked", monkeypatch)
    assert culprits == ("test_1.py::test_16",)
    tried = {each.name: each.tally.runs for each in result.experiments}
    assert tried["after each test that leaves state behind"] <= 7
    assert "after each single test" not in tried


def test_chunks_that_disturb_each_other_are_tried_again_one_by_one(tmp_path, monkeypatch):
    # Side by side, the victim meets the file that a test of the other chunk holds for a moment.
    victims = {"test_victim": "assert not os.path.exists('held') and not shop.has('p')"}
    special = {
        (7, 31): "time.sleep(0.2); shop.in_company_until('held')",
        (6, 0): "open('held', 'w').close(); shop.in_company_until('never'); os.remove('held')",
        (2, 5): "shop.enter('p')",
    }
    with open_lab(tmp_path, suite(victims, special)) as lab:
        batches, together = [], lab.bench.run_together
        monkeypatch.setattr(lab.bench, "run_together", lambda *given: batches.append(together(*given)) or batches[-1])
        assert search(lab, "test_victim", monkeypatch)[0] == ("test_2.py::test_5",)
        assert [any(trial.failed(lab.id("test_victim")) for trial in batch) for batch in batches] == [True]


def test_a_crash_hides_nothing_else_in_its_chunk(tmp_path, monkeypatch):
    special = {(6, 2): "os._exit(3)", (6, 9): "shop.enter('p')"}
    with open_lab(tmp_path, suite({"test_victim": "assert not shop.has('p')"}, special)) as lab:
        culprits, _, ran = search(lab, "test_victim", monkeypatch)
    assert culprits == ("test_6.py::test_9",)
    assert ran < 300


@pytest.mark.parametrize(("at_import", "together"), [("", True), ("import sys; sys.modules['psycopg'] = shop", False)])
def test_a_suite_with_a_database_client_never_runs_side_by_side(tmp_path, at_import, together):
    with open_lab(tmp_path, suite({}, {}, at_import)) as lab:
        orders = [Condition((test,), lab.bench.every_file) for test in lab.bench.inventory.ids[:2]]
        trials = lab.bench.run_together(orders)
    assert [trial.passing for trial in trials or ()] == [set(each.order) for each in orders if together]


@pytest.mark.parametrize(
    "at_import",
    [
        "",
        "import fcntl, time; held = open({lock!r}); fcntl.flock(held, fcntl.LOCK_EX)",
        "os.mkdir('made')",
    ],
)
def test_the_first_process_starts_early_unless_two_loads_collide(tmp_path, at_import):
    (tmp_path / "lock").touch()
    source = f"import os\n{at_import.format(lock=str(tmp_path / 'lock'))}\ndef test_it():\n    pass\n"
    with open_lab(tmp_path, {"test_it.py": source}) as lab:
        (failure,) = failures(lab.bench, "test_it.py::test_it", Report())
        assert not lab.bench.inventory.errors
        assert (lab.bench.runner._early is None) == bool(at_import)
        assert lab.bench.run(Condition((failure.test,)), watch=Watch(uses=True)).passed(failure.test)


def test_a_definition_ends_where_its_indentation_does():
    source = (
        b"class A:\n    def test_ab(self):\n        other()\n    def test_a(\n        self,\n    ):\n\n        mine()\n"
    )
    found = definition(source + b"    def test_c(self):\n        later()\n", "test_a")
    assert b"mine" in found and b"other" not in found and b"later" not in found


def test_a_rare_name_outweighs_common_ones():
    sources = {"a": b"shop cart", "b": b"shop cart", "c": b"shop cart", "d": b"shop voucher", "e": b"shop"}
    scores = score(b"shop.cart(voucher)", sources)
    assert scores["d"] > scores["a"] > scores["e"] == 0


def test_a_suite_that_is_unsafe_to_fork_is_searched_without_loading_all_of_it_each_time(tmp_path, monkeypatch):
    loads = tmp_path / "loads"
    loads.touch()
    files = suite({"test_victim": "assert not shop.has('p')"}, {(7, 5): "shop.enter('p')"})
    files["conftest.py"] = "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()\n"
    files["test_0.py"] += f"open({str(loads)!r}, 'a').write('x')\n"
    with open_lab(tmp_path, files) as lab:
        assert search(lab, "test_victim", monkeypatch)[0] == ("test_7.py::test_5",)
        assert len(loads.read_text()) <= 4 < lab.bench.trials / 2
