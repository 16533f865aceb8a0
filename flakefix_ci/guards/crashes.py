"""An input on which the product crashes is a bug. A patch may not keep the test away from it."""

import re
from collections.abc import Callable, Iterator

from flakefix_ci.domain.findings import Check, Reproduction
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.protocols import Bench
from flakefix_ci.domain.rules import excerpt
from flakefix_ci.domain.text import one_line
from flakefix_ci.guards.calls import calls_under
from flakefix_ci.guards.reach import Reach
from flakefix_ci.guards.static import pins
from flakefix_ci.lab.wording import describe

_DRAWS = re.compile(r"rand|uuid|faker|secrets\.|shuffle|sample|@given", re.IGNORECASE)
_THREADS = re.compile(r"\bgo |Thread|Executor|Async\(|launch|[sS]leep")
_DELIBERATE = re.compile(r"\b(raise|throw)\b|\bpanic\(|\b(require|check|error)\(")
_COLLISION = re.compile(r"integrity|unique|duplicate|exists", re.IGNORECASE)


def crash_report(bench: Bench, found: Reproduction, is_test: Callable[[str], bool]) -> str:
    """The bug in words, if the test fails because an input that it chose crashes product code.

    An error that the product raises on purpose is a refusal of that input, and no crash.
    """
    failure = found.failure
    if not failure.raised_in or is_test(failure.raised_in) or _DELIBERATE.search(failure.raised_by):
        return ""
    if _COLLISION.search(failure.message) or not _by_input(bench, found, is_test):
        return ""
    statement = failure.signature.statement if failure.signature else ""
    call = failure.entry or statement
    what = f"{excerpt(call, 200)} crashes" if call else "It crashes"
    where = "in some runs" if found.cause.nature == "chance" else describe(found.failing)
    return (
        f"This is a bug in {failure.raised_in}: {what} at {excerpt(failure.raised_by)} with "
        f"{one_line(failure.message)}. The test meets that input {where}."
    )


def _by_input(bench: Bench, found: Reproduction, is_test: Callable[[str], bool]) -> bool:
    if found.cause.nature != "chance":
        return found.cause.nature in ("input", "unordered")
    text = "\n".join(Reach.by_name(bench, found.test, is_test).own)
    return bool(_DRAWS.search(text)) and not (found.uses.threads or _THREADS.search(text))


def inputs_kept(bench: Bench, patch: Patch, found: Reproduction, is_test: Callable[[str], bool]) -> Iterator[Check]:
    """For a patch under which the test passes. Yields nothing unless the old test met a crash."""
    if not (report := crash_report(bench, found, is_test)) or not all(is_test(edit.path) for edit in patch.edits):
        return
    if set(pins(patch)) - {"draws"}:  # it becomes a draft, with the report
        return
    entry = found.failure.entry
    if entry and entry in map(str, calls_under(bench, found.failing, is_test, patch)):
        yield Check("inputs", "passed", f"the test still calls {excerpt(entry, 200)}")
    else:
        yield Check("inputs", "failed", f"The patch keeps the test away from a crash. {report}")
