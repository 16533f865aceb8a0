"""From the ranking to the work, and what follows a merge."""

import json
import shutil
import subprocess
from datetime import UTC, date, datetime, timedelta

import pytest
import yaml

from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.findings import Result
from flakefix_ci.junit import parse_reports
from flakefix_ci.nightly import quarantine
from flakefix_ci.nightly.child import pipeline
from flakefix_ci.nightly.history import Effort, Lead
from flakefix_ci.nightly.ranking import Cause
from flakefix_ci.nightly.tasks import VARIABLE, Handover, Task, carry_out, plan
from flakefix_ci.repair import loop
from flakefix_ci.report.joblog import JobLog
from flakefix_ci.stored import encode
from tests.support.ci import ENTRY, OTHER, TEST, ScriptedJob, outcome
from tests.support.gitlab import junit
from tests.support.histories import JOB_MINUTES
from tests.support.pipelines import schema_errors
from tests.support.projects import flakefix, write_files
from tests.support.tools import require

RED, GREEN = outcome([ENTRY]), outcome()
HOSTILE = "t::<img src=x onerror=alert(1)> | `a` @all $CI_JOB_TOKEN\n/close"


def child(project):
    config = yaml.safe_load((project.kept / "pipeline.yml").read_text())
    assert schema_errors(config) == []
    jobs = {name: job for name, job in config.items() if name.startswith("flakefix:")}
    return config, [Task.unpack(job["variables"][VARIABLE]) for job in jobs.values() if VARIABLE in job["variables"]]


def daytime_fix(project):
    gitlab = project.gitlab
    red = project.ran(RED, GREEN, sha=gitlab.repository.sha("main"))
    visit = ScriptedJob(gitlab, red, project.folder, greens=1)
    return visit, red


def test_the_child_has_a_job_for_each_top_flake_and_they_share_the_caps(project):
    tests = [HOSTILE, "t::b", "t::c", "t::d"]
    for rank, test in enumerate(tests):
        for _ in range(4 - rank):
            project.ran(outcome([test], tests), outcome((), tests))
    found = project.night()
    assert [each["state"] for each in found["flakes"]] == ["queued"] * 3 + ["waiting"]
    config, (*fixes, closing) = child(project)
    assert [each.tests[0] for each in fixes][1:] == tests[1:3] and closing.kind == "close"
    assert (sum(each.pipelines for each in fixes), sum(each.dollars for each in fixes)) == pytest.approx((10, 5))
    job = config["flakefix:close"]
    assert (job["services"], config["default"]) == (["postgres"], {"tags": ["docker"]})
    assert config["variables"]["DATABASE_URL"] == "postgres://shop:shop@db/shop"
    assert "deploy" not in config and not {"resource_group", "rules", "needs", "extends"} & set(job)
    assert "<img" not in (project.kept / "pipeline.yml").read_text() + (project.kept / "report.html").read_text()
    (issue,) = project.gitlab.issues
    assert (issue.state, project.gitlab.quick_actions) == ("opened", [])
    assert {line.count("|") for line in issue.description.splitlines() if line.startswith("|")} == {6}

    assert len(project.night(max_open=2)["tasks"]) == 2
    assert len(project.night(max_pipelines=5)["tasks"]) == 1


def test_work_that_led_nowhere_rests_and_its_cost_is_counted(project):
    project.ran(RED, GREEN)
    project.night()

    def closing(kept):
        effort = Effort(1, datetime.now(UTC).timestamp(), ENTRY, "broken", "It never passes here.", 0.75)
        (kept / "effort-1.json").write_bytes(encode(Handover(effort)))
        return Task("close")

    assert project.night(closing=closing)["totals"]["dollars"] == 0.75
    found = project.night()
    assert (found["flakes"][0]["state"], found["tasks"]) == ("resting", [])
    assert child(project)[1] == [] and "$0.75" in project.gitlab.issues[0].description


