"""How many runs a claim needs."""

import math

from flakefix_ci.domain.findings import Tally

RISK = 0.05


def rate_lower_bound(tally: Tally, risk: float = RISK) -> float:
    """The exact (Clopper-Pearson) one-sided lower bound on the failure rate."""
    if not tally.failures:
        return 0.0
    low, high = 0.0, tally.failures / tally.runs
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if _chance_of_at_least(tally, middle) < risk else (low, middle)
    return low


def rate_upper_bound(tally: Tally, risk: float = RISK) -> float:
    return 1 - rate_lower_bound(Tally(tally.runs - tally.failures, tally.runs), risk)


def _chance_of_at_least(tally: Tally, rate: float) -> float:
    runs = tally.runs
    ways = math.lgamma(runs + 1)
    return 1 - sum(
        math.exp(
            ways - math.lgamma(k + 1) - math.lgamma(runs - k + 1) + k * math.log(rate) + (runs - k) * math.log1p(-rate)
        )
        for k in range(tally.failures)
    )


def chance_of_contrast(varied: Tally, control: Tally) -> float:
    """The chance that so many of the failures fall on `varied`, if both fail at one rate (Fisher's exact test)."""
    failures = varied.failures + control.failures
    ways = sum(
        math.comb(varied.runs, count) * math.comb(control.runs, failures - count)
        for count in range(varied.failures, failures + 1)
    )
    return ways / math.comb(varied.runs + control.runs, failures)


def runs_needed(before: Tally, attempt: int = 1) -> int:
    """Clean runs that a patch which changes nothing is unlikely to get through.

    Attempt n gets a share 1/(n(n+1)) of the risk, so that all the attempts on one flake stay within it together.
    Half of that share goes to the bound on the old rate, and half to the runs.
    """
    risk = RISK / (attempt * (attempt + 1)) / 2
    return math.ceil(math.log(risk) / math.log1p(-rate_lower_bound(before, risk)))


def chance_of_clean_runs(before: Tally, runs: int) -> float:
    """The chance that the old code passes that many runs, given its record (Laplace's rule of succession)."""
    passes = before.runs - before.failures
    return math.prod((passes + 1 + run) / (before.runs + 2 + run) for run in range(runs))
