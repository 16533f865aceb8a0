"""Tests that fail by a chance that no condition controls. Many runs in one process make it all but certain."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from flakefix_ci.domain.comparisons import is_reordering
from flakefix_ci.domain.factors import TIMES
from flakefix_ci.domain.findings import INTERMITTENT, Reproduction
from flakefix_ci.lab.confirmation import Confirmer
from flakefix_ci.lab.kind import Clues, Kind, varied
from flakefix_ci.lab.notebook import Contrast
from flakefix_ci.lab.sweep import Sweep, Turn

_MOST_RUNS = 20_000
_EXPECTED_FAILURES = 14
"""With so many to expect, one trial in a million sees none."""


@dataclass(frozen=True)
class _Repetition(Sweep):
    def run(self, confirmer: Confirmer, length: float = 1) -> Reproduction | None:
        book = confirmer.book
        for condition in self.conditions:
            book.begin(self.name)
            trial = book.run(condition)
            failures, runs = sum(trial.repeats), len(trial.repeats)
            if failures and all(trial.repeats[trial.repeats.index(True) :]):
                return None  # state has piled up, which says nothing about a single run
            if book.judge(trial) == "fails":
                enough = min(5 * max(runs, 100), math.ceil(_EXPECTED_FAILURES * runs / max(1, failures)))
                found = confirmer.confirm(Contrast(condition.given(TIMES, enough), confirmer.base), fresh=False)
                summary = f"Fails by chance, in {failures} of {runs} runs in one process."
                if found and found.cause != INTERMITTENT:
                    summary += " It then gets the expected items in another order."
                return found and replace(found, summary=summary)
        return None


class Chance(Kind):
    factors = (TIMES,)

    def to_fail(self, clues: Clues) -> Iterator[Sweep]:
        if not clues.uses.services:  # their rows would pile up
            conditions = varied(clues.base, TIMES, clues.book.growing_repeats(_MOST_RUNS))
            turn = Turn.PROMISING if is_reordering(clues.report) else Turn.UNLIKELY
            yield _Repetition("repetition in one process", TIMES.name, conditions, turn)

    def amplifiers(self, clues: Clues) -> Iterator[Sweep]:
        return self.to_fail(clues)


KIND = Chance()
