import itertools
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci.domain.findings import Tally
from flakefix_ci.lab.statistics import (
    chance_of_clean_runs,
    chance_of_contrast,
    rate_lower_bound,
    rate_upper_bound,
    runs_needed,
)

tallies = st.integers(1, 200).flatmap(lambda runs: st.builds(Tally, st.integers(1, runs), st.just(runs)))


def test_bounds_match_their_closed_forms():
    assert rate_lower_bound(Tally(5, 5)) == pytest.approx(0.05 ** (1 / 5))
    assert rate_lower_bound(Tally(1, 20)) == pytest.approx(1 - 0.95 ** (1 / 20))
    assert rate_upper_bound(Tally(0, 30)) == pytest.approx(1 - 0.05 ** (1 / 30))
    assert rate_lower_bound(Tally(0, 30)) == 0


@settings(derandomize=True, max_examples=60, deadline=None)
@given(tallies)
def test_the_lower_bound_leaves_exactly_the_risk_in_the_tail(tally):
    rate = rate_lower_bound(tally)
    tail = sum(
        math.comb(tally.runs, k) * rate**k * (1 - rate) ** (tally.runs - k)
        for k in range(tally.failures, tally.runs + 1)
    )
    assert tail == pytest.approx(0.05, abs=1e-6)
    assert runs_needed(tally, 1) <= runs_needed(tally, 2) <= runs_needed(tally, 3)


@pytest.mark.parametrize("rate", [0.05, 0.3, 0.8])
def test_five_empty_patches_together_get_through_less_than_once_in_twenty(rate):
    dice, chances = random.Random(1), []
    for _ in range(60):
        before = Tally()
        while before.failures < 6:  # as the lab measures it
            before = before.plus(dice.random() < rate)
        chances.append(sum((1 - rate) ** runs_needed(before, attempt) for attempt in range(1, 6)))
    assert sum(chances) / len(chances) < 0.05


def test_three_green_runs_say_little_about_a_one_in_ten_flake():
    assert chance_of_clean_runs(Tally(1000, 10000), 3) == pytest.approx(0.729, abs=0.001)


def test_the_chance_of_a_contrast_is_that_of_dealing_the_failures_out():
    dice = random.Random(0)
    for _ in range(30):
        varied, control = (Tally(dice.randint(0, runs), runs) for runs in (dice.randint(0, 6), dice.randint(0, 6)))
        deals = list(itertools.combinations(range(varied.runs + control.runs), varied.failures + control.failures))
        as_uneven = [deal for deal in deals if sum(run < varied.runs for run in deal) >= varied.failures]
        assert chance_of_contrast(varied, control) == len(as_uneven) / len(deals)
