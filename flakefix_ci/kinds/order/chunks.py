"""Finds the part of a long order that flips a test, in less time than one run of that order."""

import os
from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.trials import Trial
from flakefix_ci.kinds.order.similarity import likeliest_last
from flakefix_ci.lab.notebook import Notebook, Verdict

LONG_ORDER = 64
_CHUNKES = 32
_MOST_LANES = 8
_WORK_PER_START = 3
"""Chunks grow until their tests take this many times as long as all else in a trial."""


class ChunkSearch:
    """Runs the test after one chunk of an order at a time. It misses culprits that act only together."""

    def __init__(self, book: Notebook) -> None:
        self.book = book
        self.lanes = min(os.cpu_count() or 1, _MOST_LANES)
        """How many chunks run side by side."""
        self._cleared: set[str] = set()

    def find(self, condition: Condition, sought: Verdict) -> Condition | None:
        """The condition with a shorter order, under which the test flipped in a trial that ran by itself."""
        book, condition = self.book, self.book.lean(condition)
        waiting = [each for each in condition.order[:-1] if each not in self._cleared]
        if len(waiting) <= LONG_ORDER:
            return None
        waiting = likeliest_last(book.bench, book.test, waiting)
        size = max(LONG_ORDER // 2, len(waiting) // _CHUNKES)
        while waiting:
            ends = range(len(waiting), 0, -size)[: self.lanes]
            batch = [replace(condition, order=(*waiting[max(0, end - size) : end], book.test)) for end in ends]
            trials = self._run(batch, sought)
            if trials is None:
                self.lanes = 1
                continue
            if flipped := [trial.condition for trial in trials if book.verdict(trial) == sought]:
                return replace(condition, order=flipped[0].order)
            del waiting[-size * len(batch) :]
            for trial in trials:
                chunk = trial.condition.order[:-1]
                if trial.of(book.test):
                    self._cleared.update(chunk)
                elif fatal := {each.test for each in trial.executions if each.fatal}.intersection(chunk):
                    waiting += (each for each in chunk if each not in fatal)
            if all(trial.seconds < (1 + _WORK_PER_START) * book.least_seconds for trial in trials):
                size *= 2
        return None

    def _run(self, batch: list[Condition], sought: Verdict) -> list[Trial] | None:
        """None if these trials cannot run side by side, or disturb each other."""
        book = self.book
        if len(batch) == 1:
            book.judge(trial := book.run(batch[0]))
            return [trial]
        trials = book.run_together(batch)
        for trial in trials or ():
            if book.verdict(trial) == sought:
                return self._check(trial.condition, sought)
            book.judge(trial)
        return trials

    def _check(self, hint: Condition, sought: Verdict) -> list[Trial] | None:
        """A trial by itself that bears the hint out. Trying the halves first costs less, and gets further."""
        *before, test = hint.order
        middle = len(before) // 2
        for part in (before[middle:], before[:middle], before):
            trial = self.book.run(replace(hint, order=(*part, test)))
            if self.book.judge(trial) == sought:
                return [trial]
        return None
