"""Which pipelines a pushed patch gets, and which of them count."""

import time

import pytest

from flakefix_ci.domain.findings import Result as Outcome
from flakefix_ci.hosts.gitlab import resume
from tests.support.ci import ENTRY, FILE, OTHER, POLLUTER, TEST, outcome, patch, scripted
from tests.support.gitlab import JobSpec, Result

NEW = "tests.test_c::test_new"


def ours(gitlab):
    return [each for each in gitlab.pipelines if each.ref != "main" and each.jobs]


def objection(result):
    return result.attempts[0].objections[0].detail


def resumed(later):
    return [resume.resume(later.ci_job, each, later.journal) for each in resume.waiting(later.ci_job)]


def test_the_branch_is_pushed_as_the_service_account_and_only_the_test_job_repeats(serve, visit):
    gitlab = serve(scripted(), JobSpec("build", lambda job: Result()), tls=True)
    for number in range(3):
        gitlab.commit({"history": str(number)})
    job = visit(gitlab, depth=1)
    result = job.fix()
    push = gitlab.pushes[-1]
    assert (result.outcome, push.branch, push.options, push.user) == (
        "verified",
        result.branch,
        ["ci.skip"],
        gitlab.bot,
    )
    assert gitlab.repository.log("-1", push.after)[0]["committer_email"] == "flakefix-bot@noreply.example.com"
    (pipeline,) = ours(gitlab)
    assert (pipeline.upstream, [each.name for each in pipeline.jobs]) == (job.job, ["test", "build", "test", "test"])
    assert not gitlab.merge_requests[0].draft and gitlab.merge_requests[0].labels == ["flakefix"]


@pytest.mark.parametrize(
    ("switches", "job", "sources"),
    [
        ({"trigger_refused": True}, {}, ["api"]),
        ({}, {"sources": ["push", "api"]}, ["pipeline", "api"]),
        ({}, {"changes": ["src/**/*"]}, ["pipeline"]),
        ({"workflow": "merge-requests"}, {}, ["merge_request_event"]),
        ({"workflow": "merge-requests", "merged_results": True}, {"changes": ["tests/*"]}, ["merge_request_event"]),
        ({"version": "18.0.0"}, {"parallel": 2}, ["pipeline"] * 2),
    ],
    ids=["trigger refused", "job omitted", "rules:changes", "requests only", "merged results", "gitlab's summary"],
)
def test_each_kind_of_project_is_verified(serve, visit, switches, job, sources):
    gitlab = serve(scripted(**job), JobSpec("build", lambda job: Result()), **switches)
    result = visit(gitlab, greens=2).fix()
    (request,) = gitlab.merge_requests
    assert (result.outcome, request.draft, [each.source for each in ours(gitlab)]) == ("verified", False, sources)
    assert "first time in 2 runs" in request.description


@pytest.mark.parametrize(
    ("spec", "switches", "words"),
    [
        (scripted(changes=["src/*"]), {"workflow": "merge-requests"}, "runs the test"),
        (scripted(Result()), {}, "no report shows that the test ran"),
        (scripted(Result("failed", failure_reason="runner_system_failure")), {}, "without a result"),
    ],
)
def test_a_green_pipeline_that_does_not_show_the_test_is_no_green(serve, visit, spec, switches, words):
    gitlab = serve(spec, JobSpec("build", lambda job: Result()), **switches)
    job = visit(gitlab)
    result = job.fix(lab_greens=0)
    (request,) = gitlab.merge_requests
    assert request.draft and words in request.description and "0 of 3" in request.description
    assert result.outcome == "escalated" and not resume.waiting(job.ci_job)


RERUN = Result("success", outcome().reports, f"{TEST} RERUN\n{TEST} PASSED\n")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (scripted(outcome(), outcome(), outcome({ENTRY: "again"})), "still fails in the job test: again"),
        (scripted(outcome([ENTRY]), outcome(), retry=1), "still fails"),
        (scripted(outcome([ENTRY]), allow_failure=True), "still fails"),
        (scripted(RERUN), "passed only when it was run again"),
        (scripted(outcome(tests=[POLLUTER, OTHER])), "ran without"),
        (scripted(outcome(tests=[POLLUTER, ENTRY])), f"such as {OTHER.replace('::', '.')}, did not run"),
    ],
    ids=["third run", "job retried", "allowed to fail", "test rerun", "test absent", "sibling absent"],
)
def test_what_refutes_a_patch(serve, visit, spec, words):
    gitlab = serve(spec)
    result = visit(gitlab).fix(lab_greens=0)
    assert result.outcome == "escalated" and words in objection(result)
    assert not gitlab.merge_requests and len(gitlab.issues) == 1


