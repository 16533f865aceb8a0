"""Lets one warm process, with every test file loaded, serve the forks for which that makes no difference."""

import math
from collections.abc import Callable
from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.trials import Trial

_LONGEST_ORDER = 10
_DEAR = 3
"""Past this many short trials, to load the whole suite for each remedy costs more than it saves."""
_CHEAP_SECONDS = 2.0


def _outcomes(trial: Trial) -> tuple[object, ...]:
    return tuple((each.test, each.status, each.signature) for each in trial.executions)


class Company:
    def __init__(self) -> None:
        self._seen: dict[Condition, tuple[object, ...]] = {}
        self._indifferent: dict[Condition, bool] = {}
        self._quickest = math.inf

    def observe(self, trial: Trial) -> None:
        """One of the untouched code."""
        condition = trial.condition
        if 0 < len(condition.order) <= _LONGEST_ORDER and not (condition.imports or condition.edits or trial.forked):
            self._seen[condition] = _outcomes(trial)
            self._quickest = min(self._quickest, max(trial.seconds, trial.needs.cpu))  # it may have started early

    def is_dear(self, loading: float) -> bool:
        return loading > max(_DEAR * self._quickest, _CHEAP_SECONDS)

    def widened(
        self, condition: Condition, every_file: tuple[str, ...], fork: Callable[[Condition], Trial]
    ) -> Condition:
        twice = condition.order == condition.order[-1:] * 2 and condition not in self._seen
        known = replace(condition, order=condition.order[-1:]) if twice else condition
        if known not in self._seen or condition.factors:
            return condition
        if known not in self._indifferent:
            self._indifferent[known] = _outcomes(fork(replace(known, imports=every_file))) == self._seen[known]
        return replace(condition, imports=every_file) if self._indifferent[known] else condition
