"""Takes an attempt's steps again, with no model. Only this makes a finding confirmed."""

from collections.abc import Sequence
from dataclasses import replace

from flakefix_ci.domain.text import one_line
from flakefix_ci.qa.findings import VALUE_LIMIT, Finding, Step, expectation
from flakefix_ci.qa.instructions import describe
from flakefix_ci.qa.kit import Driver, StepError
from flakefix_ci.qa.kit.values import Outcome
from flakefix_ci.qa.steps import arguments

HELD = "The check held in the replay."


def replay(driver: Driver, findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """The findings of one attempt, each with its replay's result. They share their steps, so one pass serves all."""
    outcomes: dict[int, Outcome] = {}
    stopped = ""
    longest = max(findings, key=lambda each: len(each.steps))
    for number, step in enumerate(longest.steps, 1):
        try:
            if step["do"] != "check":
                getattr(driver, step["do"])(**arguments(step))
            else:
                outcomes[number] = _compare(driver, step)
                if step.get("held") and not outcomes[number].holds:
                    stopped = f"The replay went another way: “{one_line(step['claim'], 120)}” held before, but not now."
        except StepError as error:
            if not step.get("failed"):
                stopped = f"The replay stopped at {one_line(describe(step), 120)}: {one_line(str(error))}"
        if stopped:
            break
    return tuple(_judged(each, outcomes.get(len(each.steps)), stopped) for each in findings)


def _compare(driver: Driver, step: Step) -> Outcome:
    if step["actual"]["from"] == "errors" and not step.get("held"):
        driver.await_fault(str(step["expected"].get("value")))
    return driver.compare(step["actual"], step["comparison"], step["expected"])


def _judged(finding: Finding, outcome: Outcome | None, stopped: str) -> Finding:
    if outcome is None:
        return replace(finding, confirmed=False, replay=stopped)
    if outcome.holds:
        return replace(finding, confirmed=False, replay=HELD)
    step, got = finding.steps[-1], one_line(outcome.actual, 120)
    finding = replace(finding, mismatch=f"expected {one_line(expectation(step, outcome.expected), 120)}, got {got}")
    fixed = step["expected"]["from"] == "literal" and step["comparison"] in ("equals", "same-number")
    # A fixed value may be missed only because earlier attempts left their data behind.
    if fixed and outcome.actual[:VALUE_LIMIT] != finding.actual:
        note = f"The replay failed with another value, {got}. If data outlives an attempt, set `qa.reset`."
        return replace(finding, confirmed=False, replay=note)
    return replace(finding, confirmed=True, replay="It failed again in a new session, with no model.")
