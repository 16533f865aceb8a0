"""Imposes TIMES on any runner that can run a test twice."""

from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import TIMES
from flakefix_ci.domain.trials import Trial


def spelt_out(condition: Condition) -> Condition:
    more = condition.order[-1:] * (condition[TIMES] - 1)
    return replace(condition.without(TIMES), order=condition.order + more)


def summed_up(trial: Trial, condition: Condition) -> Trial:
    """The trial as one of the condition, in which the test's first failure stands for all its repeats."""
    if not condition.sets(TIMES):
        return replace(trial, condition=condition)
    test = condition.order[-1]
    runs = [each for each in trial.executions if each.test == test]
    complete = len(runs) >= condition[TIMES]
    result = next((each for each in runs if each.status != "passed"), runs[-1] if complete else None)
    executions = (*(each for each in trial.executions if each.test != test), *filter(None, [result]))
    return replace(
        trial, condition=condition, executions=executions, repeats=tuple(each.status == "failed" for each in runs)
    )
