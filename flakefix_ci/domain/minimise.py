"""Shrinks a list while a predicate holds."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def minimise(items: Sequence[T], holds: Callable[[list[T]], bool]) -> list[T]:
    """A sublist on which `holds` is true, and from which no one item can go. It must be true of `items`.

    Each needed item costs one binary search, so two polluters that act only together take twice as long as one.
    The search finds the shortest tail that suffices: the tests nearest to a victim are the likeliest polluters.
    """
    needed: list[T] = []
    rest = list(items)
    while rest and not holds(needed):
        # Invariant: holds(needed + rest[low:]) and not holds(needed + rest[high:]).
        low, high = 0, len(rest)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if holds(needed + rest[middle:]) else (low, middle)
        needed.append(rest[low])
        rest = rest[low + 1 :]
    # A test that cleans up after a polluter breaks the search's premise, and may leave a passenger.
    index = 0
    while index < len(needed) and len(needed) > 1:
        fewer = needed[:index] + needed[index + 1 :]
        needed, index = (fewer, 0) if holds(fewer) else (needed, index + 1)
    return needed


def halve(items: Sequence[T], holds: Callable[[list[T]], bool], cost: Callable[[T], float]) -> T:
    """The item that makes `holds` true, if one does so by itself. The caller must check the answer.

    Only the cheaper half is tried at each step, or the later one if they cost the same.
    """
    rest = list(items)
    while len(rest) > 1:
        middle = len(rest) // 2
        cheaper, other = sorted((rest[middle:], rest[:middle]), key=lambda half: sum(map(cost, half)))
        rest = cheaper if holds(cheaper) else other
    return rest[0]
