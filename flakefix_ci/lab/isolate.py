"""Strips a condition of everything that does not matter."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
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
    *before, test = condition.order
    if before and before != [test]:
        before = minimise(before, lambda tests: holds(replace(condition, order=(*tests, test))))
        condition = replace(condition, order=(*before, test))
    if condition.imports != base.imports:
        imports = minimise(condition.imports, lambda tests: holds(replace(condition, imports=tuple(tests))))
        condition = replace(condition, imports=tuple(imports))
    return condition
