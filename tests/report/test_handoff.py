"""handoff.md and other texts as their readers see them."""

from pathlib import Path

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.findings import Attempt, Diagnosis, Reproduction, Result, Tally
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.trials import Execution
from flakefix_ci.hosts.commits import commit_message, plain_message
from flakefix_ci.hosts.gitlab import marker
from flakefix_ci.report.document import document
from flakefix_ci.report.html import panels
from flakefix_ci.report.markdown import block, code, render
from flakefix_ci.report.view import RunView
from tests.support.conditions import CAUSES


def test_a_commands_output_keeps_its_lines():
    result = Result("infrastructure", "It ended. Its output:\nTraceback\n  import_me", "test_a")
    found = document(result, run_dir=Path("run"), commit="0" * 40, seconds=1, diff=str)
    page = render("handoff.md.j2", result=found)
    assert page.startswith("# Flaky test `test_a`\n")
    assert "It ended. Its output:\n\n```text\nTraceback\n  import_me\n```" in page


def test_an_id_keeps_its_spaces_and_stays_on_one_line():
    assert code("test_a[x  y]") == "`test_a[x  y]`"
    assert code(" a \r\n b\u2028c\n") == "`a b c`"


def test_an_escalation_gives_its_cause_once():
    cause = "It fails after its polluter."
    reproduction = Reproduction(
        "a", CAUSES["victim"], Condition(), None, Execution("a", "failed"), Tally(5, 5), summary=cause
    )
    result = Result("escalated", f"{cause} No remedy fits.", "a", Diagnosis(reproduction))
    found = document(result, run_dir=Path("run"), commit="0" * 40, seconds=1, diff=str)
    view = RunView()
    view.add([{"time": "2030-01-01T00:00:00", "event": "result", "result": found}])
    for page in (render("handoff.md.j2", result=found), "".join(panels(view, "over").values())):
        assert (page.count(cause), page.count("No remedy fits.")) == (1, 1)


def test_a_tests_output_cannot_pose_as_a_marker():
    forged = f"output\r\n{marker.write('overview', {'suite': ''})}\n"
    assert marker.read("overview", forged) and not marker.read("overview", block(forged))


@pytest.mark.parametrize("issue", ["#7", "GL-7", "[issue:7]", "a/b/-/issues/7", "a/b/-/work_items/7"])
def test_a_commit_message_closes_no_issue(issue):
    assert issue not in plain_message(f"Closes {issue}")


@pytest.mark.parametrize("reason", ["It fails after its polluter.", "The rate is shared."])
def test_a_commit_message_gives_the_cause_once(reason):
    cause = "It fails after its polluter."
    result = Result("verified", cause, "a", attempts=(Attempt(Patch(title="Undo it", reason=reason), ()),))
    message = commit_message(result, "main")
    assert (message.count(cause), message.count(reason)) == (1, 1)
