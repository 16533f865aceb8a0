"""A patch must not cure one order of tests by breaking another."""

import itertools
import time
from collections.abc import Iterator, Sequence
from functools import partial

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.findings import Check
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.protocols import Recorder
from flakefix_ci.domain.text import many
from flakefix_ci.domain.trials import Request, Trial
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.proof import Refuted
from flakefix_ci.lab.wording import describe

_NAME = "other orders"
_MOST_PATCHED = 3
_BATCH_SECONDS = 20
_PAIR_SECONDS = 8
_LEAST_PAIRS = 3
_PAIRS_OF_AN_UNEDITED_TEST = 5
_REPEATS = 3


class OtherOrders:
    def __init__(self, bench: Bench, recorder: Recorder) -> None:
        self.bench, self.recorder = bench, recorder
        self._passed_before: dict[Condition, bool] = {}

    def check(
        self, patch: Patch, edited: Sequence[str], involved: Sequence[str], related: Sequence[str]
    ) -> Iterator[Check]:
        """Run other tests after each that the patch `edited`, and each that is `involved` in the flake. Raises Refuted.

        The `related` tests may share their state, the likeliest first. Yields nothing if there is no other order.
        """
        bench, leaders = self.bench, list(dict.fromkeys((*edited, *involved)))[:_MOST_PATCHED]
        healthy, fatal = bench.baseline.passing, bench.fatal
        others = [test for test in dict.fromkeys((*related, *bench.inventory.ids)) if test in healthy]
        batches = [(first, *self._affordable([each for each in others if each != first])) for first in leaders]
        # In a batch, one test may clean up for the next. A pair leaves no room for that.
        near = [test for test in dict.fromkeys(related) if test not in fatal]
        pairs = [
            (first, test)
            for rank, test in enumerate(near)
            for first in leaders
            if test != first and (first in edited or not edited or rank < _PAIRS_OF_AN_UNEDITED_TEST)
        ]
        pairs += [(test, first) for first, test in pairs]
        heads = {batch[:2] for batch in batches}
        tried, end = 0, time.monotonic() + _PAIR_SECONDS
        for condition in self._each(batches, patch):
            self._try(condition, patch)
            tried += 1
        for count, condition in enumerate(self._each([pair for pair in pairs if pair not in heads], patch)):
            if count >= _LEAST_PAIRS and time.monotonic() > end:
                break
            self._try(condition, patch)
            tried += 1
        if tried:
            yield Check(_NAME, "passed", f"No test that passed before fails in {many(tried, 'other order')}.")

    def _each(self, orders: Sequence[Sequence[str]], patch: Patch) -> Iterator[Condition]:
        conditions = (self._condition(order) for order in dict.fromkeys(orders) if len(order) > 1)
        return self.bench.side_by_side(filter(self.bench.can, conditions), partial(Request, patch=patch, fresh=False))

    def _condition(self, order: Sequence[str]) -> Condition:
        return Condition(order=tuple(order), imports=self.bench.every_file)

    def _affordable(self, tests: list[str]) -> list[str]:
        totals = itertools.accumulate(self.bench.durations.get(test, 0) for test in tests)
        return [test for test, total in zip(tests, totals, strict=True) if total <= _BATCH_SECONDS]

    def _try(self, condition: Condition, patch: Patch) -> None:
        order, trial = condition.order, self._recorded(self.bench.recall(condition, patch), patch)
        failed = [test for test in order[1:] if trial.failed(test)]
        control = self._run(condition, UNPATCHED, fresh=False) if failed else trial
        for test in filter(control.passed, failed):
            for shorter in dict.fromkeys(((order[0], test), order[: order.index(test) + 1])):
                self._confirm(self._condition(shorter), patch)

    def _confirm(self, condition: Condition, patch: Patch) -> None:
        test, message = condition.order[-1], ""
        # One that fails alone only leant on the leak, which is a flaw of its own.
        if not self._old_passes(self._condition([test]), 1):
            return
        for _ in range(_REPEATS):
            execution = self._run(condition, patch).of(test)
            if execution is None or execution.status != "failed":
                return
            message = execution.message
        if self._old_passes(condition, _REPEATS):
            detail = f"{test} passed {describe(condition)} before, and now fails there: {message}"
            raise Refuted(Check(_NAME, "failed", detail), condition)

    def _old_passes(self, condition: Condition, times: int) -> bool:
        if condition not in self._passed_before:
            runs = (self._run(condition, UNPATCHED) for _ in range(times))
            self._passed_before[condition] = all(trial.passed(condition.order[-1]) for trial in runs)
        return self._passed_before[condition]

    def _run(self, condition: Condition, patch: Patch, *, fresh: bool = True) -> Trial:
        return self._recorded(self.bench.run(condition, patch, fresh=fresh), patch)

    def _recorded(self, trial: Trial, patch: Patch) -> Trial:
        condition, last = trial.condition, trial.condition.order[-1]
        self.recorder.emit(
            "trial",
            experiment="proof",
            condition=f"{last} {describe(condition)}" + ("" if patch.edits else ", without the patch"),
            verdict="passes" if trial.passed(last) else "fails",
        )
        return trial
