"""Decides which slow session fixtures a warm process sets up once, for all its forks."""

from collections.abc import Sequence
from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import HASH_SEED
from flakefix_ci.domain.trials import Limits, Trial
from flakefix_ci.languages.python.pytest.channel import Record


class Preloading:
    def __init__(self) -> None:
        self._fixtures: dict[str, tuple[str, ...]] = {}
        """Each test's, in the order of their set-up."""
        self._slow: set[str] = set()
        self._seconds = 0.0
        self._possible = True

    def collected(self, record: Record) -> None:
        groups = record.get("groups", ())
        self._fixtures = {test: tuple(names) for names, tests in groups for test in tests}

    def observe(self, trial: Trial) -> None:
        self._possible &= not trial.needs.shared  # a fork would find what the one before it left in the database
        if trial.slow_fixtures:
            self._slow.update(trial.slow_fixtures)
            self._seconds = max([self._seconds, *(each.seconds for each in trial.executions)])

    def give_up(self) -> None:
        self._possible = False

    def limits(self, usual: Limits) -> Limits:
        return replace(usual, start_up=usual.start_up + 5 * self._seconds)

    def shared_by(self, conditions: Sequence[Condition]) -> tuple[str, ...]:
        """Only what each trial's first test would set up before anything else, so that no order of events changes."""
        found = set(map(self._first_of, conditions))
        return found.pop() if self._possible and len(found) == 1 else ()

    def _first_of(self, condition: Condition) -> tuple[str, ...]:
        if not condition.order or condition.without(HASH_SEED).factors or condition.edits:
            return ()  # a seed or a delay must act on the fixture too
        names = self._fixtures.get(condition.order[0], ())
        return names[: max((index + 1 for index, name in enumerate(names) if name in self._slow), default=0)]
