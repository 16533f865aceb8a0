"""Delays of whole classes of call. They reach library code, in which no statement can be paused."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import (
    CPU_LOAD,
    LATENCY,
    OVERSLEEP,
    THREAD_LAG,
)
from flakefix_ci.lab.kind import Candidate, Challenge, Clues, varied
from flakefix_ci.lab.sweep import Sweep, Turn

MILD, HARSH = (0.01, 0.05, 0.25), (1.0, 2.5)
_MOST_OVERSLEEP = 30
"""In all. A test that sleeps thousands of times would run into the time limit, which proves nothing."""


def slow_sleeps(clues: Clues, name: str, amounts: Iterable[float], turn: Turn) -> Sweep:
    def conditions() -> Iterator[Condition]:
        for seconds in amounts:
            if clues.uses.threads:
                yield clues.base.given(THREAD_LAG, seconds)
            if 0 < clues.uses.sleeps * seconds <= _MOST_OVERSLEEP:
                yield clues.base.given(OVERSLEEP, seconds)

    return Sweep(name, OVERSLEEP.name, conditions(), turn, share=0.4)


def milder(condition: Condition) -> list[Condition]:
    """The condition with ever longer delays, up to its own. One that is harsher than need be fails sound fixes too."""

    def capped(most: float) -> Condition:
        factors = tuple((x, min(value, most) if x.slows == "by seconds" else value) for x, value in condition.factors)
        edits = tuple(replace(each, seconds=min(each.seconds, most)) for each in condition.edits)
        return replace(condition, factors=factors, edits=edits)

    return list(dict.fromkeys([*map(capped, (*MILD, 0.5, 1.0)), condition]))


def other_delays(candidate: Candidate) -> Iterator[Challenge]:
    failing, dice = candidate.reproduction.failing, candidate.dice
    if failing[CPU_LOAD]:
        yield Challenge(itertools.repeat(failing, 10), 3, 30)
    if late := failing[LATENCY]:
        amounts = [late * dice.uniform(0.4, 0.9), max(late * 1.2, dice.uniform(1.5, 2.5))]
        yield Challenge(varied(failing, LATENCY, (round(each, 3) for each in amounts)), 2)
    factor = OVERSLEEP if failing[OVERSLEEP] else THREAD_LAG
    if late := failing[factor]:
        # The longest is past any sleep that was merely lengthened to fit the known delay.
        amounts = [late * dice.uniform(0.4, 0.9), late * dice.uniform(1.2, 1.8), max(late, min(1.0, late * 10))]
        variants = varied(failing, factor, (round(each, 3) for each in amounts))
        yield Challenge([each for each in variants if candidate.uses.sleeps * each[OVERSLEEP] <= _MOST_OVERSLEEP], 3)
