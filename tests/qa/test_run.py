"""Runs that must not end in a pass, and the app's start and stop."""

import itertools
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner

from flakefix_ci.cli import qa as command
from flakefix_ci.config import Qa, Settings
from flakefix_ci.config.tables import Login
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.journal import Journal
from flakefix_ci.junit import read_reports
from flakefix_ci.qa.app import App, site_of
from flakefix_ci.qa.findings import Attempt, FlowResult
from flakefix_ci.qa.keeping import keep
from flakefix_ci.qa.plans import Flow
from flakefix_ci.workspace import Repository
from tests.support.apps import FINISHED, Server, api, check, literal
from tests.support.browser import light_chromium
from tests.support.gitlab import GitLab
from tests.support.messages import Messages, call, say
from tests.support.projects import flakefix, make_project, minimal_environment
from tests.support.toolchains import shell

SERVE = f"{sys.executable} -m http.server --bind 127.0.0.1 $PORT"


def project(folder, *flows):
    plan = [{"id": name, "title": name, "steps": ["Look."], "assertions": {"right": "It is right."}} for name in flows]
    settings = '[qa]\nplan = "plan.json"\nattempts = 1\ncalls = 2\npatience = 0.01'
    return make_project(folder / "project", {"plan.json": json.dumps({"flows": plan}), ".flakefix.toml": settings})


def browser():
    return {"FLAKEFIX_QA_BROWSER": light_chromium()}


def test_an_unreplayed_finding_spent_calls_spent_dollars_and_no_scores_are_each_no_pass(tmp_path):
    replies = itertools.chain(["1"], itertools.repeat("2"))
    pages = {"/": "<p>app</p>", "/once": lambda _: next(replies), "/two": "2"}
    with Server(pages) as app, Messages() as model:
        model.script(
            "qa-tester/fleeting-1",
            call("api_request", method="GET", path="/once")
            + check("It is two", {"from": "reply"}, "equals", literal(2), covers="right"),
            FINISHED,
        )
        model.script(
            "qa-tester/long-1",
            check("It is two", api("/two"), "equals", literal(2), covers="right")
            + call("look")
            + call("open", path="/late"),
            FINISHED.costing(10_000_000),
        )
        repo = project(tmp_path, "fleeting", "long", "unpaid")
        done = flakefix(repo, "qa", "run", "--json", "--url", app.url, env=model.environment | browser())
        assert done.returncode == 1, done.stderr
        result = json.loads(done.stdout)
        pasted = shell(tmp_path, result["findings"][0]["command"], **browser())  # from outside the repository

    assert (pasted.returncode, "It is two: The check held" in pasted.stdout) == (0, True), pasted.stderr
    fleeting, long, unpaid = (flow["attempts"][0] for flow in result["flows"])
    assert [each["verdict"] for each in (fleeting, long, unpaid, result)] == ["unconfirmed", *["incomplete"] * 3]
    assert [(each["confirmed"], each["replay"]) for each in result["findings"]] == [
        (False, "The check held in the replay.")
    ]
    assert "more than its 2 tool calls" in long["unfinished"] and "/late" not in app.paths
    assert "budget of $5 is spent" in unpaid["unfinished"]
    assert "1 of 1 screens were not scored" in result["gaps"][0]
    assert not read_reports([Path(result["run_dir"], "junit.xml")], []).having("passed", "skipped")


def test_an_empty_plan_is_incomplete(tmp_path, monkeypatch):
    monkeypatch.chdir(project(tmp_path))
    monkeypatch.delenv("CI_API_V4_URL", raising=False)
    with Server() as app:
        done = CliRunner().invoke(command.qa, ["--url", app.url])
    assert (done.exit_code, "QA incomplete" in done.stdout, "has no flows" in done.stdout) == (1, True, True)


