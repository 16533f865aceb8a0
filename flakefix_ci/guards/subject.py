"""One test under one condition, run with and without a patch."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.protocols import Bench
from flakefix_ci.domain.trials import Signature, Trial, Watch

T = TypeVar("T")
Cache = dict[Any, Any]

_WATCH = Watch(lines=True, uses=True)
_TRIES = 8


def ending_with(test: str, condition: Condition, bench: Bench) -> Condition:
    """The condition cut off after the test, since only a trial's last test is watched."""
    order = condition.order or bench.inventory.ids
    if test not in order:
        return replace(condition, order=(*order, test))
    return replace(condition, order=order[: len(order) - order[::-1].index(test)])


@dataclass(frozen=True)
class Subject:
    bench: Bench
    cache: Cache
    test: str
    condition: Condition
    noisy: bool = False
    """The old test fails now and then under this very condition."""
    hashed: bool = False
    """Its outcome depends on the hash seed."""
    excused: Signature | None = None
    """The failure of a comparison that the patch rightly makes blind to order."""
    sealed: bool = True
    """Its trials with a fault have no effect outside the copy. If not, the fault must be unable to steer one."""

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What the old code did is the same for every patch."""
        full = (__name__, self.test, self.condition, key)
        if full not in self.cache:
            self.cache[full] = compute()
        result: T = self.cache[full]
        return result

    def start(self, patch: Patch) -> None:
        """The trial that `before` or `after` will ask for."""
        self.bench.ahead(self.condition, patch, _WATCH)

    def _watch(self, patch: Patch, tries: int) -> Trial:
        """A trial with its lines recorded: the first that passes, or else the last."""
        for _ in range(tries):
            trial = self.bench.run(self.condition, patch, watch=_WATCH)
            if trial.passed(self.test):
                break
        return trial

    def _passes_unwatched(self, patch: Patch) -> bool:
        return self.remember(("plain", patch.edits), lambda: self.bench.run(self.condition, patch).passed(self.test))

    def before(self, *, passing: bool = True) -> Trial:
        tries = _TRIES if passing and self.noisy else 1
        return self.remember(("watched", ()), lambda: self._watch(UNPATCHED, tries))

    def after(self, patch: Patch) -> Trial:
        return self.remember(("watched", patch.edits), lambda: self._watch(patch, 2))

    def passes(self, patch: Patch = UNPATCHED) -> bool:
        """Recording lines slows a test down, so one with a tight time limit gets a second run without it."""
        watched = self.after(patch) if patch.edits else self.before()
        return watched.passed(self.test) or self._passes_unwatched(patch)
