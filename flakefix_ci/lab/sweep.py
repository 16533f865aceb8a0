"""One experiment of the search: a family of conditions, tried until one flips the test."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.findings import Reproduction
from flakefix_ci.lab.confirmation import Confirmer
from flakefix_ci.lab.notebook import Contrast, Notebook, Verdict


class Turn(IntEnum):
    """When a sweep runs. Within a turn, kinds go in the order of their registration."""

    RECORDED = auto()
    """The conditions of the run that failed."""
    POINTED_AT = auto()
    """By the report, or by what the test was seen to use."""
    COMMON = auto()
    """A few trials that explain many flakes."""
    PROMISING = auto()
    BROAD = auto()
    PLAUSIBLE = auto()
    UNLIKELY = auto()
    COSTLY = auto()


@dataclass(frozen=True)
class Sweep:
    name: str
    needs: str
    """The runner's ability that it takes, if any."""
    conditions: Iterator[Condition]
    turn: Turn = Turn.PLAUSIBLE
    share: float = 0.05
    """Of the budget, for one ordinary round. What is left of the sweep waits for the next."""
    fresh: bool = False
    own_control: bool = False
    """Left alone, this factor differs from run to run, so the control must pin it too."""

    def look(self, book: Notebook, condition: Condition, sought: Verdict) -> tuple[Condition, Verdict]:
        """The condition that was tried, which may be a part of the given one, and its verdict."""
        return condition, book.look(condition, fresh=self.fresh)

    def run(self, confirmer: Confirmer, length: float = 1) -> Reproduction | None:
        """One round, of that length against an ordinary one."""
        book, base, started = confirmer.book, confirmer.base, time.monotonic()
        sought: Verdict = "passes" if confirmer.usual == "fails" else "fails"
        control = None
        for planned in filter(book.bench.can, self.conditions):
            book.begin(self.name)
            condition, verdict = self.look(book, planned, sought)
            if verdict == confirmer.usual and self.own_control:
                control = condition
            if verdict == sought and not confirmer.is_artefact(condition):
                if self.own_control and not control:
                    rest = (self.look(book, each, confirmer.usual) for each in itertools.islice(self.conditions, 12))
                    control = next((each for each, seen in rest if seen == confirmer.usual), None)
                contrast = Contrast(condition, control or base)
                if sought == "passes":
                    contrast = Contrast(control or base, condition, "passing")
                if found := confirmer.confirm(contrast, self.fresh):
                    return found
                if confirmer.flaky_by_itself and not confirmer.amplifying:
                    return None
            if time.monotonic() - started > length * self.share * book.bench.budget:
                break
        return None