def test_cancelling_in_the_middle_of_a_step_stops_at_once_and_still_reports(tmp_path):
    asked, over = threading.Event(), threading.Event()
    pages = {"/": lambda _: asked.set() or (over.wait() and "late"), "/ready": "yes"}
    repo = project(tmp_path, "slow")
    with Server(pages) as app, Messages() as model:
        model.always("*", say("unused"))
        env = minimal_environment(repo) | model.environment | browser() | {"FLAKEFIX_QA_READY": "/ready"}
        argv = [sys.executable, "-m", "flakefix_ci", "qa", "--json", "--url", app.url]
        with subprocess.Popen(argv, cwd=repo, env=env, stdout=subprocess.PIPE) as run:
            try:
                assert asked.wait(300)
                run.send_signal(signal.SIGTERM)
                output, _ = run.communicate(timeout=120)
            finally:
                over.set()
                run.kill()
    assert (run.returncode, json.loads(output)["verdict"]) == (130, "incomplete")


def test_a_jobs_deadline_ends_the_run_with_a_report(tmp_path):
    repo = project(tmp_path, "late")
    with GitLab(tmp_path / "gitlab", {"README.md": "x"}) as gitlab:
        env = gitlab.start_job(gitlab.add_pipeline({})).env | {"CI_JOB_STARTED_AT": "2020-01-01T00:00:00Z"}
        env |= {"ANTHROPIC_API_KEY": "dummy-key", "FLAKEFIX_QA_START": "sleep 600", "FLAKEFIX_TEST": "for the button"}
        done = flakefix(repo, "qa", "--json", env=env)
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"]) == (1, "incomplete") and "job's time ended" in result["gaps"][0]


def test_a_flow_whose_test_fails_in_the_lab_is_not_saved(tmp_path):
    repository, journal = Repository.open(project(tmp_path)), Journal(tmp_path / "run")
    step = {"do": "check", "claim": "'''\n", "actual": api("/two"), "comparison": "equals", "expected": literal(2)}
    result = FlowResult(Flow("count", '"""\n', (), {}), (Attempt(steps=(step,)),))
    with Server({"/": "<p>app</p>", "/two": "3"}) as server:
        qa = Qa(url=server.url, patience=0.01, save_tests=tmp_path / "saved", browser=Path(light_chromium()))
        with App(qa, site_of(qa), repository.root, (), journal) as app:
            kept = keep(result, app, repository, Settings(qa=qa), journal)
    assert "failed run 1 in the lab" in kept.note and "/two" in server.paths
    assert not kept.path and not qa.save_tests.exists()


def start(folder, **settings):
    qa = Qa(**settings)
    return App(qa, site_of(qa), folder, (), Journal(folder / "run"))


def test_only_our_own_app_is_started_and_stopped(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key-for-tests")
    with start(tmp_path, start=f"env > seen; {SERVE} &", reset='echo "$QA_URL"; exit 3') as app:
        with (
            pytest.raises(InfrastructureError, match="already listens"),
            start(tmp_path, start=SERVE, url=app.site.url),
        ):
            pass
        with start(tmp_path, url=app.site.url), pytest.raises(InfrastructureError, match=app.site.url):
            app.reset()
    assert "dummy-key" not in (tmp_path / "seen").read_text()
    with pytest.raises(InfrastructureError, match="Nothing answers"), start(tmp_path, url=app.site.url):
        pass
    with (
        pytest.raises(InfrastructureError, match=r"(?s)status 7.*no database"),
        start(tmp_path, start="echo no database; exit 7"),
    ):
        pass


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Say where the app is"),
        ({"url": "localhost:8000"}, "Give an address"),
        ({"url": "http://ada:secret@localhost"}, "no login"),
        ({"url": "http://localhost", "origins": ("https://*.example.com",)}, "no wildcard"),
        ({"url": "http://localhost", "ready": "http://localhost:81/"}, "outside the app"),
        ({"url": "http://localhost", "login": Login("/login")}, "QA_PASSWORD"),
        ({"url": "http://localhost", "login": Login(user="ada")}, "qa.login.path"),
    ],
)
def test_bad_settings_are_refused_before_anything_runs(settings, message, monkeypatch):
    monkeypatch.setenv("QA_PASSWORD", "short")
    with pytest.raises(UsageError, match=message):
        site_of(Qa(**settings))


def test_an_app_elsewhere_is_read_only_unless_the_settings_say_otherwise():
    remote = "https://staging.example.com"
    cases = [Qa("http://localhost:3000"), Qa(remote, writes=True), Qa(remote), Qa("http://[::1]", origins=(remote,))]
    assert [site_of(each).writes for each in cases] == [True, True, False, False]