def test_a_test_of_another_branch_gets_no_job_and_a_dry_run_writes_nothing(project):
    project.ran(RED, GREEN, ref="feature")
    project.ran(outcome([OTHER], [OTHER]), outcome((), [OTHER]))
    found = project.night(dry_run=True)
    assert {each["tests"][0]: each["state"] for each in found["flakes"]} == {OTHER: "waiting", ENTRY: "gone"}
    assert [each["test"] for each in found["tasks"]] == [OTHER]
    assert project.gitlab.writes() == [] and child(project)[1] == []


def test_a_later_versions_overview_is_not_rewritten(project):
    project.night()
    (issue,) = project.gitlab.issues
    issue.description = later = '<!-- flakefix:overview v2 {"suite":"","more":1} -->'
    assert "Upgrade" in project.night()["notes"][-1]
    assert [each.description for each in project.gitlab.issues] == [later]


def test_a_task_that_gitlab_fails_does_not_end_the_night(project):
    red = project.ran(RED, GREEN)
    project.gitlab.fail("GET", rf"jobs/{red.jobs[0].id}$", 400)
    assert f"No work was done on {ENTRY}" in project.night({"fan_out": False})["notes"][0]


def test_a_draft_that_was_cut_short_is_finished_even_without_a_child_pipeline(project):
    gitlab = project.gitlab
    gitlab.one_slot = True
    visit, _ = daytime_fix(project)
    visit.fix()
    visit.end()
    (request,) = gitlab.merge_requests
    assert request.draft
    gitlab.one_slot, gitlab.merged_yaml = False, None
    found = project.night(greens=1)
    assert not request.draft and found["flakes"][0]["state"] == "proposed"
    assert "No child pipeline" in found["notes"][0]


def test_only_commits_with_the_fix_count_and_a_relapse_is_taken_up_with_its_past(project, monkeypatch):
    gitlab = project.gitlab
    visit, red = daytime_fix(project)
    visit.fix()
    visit.end()
    (request,) = gitlab.merge_requests
    fixed = gitlab.merge(request)
    project.ran(RED, GREEN, sha=red.sha, ref="stale", now=True)
    project.ran(GREEN, sha=red.sha, ref="stale", now=True)
    for _ in range(2):
        project.ran(GREEN, sha=fixed, now=True)
    found = project.night()
    (fix,) = found["fixes"]
    assert (fix["state"], fix["clean"], fix["minutes_saved"], found["tasks"]) == ("watching", 2, JOB_MINUTES, [])

    again = project.ran(RED, GREEN, sha=fixed, now=True)
    for _ in range(2):
        found = project.night()
    assert (found["fixes"][0]["state"], found["totals"]["minutes_saved"]) == ("relapsed", 0)
    assert ["did not hold" in note["body"] for note in request.notes] == [True]
    task, _ = child(project)[1]
    assert (task.job, task.requests) == (again.jobs[0].id, (request.iid,))

    seen = []

    def no_fix(job, host, **options):
        seen.append((host.standing(job.failure.test), job.failure.earlier))
        return host.conclude(Result("escalated", "No fix.", job.failure.test), escalate=True)

    monkeypatch.setattr(loop, "fix", no_fix)
    ci_job = project.visit().ci_job
    carry_out(task, ci_job, ci_job.settings.suites, JobLog())
    assert seen[0][0] is None and "Restore the rate" in seen[0][1]
    assert f"- !{request.iid}," in gitlab.issues[-1].notes[0]["body"]


def test_a_find_of_the_hunt_reaches_the_lab_with_its_condition(project, monkeypatch):
    failures = []

    def no_fix(job, host, **options):
        failures.append(job.failure)
        return Result("not-reproduced", "It did not fail.", job.failure.test)

    monkeypatch.setattr(loop, "fix", no_fix)
    ci_job = project.visit().ci_job
    lead = Lead(0, "", "tests/test_a.py", "victim", "It fails after it.", ("tests/test_a.py::test_polluter",), 7)
    (task,) = plan([Cause(leads={TEST: lead})], [], ci_job.settings, "main", 0, 0)
    _, effort = carry_out(Task.unpack(task.pack()), ci_job, ci_job.settings.suites, JobLog())
    assert [(each.test, each.order, each.seed) for each in failures] == [(TEST, lead.order, 7)]
    assert (effort.test, effort.outcome) == (TEST, "not-reproduced")


