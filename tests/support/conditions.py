"""Conditions and causes by the names that results give them."""

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.findings import INTERMITTENT
from flakefix_ci.kinds import KINDS

CAUSES = {cause.name: cause for kind in KINDS for cause in (*kind.causes, INTERMITTENT)}
FACTORS = {factor.name: factor for kind in KINDS for factor in kind.factors}


def under(order=(), imports=(), **factors):
    condition = Condition(order, imports)
    for name, value in factors.items():
        condition = condition.given(FACTORS[name], value)
    return condition
