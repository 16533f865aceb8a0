"""Conditions in words."""

import math

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.findings import Tally
from flakefix_ci.domain.patches import Edit, Patch


def describe(condition: Condition) -> str:
    """A phrase that can follow "fails" or "passes"."""
    *before, test = condition.order or ("",)
    parts = []
    if before == [test]:
        parts.append("on its second run in one process")
    elif before:
        parts.append("after " + (" and ".join(before) if len(before) <= 3 else f"{len(before)} other tests"))
    if 0 < len(condition.imports) <= 3 and not before:
        files = " and ".join(each.partition("::")[0] for each in condition.imports)
        parts.append(f"once {files} {'is' if len(condition.imports) == 1 else 'are'} loaded")
    elif condition.imports and not before:
        parts.append("once the other test files are loaded")
    parts += (factor.words(value) for factor, value in condition.factors)
    if len(condition.edits) > 3:
        parts.append(f"with {len(condition.edits)} statements paused")
    elif condition.edits:
        parts.append(" and ".join(map(str, condition.edits)))
    return " ".join(parts) or ("alone" if test else "in the whole suite")


def in_progress(
    condition: Condition, patch: Patch, fault: Edit | None, seconds: float, usual: float, left: float
) -> str:
    code = f"a fault in {fault.path}" if fault else "the patch" if patch.edits else "the untouched code"
    far = f"{seconds:.0f} s" + (f" of about {usual:.0f}" if usual > max(seconds, 2) else "")
    budget = f", {max(left, 0):.0f} s of the budget left" if math.isfinite(left) else ""
    what = f"{''.join(condition.order[-1:]).rpartition('::')[2]} {describe(condition)}".strip()
    return f"on {code}, {far}{budget}: {what}"


def with_cause(failing: Condition, tally: Tally, control: Condition | None, *, steady: bool = True) -> str:
    """`steady`: the control passed every time."""
    how = "Fails" if tally.failures == tally.runs else f"Fails in {tally.failures} of {tally.runs} runs"
    if control is None:
        return f"{how} {describe(failing)}."
    return f"{how} {describe(failing)}; {'passes' if steady else 'fails less often'} {describe(control)}."


def without_cause(failing: Condition, tally: Tally, *, imposed: bool) -> str:
    """The tally leaves out the failure that the search came upon."""
    where = describe(failing)
    if tally.failures:
        same = ", with nothing changed between them" if tally.failures < tally.runs else ""
        seen = f"Fails in {tally.failures} of {tally.runs} runs {where}{same}."
    elif tally.runs:
        seen = f"Failed {where}, but in 0 of {tally.runs} repeats."
    else:
        seen = f"Failed once {where}, and was not repeated."
    return f"{seen} The trials do not show that this condition is the cause." if imposed else seen