def test_a_quarantine_is_opt_in_offered_once_and_never_a_fix(project):
    gitlab = project.gitlab
    visit, _ = daytime_fix(project)
    host = visit.host()
    host.conclude(Result("escalated", "No fix.", visit.result.test), escalate=True)
    visit.end()
    assert project.flakes()[ENTRY]["state"] == "escalated" and gitlab.merge_requests == []
    for _ in range(2):
        project.night({"quarantine": True})
    (request,) = gitlab.merge_requests
    assert "fix" not in request.title.lower() and "not a fix" in request.description
    assert request.reviewer_ids == [gitlab.person["id"]]
    (path,) = gitlab.repository.changed("main", request.sha)
    assert path.startswith(f"{quarantine.FOLDER}/")
    gitlab.merge(request)
    found = project.night({"quarantine": True})
    (flake,) = found["flakes"]
    assert (flake["state"], found["fixes"], found["totals"]["flaky_tests"]) == ("quarantined", [], 1)
    assert "developer" in flake["remark"] and str(datetime.now(UTC).date() + timedelta(30)) in flake["remark"]


@pytest.mark.parametrize(
    ("failures", "today", "objection"),
    [([ENTRY], 10, None), ([ENTRY], 11, "ended on"), ([ENTRY, OTHER], 10, "not in quarantine"), ([], 10, "no failed")],
)
def test_a_quarantine_excuses_only_its_own_test_until_its_last_day(failures, today, objection):
    entries = [quarantine.Quarantine(("tests/test_a.py::test_victim",), "developer", date(2030, 1, 10))]
    report = parse_reports(outcome(failures).reports.items())
    found = list(quarantine.objections(report, entries, date(2030, 1, today)))
    assert [objection in each for each in found] == [True] * bool(objection)


def test_the_quarantine_command_reads_a_file_as_people_save_it(tmp_path):
    text = f'\ufefftests = {json.dumps([ENTRY])}\r\nowner = "developer"\r\nexpires = "2999-01-01"\r\n'
    write_files(tmp_path, {f"{quarantine.FOLDER}/a.toml": text, "api/junit.xml": junit({ENTRY: "assert 0"}).decode()})
    assert flakefix(tmp_path / "api", "quarantine", "junit.xml").returncode == 0
    for bad in (
        "tests = []",
        'tests = "a"\nowner = "b"\nexpires = 2999-01-01',
        text.replace("2999-01-01", "soon"),
        "[",
    ):
        write_files(tmp_path, {f"{quarantine.FOLDER}/a.toml": bad})
        with pytest.raises(UsageError, match=r"a\.toml is no quarantine"):
            quarantine.read(tmp_path)
    write_files(tmp_path, {f"{quarantine.FOLDER}/a.toml": "version = 2"})
    with pytest.raises(UsageError, match=r"format version 2.*Upgrade"):
        quarantine.read(tmp_path)


@pytest.mark.parametrize("text", ["?", "e30=", Task("fix").pack(), Task("close", version=2).pack()])
def test_a_task_from_elsewhere_is_refused(text):
    with pytest.raises(UsageError, match=VARIABLE):
        Task.unpack(text)


def test_gitlabs_own_parser_reads_the_child_s_values_unchanged():
    require(shutil.which("ruby"), "Ruby")
    values = [":99", "8000,8001", "1,000.5", "yEs", "nULL", ".Nan", "0o17", "1:30", "2030-1-2", "", "a: b", "x\n y\n"]
    own = {"default": {}, "variables": {f"V{n}": each for n, each in enumerate(values)}, "job": {"script": values}}
    psych = ["ruby", "-ryaml", "-rjson", "-e", "puts YAML.safe_load($stdin, permitted_classes: [Symbol]).to_json"]
    read = json.loads(subprocess.check_output(psych, input=pipeline(own, [], Task("close")), text=True))
    assert list(read["variables"].values()) == read["flakefix:close"]["script"] == values
