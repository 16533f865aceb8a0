"""Turns a lead into a reproduction that says no more than the notebook's trials bear out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.findings import INTERMITTENT, Reproduction, Tally
from flakefix_ci.domain.trials import Uses
from flakefix_ci.lab.kind import Explanation, Kind, explain
from flakefix_ci.lab.notebook import Contrast, Notebook
from flakefix_ci.lab.statistics import chance_of_contrast
from flakefix_ci.lab.wording import with_cause, without_cause

_COINCIDENCE = 0.02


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
    if lead.causal and control and (lead.minimal or _order_decides(book, contrast)):
        found = explain(kinds, replace(contrast, passing=control), base, failure)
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


def _order_decides(book: Notebook, contrast: Contrast) -> bool:
    """For a search that was cut short: whether every trial so far, with the suspects and without, bears them out."""
    varied, flipped = contrast.condition, "fails" if contrast.varied == "failing" else "passes"
    suspects, tallies = set(varied.order[:-1]), {True: Tally(), False: Tally()}
    if varied.factors or not suspects:
        return False
    for condition in book.conditions:
        present = suspects <= set(condition.order[:-1])
        if present or suspects.isdisjoint(condition.order[:-1]):
            for verdict in book.logged(condition):
                tallies[present] = tallies[present].plus(verdict == flipped)
    steady = tallies[True].failures == tallies[True].runs and not tallies[False].failures
    return steady and chance_of_contrast(tallies[True], tallies[False]) <= _COINCIDENCE
