"""Strips a condition of everything that does not matter."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import Factor
from flakefix_ci.domain.minimise import minimise
from flakefix_ci.lab.kind import Kind


def strip(
    kinds: Sequence[Kind], condition: Condition, base: Condition, holds: Callable[[Condition], bool]
) -> Condition:
    """The smallest part of the condition on which `holds` is still true. It is known to be false of `base`."""
    for factor, _ in condition.factors:
        simpler = condition.without(factor)
        stand_ins = [each for kind in kinds for each in kind.stand_ins(condition, factor)]
        if simpler != base and all(map(holds, [*stand_ins, simpler])):
            condition = simpler
    for factor, value in condition.factors:
        if isinstance(value, tuple) and len(value) > 1:
            condition = _fewest(condition, factor, holds)
    if len(condition.edits) > 1:
        edits = minimise(condition.edits, lambda some: bool(some) and holds(replace(condition, edits=tuple(some))))
        condition = replace(condition, edits=tuple(edits))
    *before, test = condition.order
    if before and before != [test]:
        before = minimise(before, lambda tests: holds(replace(condition, order=(*tests, test))))
        condition = replace(condition, order=(*before, test))
    if condition.imports != base.imports:
        imports = minimise(condition.imports, lambda tests: holds(replace(condition, imports=tuple(tests))))
        condition = replace(condition, imports=tuple(imports))
    return condition


def _fewest(condition: Condition, factor: Factor[tuple[Any, ...]], holds: Callable[[Condition], bool]) -> Condition:
    items = minimise(condition[factor], lambda some: bool(some) and holds(condition.given(factor, tuple(some))))
    return condition.given(factor, tuple(items))
