"""What a job hands to the loop, and what it does with the answer. A spy stands where the loop would run."""

import sys
from dataclasses import replace

import pytest

from flakefix_ci.config import Suite
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.findings import Result, Spend
from flakefix_ci.repair import loop
from flakefix_ci.repair.ci.pipeline import run_pipeline
from flakefix_ci.report.joblog import JobLog
from tests.support.ci import ENTRY, FILE, OTHER, POLLUTER, TEST, outcome
from tests.support.gitlab import junit
from tests.support.projects import write_files

FILES = {
    FILE: """
        def test_victim():
            pass

        def test_polluter():
            pass
    """,
    "tests/test_b.py": "def test_other():\n    assert 1 == 2\n",
}
COMMAND = (sys.executable, "-m", "pytest", "--disable-plugin-autoload")


@pytest.fixture
def spy(monkeypatch):
    class Spy(list):
        answer = Result("not-reproduced", "It did not fail.")

    def fix(job, host, agents):
        jobs.append(job)
        jobs.allowed = (agents, job.bench.settings.agents.dollars)
        if jobs.answer.outcome == "escalated":
            spend = vars(Spend("fixer", "", "opus", "answered", 2.0, 1.0))
            job.journal.emit("agent-finished", agent=1, detail="", answer=None, total_usd=2.0, **spend)
        return host.standing(job.failure.test) or replace(jobs.answer, test=job.failure.test)

    jobs = Spy()
    monkeypatch.setattr(loop, "fix", fix)
    return jobs


def run(visit, command=COMMAND):
    suites = (Suite(command=command),)
    visit.ci_job.settings = replace(visit.ci_job.settings, suites=suites)
    with JobLog() as log:
        return run_pipeline(visit.ci_job, suites, log)


def outcomes(results):
    return [each["outcome"] for each in results]


@pytest.mark.parametrize(
    "env",
    [
        {"CI_COMMIT_REF_NAME": "flakefix/test-a"},
        {"CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "flakefix/test-a"},
        {"CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "7", "CI_MERGE_REQUEST_PROJECT_ID": "42"},
    ],
)
def test_our_own_branches_and_forks_get_no_request_at_all(serve, visit, env):
    gitlab = serve()
    assert outcomes(run(visit(gitlab, env=env))) == ["nothing-to-do"] and not gitlab.requests


def test_a_broken_test_and_a_known_flake_cost_nothing(serve, visit, spy):
    gitlab = serve()
    first = visit(gitlab, greens=1)
    first.fix()
    first.end()
    red = gitlab.add_pipeline({"test": outcome([ENTRY]), "other": [outcome([OTHER])] * 2})
    results = run(visit(gitlab, red), command=("no-such-program",))
    assert outcomes(results) == ["nothing-to-do", "broken"] and not spy and not gitlab.issues


def test_a_job_resumes_drafts_even_in_a_green_pipeline(serve, visit):
    gitlab = serve(one_slot=True)
    first = visit(gitlab)
    first.fix()
    first.end()
    assert outcomes(run(visit(gitlab, gitlab.add_pipeline({})))) == ["verified"] and not gitlab.merge_requests[0].draft


def test_a_shard_s_order_is_replayed_and_the_caps_hold_across_flakes(serve, visit, spy):
    gitlab = serve(files=FILES)
    jobs = {"test 1/2": outcome([ENTRY], [POLLUTER, ENTRY]), "test 2/2": outcome([OTHER], [OTHER])}
    red = gitlab.add_pipeline(jobs | {"third": outcome([POLLUTER])})
    spy.answer = Result("escalated", "Nothing worked.")
    results = run(visit(gitlab, red, max_flakes=2, max_open=1))
    assert (spy[0].failure.test, spy[0].failure.order) == (TEST, (f"{FILE}::test_polluter",))
    assert not spy[0].obstacle and not spy[0].must_reproduce and (len(spy), spy.allowed) == (2, (False, 3.0))
    assert outcomes(results) == ["escalated", "escalated", "nothing-to-do"] and len(gitlab.issues) == 1
    assert "max_open" in results[1]["notes"][-1] and "max_flakes" in results[2]["summary"]


def test_a_feature_branch_s_flake_is_fixed_on_the_default_branch_only_if_it_is_there(serve, visit, spy):
    gitlab = serve(files=FILES)
    gitlab.variables[0]["protected"] = False
    gitlab.commit({"tests/test_c.py": "def test_new():\n    pass\n"}, "feature")
    main = gitlab.commit({"README": "Later\n"})
    new = "tests.test_c::test_new"
    red = gitlab.add_pipeline({"test": outcome([ENTRY, new], [ENTRY, new])}, "feature")
    results = run(visit(gitlab, red, depth=1))
    assert [(job.base, job.must_reproduce) for job in spy] == [(main, True)]
    assert outcomes(results) == ["not-reproduced", "nothing-to-do"] and not gitlab.writes()


def test_where_the_tests_cannot_run_only_a_shown_flake_goes_on(serve, visit, spy):
    gitlab = serve(files=FILES)
    red = gitlab.add_pipeline({"test": [outcome([ENTRY], log="the log"), outcome()], "once": outcome([OTHER])})
    run(visit(gitlab, red), command=("no-such-program",))
    assert all("Cannot run no-such-program" in job.obstacle for job in spy) and not gitlab.writes()
    assert [(job.failure.file, job.must_reproduce) for job in spy] == [(FILE, False), ("tests/test_b.py", True)]
    assert spy[0].failure.log == "the log"


def test_a_test_that_fails_here_in_another_way_is_an_obstacle(serve, visit, spy):
    gitlab = serve(files=FILES)
    run(visit(gitlab, gitlab.add_pipeline({"test": outcome({OTHER: "KeyError: 'rate'"})})))
    assert "a service may be missing" in spy[0].obstacle


def test_without_a_token_the_checkout_s_reports_are_read_or_else_the_suite_is_run(serve, visit, spy):
    gitlab = serve(files=FILES | {"fixtures/junit.xml": junit({POLLUTER: "committed"}).decode()})
    job = visit(gitlab, gitlab.add_pipeline({}), env={"GITLAB_TOKEN": ""})
    run(job)
    write_files(job.job.checkout, {"out/junit.xml": junit({ENTRY: "boom"}).decode(), "out/coverage.xml": "<coverage/>"})
    run(job)
    assert [each.failure.test for each in spy] == ["tests/test_b.py::test_other", TEST] and not gitlab.writes()


def test_a_misspelt_test_is_a_usage_error(serve, visit):
    gitlab = serve(files=FILES)
    with pytest.raises(UsageError, match="test_victim"):
        run(visit(gitlab, gitlab.add_pipeline({}), test="test_victym"))
