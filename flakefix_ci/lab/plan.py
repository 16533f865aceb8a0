"""The order of experiments: cheap before costly, and what the test was seen to use before the rest."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from flakefix_ci.domain.findings import Failure
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.domain.trials import Condition, Uses, Watch
from flakefix_ci.lab import sweeps
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.kinship import likeliest_last
from flakefix_ci.lab.stretches import LONG_ORDER

_ANYTHING = Uses(clock=True, sleeps=1, threads=True, generators=("unknown",))
"""What a test is taken to use, where its runner cannot tell."""


@dataclass(frozen=True)
class Sweep:
    name: str
    factor: str
    """What the runner must be able to impose, if anything."""
    conditions: Iterator[Condition]
    share: float = 0.05
    """Of the budget, for one ordinary turn. What is left of the sweep waits for the next."""
    fresh: bool = False
    own_control: bool = False
    """Left alone, this factor differs from run to run, so the control must pin it too."""
    in_stretches: bool = False
    """A long order is tried piece by piece before it is tried whole."""


class Planner:
    def __init__(self, bench: Bench, base: Condition, uses: Uses) -> None:
        self.bench, self.base, self.factors = bench, base, bench.runner.factors
        self.uses = uses if "uses" in self.factors and base.order[-1] != OUTSIDE else _ANYTHING
        self.test = base.order[-1]
        self.now = datetime.now(UTC)
        self.passes_alone = True

    def to_fail(self, reported: Failure) -> list[Sweep]:
        if self.base.order == (OUTSIDE,):  # it runs no code itself, so each condition goes on the whole suite
            whole = Planner(self.bench, self._everything(), self.uses)
            return [
                Sweep("the whole suite", "order", itertools.repeat(whole.base, 2), share=0.2),
                *(each for each in whole.to_fail(Failure(OUTSIDE)) if each.factor != "twice"),
            ]
        base, uses = self.base, self.uses
        timely = [self._calendar(), self._zones(), self._years("other years", (1, 2, -1, 4))]
        other_leads = uses.clock or uses.threads or uses.sleeps
        return [
            *self._recorded(reported),
            *self.slow_responses(),
            *([self.seeds(200)] if uses.generators else []),
            Sweep("second run", "twice", iter([replace(base, order=base.order * 2)])),
            *self.first_orders(),
            self._hash_seeds(1, 4),
            *([] if other_leads else self._suspects()),
            *self._further_orders(),
            *(timely if uses.clock else []),
            Sweep("ports and paths in use", "busy_ports", sweeps.resources(base, uses)),
            self.delays("slow sleeps and threads", sweeps.MILD_DELAYS),
            *(self._suspects() if other_leads else []),
            self._hash_seeds(4, 20),
            self.repetition(20),
            self.delays("very slow sleeps and threads", sweeps.HARSH_DELAYS),
            self.load(),
            *([] if uses.clock else [self._zones()]),
            self._seeds_at_import(),
            self.repetition(300),
        ]

    def to_pass(self) -> list[Sweep]:
        self.passes_alone = False
        past = self._years("earlier years", range(-1, -16, -1))
        return [
            *([self.seeds(50)] if self.uses.generators else []),
            *self.first_orders(),
            self._hash_seeds(1, 4),
            *self._suspects(),
            *self._further_orders(),
            *([past, self._calendar()] if self.uses.clock else []),
            self._zones(),
            self._hash_seeds(4, 20),
            self._seeds_at_import(),
            self.repetition(10),
        ]

    def _recorded(self, reported: Failure) -> list[Sweep]:
        order = tuple(test for test in reported.order if test != self.test)
        condition = replace(
            self.base,
            order=(*order, self.test),
            imports=self.bench.every_file if order else self.base.imports,
            seed=reported.seed if {"seed", "shuffle"} & self.factors == {"seed"} else None,
            hash_seed=reported.hash_seed if "hash_seed" in self.factors else None,
            clock=reported.time if self.uses.clock and "clock" in self.factors else None,
        )
        if reported.seed is not None and "shuffle" in self.factors:
            shuffled = replace(self._everything(), shuffle=reported.seed, clock=condition.clock)
            return [Sweep("the recorded run", "shuffle", iter([condition, shuffled][not order :]))]
        return (
            [Sweep("the recorded run", "order", iter([condition]), in_stretches=True)] if condition != self.base else []
        )

    def seeds(self, count: int) -> Sweep:
        return Sweep("random seeds", "seed", sweeps.seeds(self.base, range(count)), own_control=True)

    def _seeds_at_import(self) -> Sweep:
        conditions = sweeps.seeds(self.base, range(1000, 1020 if self.uses.generators else 1002))
        return Sweep("random seeds at import", "seed", conditions, fresh=True, own_control=True)

    def _hash_seeds(self, start: int, stop: int) -> Sweep:
        return Sweep("hash seeds", "hash_seed", sweeps.hash_seeds(self.base, range(start, stop)), fresh=True)

    def _others(self) -> list[str]:
        fatal = self.bench.fatal
        return [test for test in self.bench.inventory.ids if test != self.test and test not in fatal]

    def _everything(self) -> Condition:
        return sweeps.after(self.base, self._others(), self.bench.every_file)

    def slow_responses(self) -> list[Sweep]:
        conditions = (replace(self.base, latency=seconds) for seconds in (0.3, 1.5, 3.0))
        return [Sweep("slow responses", "latency", conditions, share=1)] if "latency" in self.factors else []

    def first_orders(self) -> list[Sweep]:
        base, bench, inventory = self.base, self.bench, self.bench.inventory
        others = [test for test in inventory.ids if test != self.test]
        neighbours = [test for test in others if inventory.by_id[test].file == inventory.by_id[self.test].file]

        # A generator, so that the suite's own run is paid for only if the search gets this far.
        def whole() -> Iterator[Condition]:
            if len(neighbours) < len(others):
                yield sweeps.after(base, others, bench.every_file)
            if bench.fatal - {self.test}:
                yield sweeps.after(base, self._others(), bench.every_file)
            earlier = set(inventory.before(self.test))
            if bench.baseline.passed(self.test) != self.passes_alone:
                yield sweeps.after(base, [test for test in self._others() if test in earlier], bench.every_file)

        own_file = [sweeps.after(base, neighbours, bench.every_file)] if neighbours else []
        return [
            Sweep("after the rest of its file", "order", iter(own_file), in_stretches=True),
            Sweep("after the rest of the suite", "order", whole(), share=2, in_stretches=True),
        ]

    def pairs(self, share: float = 0.1) -> Sweep:
        def conditions() -> Iterator[Condition]:
            others = sweeps.by_nearness(self.test, self._others(), self.bench.inventory)
            yield from sweeps.pairs(self.base, others, self.bench.every_file)

        return Sweep("after each single test", "order", conditions(), share)

    def _suspects(self) -> list[Sweep]:
        """A long suite has too many pairs to try, so one watched run of it says which are worth trying."""

        def conditions() -> Iterator[Condition]:
            changers = self.bench.run(self._everything(), watch=Watch(suspects=True), fresh=False).writers
            suspects = likeliest_last(self.bench, self.test, (each for each in changers if each != self.test))
            yield from sweeps.pairs(self.base, suspects[::-1], self.bench.every_file)

        worthwhile = "suspects" in self.factors and len(self.bench.inventory.ids) > LONG_ORDER
        return [Sweep("after each test that leaves state behind", "order", conditions(), 0.4)] if worthwhile else []

    def _further_orders(self) -> list[Sweep]:
        base, bench = self.base, self.bench

        own = bench.inventory.by_id[self.test].file
        files = [
            each for each in bench.every_file if bench.inventory.by_id[each].file != own and "imports" in self.factors
        ]

        def shuffles() -> Iterator[Condition]:
            others = self._others()
            orders = sweeps.shuffles(base, others, bench.every_file, random.Random(0))
            yield from list(sweeps.whole_orders(base, others, bench.every_file))[1:]
            yield from itertools.islice(orders, min(20, 2 * len(others)))

        def seeded() -> Iterator[Condition]:
            yield from sweeps.shuffle_seeds(self._everything(), range(1, min(20, 4 * len(self._others())) + 1))

        return [
            self.pairs(),
            Sweep("shuffled orders", "order", shuffles()),
            # What loading one file spoils, loading the next may mend.
            Sweep(
                "with each other file loaded", "imports", (replace(base, imports=(each,)) for each in files), fresh=True
            ),
            *([Sweep("the runner's shuffle seeds", "shuffle", seeded(), 0.1)] if "shuffle" in self.factors else []),
        ]

    def _calendar(self) -> Sweep:
        year = self.now.year
        days = itertools.chain(sweeps.calendar(self.base, year), sweeps.daylight_saving(self.base, year))
        return Sweep("days of the calendar", "clock", days, share=0.1, own_control=True)

    def _years(self, name: str, offsets: tuple[int, ...] | range) -> Sweep:
        return Sweep(name, "clock", sweeps.years(self.base, self.now, offsets), share=0.1)

    def _zones(self) -> Sweep:
        if not self.uses.clock:
            return Sweep("time zones", "timezone", sweeps.zones(self.base))
        crossed = itertools.chain(sweeps.zones_and_hours(self.base, self.now), sweeps.zones(self.base))
        return Sweep("time zones and hours", "timezone", crossed, share=0.1)

    def delays(self, name: str, amounts: tuple[float, ...]) -> Sweep:
        return Sweep(name, "oversleep", sweeps.delays(self.base, self.uses, amounts), share=0.4)

    def load(self) -> Sweep:
        times = 20 if self.uses.threads or self.uses.clock or self.uses.sleeps else 4
        return Sweep("CPU load", "cpu_load", itertools.repeat(replace(self.base, cpu_load=True), times))

    def repetition(self, times: int) -> Sweep:
        # A fork repeats the global generators' draws, but those have had their sweep; all other chance remains.
        return Sweep("plain repetition", "", itertools.repeat(self.base, times))
