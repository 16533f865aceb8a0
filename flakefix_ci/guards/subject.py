"""One test under one condition, run with and without a patch."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.protocols import Bench
from flakefix_ci.domain.trials import Request, Signature, Trial, Uses, Watch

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
    seen_fresh: Literal["neither", "old", "both"] = "neither"
    """The code that the search or the proof runs afresh under this condition. To watch it, a fork will do."""

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What the old code did is the same for every patch."""
        full = (__name__, self.test, self.condition, key)
        if full not in self.cache:
            self.cache[full] = compute()
        result: T = self.cache[full]
        return result

    def start(self, patch: Patch) -> None:
        """The trial that `before` or `after` will ask for."""
        if not self._forks(patch):
            self.bench.ahead(Request(self.condition, patch, _WATCH))

    def _forks(self, patch: Patch) -> bool:
        by_order = not (self.noisy or self.condition.edits or self.condition.factors)
        seen = self.seen_fresh == "both" or (self.seen_fresh == "old" and not patch.edits)
        return self.bench.can_fork and by_order and seen

    def _watch(self, patch: Patch, tries: int, passing: bool = True) -> Trial:
        """A trial with its lines recorded: the first that passes, or else the last."""
        if self._forks(patch):
            trial = self.bench.run(self.condition, patch, watch=Watch(lines=True), fresh=False)
            if trial.forked and trial.passed(self.test) == passing:
                return trial
        for _ in range(tries):
            trial = self.bench.run(self.condition, patch, watch=_WATCH)
            if trial.passed(self.test):
                break
        return trial

    @property
    def uses(self) -> Uses:
        """All those of the old test. A fork sees only its threads."""
        if not self.before().forked:
            return self.before().uses
        return self.remember("uses", lambda: self.bench.run(self.condition, watch=Watch(uses=True)).uses)

    def _passes_unwatched(self, patch: Patch) -> bool:
        return self.remember(("plain", patch.edits), lambda: self.bench.run(self.condition, patch).passed(self.test))

    def before(self, *, passing: bool = True) -> Trial:
        tries = _TRIES if passing and self.noisy else 1
        return self.remember(("watched", ()), lambda: self._watch(UNPATCHED, tries, passing))

    def after(self, patch: Patch) -> Trial:
        return self.remember(("watched", patch.edits), lambda: self._watch(patch, 2))

    def passes(self, patch: Patch = UNPATCHED) -> bool:
        """Recording lines slows a test down, so one with a tight time limit gets a second run without it."""
        watched = self.after(patch) if patch.edits else self.before()
        return watched.passed(self.test) or self._passes_unwatched(patch)
