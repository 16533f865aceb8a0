"""How long things have taken, and so when a trial counts as hung."""

from flakefix_ci import process
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.trials import Limits

COMMAND_TIMEOUT = 600.0
_UNKNOWN_TEST_TIMEOUT = 60.0
_LEAST_TEST_TIMEOUT = 10.0
_LEAST_START_UP = 60.0


class Patience:
    def __init__(self, test_timeout: float | None) -> None:
        self._test_timeout = test_timeout
        self.durations: dict[str, float] = {}
        """The longest time in which each test has passed undisturbed."""
        self.loading: float | None = None
        """How long the suite took to load."""

    @property
    def start_up(self) -> float:
        return COMMAND_TIMEOUT if self.loading is None else _LEAST_START_UP + 10 * self.loading

    def limits(self, condition: Condition, timeout: float | None, deadline: float, budget: float) -> Limits:
        # The slowest test is mostly the one that sets up the session's fixtures. In another order, any test may.
        slowest = max(self.durations.values(), default=0)

        def per_test(test: str) -> float:
            if timeout:
                return timeout
            known = self.durations.get(test)
            usual = _UNKNOWN_TEST_TIMEOUT if known is None else max(_LEAST_TEST_TIMEOUT, 5 * known)
            usual = max(usual, 2 * slowest)
            return (self._test_timeout or usual) * (4 if condition.loaded else 1) + 20 * condition.delay

        start_up = min(self.start_up, timeout + (self.start_up - _LEAST_START_UP) / 2) if timeout else self.start_up
        teardown = process.TEARDOWN_SECONDS + slowest
        loading = min(start_up, max(budget, _LEAST_TEST_TIMEOUT))
        return Limits(per_test, start_up, deadline, loading, teardown)
