"""What the search says is borne out by its journal. Seeded chance stands in for the runner, so many searches fit."""

import random
from collections import defaultdict

import pytest

from flakefix_ci import process
from flakefix_ci.domain.errors import OutOfTime
from flakefix_ci.domain.factors import CLOCK, THREAD_LAG, TIMEZONE
from flakefix_ci.domain.findings import Failure
from flakefix_ci.domain.suites import Case, Inventory
from flakefix_ci.domain.trials import Execution, Signature, Trial, Uses
from flakefix_ci.kinds import KINDS
from flakefix_ci.lab.search import Search
from flakefix_ci.lab.wording import describe
from flakefix_ci.repair.reproduction import reproduce
from tests.support.lab import open_lab

TEST, OTHER = "a.py::it", "a.py::other"


class Simulated:
    """Fails the test at the rate that `chance` gives a condition, and spends its budget after so many trials."""

    abilities = frozenset({"order", "twice", "clock", "oversleep", "thread_lag", "uses"})
    inventory = Inventory((Case(OTHER, "a.py"), Case(TEST, "a.py")))

    def __init__(self, chance, seed, trials):
        self.chance, self.dice, self.left, self.verdicts = chance, random.Random(seed), trials, defaultdict(list)

    def collect(self, limits):
        return self.inventory

    def run(self, condition, *_):
        self.left -= 1
        if self.left < 0:
            raise OutOfTime
        failed = self.dice.random() < self.chance(condition)
        last = Execution(TEST, "failed", 0, Signature("Wrong"), "Wrong") if failed else Execution(TEST, "passed")
        before = (Execution(each, "passed") for each in condition.order[:-1])
        return Trial(condition, (*before, last), uses=Uses(clock=True, threads=True))

    def close(self):
        pass

    def emit(self, event, **fields):
        if event == "trial":
            self.verdicts[fields["condition"]].append(fields["verdict"])


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("simulated"), {"a.py": ""}, fork=False) as lab:

        def search(chance, seed, trials=2000):
            lab.bench.runner = runner = Simulated(chance, seed, trials)
            with pytest.MonkeyPatch.context() as patch, lab.bench.within(600):
                patch.setattr(lab.bench.sandbox, "reset", lambda patch: None)
                found = Search(KINDS, lab.bench, Failure(TEST), runner).run()
            assert_borne_out(found, runner.verdicts)
            return found.reproduction.kind if found.reproduction else found.outcome

        lab.bench.runner.close()
        yield search


def assert_borne_out(findings, verdicts):
    found, summary = findings.reproduction, findings.summary
    if "did not fail" in summary:
        assert not any("fails" in each for each in verdicts.values())
    if "every condition" in summary:
        assert not any("passes" in each for each in verdicts.values())
    if found is None:
        return
    if found.kind != "intermittent":
        control = verdicts[describe(found.passing)]
        assert "passes" in control
        assert ("; passes " in summary) == ("fails" not in control)
    seen, failures = verdicts[describe(found.failing)], sum(each.count("fails") for each in verdicts.values())
    if "fails" in seen:
        assert found.tally.failures < failures, "the failure that was picked must not count"
        assert found.tally.failures <= seen.count("fails")
        assert found.tally.runs <= len(seen)


WORLDS = {
    "rare chance": (lambda condition: 0.05, "intermittent"),
    "even chance": (lambda condition: 0.5, "intermittent"),
    "mostly failing": (lambda condition: 0.8, "intermittent"),
    "likelier on any moved clock": (lambda condition: 0.25 if condition[CLOCK] else 0.002, "intermittent"),
    "one day": (lambda condition: "-02-29" in (condition[CLOCK] or ""), "clock"),
    "one zone": (lambda condition: condition[TIMEZONE] == "Asia/Kolkata", "timezone"),
    "a polluter": (lambda condition: OTHER in condition.order, "victim"),
    "a race that lag decides": (lambda condition: 1 if condition[THREAD_LAG] else 0.3, "timing"),
}


@pytest.mark.parametrize("world", WORLDS)
def test_a_cause_is_named_only_where_there_is_one(search, world):
    chance, kind = WORLDS[world]
    assert {search(chance, seed) for seed in range(12)} == {kind}


@pytest.mark.parametrize("world", WORLDS)
def test_a_search_that_is_cut_short_says_only_what_it_saw(search, world):
    chance, kind = WORLDS[world]
    kinds = {search(chance, trials, trials) for trials in range(45)}
    assert kinds <= {kind, "intermittent", "not-reproduced", "broken"}


def test_a_test_that_always_hangs_is_said_to(tmp_path, monkeypatch):
    monkeypatch.setattr("flakefix_ci.lab.search._LEAST_PATIENCE", 1)
    with open_lab(tmp_path, {"test_it.py": "import time\ndef test_it():\n    time.sleep(3600)"}, budget=6) as lab:
        result = reproduce(lab.job("test_it"))
    assert "hangs" in result.summary


def test_a_kernel_that_cannot_confine_still_gives_the_reproduction(tmp_path, monkeypatch):
    source = "seen = []\ndef test_victim():\n    assert not seen\ndef test_polluter():\n    seen.append(1)"
    with open_lab(tmp_path, {"test_it.py": source}) as lab:
        for ability in ("can_watch", "can_confine"):
            monkeypatch.setattr(process, ability, lambda: False)
        result = reproduce(lab.job("test_victim"))
    assert (result.diagnosis.reproduction.culprits, result.diagnosis.leaks) == (("test_it.py::test_polluter",), ())
    assert any(note.startswith("No state was named") for note in result.notes)
