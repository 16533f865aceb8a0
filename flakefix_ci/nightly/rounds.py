"""The conditions of a hunt. Each puts many tests to one question, and most are served by forks."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import HASH_SEED, SEED, SHUFFLE
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.kind import varied

SHUFFLES = 12
SEEDS = 6
HASH_SEEDS = 3
_FACTORS = {"orders": "order", "second runs": "twice", "random seeds": "seed", "hash seeds": "hash_seed"}


@dataclass(frozen=True, eq=False)
class Round:
    name: str
    conditions: Iterator[Condition]
    fresh: bool = False


class Rounds:
    def __init__(self, bench: Bench, tests: Sequence[str], dice: random.Random) -> None:
        self._bench, self._tests, self._dice = bench, tests, dice

    def unable(self) -> list[str]:
        return [name for name, factor in _FACTORS.items() if factor not in self._bench.runner.abilities]

    def focused(self, first: Sequence[str]) -> list[Round]:
        """For new and changed tests: as victims, as polluters, and by themselves."""
        chosen, runnable = set(first), set(self._tests)
        own, rest = [t for t in first if t in runnable], [t for t in self._tests if t not in chosen]
        if not own:
            return []
        files = {self._bench.inventory.by_id[test].file for test in own}
        near = [test for test in self._tests if self._bench.inventory.by_id[test].file in files]
        return [
            Round("changed tests alone", self._alone(own)),
            Round("changed tests last and first", self._orders([[*rest, *own], [*own[::-1], *rest]])),
            Round("changed files shuffled", self._orders(self._shuffled(near) for _ in range(SHUFFLES))),
            # In their usual company, or a brittle test would be blamed on the seed.
            *(Round(f"changed files under {each.name}", each.conditions, each.fresh) for each in self._seeds(near)),
        ]

    def general(self, first: Sequence[str]) -> list[Round]:
        tests, inventory = self._tests, self._bench.inventory
        files: dict[str, list[str]] = defaultdict(list)
        for test in tests:
            files[inventory.by_id[test].file].append(test)

        def by_file() -> list[str]:
            """Neighbours share the most state, and this way follow each other most often."""
            return [test for file in self._shuffled(list(files)) for test in self._shuffled(files[file])]

        shuffles = (
            by_file() if number % 2 else self._shuffled(tests) for number in range(min(SHUFFLES, 2 * len(tests)))
        )
        own_shuffles = (Condition(tuple(tests)).given(SHUFFLE, seed) for seed in self._numbers(SHUFFLES // 2))
        apart = (Condition(tuple(files[file])) for file in self._shuffled(list(files)) if len(files) > 1)
        chosen = set(first)
        return [
            Round("the reverse order", self._orders([tests[::-1]])),
            Round("each test twice", self._orders([[test for test in tests for _ in range(2)]])),
            Round("each test alone", self._alone(sorted(self._shuffled(tests), key=lambda test: test in chosen))),
            Round("shuffled orders", self._orders(shuffles)),
            Round("the runner's shuffle seeds", own_shuffles),
            *self._seeds(tests),
            Round("each file alone", apart, fresh=True),
        ]

    def _seeds(self, tests: Sequence[str]) -> list[Round]:
        # An empty order is the suite's own, which every runner can do.
        order = () if len(tests) == len(self._bench.inventory.ids) else tuple(tests)
        if not self._bench.can(Condition(order)) and not self._bench.fatal:
            order = ()
        imports = self._bench.every_file if order else ()
        return [
            Round("random seeds", varied(Condition(order, imports), SEED, self._numbers(SEEDS))),
            Round("hash seeds", varied(Condition(order, imports), HASH_SEED, self._numbers(HASH_SEEDS)), True),
        ]

    def _alone(self, tests: Sequence[str]) -> Iterator[Condition]:
        """One process answers two questions: alone, and a second time."""
        times = 2 if "twice" in self._bench.runner.abilities else 1
        return self._orders([test] * times for test in tests)

    def _orders(self, orders: Iterable[Sequence[str]]) -> Iterator[Condition]:
        return (Condition(tuple(order), self._bench.every_file) for order in orders if order)

    def _shuffled(self, items: Sequence[str]) -> list[str]:
        return self._dice.sample(items, len(items))

    def _numbers(self, count: int) -> list[int]:
        return self._dice.sample(range(1, 100_000), count)
