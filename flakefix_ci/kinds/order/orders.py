"""Families of orders. Each gives its likeliest members first."""

import random
from collections.abc import Iterable, Iterator, Sequence

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.suites import Inventory
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.orders import after


def forward_and_back(bench: Bench, base: Condition, tests: Sequence[str]) -> Iterator[Condition]:
    if tests:
        yield after(bench, base, tests)
    if len(tests) > 1:
        yield after(bench, base, reversed(tests))


def pairs(bench: Bench, base: Condition, tests: Iterable[str]) -> Iterator[Condition]:
    """One test directly before, so that nothing can clean up in between."""
    return (after(bench, base, [test]) for test in tests)


def shuffles(bench: Bench, base: Condition, tests: Sequence[str], dice: random.Random) -> Iterator[Condition]:
    while len(tests) > 2:
        yield after(bench, base, dice.sample(tests, len(tests)))


def by_nearness(test: str, tests: Iterable[str], inventory: Inventory) -> list[str]:
    """Tests of the same file first; within that, one case of each function before any second case."""
    file = inventory.by_id[test].file
    seen: dict[tuple[str, tuple[str, ...]], int] = {}

    def rank(other: str) -> tuple[bool, bool]:
        case = inventory.by_id[other]
        function = (case.file, case.names or (other,))
        seen[function] = seen.get(function, 0) + 1
        return case.file != file, seen[function] > 1

    return sorted(tests, key=rank)
