"""From a pipeline's jobs to the failures worth an investigation."""

import gzip
from types import SimpleNamespace

import pytest

from flakefix_ci.config import Settings, Suite
from flakefix_ci.config.tables import GitLab as Caps
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.reports import Entry, Report
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.hosts.gitlab import evidence
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.repair.ci.evidence import recon
from flakefix_ci.repair.ci.grouping import group
from flakefix_ci.repair.ci.triage import in_report
from tests.support.ci import ENTRY, OTHER, POLLUTER, TEST, client_for, outcome
from tests.support.gitlab import Result, junit, runner

LOG = runner.trace("pytest", f"\x1b[31mFAILED\x1b[0m {TEST} - assert 1 == 2\n1 failed".encode(), 1)


def look(gitlab, pipeline, suites=(Suite(),), **caps):  # noqa: B008
    settings = Settings(suites=suites, gitlab=Caps(**caps))
    ci_job = CiJob(client_for(gitlab, pipeline), SimpleNamespace(root=None), settings)
    return recon(ci_job, pipeline.id, suites[:1])


def verdicts(found):
    return [(each.entry.id, each.verdict) for each in found.sightings]


@pytest.mark.parametrize(
    ("switches", "archived", "tests"),
    [
        ({}, False, 3),
        ({"version": "18.0.0"}, True, 3),
        ({"version": "18.0.0"}, False, 3),
        ({"artifacts_expired": True}, True, 1),
    ],
    ids=["report", "archive", "gitlab's summary", "log"],
)
def test_the_failure_is_found_in_the_best_source_left(serve, switches, archived, tests):
    gitlab = serve(**switches)
    result = outcome([ENTRY], log=LOG)
    result.archive = {"out/junit.xml": result.reports["junit.xml"], "pom.xml": "<project/>"} if archived else {}
    (seen,) = look(gitlab, gitlab.add_pipeline({"test": result})).sightings
    assert (seen.entry.id, seen.entry.message, len(seen.report.tests)) == (ENTRY, "assert 1 == 2", tests)
    assert f"\nFAILED {TEST}" in seen.log and "section_" not in seen.log and not seen.report.refused


def test_each_shard_of_a_child_pipeline_keeps_its_own_order(serve):
    gitlab = serve()
    parent = gitlab.add_pipeline({"lint": Result()})
    two_files = Result("failed", {"a.xml": junit({POLLUTER: None}), "b.xml": junit({ENTRY: "boom"})})
    gitlab.add_pipeline({"test 1/2": outcome(tests=[OTHER]), "test 2/2": two_files}, parent=parent)
    (seen,) = look(gitlab, parent).sightings
    assert (seen.build.name, [each.id for each in seen.report.tests]) == ("test 2/2", [POLLUTER, ENTRY])


def test_archives_that_are_cut_short_or_explode_are_refused(monkeypatch):
    monkeypatch.setattr(evidence, "MAX_DOWNLOAD", 10_000)
    for content, words in [(gzip.compress(b"<a/>" * 100)[:-9], "cut short"), (gzip.compress(bytes(20_000)), "over")]:
        with pytest.raises(ValueError, match=words):
            list(evidence._members(content))
    with pytest.raises(ValueError, match="over"):
        list(evidence._zipped(runner.zipped({"a.xml": bytes(20_000)})))


def test_triage_of_tests(serve):
    gitlab = serve()
    rerun = '<testsuite><testcase classname="a" name="b"><flakyFailure message="x"/></testcase></testsuite>'
    gitlab.add_pipeline({"old": outcome(["a::known"], ["a::known"])}, sha="1" * 40)
    gitlab.add_pipeline({"old": outcome(tests=["a::known"])}, sha="2" * 40)
    gitlab.add_pipeline({"elsewhere": Result()})
    jobs = {
        "retried": [outcome([ENTRY]), outcome()],
        "green": Result("success", {"r.xml": rerun}),
        "always": [outcome([OTHER]), outcome([OTHER])],
        "once": outcome([POLLUTER]),
        "old": [outcome(["a::known"], ["a::known"])] * 2,
        "elsewhere": outcome(["a::same"], ["a::same"]),
    }
    assert verdicts(look(gitlab, gitlab.add_pipeline(jobs))) == [
        (ENTRY, "flaky"),
        ("a::b", "flaky"),
        (OTHER, "broken"),
        (POLLUTER, "suspect"),
        ("a::known", "known"),
        ("a::same", "flaky"),
    ]


