"""Runs of the whole suite: in its own order, or shared out among the workers that the command asks for."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.patches import UNPATCHED, Edit, Patch
from flakefix_ci.domain.trials import Trial, Watch

if TYPE_CHECKING:
    from flakefix_ci.lab.bench import Bench


class WholeSuite:
    def __init__(self, bench: "Bench") -> None:
        self._bench = bench
        self._in_order = False
        self.green_runs: dict[tuple[Edit, ...], list[Trial]] = {}
        """Of each patch that has passed them, for its proof against another flake."""

    def keep_order(self) -> None:
        """From now on, one process runs every test."""
        self._in_order = True

    @property
    def is_spread(self) -> bool:
        bench = self._bench
        return not self._in_order and bench.inventory.parallel and "spread" in bench.runner.abilities

    @cached_property
    def baseline(self) -> Trial:
        """One run of the unpatched suite."""
        return self.run()

    @cached_property
    def fatal(self) -> frozenset[str]:
        """Tests that hang or crash in the suite's own run, and so would cut short any order they are in."""
        return frozenset(each.test for each in self.baseline.executions if each.fatal)

    def run(self, patch: Patch = UNPATCHED, without: frozenset[str] = frozenset()) -> Trial:
        spread = self._spread(patch) if self.is_spread and not without else None
        return spread or self._one_by_one(patch, without)

    def _spread(self, patch: Patch) -> Trial | None:
        """None if a test is missing, since only a run in order can tell why."""
        trial = self._bench.run(Condition(), patch, watch=Watch(spread=True))
        ran, ids = {each.test: each for each in trial.executions}, self._bench.inventory.ids
        if sorted(each.test for each in trial.executions) == sorted(ids):
            return replace(trial, executions=tuple(ran[test] for test in ids))
        self._in_order |= not patch.edits
        return None

    def _one_by_one(self, patch: Patch, without: frozenset[str]) -> Trial:
        """After a test that hangs or crashes, a new process takes the rest."""
        bench = self._bench
        waiting = [test for test in bench.inventory.ids if test not in without]
        first = Condition(order=tuple(waiting), imports=bench.every_file) if without else Condition()
        whole = trial = bench.run(first, patch)
        while trial.executions and trial.executions[-1].fatal:
            ran = {each.test for each in trial.executions}
            if not (waiting := [test for test in waiting if test not in ran]):
                break
            trial = bench.run(Condition(order=tuple(waiting), imports=bench.every_file), patch)
            whole = replace(
                whole, executions=whole.executions + trial.executions, seconds=whole.seconds + trial.seconds
            )
        return whole
