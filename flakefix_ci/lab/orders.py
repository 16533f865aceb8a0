"""Orders of tests, as conditions."""

from collections.abc import Iterable
from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.lab.bench import Bench


def after(bench: Bench, base: Condition, predecessors: Iterable[str]) -> Condition:
    return replace(base, order=(*predecessors, base.order[-1]), imports=bench.every_file)


def others(bench: Bench, test: str) -> list[str]:
    """The suite's other tests, without those that would cut an order short. It costs one run of the suite."""
    fatal = bench.fatal
    return [each for each in bench.inventory.ids if each != test and each not in fatal]


def after_all(bench: Bench, base: Condition) -> Condition:
    return after(bench, base, others(bench, base.order[-1]))
