"""Observes one test under one condition after another, and keeps the count of every experiment."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import HASH_SEED, TIMES
from flakefix_ci.domain.findings import Experiment, Failure, Tally
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.protocols import Recorder
from flakefix_ci.domain.text import one_line
from flakefix_ci.domain.trials import Execution, Signature, Trial, Watch
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.signatures import resembles
from flakefix_ci.lab.wording import describe

_REPEAT_SECONDS = 4.0

Verdict = Literal["fails", "passes", "other"]
"""`other`: it did not run, was skipped, or failed in a way that is not the one sought."""


@dataclass(frozen=True)
class Contrast:
    """Two conditions between which the test's outcome differs."""

    failing: Condition
    passing: Condition | None
    varied: Literal["failing", "passing"] = "failing"
    """The one that the experiment changed; the other is its control."""

    @property
    def condition(self) -> Condition:
        """The varied one."""
        return self.passing if self.varied == "passing" and self.passing else self.failing

    def having(self, condition: Condition) -> "Contrast":
        """The same contrast, with another condition as the varied one."""
        return replace(self, failing=condition) if self.varied == "failing" else replace(self, passing=condition)


@dataclass(frozen=True)
class _Entry:
    """A trial that is in the journal."""

    verdict: Verdict
    forked: bool
    failure: Execution | None