def test_triage_of_jobs_without_a_failing_test(serve):
    gitlab = serve()
    unloaded = "FAIL src/a.test.js\n  ● Test suite failed to run\n\n    Cannot find module 'x'\n"
    jobs = {
        "runner": Result("failed", failure_reason="runner_system_failure"),
        "network": Result("failed", log="fatal: Could not resolve host: example.com"),
        "disk": outcome({ENTRY: "OSError: No space left on device"}),
        "lint": Result("failed", log="E501 line too long"),
        "jest": Result("failed", outcome().reports, unloaded),
    }
    found = look(gitlab, gitlab.add_pipeline(jobs))
    assert [each.outcome for each in found.dismissed] == [*["infrastructure"] * 3, "broken"]
    assert verdicts(found) == [(OUTSIDE, "suspect")] and "Cannot find module" in found.sightings[0].entry.details


def test_only_the_chosen_jobs_count(serve):
    gitlab = serve()
    pipeline = gitlab.add_pipeline({"api 1/2": outcome([ENTRY]), "web: [3.12, pg]": outcome([OTHER])})
    suites = (Suite("api", jobs=("api",)), Suite("web"))
    assert verdicts(look(gitlab, pipeline, suites)) == [(ENTRY, "suspect")]
    assert verdicts(look(gitlab, pipeline, suites[::-1])) == [(OTHER, "suspect")]
    assert verdicts(look(gitlab, pipeline, job="web: [3.12, pg]")) == [(OTHER, "suspect")]
    with pytest.raises(UsageError, match="Give one of: api, "):
        look(gitlab, pipeline, job="apo")


def groups(*reports):
    sightings = [
        each
        for failures in reports
        for each in in_report(
            Report(tuple(Entry(name, outcome="failed", message=text, details=text) for name, text in failures.items()))
        )
    ]
    return ["".join(each.entry.id for each in members) for members in group(sightings)]


def test_grouping():
    assert groups({"a": "assert 1 == 2", "b": "assert 1 == 2"}, {"a": "assert 3 == 4"}) == ["a", "b"]
    # One timeout skips its clean-up, and what follows falls.
    assert groups({"a": "assert 0", "b": "Test timeout of 30000ms exceeded", "c": "assert 1", "d": "x"}) == ["a", "bcd"]
    # A timeout that lands on another test each time.
    assert groups({"a": "Exceeded timeout of 5000 ms"}, {"b": "Exceeded timeout of 5003 ms"}) == ["ab"]
    helper = "assert 1\n\ntests/helpers.py:7: AssertionError"
    assert groups({"a": helper, "b": "assert 1\n\ntests/test_b.py:7: AssertionError", "c": helper}) == ["ac", "b"]
    assert groups({name: f"assert {name}" for name in "abcdefghijkl"}) == ["abcdefghijkl"]


@pytest.mark.parametrize("patched", [outcome(), outcome([OTHER]), outcome([ENTRY])])
def test_the_results_of_our_own_pipelines_are_not_taken_for_those_of_the_one_above(serve, patched):
    gitlab = serve(version="18.11.0")
    red = gitlab.add_pipeline({"test": outcome([ENTRY])})
    earlier = gitlab.start_job(red)
    gitlab.add_pipeline({"test": patched}, "flakefix/a", "1" * 40, "pipeline").upstream = earlier
    gitlab.finish_job(earlier)
    found = look(gitlab, red)
    assert verdicts(found) == [(ENTRY, "suspect")] and len(found.sightings[0].report.tests) == 3


@pytest.mark.parametrize(("manual", "expected"), [("true", [(ENTRY, "flaky")]), ("", [])])
def test_in_a_green_pipeline_the_button_takes_what_has_lately_flaked(serve, manual, expected):
    gitlab = serve()
    gitlab.add_pipeline({"test": [outcome([ENTRY]), outcome()]}, sha="1" * 40)
    green = gitlab.add_pipeline({"test": outcome()})
    ci_job = CiJob(client_for(gitlab, green, {"CI_JOB_MANUAL": manual}), SimpleNamespace(root=None), Settings())
    assert verdicts(recon(ci_job, green.id, Settings().suites)) == expected
