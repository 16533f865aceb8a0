"""Green runs of the whole suite: the target passes, and so does every test that passed before."""

import time
from collections import Counter
from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import HASH_SEED
from flakefix_ci.domain.findings import Check
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.protocols import Recorder
from flakefix_ci.domain.text import many
from flakefix_ci.domain.trials import Request, Trial
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.changing_ids import comparable
from flakefix_ci.lab.proof import Refuted

_NAME = "suite"
_EXTRA_OLD_RUNS = 3
_ALONE_RUNS, _ALONE_SECONDS = 10, 5


class Regression:
    """Compares test by test, since a suite may hold tests that always fail, and other flakes."""

    def __init__(self, bench: Bench, test: str, recorder: Recorder) -> None:
        self.bench, self.test, self.recorder = bench, test, recorder
        self._old_runs: list[Trial] = []
        """Of the suite, beside the baseline."""
        self._flaky_alone: dict[str, bool] = {}

    def start(self, patch: Patch, count: int) -> None:
        """The suite's own run comes first, since it shows whether runs can share the machine."""
        if not (self.bench.fatal or self.bench.whole.is_spread) and patch.edits not in self.bench.whole.green_runs:
            for _ in range(count):
                self.bench.ahead(Request(Condition(), patch))

    def greens(self, patch: Patch, count: int) -> tuple[Check, tuple[str, ...]]:
        """Raises Refuted at the first sign of a loss. Returns the check and any cautions."""
        failures: Counter[str] = Counter()
        expected: frozenset[str] = frozenset()
        streak = runs = 0
        trials = list(self.bench.whole.green_runs.get(patch.edits, ()))
        while streak < count:
            if runs == len(trials):
                trials.append(self.bench.whole.run(patch, without=self.bench.fatal - {self.test}))
            trial = trials[runs]
            runs += 1
            execution = trial.of(self.test)
            if not trial.passed(self.test):
                what = f"fails: {execution.message}" if execution and execution.status == "failed" else "does not run."
                raise Refuted(Check(_NAME, "failed", f"In the whole suite, the test {what}"), self._up_to(self.test))
            while self._expected - _ids(self._numbered(trial)) and len(self._old_runs) < _EXTRA_OLD_RUNS:
                self._run_old()  # the missing ids may be ones that change by themselves
            expected, trial = self._expected, self._numbered(trial)
            lost = expected - trial.passing
            if gone := sorted(test for test in lost if not trial.failed(test)):
                self._excuse(set(gone))
                if gone := sorted(set(gone) - self._flaky):
                    raise Refuted(Check(_NAME, "failed", f"{_some(gone)} ran before, and no longer."))
            failures.update(lost)
            if lost:  # it may mind the load, so the remaining runs have the machine to themselves
                self.bench.lanes.close()
            # One failure may be a rare flake of its own, and restarts the count. A second is a regression.
            if repeated := {test for test in lost if failures[test] > 1} or (set(lost) if runs > 2 * count else set()):
                self._excuse(repeated)
                if broken := sorted(repeated - self._flaky):
                    message = execution.message if (execution := trial.of(broken[0])) else ""
                    check = Check(_NAME, "failed", f"{_some(broken)} passed before, and now fails: {message}")
                    raise Refuted(check, self._up_to(broken[0]))
            streak = 0 if lost - self._flaky else streak + 1
            self.recorder.emit("green", streak=streak, needed=count, lost=sorted(lost))
        if never := sorted(test for test, times in failures.items() if times == runs > 1):
            check = Check(_NAME, "failed", f"{_some(never)} passed at times before, and never now.")
            raise Refuted(check, self._up_to(never[0]))
        self.bench.whole.green_runs[patch.edits] = trials
        others = f"no loss among the {many(len(expected), 'other test')} that" if expected else "no other test"
        detail = f"{many(count, 'green run')}; {others} passed before."
        cautions = (f"{_some(sorted(failures))} failed in some runs of the patched suite.",) if failures else ()
        return Check(_NAME, "passed", detail), cautions

    @property
    def _steady(self) -> set[str]:
        """The ids that every run of the old code has had."""
        bench = self.bench
        return set(_ids(bench.baseline)).intersection(*(_ids(each) | bench.fatal for each in self._old_runs))

    def _numbered(self, trial: Trial) -> Trial:
        names = comparable((each.test for each in trial.executions), self._steady)
        executions = (replace(each, test=name) for each, name in zip(trial.executions, names, strict=True))
        return replace(trial, executions=tuple(executions))

    @property
    def _expected(self) -> frozenset[str]:
        passing = self._numbered(self.bench.baseline).passing - {self.test}
        # A run that leaves out the tests that hang names the rest, so it cannot reach one whose id changes.
        return passing.intersection(self.bench.inventory.by_id) if self.bench.fatal else passing

    @property
    def _flaky(self) -> set[str]:
        """Tests that both passed and failed on the old code."""
        lost = (self._expected - self._numbered(each).passing for each in self._old_runs)
        return {test for test, flaky in self._flaky_alone.items() if flaky}.union(*lost)

    def _run_old(self) -> None:
        self._old_runs.append(self.bench.whole.run(without=self.bench.fatal))

    def _up_to(self, test: str) -> Condition | None:
        if test not in self.bench.inventory.by_id:
            return None
        fatal = self.bench.fatal
        earlier = (each for each in self.bench.inventory.before(test) if each not in fatal)
        return Condition(order=(*earlier, test), imports=self.bench.every_file)

    def _excuse(self, suspects: set[str]) -> None:
        """Give the old code a few more runs in which to show that it loses these tests too."""
        while suspects - self._flaky and len(self._old_runs) < _EXTRA_OLD_RUNS:
            self._run_old()
        for test in sorted((suspects & self.bench.inventory.by_id.keys()) - self._flaky - self._flaky_alone.keys())[:1]:
            self._flaky_alone[test] = self._flakes_alone(test)

    def _flakes_alone(self, test: str) -> bool:
        """A few runs of the suite miss most flakes, and runs of one test are cheap."""
        seen, end = set(), time.monotonic() + _ALONE_SECONDS
        for run in range(_ALONE_RUNS):
            seen.add(self.bench.run(Condition(order=(test,)).given(HASH_SEED, run)).passed(test))
            if seen != {True} or time.monotonic() > end:
                break
        return len(seen) > 1


def _ids(trial: Trial) -> frozenset[str]:
    return frozenset(each.test for each in trial.executions)


def _some(tests: list[str]) -> str:
    return tests[0] + (f" (and {len(tests) - 1} more)" if len(tests) > 1 else "")
