"""Searches for the statement that fails the test if it runs late."""

import itertools
import random
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import (
    HASH_SEED,
    SLOW_REMOVAL,
)
from flakefix_ci.domain.interruptions import Interruption
from flakefix_ci.domain.minimise import minimise
from flakefix_ci.domain.text import one_line
from flakefix_ci.domain.trials import Uses, Watch
from flakefix_ci.kinds.timing.candidates import Candidates
from flakefix_ci.lab.notebook import Notebook, Verdict
from flakefix_ci.lab.recording import Recording

_LANES, _LANES_OF_A_SLOW_TEST = 6, 16
"""Pauses mostly sleep, so more trials can run side by side than there are cores."""
_MOST_DELAY = 2.5
"""In one trial, unless a single pause is longer."""
_STURDY = 0.25
"""A pause this long fails the test on a busy machine too."""
_RECORDINGS = 3
_SLOW_TEST = 0.9
_MOST_TOGETHER = 3
_NOT_EMPTY = re.compile(r"ENOTEMPTY|[Dd]irectory not empty")

Pauses = tuple[Interruption, ...]


def is_slow(book: Notebook) -> bool:
    """By itself, and not through a fixture that forks share."""
    return min(book.bench.durations.get(book.test, 0), book.least_seconds) > _SLOW_TEST