def test_a_new_failure_is_a_regression_and_the_next_patch_starts_anew(serve, visit):
    broken = outcome({NEW: "KeyError: 'rate'"}, [POLLUTER, ENTRY, OTHER, NEW], log="the new log")
    gitlab = serve(scripted(outcome(), broken, outcome()), workflow="merge-requests")
    job = visit(gitlab)
    result = job.fix(patch("first\n"), patch("second\n"))
    assert f"Regression: {NEW}" in objection(result) and "KeyError: 'rate'" in objection(result)
    assert [path.read_text() for path in job.journal.run_dir.glob("pipelines/*.log")] == ["the new log"]
    (request,) = gitlab.merge_requests
    assert gitlab.repository.read(request.sha, FILE) == b"second\n" and not request.draft
    assert [len(each.jobs) for each in ours(gitlab)] == [2, 3] and "Regression" in request.description


def test_a_job_that_the_patch_breaks_is_a_regression_too(serve, visit):
    lint = JobSpec("lint", lambda job: Result("success" if job.pipeline.ref == "main" else "failed", log="F401"))
    assert "Regression: The job lint" in objection(visit(serve(scripted(), lint)).fix())


def test_a_known_flake_and_an_outage_do_not_condemn_the_patch(serve, visit):
    outage = Result("failed", failure_reason="runner_system_failure")
    gitlab = serve(scripted(outage, outcome([OTHER]), outcome()))
    gitlab.add_pipeline({"test": outcome([OTHER])}, sha="1" * 40)
    result = visit(gitlab).fix()
    assert result.outcome == "verified" and f"{OTHER} failed too, as it does without this patch." in result.notes
    assert [len(each.jobs) for each in ours(gitlab)] == [1, 3]


def test_the_test_counts_in_whichever_shard_and_a_parted_polluter_is_told(serve, visit):
    def shard(job):
        if job.pipeline.ref == "main":
            return outcome([ENTRY], [POLLUTER, ENTRY]) if job.node == 1 else outcome(tests=[OTHER])
        return outcome(tests=[POLLUTER, OTHER] if job.node == 1 else [ENTRY])

    gitlab = serve(JobSpec("test", shard, parallel=2))
    assert visit(gitlab).fix(polluter=POLLUTER).outcome == "verified"
    assert [each.name for each in ours(gitlab)[0].jobs] == ["test 1/2", *["test 2/2"] * 3]
    assert "did not run after its polluter" in gitlab.merge_requests[0].description


def test_a_child_pipeline_s_job_counts(serve, visit):
    gitlab = serve(JobSpec("children", child=[scripted()]))
    assert visit(gitlab).fix().outcome == "verified" and not gitlab.merge_requests[0].draft


def test_a_red_run_cancels_what_is_left(serve, visit):
    gitlab = serve(scripted(), JobSpec("slow", lambda job: Result()))
    job = visit(gitlab)
    gitlab.one_slot = True

    def first_job_fails():
        first = ours(gitlab)[0].jobs[0]
        first.result = outcome([ENTRY])
        gitlab.finish_job(first, "failed")

    job.timer.on_sleep = first_job_fails
    assert "still fails" in objection(job.fix()) and ours(gitlab)[0].job("slow").status == "canceled"


@pytest.mark.parametrize("pattern", ["trigger/pipeline$", "retry$", "merge_requests$"])
def test_a_post_that_fails_after_taking_effect_is_not_repeated(serve, visit, pattern):
    gitlab = serve()
    gitlab.fail("POST", pattern, 502, after=True)
    result = visit(gitlab).fix()
    assert (result.outcome, len(gitlab.calls("POST", "/api/")), len(gitlab.merge_requests)) == ("verified", 4, 1)
    assert result.url and not gitlab.merge_requests[0].draft


