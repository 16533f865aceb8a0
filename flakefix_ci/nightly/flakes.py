"""Which tests the history shows to be flaky, how often they fail, and what that costs."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from flakefix_ci.domain.findings import Tally
from flakefix_ci.hosts.gitlab.values import family
from flakefix_ci.lab.statistics import RISK
from flakefix_ci.nightly.history import History, Run
from flakefix_ci.repair.ci.grouping import CASCADE

SPELL = 3
"""Pipelines in a row whose failures look like a breakage or an outage, even if a retry passes afterwards."""

Mark = Literal["passed", "failed", "retried", "broken", "outage"]
_Line = list[tuple[Run, Mark]]


@dataclass(frozen=True)
class Flake:
    test: str
    marks: _Line
    """Its runs in the jobs where it has failed, oldest first. `broken` and `outage` are not held against it."""
    proofs: list[Run]
    """Failures with a pass on the same commit, oldest first."""
    minutes: dict[int, float]
    """Wasted, by job."""
    blocked: frozenset[int]
    """Pipelines."""
    followers: int
    """The most tests that have failed in its wake."""

    def tally(self, before: float = float("inf")) -> Tally:
        counts = Counter(mark for run, mark in self.marks if run.finished < before)
        failures = counts["failed"] + counts["retried"]
        return Tally(failures, failures + counts["passed"])


def find_flakes(history: History) -> list[Flake]:
    return _Study(history).flakes()


def _failed(run: Run, test: str) -> bool:
    return test in run.troubles and not run.troubles[test].retried


class _Study:
    def __init__(self, history: History) -> None:
        self._history = history
        # Shards are one job, since a test may move between them. A matrix's variants are not: one may be broken.
        self._jobs: dict[str, list[Run]] = defaultdict(list)
        self._commits: dict[tuple[str, str], list[Run]] = defaultdict(list)
        for run in history.runs:
            self._jobs[family(run.name)].append(run)
            self._commits[family(run.name), run.sha].append(run)
        self._passes: dict[tuple[str, str, str], bool] = {}
        self._suspects: dict[str, list[Run]] = defaultdict(list)
        self._wakes: dict[int, set[str]] = {}
        for run in history.runs:
            recovered = [test for test in run.troubles if self._recovered(run, test)]
            if len(recovered) >= CASCADE:
                self._wakes[run.id] = set(recovered[1:])
                del recovered[1:]
            for test in recovered:
                self._suspects[test].append(run)

    def flakes(self) -> list[Flake]:
        studied = {test: found for test in self._suspects if (found := self._study(test))[1]}
        blamed: dict[int, set[str]] = defaultdict(set)
        for test, (marks, _) in studied.items():
            for run in (run for run, mark in marks if mark == "failed"):
                blamed[run.id].add(test)
        # A job that a real failure would have stopped anyway costs the flake nothing.
        wasted = {
            run.id
            for run in self._history.runs
            if run.id in blamed
            and not run.green
            and all(test in blamed[run.id] or self._recovered(run, test) for test in run.troubles)
        }
        flakes = []
        for test, (marks, proofs) in studied.items():
            lost = [run for run, mark in marks if mark == "failed" and run.id in wasted]
            minutes = {run.id: run.troubles[test].seconds / 60 for run, mark in marks if mark == "retried"}
            minutes |= {run.id: run.seconds / 60 / len(blamed[run.id]) for run in lost}
            followers = max(len(self._wakes.get(run.id, ())) for run in proofs)
            blocked = frozenset(run.pipeline for run in lost if run.blocks)
            flakes.append(Flake(test, marks, proofs, minutes, blocked, followers))
        return flakes

    def _passed(self, run: Run, test: str, names: set[str]) -> bool:
        """A green job without a report speaks only for the jobs of its very name."""
        if run.outage or test in run.troubles:
            return not run.outage and run.troubles[test].retried
        return self._history.ran(run, test) if run.ran else run.green and run.name in names

    def _recovered(self, run: Run, test: str) -> bool:
        if (key := (run.name, run.sha, test)) not in self._passes:
            attempts = self._commits[family(run.name), run.sha]
            self._passes[key] = any(self._passed(each, test, {run.name}) for each in attempts)
        return self._passes[key]

    def _study(self, test: str) -> tuple[_Line, list[Run]]:
        names = {run.name for run in self._suspects[test]}
        marks: _Line = []
        doubtful: set[int] = set()
        for job in dict.fromkeys(map(family, sorted(names))):
            runs = [
                run
                for run in self._jobs[job]
                if (test in run.troubles and test not in self._wakes.get(run.id, ()))
                or (test not in run.troubles and self._passed(run, test, names))
            ]
            spells = list(_spells(runs, test))
            doubtful.update(run.id for spell in spells for run in spell)
            marks += self._marks(runs, test, spells)
            marks += ((run, "outage") for run in self._jobs[job] if run.outage and run.name in names)
        marks.sort(key=lambda each: (each[0].finished, each[0].id))
        return marks, [run for run in self._suspects[test] if run.id not in doubtful]

    def _marks(self, runs: Sequence[Run], test: str, spells: Sequence[list[Run]]) -> Iterator[tuple[Run, Mark]]:
        within = sum(map(len, spells))
        rate = (sum(_failed(run, test) for run in runs) - within) / max(len(runs) - within, 1)
        # A frequent flake has such spells by chance.
        broken = {run.id for spell in spells if len(runs) * rate ** len(spell) < RISK for run in spell}
        branches: dict[str, list[Run]] = defaultdict(list)
        for run in runs:
            branches[run.ref].append(run)
        for branch in branches.values():
            for pair in itertools.pairwise(branch):
                if all(_failed(run, test) and not self._recovered(run, test) for run in pair):
                    broken.update(run.id for run in pair)
        for run in runs:
            if _failed(run, test):
                yield run, "broken" if run.id in broken else "failed"
            else:
                yield run, "retried" if test in run.troubles else "passed"


def _spells(runs: Sequence[Run], test: str) -> Iterator[list[Run]]:
    """Stretches in which the test always failed. One that has not ended is suspect sooner."""
    for failed, stretch in itertools.groupby(runs, lambda run: _failed(run, test)):
        spell = list(stretch)
        if failed and len({run.pipeline for run in spell}) >= SPELL - (spell[-1] is runs[-1]):
            yield spell
