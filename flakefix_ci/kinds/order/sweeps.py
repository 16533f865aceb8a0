"""The experiments with orders. Their conditions are made lazily, since most cost a run of the suite to make."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import OutOfTime
from flakefix_ci.domain.factors import CLOCK, HASH_SEED, SEED, SHUFFLE
from flakefix_ci.domain.findings import Reproduction
from flakefix_ci.domain.trials import Watch
from flakefix_ci.kinds.order import orders
from flakefix_ci.kinds.order.chunks import LONG_ORDER, ChunkSearch
from flakefix_ci.kinds.order.similarity import likeliest_last
from flakefix_ci.lab.confirmation import Confirmer
from flakefix_ci.lab.kind import Clues, varied
from flakefix_ci.lab.notebook import Contrast, Notebook, Verdict
from flakefix_ci.lab.orders import after, after_all, others
from flakefix_ci.lab.sweep import Sweep, Turn


@dataclass(frozen=True, kw_only=True)
class _InChunks(Sweep):
    """A long order is tried piece by piece before it is tried whole."""

    chunks: ChunkSearch

    def look(self, book: Notebook, condition: Condition, sought: Verdict) -> tuple[Condition, Verdict]:
        chunk = self.chunks.find(condition, sought)
        return (chunk, sought) if chunk else super().look(book, condition, sought)


@dataclass(frozen=True, kw_only=True)
class _SecondRun(Sweep):
    """Pipelines rarely run a test twice, so another test that does the same harm is the better account."""

    rivals: Sequence[Sweep]

    def run(self, confirmer: Confirmer, length: float = 1) -> Reproduction | None:
        book = confirmer.book
        for condition in filter(book.bench.can, self.conditions):
            book.begin(self.name)
            if book.look(condition) == "fails" and book.failure:
                earlier = book.signature, confirmer.lead
                book.signature = book.failure.signature
                if found := self._polluter(confirmer):
                    return found
                book.signature, confirmer.lead = earlier
                book.begin(self.name)
                return confirmer.confirm(Contrast(condition, confirmer.base), fresh=False)
        return None

    def _polluter(self, confirmer: Confirmer) -> Reproduction | None:
        bench = confirmer.bench
        try:
            with bench.within(min(bench.time_left, bench.budget / 4)):
                steady = itertools.takewhile(lambda _: not confirmer.flaky_by_itself, self.rivals)
                found = next(filter(None, (sweep.run(confirmer) for sweep in steady)), None)
        except OutOfTime:
            found = None
        # Another case of the same function is the same code run twice.
        cases = bench.inventory.by_id
        own = cases[confirmer.book.test]
        if found and any((cases[each].file, cases[each].names) != (own.file, own.names) for each in found.culprits):
            return found
        return None


class OrderSweeps:
    def __init__(self, clues: Clues) -> None:
        self.clues, self.bench, self.base, self.test = clues, clues.bench, clues.base, clues.book.test
        self.abilities = self.bench.abilities
        self.chunks = ChunkSearch(clues.book)
        if clues.uses.services or clues.uses.ports or clues.uses.paths:
            self.chunks.lanes = 1

    def recorded(self) -> Iterator[Sweep]:
        """The reported run's order, with the seeds and the time that it had."""
        reported, base, can = self.clues.book.reported, self.base, self.abilities
        order = [test for test in reported.order if test != self.test]
        condition = (
            (after(self.bench, base, order) if order else base)
            .given(SEED, reported.seed if SEED.name in can and SHUFFLE.name not in can else None)
            .given(HASH_SEED, reported.hash_seed if HASH_SEED.name in can else None)
            .given(CLOCK, reported.time if self.clues.uses.clock and CLOCK.name in can else None)
        )
        if reported.seed is not None and SHUFFLE.name in can:
            shuffled = after_all(self.bench, base).given(SHUFFLE, reported.seed).given(CLOCK, condition[CLOCK])
            conditions = [condition, shuffled] if order else [shuffled]
            yield Sweep("the recorded run", SHUFFLE.name, iter(conditions), Turn.RECORDED)
        elif condition != base:
            yield _InChunks("the recorded run", "order", iter([condition]), Turn.RECORDED, chunks=self.chunks)

    def second_run(self) -> Sweep:
        twice = replace(self.base, order=self.base.order * 2)
        rivals = [*self.whole_orders(), self._pairs(0.02)]
        return _SecondRun("second run", "twice", iter([twice]), Turn.COMMON, rivals=rivals)

    def whole_orders(self) -> list[Sweep]:
        base, bench, inventory = self.base, self.bench, self.bench.inventory
        rest = [test for test in inventory.ids if test != self.test]
        neighbours = [test for test in rest if inventory.by_id[test].file == inventory.by_id[self.test].file]

        def whole() -> Iterator[Condition]:
            if len(neighbours) < len(rest):
                yield after(bench, base, rest)
            if bench.fatal - {self.test}:
                yield after_all(bench, base)
            earlier = set(inventory.before(self.test))
            if bench.whole.is_spread or bench.baseline.passed(self.test) != self.clues.passes_alone:
                yield after(bench, base, [test for test in others(bench, self.test) if test in earlier])

        own_file = [after(bench, base, neighbours)] if neighbours else []
        return [
            _InChunks("after the rest of its file", "order", iter(own_file), Turn.COMMON, chunks=self.chunks),
            _InChunks("after the rest of the suite", "order", whole(), Turn.COMMON, share=2, chunks=self.chunks),
        ]

    def _pairs(self, share: float) -> Sweep:
        def conditions() -> Iterator[Condition]:
            tests = orders.by_nearness(self.test, others(self.bench, self.test), self.bench.inventory)
            yield from orders.pairs(self.bench, self.base, tests)

        return Sweep("after each single test", "order", conditions(), Turn.BROAD, share)

    def suspects(self, turn: Turn) -> Iterator[Sweep]:
        """A long suite has too many pairs to try, so one watched run of it says which are worth trying."""
        bench = self.bench

        def conditions() -> Iterator[Condition]:
            changers = bench.run(after_all(bench, self.base), watch=Watch(suspects=True), fresh=False).writers
            suspects = likeliest_last(bench, self.test, (each for each in changers if each != self.test))
            yield from orders.pairs(bench, self.base, suspects[::-1])

        if "suspects" in self.abilities and len(bench.inventory.ids) > LONG_ORDER:
            yield Sweep("after each test that leaves state behind", "order", conditions(), turn, 0.4)

    def further_orders(self) -> Iterator[Sweep]:
        base, bench, cases = self.base, self.bench, self.bench.inventory.by_id

        def shuffles() -> Iterator[Condition]:
            tests = others(bench, self.test)
            yield from itertools.islice(orders.forward_and_back(bench, base, tests), 1, None)
            yield from itertools.islice(orders.shuffles(bench, base, tests, random.Random(0)), min(20, 2 * len(tests)))

        def seeded() -> Iterator[Condition]:
            seeds = range(1, min(20, 4 * len(others(bench, self.test))) + 1)
            yield from varied(after_all(bench, base), SHUFFLE, seeds)

        yield self._pairs(0.1)
        yield Sweep("shuffled orders", "order", shuffles(), Turn.BROAD)
        # What loading one file spoils, loading the next may mend.
        loads = (
            replace(base, imports=(each,)) for each in bench.every_file if cases[each].file != cases[self.test].file
        )
        yield Sweep("with each other file loaded", "imports", loads, Turn.BROAD, fresh=True)
        if SHUFFLE.name in self.abilities:
            yield Sweep("the runner's shuffle seeds", SHUFFLE.name, seeded(), Turn.BROAD, 0.1)