class PauseSearch:
    def __init__(self, book: Notebook, base: Condition, uses: Uses) -> None:
        self.book, self.base = book, base
        self.lanes = 1 if uses.paths else _LANES
        if is_slow(book):  # trials that quarrel over a file cost it less than trials in turn
            self.lanes = _LANES_OF_A_SLOW_TEST
        if uses.services or uses.ports or not book.bench.forker:
            self.lanes = 1
        self.passing: Recording | None = None
        self.weak: Condition | None = None
        """One that failed more than once, but not every time."""
        self._tried: set[Condition] = set()
        self._false_hints = 0

    @cached_property
    def candidates(self) -> Candidates:
        """Recording slows the test a little. If that fails it, the failing run must do."""
        book, file = self.book, self.book.bench.inventory.by_id[self.book.test].file
        for _ in range(_RECORDINGS):
            trial = book.run(self.base, watch=Watch(events=True))
            recording = Recording(trial.events, file)
            if trial.passed(book.test):
                self.passing = recording
            if trial.passed(book.test) or not trial.events:
                break
            if "_ffx" in "".join(each.message for each in trial.executions):
                book.bench.hooks.spare_helpers(book.test)
        if not recording.visits:
            cause = " ".join(trial.errors) or "It reached no statement that takes a hook."
            book.remark(f"No statement can be paused. {one_line(cause, 300)}")
        statements = book.bench.hooks.around(book.test, book.patch).statements
        return Candidates(recording, statements, book.reported)

    def conditions(self, *, likely: bool) -> Iterator[Condition]:
        """Those to try, each with as many pauses as a trial can bear. It records the test when first asked."""
        candidates = self.candidates
        if likely and SLOW_REMOVAL.name in self.book.bench.abilities and _NOT_EMPTY.search(self.book.reported.details):
            # The writer must come between the listing and the removal, and both are in a library.
            slow = self.base.given(SLOW_REMOVAL, 2 * _STURDY)
            yield from (replace(slow, edits=(each,)) for pauses in candidates.beside(_STURDY) for each in pauses)
        for pauses in candidates.likely() if likely else candidates.unlikely(random.Random(0)):
            yield from (replace(self.base, edits=group) for group in self._groups(pauses))
        if not likely and HASH_SEED.name in self.book.bench.abilities and not self.base.sets(HASH_SEED):
            for seed in (1, 2, 3):
                groups = (group for pauses in candidates.beside(candidates.short) for group in self._groups(pauses))
                yield from (replace(self.base, edits=group).given(HASH_SEED, seed) for group in groups)

    def _groups(self, pauses: list[Interruption]) -> Iterator[Pauses]:
        """A trial that is slow to start takes many. So does each trial, if there are many to try."""
        group: list[Interruption] = []
        # Pauses that only add up past a generous deadline would send the search after nothing.
        most = _MOST_DELAY if self.book.reported.message else min(_MOST_DELAY, max(self.candidates.bearable, 1.0))
        wanted = max(2 * self.book.least_seconds, sum(each.total for each in pauses) / (3 * self.lanes))
        for pause in pauses:
            if group and sum(each.total for each in group) + pause.total > min(wanted, most):
                yield tuple(group)
                group = []
            group.append(pause)
        if group:
            yield tuple(group)

    def find(self, conditions: Iterator[Condition], seconds: float) -> Condition | None:
        """One with the fewest pauses, under which the test has failed three times."""
        if not self.candidates.recording.visits:
            return None
        until = time.monotonic() + seconds
        untried = (each for each in conditions if each not in self._tried)
        while time.monotonic() < until and (batch := list(itertools.islice(untried, self.lanes))):
            for condition in self._hints(batch):
                if condition in self._tried:
                    continue
                if (verdict := self._look(condition)) == "passes":
                    self._false_hints += len(batch) > 1
                elif found := self._narrow(condition, verdict):
                    return found
            if self._false_hints > 2:
                self.lanes = 1
        return None

    def _hints(self, batch: list[Condition]) -> list[Condition]:
        """Those that did not pass side by side. They share one copy, so each must be tried again by itself."""
        together = len(batch) > 1 and len({each.factors for each in batch}) == 1
        if not (trials := self.book.run_together(batch) if together else None):
            return batch
        for trial in trials:
            if trial.passed(self.book.test):
                self.book.judge(trial)
                self._tried.add(trial.condition)
        return [each for each in batch if each not in self._tried]

    def _look(self, condition: Condition) -> Verdict:
        self._tried.add(condition)
        return self.book.recall(condition)

    def _narrow(self, condition: Condition, verdict: Verdict) -> Condition | None:
        """A failure of another sort may hide the one that is sought, so such a group is halved too."""
        pauses = condition.edits
        if len(pauses) == 1:
            return self._harden(condition) if verdict == "fails" else None
        middle, verdicts = (len(pauses) + 1) // 2, set()
        for half in (replace(condition, edits=pauses[:middle]), replace(condition, edits=pauses[middle:])):
            verdicts.add(seen := self._look(half))
            if seen != "passes" and (found := self._narrow(half, seen)):
                return found
        if verdict != "fails" or "fails" in verdicts or self.book.look(condition) != "fails":
            return None
        for pause in pauses if len(pauses) <= 8 else ():  # in each half, another may have cancelled it out
            if self._look(single := replace(condition, edits=(pause,))) == "fails" and (found := self._harden(single)):
                return found
        # They may merely add up, and then one longer pause is the simpler account.
        longer = replace(condition, edits=(replace(pauses[0], seconds=round(condition.delay, 2)),))
        if len(pauses[0].passes) == 1 and self._look(longer) == "fails":
            return self._harden(longer)

        def fails(some: list[Interruption]) -> bool:
            return bool(some) and self._look(replace(condition, edits=tuple(some))) == "fails"

        needed = minimise(pauses[::-1], fails) if len(pauses) <= 16 else pauses
        return self._harden(replace(condition, edits=tuple(needed))) if len(needed) <= _MOST_TOGETHER else None

    def _harden(self, condition: Condition) -> Condition | None:
        """The form of it that fails every time, at the place that says most."""
        first, candidates = condition.edits[0], self.candidates
        forms = [condition]
        if len(condition.edits) == 1 and len(first.passes) == 1:
            forms.insert(0, replace(condition, edits=(replace(first, seconds=max(first.seconds, _STURDY)),)))
            forms.append(replace(condition, edits=(candidates.every_pass(first.before, first.seconds),)))
        found = next(filter(self._is_steady, filter(self._counts, dict.fromkeys(forms))), None)
        while found and len(found.edits) == 1 and (caller := candidates.caller_of(found.edits[0])):
            if not self._is_steady(outer := replace(found, edits=(caller,))):
                break
            found = outer
        return found

    def _counts(self, condition: Condition) -> bool:
        reported = self.book.reported
        within = condition.delay <= self.candidates.bearable or condition.edits[0].before.reads_clock
        return within or bool(reported.message or reported.details)

    def _is_steady(self, condition: Condition) -> bool:
        book = self.book
        earlier = book.record(condition)
        steady = set(earlier) <= {"fails"} and book.always("fails", condition, 3 - len(earlier))
        if not steady and book.record(condition).count("fails") > 1:
            self.weak = self.weak or condition
        return steady

    def hooks_are_harmless(self, found: Condition) -> bool:
        return self.passing is not None or self.book.hooks_are_harmless(found)
