"""What the events of agents and pipelines add up to."""

import pytest

from flakefix_ci.domain.findings import Check, Result
from flakefix_ci.journal import read_events
from flakefix_ci.report.next_step import next_step
from flakefix_ci.report.view import RunView
from tests.support import events


def view(journal):
    found = RunView()
    found.add(read_events(journal.run_dir))
    return found


def draft(journal, title, number):
    journal.emit("diff", step="step 1", title=title, diff=events.diff(title), **{"try": number})


def test_the_fixers_tries_are_one_change_until_it_is_judged(journal):
    def changes():
        return [(each.title, each.step, each.verdict, [c.name for c in each.checks]) for each in view(journal).changes]

    draft(journal, "first", 1)
    draft(journal, "second", 2)
    journal.emit("tried", passed=False, checks=[Check("paths", "passed"), Check("tests", "failed", "No.")])
    assert changes() == [("second", "step 1, try 2", "", ["tests"])]

    journal.emit("cycle-failed", number=1, why="Not solved.")
    draft(journal, "third", 1)
    journal.emit("review", status="passed", detail="")
    journal.emit("patch", title="third", author="agents", diff=events.diff("third"))
    journal.emit("verdict", title="third", proof=events.PROOF, objections=[])
    assert changes() == [("second", "step 1, try 2", "rejected", ["tests"]), ("third", "", "proved", ["review"])]


@pytest.mark.parametrize("uncommitted", [False, True])
def test_work_that_holds_the_flake_must_be_committed_before_a_proof(journal, uncommitted):
    journal.emit("to-prove", command="flakefix prove it -- pytest", uncommitted=uncommitted)
    events.finish(journal, Result("escalated", "No remedy fits."))
    step = next_step(view(journal))
    assert (step.commands, "Commit that first" in step.text) == (("flakefix prove it -- pytest",), uncommitted)


def test_a_verdict_goes_to_the_investigator_of_that_cycle(journal):
    for cycle, verdict in ((1, "refuted"), (2, "confirmed")):
        journal.emit("cycle", number=cycle, of=3)
        events.start_agent(journal, 2 * cycle, "investigator", "timing")
        events.start_agent(journal, 2 * cycle + 1, "verifier", "timing")
        journal.emit("hypothesis", cycle=cycle, focus="timing", cause="A race.", verdict=verdict, chosen=cycle == 2)
    found = [(agent.verdict, agent.chosen) for agent in view(journal).agents.values()]
    assert found == [("refuted", False), ("", False), ("confirmed", True), ("", False)]


@pytest.mark.parametrize(("url", "linked"), [("https://gitlab.example.com/a/1", True), ("javascript:alert(1)", False)])
def test_only_a_web_address_becomes_a_link(journal, url, linked):
    journal.emit("result", result={"outcome": "verified", "summary": "", "draft": False, "branch": None, "url": url})
    assert view(journal).url == (url if linked else "")
