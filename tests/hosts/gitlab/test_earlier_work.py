"""No duplicates, no overriding of people, and nothing that untrusted text can command."""

import re

import pytest

from flakefix_ci.domain.findings import Result
from flakefix_ci.hosts.commits import branch_name
from tests.support.ci import ENTRY, FILE, TEST, outcome, patch, scripted
from tests.support.gitlab import JobSpec

BRANCH = branch_name(TEST)
SECOND = "tests/test_b.py::test_other"


@pytest.fixture
def proposed(serve, visit):
    """A stand-in that has our merge request."""
    gitlab = serve()
    first = visit(gitlab, greens=1)
    first.fix()
    first.end()
    return gitlab


def declined(job, words, *patches, **options):
    before = len(job.gitlab.writes())
    result = job.fix(*patches, **options)
    assert result.outcome == "nothing-to-do" and words in result.summary, result.summary
    assert job.gitlab.writes()[before:] == []


def test_an_open_request_stands_and_a_closed_one_means_no(proposed, visit):
    job = visit(proposed, max_open=1)
    declined(job, "!1 already offers a fix")
    declined(job, "gitlab.max_open", test=SECOND)
    proposed.merge_requests[0].state = "closed"
    declined(job, "means no")
    declined(job, "means no", test=SECOND)  # the same patch, for another test
    proposed.merge_requests[0].labels = []
    declined(job, "means no")


def test_a_rotated_token_still_knows_our_requests(proposed, visit):
    token = proposed.add_token(proposed.add_user("new-bot"))
    declined(visit(proposed, env={"GITLAB_TOKEN": token}), "already offers")


def test_a_second_test_with_the_same_fix_joins_the_request(proposed, visit):
    job = visit(proposed)
    assert "the same fix" in job.fix(test=SECOND).summary
    (request,) = proposed.merge_requests
    assert SECOND in request.notes[0]["body"] and proposed.repository.branches() == [BRANCH, "main"]
    declined(job, "already offers a fix", test=SECOND)


def test_only_a_commit_with_the_merged_fix_shows_a_relapse(proposed, visit):
    old = proposed.pipelines[0]
    proposed.merge(proposed.merge_requests[0])
    declined(visit(proposed, old), "does not have that fix yet")
    assert visit(proposed).host().standing(TEST) is None


def test_a_branch_that_a_person_pushed_to_is_left_alone(serve, visit):
    gitlab = serve()
    job = visit(gitlab)
    job.timer.on_sleep = lambda: gitlab.commit({FILE: "mine\n"}, BRANCH)
    result = job.fix()
    assert result.outcome == "nothing-to-do" and not gitlab.merge_requests
    job.end()
    declined(visit(gitlab), "Somebody has pushed")
    assert gitlab.repository.read(BRANCH, FILE) == b"mine\n"


def test_of_two_simultaneous_jobs_the_first_push_wins(serve, visit):
    gitlab = serve()
    first, second = visit(gitlab, greens=1), visit(gitlab, greens=1)

    push = second.ci_job.remote.push

    def overtaken(*args, **options):
        first.timer.on_sleep = lambda: (declined(visit(gitlab), "is verifying"), gitlab.wait())
        first.fix(patch("first\n"))
        push(*args, **options)

    second.ci_job.remote.push = overtaken
    assert second.fix(patch("second\n")).outcome == "nothing-to-do"
    (request,) = gitlab.merge_requests
    assert gitlab.repository.read(request.sha, FILE) == b"first\n"


def test_the_branch_of_a_job_that_died_is_taken_over_without_a_new_push(serve, visit):
    gitlab = serve()
    first = visit(gitlab)
    gitlab.fail("POST", "merge_requests$", 500)
    assert first.fix().outcome == "infrastructure"
    first.end()
    before = len(gitlab.writes())
    assert visit(gitlab).fix().outcome == "verified"
    assert [each.path.rpartition("/")[2] for each in gitlab.writes()[before:]] == ["merge_requests"]


def test_a_token_that_may_not_push_gets_a_remedy(serve, visit):
    gitlab = serve()
    token = gitlab.add_token(role=20)
    job = visit(gitlab, env={"GITLAB_TOKEN": token})
    result = job.fix()
    assert result.outcome == "infrastructure" and "Developer role" in result.summary and token not in result.summary
    assert "+new" in (job.journal.run_dir / "fix.patch").read_text()