class Notebook:
    def __init__(self, bench: Bench, failure: Failure, recorder: Recorder, patch: Patch = UNPATCHED) -> None:
        self.bench, self.reported, self.recorder, self.patch = bench, failure, recorder, patch
        self.test = failure.test
        self.signature: Signature | None = None
        """Once set, no other failure counts."""
        self.failure: Execution | None = None
        """The latest failure that counted."""
        self.seconds = 0.0
        """How long the latest trial took."""
        self.least_seconds = math.inf
        """How long the quickest took."""
        self.forks = True
        self.company: tuple[str, ...] = ()
        """Files that forked trials load beside their own, so that one warm process serves them all."""
        self._least_imports: tuple[str, ...] | None = None
        self._experiments: dict[str, Experiment] = {}
        self._current = ""
        self._seen: dict[tuple[Condition, bool], list[Trial]] = defaultdict(list)
        """Earlier trials by what was run, each with only this test's last execution."""
        self._entries: dict[Condition, list[_Entry]] = defaultdict(list)

    @property
    def experiments(self) -> tuple[Experiment, ...]:
        return tuple(each for each in self._experiments.values() if each.tally.runs or each.note)

    @property
    def current(self) -> Experiment:
        return self._experiments[self._current]

    def begin(self, name: str) -> None:
        if name != self._current:
            self.end()
            self._current = name
            self._experiments.setdefault(name, Experiment(name, Tally()))

    def end(self) -> None:
        if self._current and (self.current.tally.runs or self.current.note):
            self.recorder.emit("experiment", name=self._current, tally=self.current.tally, note=self.current.note)
        self._current = ""

    def remark(self, note: str) -> None:
        self._experiments[self._current] = replace(self.current, note=note)

    def run(
        self, condition: Condition, *, fresh: bool = False, watch: Watch | None = None, timeout: float | None = None
    ) -> Trial:
        started = time.monotonic()
        asked, fresh = self._as_run(condition, fresh)
        trial = self.bench.run(asked, self.patch, fresh=fresh, watch=watch, timeout=timeout)
        self.seconds = trial.seconds if trial.forked else time.monotonic() - started
        if watch is None and not condition.sets(TIMES):
            self.least_seconds = min(self.least_seconds, self.seconds)
        if watch is None or watch.uses:
            last = filter(None, [trial.of(self.test)])
            self._seen[asked, fresh or not trial.forked].append(Trial(replace(condition, order=()), tuple(last)))
        return replace(trial, condition=condition.given(HASH_SEED, trial.condition[HASH_SEED]))

    def run_together(self, conditions: Sequence[Condition]) -> list[Trial] | None:
        """Trials that may disturb each other. None if the suite forbids them."""
        if not self.forks:
            return None
        trials = self.bench.run_together([self._as_run(each, False)[0] for each in conditions], self.patch)
        return trials and [replace(trial, condition=each) for trial, each in zip(trials, conditions, strict=True)]

    def _as_run(self, condition: Condition, fresh: bool) -> tuple[Condition, bool]:
        fresh = fresh or not self.forks
        shared = not (fresh or condition.imports or condition.needs_fresh_start)
        return replace(condition, imports=self.company) if shared else condition, fresh

    def record(self, condition: Condition, *, fresh: bool = False) -> list[Verdict]:
        """The verdicts of every trial of the condition so far."""
        asked, fresh = self._as_run(condition, fresh)
        return [self.verdict(trial) for key in {(asked, fresh), (asked, True)} for trial in self._seen.get(key, ())]

    @property
    def conditions(self) -> list[Condition]:
        """Those of the trials in the journal."""
        return list(self._entries)

    def _entries_of(self, condition: Condition) -> list[_Entry]:
        alike = [condition]
        if self.company and condition.imports in ((), self.company):
            alike = [replace(condition, imports=each) for each in ((), self.company)]
        return [entry for each in alike for entry in self._entries.get(each, ()) if self.forks or not entry.forked]

    def logged(self, condition: Condition) -> list[Verdict]:
        """The condition's verdicts in the journal. Statements rest on these alone."""
        return [entry.verdict for entry in self._entries_of(condition)]

    def only(self, verdict: Verdict, condition: Condition) -> bool:
        return set(self.logged(condition)) == {verdict}

    def repeats(self, condition: Condition, picked: Verdict = "fails") -> Tally:
        """The condition's trials, without the one whose verdict made the search pick it."""
        verdicts = self.logged(condition)
        if picked in verdicts:
            verdicts.remove(picked)
        return Tally(verdicts.count("fails"), len(verdicts))

    def failure_under(self, condition: Condition) -> Execution | None:
        return next((entry.failure for entry in reversed(self._entries_of(condition)) if entry.failure), None)

    def recall(self, condition: Condition, *, fresh: bool = False) -> Verdict:
        """The verdict that the condition has always had, or else that of a new trial."""
        known = set(self.record(condition, fresh=fresh))
        return known.pop() if len(known) == 1 else self.look(condition, fresh=fresh)

    def try_every_file(self, base: Condition, usual: Verdict) -> None:
        """If loading every test file changes nothing for this test, later trials load whichever files are quickest."""
        bench = self.bench
        if bench.may_fork or len(bench.every_file) > 1:
            trial = self.run(replace(base, imports=bench.every_file))
            if trial.passed(self.test) == (usual == "passes"):
                self.company = bench.every_file if trial.forked else ()
                self._least_imports = None if trial.forked else base.imports

    def lean(self, condition: Condition) -> Condition:
        """The condition without files that only make a fresh process slow to start."""
        return condition if self._least_imports is None else replace(condition, imports=self._least_imports)

    def look(self, condition: Condition, *, fresh: bool = False) -> Verdict:
        return self.judge(self.run(condition, fresh=fresh))

    def verdict(self, trial: Trial) -> Verdict:
        execution = trial.of(self.test)
        if execution and execution.status == "failed" and self._counts(execution, trial.condition):
            return "fails"
        return "passes" if execution and execution.status == "passed" else "other"

    def judge(self, trial: Trial, under: Condition | None = None) -> Verdict:
        """The verdict, counted in the current experiment. `under`: the condition that the trial is one case of."""
        execution, condition, verdict = trial.of(self.test), trial.condition, self.verdict(trial)
        if verdict == "fails":
            self.failure = execution
        elif execution and execution.status == "failed" and not self.current.note:
            self.remark(f"It failed in another way {describe(condition)}: {one_line(execution.message)}")
        self._experiments[self._current] = replace(self.current, tally=self.current.tally.plus(verdict == "fails"))
        entry = _Entry(verdict, trial.forked, execution if verdict == "fails" else None)
        self._entries[under or condition].append(entry)
        self.recorder.emit("trial", experiment=self._current, condition=describe(condition), verdict=verdict)
        return verdict

    def _counts(self, execution: Execution, condition: Condition) -> bool:
        if execution.signature == Signature("confinement"):
            return False
        if self.signature:
            return execution.signature == self.signature
        # Slow sleeps make any test run into our own time limit. That limit allows for pauses many times over.
        slowed = replace(condition, edits=()).delay and not self.reported.message
        return resembles(execution, self.reported, self.bench.read) and not (slowed and execution.fatal)

    def hooks_are_harmless(self, condition: Condition) -> bool:
        """Whether the test can pass with the condition's hooks in place, and idle."""
        never = range(10**6, 10**6 + 1)
        idle = replace(condition, edits=tuple(replace(each, seconds=0, passes=never) for each in condition.edits))
        return any(self.run(idle).passed(self.test) for _ in range(5))

    def growing_repeats(self, most: int) -> Iterator[int]:
        """Counts for TIMES that each take a few seconds at most. The caller runs one trial after each."""
        count = min(40, int(_REPEAT_SECONDS / 2 / max(self.bench.durations.get(self.test, 1), 0.001)))
        while count >= 5:
            overhead = self.least_seconds if self.least_seconds < math.inf else 0
            yield count
            each = max(self.seconds - overhead, 0.05) / count
            following = min(most, 25 * count, int(_REPEAT_SECONDS / each))
            count = following if following >= 2 * count else 0

    def always(self, verdict: Verdict, condition: Condition, times: int, *, fresh: bool = False) -> bool:
        return all(self.look(condition, fresh=fresh) == verdict for _ in range(times))

    def measure(self, condition: Condition, *, runs: int, enough: int, seconds: float) -> Tally:
        """Fresh runs, until `enough` failures and a pass, or twice as many without. An unpinned hash seed varies."""
        tally, end = Tally(), time.monotonic() + seconds
        while tally.runs < runs and tally.failures < 2 * enough and not enough <= tally.failures < tally.runs:
            trial = self.run(with_hash_seed(condition, tally.runs + 1), fresh=True)
            tally = tally.plus(self.judge(trial, under=condition) == "fails")
            if time.monotonic() > end and tally.runs >= 3:
                break
        return tally


def with_hash_seed(condition: Condition, seed: int) -> Condition:
    return condition if condition.sets(HASH_SEED) else condition.given(HASH_SEED, seed)
