"""What one trial runs under."""

import time
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar

from flakefix_ci.domain.factors import CLOCK, SHUFFLE, Factor
from flakefix_ci.domain.interruptions import Interruption

T = TypeVar("T")


@dataclass(frozen=True)
class Condition:
    order: tuple[str, ...] = ()
    """Tests to run, in one process. An id given twice runs twice. Empty means the whole suite."""
    imports: tuple[str, ...] = ()
    """Tests whose files are loaded, though they do not run."""
    factors: tuple[tuple[Factor[Any], Any], ...] = ()
    """Set them through `given`, which keeps equal conditions equal."""
    edits: tuple[Interruption, ...] = ()

    def __getitem__(self, factor: Factor[T]) -> T:
        return next((value for each, value in self.factors if each == factor), factor.neutral)

    def given(self, factor: Factor[T], value: T) -> "Condition":
        factors = [each for each in self.factors if each[0] != factor]
        if value != factor.neutral:
            factors.append((factor, value))
        return replace(self, factors=tuple(sorted(factors, key=lambda each: each[0].rank)))

    def without(self, factor: Factor[T]) -> "Condition":
        return self.given(factor, factor.neutral)

    def sets(self, *factors: Factor[Any]) -> bool:
        """Whether it sets any of them."""
        return any(each in factors for each, _ in self.factors)

    @property
    def needs(self) -> frozenset[str]:
        """The abilities that a runner must have. Any runner can run one test, or all, and set variables."""
        needs = {factor.name for factor, _ in self.factors if not factor.variable}
        needs.update(each.action for each in self.edits)
        if len(set(self.order)) < len(self.order):
            needs.add("twice")
        if len(set(self.order)) > 1 and not self.sets(SHUFFLE):
            needs.add("order")
        return frozenset(needs)

    @property
    def variables(self) -> dict[str, str]:
        return {factor.variable: str(value) for factor, value in self.factors if factor.variable}

    @property
    def delay(self) -> float:
        """The seconds by which something in it comes late."""
        paused = sum(each.total for each in self.edits if each.action == "pause")
        return float(paused + sum(value for factor, value in self.factors if factor.slows == "by seconds"))

    @property
    def loaded(self) -> bool:
        return any(factor.slows == "by load" for factor, _ in self.factors)

    @property
    def needs_fresh_start(self) -> bool:
        return any(factor.at_start or factor.variable for factor, _ in self.factors)

    def as_data(self) -> dict[str, Any]:
        """Its parts by name, without those that it leaves alone."""
        parts: dict[str, Any] = {
            name: tests for name, tests in (("order", self.order), ("imports", self.imports)) if tests
        }
        edits: dict[str, Any] = {
            each.action: tuple(x.spell() for x in self.edits if x.action == each.action) for each in self.edits
        }
        return parts | {factor.name: value for factor, value in self.factors} | edits


def clock_offset(condition: Condition) -> float:
    """The seconds by which the condition's clock is ahead."""
    return datetime.fromisoformat(clock).timestamp() - time.time() if (clock := condition[CLOCK]) else 0