def test_with_one_slot_a_draft_is_kept_and_a_later_job_finishes_it(serve, visit):
    gitlab = serve(files={FILE: "old\n", "CODEOWNERS": "* @developer\n"}, one_slot=True)
    first = visit(gitlab)
    result = first.fix()
    (request,) = gitlab.merge_requests
    assert request.draft and "No runner was free" in request.description and not request.reviewer_ids
    assert result.attempts[-1].draft and "A later job resumes it" in result.notes[-1]
    later = visit(gitlab, gitlab.pipelines[0])
    assert not resumed(later)  # The first job still runs.
    gitlab.finish_job(later.job)
    first.end()

    request.description += "\n\nA reviewer's remark."
    later = visit(gitlab, gitlab.pipelines[0])
    assert [each.outcome for each in resumed(later)] == ["verified"] and not resumed(later)
    assert not request.draft and request.reviewer_ids == [gitlab.person["id"]] and len(ours(gitlab)) == 3
    assert "Verified in CI" in request.description and "Not verified" not in request.description
    assert request.description.endswith("A reviewer's remark.")


def test_pipelines_that_outlast_the_job_leave_a_draft_that_is_withdrawn_if_they_fail(serve, visit):
    gitlab = serve(scripted(outcome([ENTRY])), one_slot=True)
    first = visit(gitlab, env={"CI_JOB_TIMEOUT": "900"}, max_pending=10_000)
    first.fix()
    assert first.timer.clock.now() < first.ci_job.context.ends < time.time() + 901
    (request,) = gitlab.merge_requests
    assert request.draft and "time ended" in request.description
    first.end()
    gitlab.one_slot = False

    later = visit(gitlab)
    assert [each.outcome for each in resumed(later)] == ["rejected"]
    assert request.state == "closed" and "Withdrawn" in request.description
    # Our own closing is not a person's no; but the same patch gets no second push.
    pushes = len(gitlab.pushes)
    assert "The same patch failed in !1" in objection(later.fix()) and len(gitlab.pushes) == pushes


def test_a_cancelled_job_keeps_its_work_as_a_draft(serve, visit):
    gitlab = serve(one_slot=True)
    job = visit(gitlab)
    host = job.host()

    def stop():
        raise KeyboardInterrupt

    job.timer.on_sleep = stop
    with pytest.raises(KeyboardInterrupt):
        job.fix(host=host)
    (request,) = gitlab.merge_requests
    assert request.draft and "was stopped" in request.description
    assert "draft !1" in host.conclude(Outcome("cancelled", "Cancelled."), escalate=False).summary


def test_the_cap_on_pipelines_holds_across_patches(serve, visit):
    gitlab = serve(scripted(outcome([ENTRY]), outcome()))
    visit(gitlab, max_pipelines=3).fix(patch("first\n"), patch("second\n"))
    assert sum(len(each.jobs) for each in ours(gitlab)) == 3
    assert gitlab.merge_requests[0].draft and "2 of 3" in gitlab.merge_requests[0].description


def test_a_request_that_gitlab_is_still_preparing_is_waited_for(serve, visit):
    gitlab = serve(workflow="merge-requests", preparation=4)
    assert visit(gitlab, greens=1).fix().outcome == "verified" and not gitlab.merge_requests[0].draft
    assert [each.status for each in gitlab.calls("POST", r"merge_requests/1/pipelines")][::3] == [405, 200]


def test_the_free_tier_gets_the_first_owner_as_its_one_reviewer(serve, visit):
    gitlab = serve(files={FILE: "old\n", "CODEOWNERS": "* @developer @second\n"}, free=True)
    gitlab.add_user("second")
    visit(gitlab, greens=1).fix()
    assert gitlab.merge_requests[0].reviewer_ids == [gitlab.person["id"]]


@pytest.mark.parametrize(("trigger_refused", "draft"), [(False, False), (True, True)])
def test_a_submodule_that_the_token_s_user_cannot_read_is_no_regression(serve, visit, trigger_refused, draft):
    gitlab = serve(private_submodule=True, trigger_refused=trigger_refused)
    assert not visit(gitlab).fix().attempts[0].objections
    (request,) = gitlab.merge_requests
    assert request.draft is draft and "Let the token's user read the submodules" in request.description
    assert sum(job.status == "failed" for each in ours(gitlab) for job in each.jobs) == 1


@pytest.mark.parametrize(("workflow", "draft"), [("branches", False), ("merge-requests", True)])
def test_a_component_that_the_token_s_user_cannot_read_is_named(serve, visit, workflow, draft):
    ci = "include: [{component: $CI_SERVER_FQDN/acme/flakefix-ci/gitlab-ci-component@0.1.0}]\ntest: {script: x}"
    gitlab = serve(files={FILE: "old\n", ".gitlab-ci.yml": ci}, private_component=True, workflow=workflow)
    visit(gitlab, greens=1).fix()
    (request,) = gitlab.merge_requests
    assert request.draft is draft and request.description.count("Give that user the Reporter role there") == 1
