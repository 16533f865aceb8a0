"""Turns a lead into a reproduction that says no more than the notebook's trials bear out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.findings import INTERMITTENT, Reproduction, Tally
from flakefix_ci.domain.trials import Uses
from flakefix_ci.lab.kind import Explanation, Kind, explain
from flakefix_ci.lab.notebook import Contrast, Notebook
from flakefix_ci.lab.wording import with_cause, without_cause


@dataclass(frozen=True)
class Lead:
    """A failure that the search has seen, and how far it has got with it."""

    contrast: Contrast
    swept: Tally = field(default_factory=Tally)
    causal: bool = False
    """The flip has been repeated, and chance is no better explanation."""
    tally: Tally | None = None
    """Runs of the failing condition that were made to measure it."""
    minimal: bool = False


def account(kinds: Sequence[Kind], book: Notebook, lead: Lead, base: Condition, uses: Uses) -> Reproduction:
    contrast, failing = lead.contrast, lead.contrast.failing
    failure = book.failure_under(failing) or book.failure
    assert failure is not None
    tally = lead.tally or book.repeats(failing)
    control = _control(book, contrast)
    found = Explanation(INTERMITTENT)
    if lead.causal and control and (lead.minimal or _uncontradicted(book, failing, control)):
        found = explain(kinds, replace(contrast, passing=control), base)
    if found.cause == INTERMITTENT or control is None:
        summary = without_cause(failing, tally, imposed=failing != base)
    else:
        failing = found.failing or failing
        summary = with_cause(failing, tally, control, steady=book.only("passes", control))
    return Reproduction(
        book.test,
        found.cause,
        failing,
        control,
        failure,
        tally,
        found.culprits,
        summary,
        "",
        lead.minimal,
        uses,
        lead.swept,
    )


def _control(book: Notebook, contrast: Contrast) -> Condition | None:
    """One under which the test was seen to pass. If it cannot pass alone, that may be a part of the failing order."""
    if contrast.passing and "passes" in book.logged(contrast.passing):
        return contrast.passing
    failing = contrast.failing
    parts = (
        each
        for each in book.conditions
        if set(each.order) < set(failing.order) and dict(each.factors).keys() == dict(failing.factors).keys()
    )
    return max((each for each in parts if book.only("passes", each)), key=lambda each: len(each.order), default=None)


def _uncontradicted(book: Notebook, failing: Condition, control: Condition) -> bool:
    return book.only("fails", failing) and book.only("passes", control)