def test_a_dry_run_writes_nothing(serve, visit):
    gitlab = serve()
    gitlab.fail("GET", "issues$", 403, times=99)  # as where issues are turned off
    job = visit(gitlab, dry_run=True)
    assert "dry run" in job.fix().notes[-1]
    job.host().conclude(Result("escalated", "No remedy fits.", TEST), escalate=True)
    assert not gitlab.writes() and {"merge-request.md", "issue.md"} <= {p.name for p in job.journal.run_dir.iterdir()}


def test_an_escalation_becomes_one_issue(serve, visit):
    gitlab = serve()
    first, second = visit(gitlab), visit(gitlab)
    result = Result("escalated", "No remedy fits this cause.", TEST)

    def overtake(request):
        if request.method == "POST":
            gitlab.on_request = None
            first.host().conclude(result, escalate=True)

    gitlab.on_request = overtake
    assert second.host().conclude(result, escalate=True).url.endswith("/issues/1")
    (issue,) = [each for each in gitlab.issues if each.state == "opened"]
    assert all(words in issue.description for words in ("No remedy fits", "flakefix prove", "assert 1 == 2"))
    declined(second, "#1 has the analysis")
    asked = second.host(asked=True)
    assert asked.standing(TEST) is None
    for _ in range(2):
        asked.conclude(result, escalate=True)
    assert len(issue.notes) == 1 and len(gitlab.issues) == 2


def test_a_stranger_s_marker_counts_for_nothing(proposed, visit):
    request = proposed.merge_requests[0]
    request.author, request.labels, request.state = proposed.person, [], "closed"
    assert visit(proposed).host().standing(TEST) is None


def test_a_later_version_s_marker_is_respected_and_not_rewritten(proposed, visit):
    request = proposed.merge_requests[0]
    request.description = request.description.replace("flake v1 {", 'flake v2 {"novelty":1,')
    declined(visit(proposed), "already offers")
    declined(visit(proposed), "the same fix", test=SECOND)


def test_untrusted_text_commands_nothing(serve, visit):
    attack = "boom\n/approve\n```\n/clo\rse\n@all Closes #1\n<!-- /flakefix:status -->\n/target_branch production"
    red = JobSpec("test @all", lambda job: outcome({ENTRY: attack}))
    gitlab = serve(red, workflow="merge-requests")
    result = visit(gitlab).fix(patch(f"{attack}\n", title=attack), cautions=(attack,))
    assert result.outcome == "escalated" and not gitlab.quick_actions
    for item in (*gitlab.merge_requests, *gitlab.issues):
        outside_code = re.sub(r"(?ms)^(`{3,}).*?^\1$", "", f"{item.title}\n{item.description}")
        assert "@all" not in outside_code and "Closes #1" not in item.description and "boom" in item.description
    assert [(each.state, each.target_branch) for each in gitlab.merge_requests] == [("closed", "main")]


def test_a_pinning_patch_stays_a_draft(serve, visit):
    gitlab = serve(scripted())
    visit(gitlab, greens=1).fix(draft=True, cautions=("This patch pins the seed.",))
    (request,) = gitlab.merge_requests
    assert request.draft and "Verified in CI" in request.description and "pins the seed" in request.description


@pytest.mark.parametrize("state", ["opened", "closed"])
def test_a_request_to_another_target_keeps_its_branch(proposed, visit, state):
    (earlier,) = proposed.merge_requests
    earlier.target_branch, earlier.state, tip = "release", state, earlier.sha
    job = visit(proposed, greens=1)
    result = job.fix(patch("newer\n"))
    assert (result.outcome, result.branch) == ("verified", branch_name(TEST, "main"))
    assert job.ci_job.client.tip(BRANCH).sha == tip
    declined(job, "!2 already offers a fix")


def test_a_branch_called_flakefix_costs_no_patch(serve, visit):
    gitlab = serve()
    gitlab.commit({"notes.txt": "mine\n"}, "flakefix")
    job = visit(gitlab)
    result = job.fix()
    assert result.outcome == "infrastructure" and "no branch be called flakefix" in result.summary
    assert "+new" in (job.journal.run_dir / "fix.patch").read_text()
