"""`flakefix qa` from end to end on the example app: the real SDK, a scripted model, Chromium and a stand-in GitLab."""

import html
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import pytest
import yaml

from flakefix_ci.domain.errors import UsageError
from flakefix_ci.hosts.gitlab import Client, Context
from flakefix_ci.journal import read_events
from flakefix_ci.junit import read_reports
from flakefix_ci.qa.filing import file_issues
from flakefix_ci.qa.reporting import read_findings
from flakefix_ci.resources import resource
from tests.support.apps import (
    FINISHED,
    PASSWORD,
    SCORES,
    add_expense,
    api,
    check,
    expenses_project,
    literal,
    score_all,
    text,
)
from tests.support.browser import light_chromium
from tests.support.gitlab import GitLab, Result
from tests.support.messages import Messages, answer, call
from tests.support.projects import flakefix, git

CLAIM = "The page's total is the API's"
ADD = (
    add_expense("Lunch {{unique}}", "12.50") + add_expense("Bus <b>fare</b>", "4.75"),
    check(CLAIM, text(role="status"), "same-number", api("/api/summary", "/total"), covers="total-matches-api"),
    call("api_request", method="POST", path="/api/expenses", body={"title": "Refund", "amount": -1}),
    check("It is refused", {"from": "status"}, "equals", literal(400), covers="negative-amount"),
    FINISHED,
)
DELETE = (
    add_expense("Taxi {{unique}}", "30"),
    call("remember", name="id", reading=api("/api/expenses", "/-1/id")),
    call("click", target={"role": "button", "inside": {"role": "row", "has_text": "Taxi {{unique}}"}}),
    check("It is gone", api("/api/expenses"), "lacks", literal("{{id}}"), covers="gone-from-api"),
    FINISHED,
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"QA_PASSWORD": PASSWORD, "FLAKEFIX_QA_BROWSER": light_chromium(), "FLAKEFIX_RUNS_DIR": "flakefix-runs"}
    folder = tmp_path_factory.mktemp("example")
    repo = expenses_project(folder / "expenses")
    with Messages() as model, GitLab(folder / "gitlab", {"README.md": "x"}) as gitlab:
        job = gitlab.start_job(gitlab.add_pipeline({"test": Result()}), folder / "build")
        model.script("qa-planner", answer(yaml.safe_load((repo / "plan.yaml").read_text())))
        for number in (1, 2):
            model.script(f"qa-tester/add-expenses-{number}", *ADD)
            model.script(f"qa-tester/delete-expense-{number}", *DELETE)
        model.script("qa-critic", score_all)
        env = model.environment | job.env | settings | {"FLAKEFIX_QA_TEST_RUNS": "1"}
        done = flakefix(repo, "qa", "--json", "--file-issues", "--save-tests", "tests/flows", env=env)
        assert done.returncode == 1, done.stderr
        result = json.loads(done.stdout)
        ended = {"done": done, "result": result, "folder": Path(result["run_dir"])}
        yield SimpleNamespace(repo=repo, model=model, gitlab=gitlab, job=job, settings=settings, **ended)


# One test, since each worker of pytest-xdist would otherwise pay for the run again.
def test_the_planted_disagreement_is_found_replayed_reported_and_filed(run):
    _the_finding_is_confirmed(run)
    _the_reports_agree(run)
    _no_credential_got_out(run)
    _the_bug_is_filed_once(run)
    _the_passing_flow_is_saved(run)
    _the_plan_is_kept_for_the_commit(run)
    _the_replay_command_sees_the_fix(run)


def _the_finding_is_confirmed(run):
    jsonschema.validate(run.result, json.loads(resource("schemas", "qa-report.schema.json").read_text()))
    verdicts = {flow["id"]: flow["verdict"] for flow in run.result["flows"]}
    assert (run.result["verdict"], verdicts) == ("failed", {"add-expenses": "failed", "delete-expense": "passed"})
    [finding] = run.result["findings"]
    assert (finding["expected"], finding["actual"]) == ("17.25", "Total: $16.00")
    assert (finding["confirmed"], finding["seen"], finding["attempts"]) == (True, 2, 2)
    assert (finding["route"], finding["check"]) == ("/api/summary", "total-matches-api")
    assert finding["instructions"][2:4] == [
        "Open http://127.0.0.1:8000/ in a private window, and sign in as qa@example.com",
        'Type "Lunch qatest" into the "Title" field',
    ]
    assert finding["instructions"][-1] == (
        'Check that the text of the status line is the same number as "total" of the reply to GET /api/summary'
    )
    assert (run.folder / finding["screenshot"]).read_bytes().startswith(b"\xff\xd8")
    tester = run.model.asked("qa-tester")[0]
    assert all(name.startswith("mcp__flakefix__") for name in tester.tools - {"StructuredOutput"})
    assert any("Total: $16.00" in each for each in tester.results)


def _the_reports_agree(run):
    [screen] = run.result["screens"]
    assert screen["scores"] == SCORES
    [pale] = screen["contrast"]
    assert (pale["foreground"], pale["ratio"], pale["needed"]) == ("#aaaaaa", 2.32, 4.5)
    assert json.loads((run.folder / "qa.json").read_text()) == run.result
    [failed] = read_reports([run.folder / "junit.xml"], []).having("failed")
    assert "add-expenses" in failed.id
    page = (run.folder / "report.html").read_text()
    assert "1 confirmed bug" in page and "Bus &lt;b&gt;fare" in page and "data:image/jpeg" in page
    [link] = json.loads((run.repo / "flakefix-runs/annotations.json").read_text())["flakefix"]
    artifacts = f"{run.job.env['CI_JOB_URL']}/artifacts/file"
    assert link["external_link"]["url"] == f"{artifacts}/flakefix-runs/qa/{run.folder.name}/report.html"


def _no_credential_got_out(run):
    files = [each for folder in (run.folder.parent, run.repo / "tests") for each in folder.rglob("*") if each.is_file()]
    seen = [each.read_bytes().decode(errors="replace") for each in files]
    seen += [json.dumps(each.body) for each in run.model.requests] + [run.done.stdout, run.done.stderr]
    assert not [each[:80] for each in seen if "battery" in each]


def _the_bug_is_filed_once(run):
    [issue] = run.gitlab.issues
    assert CLAIM in issue.title and "`Total: $16.00`" in issue.description
    assert run.result["findings"][0]["issue"].endswith(f"/{issue.iid}")
    issue.state, writes = "closed", len(run.gitlab.writes())
    reworded = [run.result["findings"][0] | {"claim": "Other words"}]
    assert len(list(file_issues(Client(Context.of(run.job.env)), reworded, "0" * 40, 5))) == 1
    assert len(run.gitlab.writes()) == writes


def _the_passing_flow_is_saved(run):
    assert [flow["test"] and flow["test"]["path"] for flow in run.result["flows"]] == [
        None,
        "tests/flows/test_delete_expense.py",
    ], run.result["flows"][1]["test"]
    assert [each["verdict"] for each in read_events(run.folder) if each["event"] == "trial"] == ["passes"]
    assert git(run.repo, "status", "--porcelain", ":!flakefix-runs/annotations.json") == "?? tests/"
    assert "flakefix_ci" not in "".join(each.read_text() for each in (run.repo / "tests").rglob("*.py"))
    load = [sys.executable, "-B", "-c", "import flows.test_delete_expense"]
    assert subprocess.run(load, cwd=run.repo / "tests").returncode == 0


def _the_plan_is_kept_for_the_commit(run):
    assert "/api/summary" in run.model.asked("qa-planner")[0].prompt
    again = flakefix(run.repo, "qa", "plan", env=run.settings)  # with no key
    assert [flow["id"] for flow in yaml.safe_load(again.stdout)["flows"]] == ["add-expenses", "delete-expense"]


def _the_replay_command_sees_the_fix(run):
    forged = run.folder / "forged.json"
    forged.write_text(json.dumps(run.result).replace('"do": "fill"', '"do": "begin"'))
    with pytest.raises(UsageError, match="not a QA report"):
        read_findings(forged)
    page = run.repo / "index.html"
    page.write_text(page.read_text().replace("parseInt(each.amount)", "each.amount"))
    [command] = re.findall(r"```sh\n(.*?)\n```", run.gitlab.issues[0].description, re.DOTALL)
    assert command in html.unescape((run.folder / "report.html").read_text())
    env = run.settings | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-c", command], cwd=run.repo, env=env, capture_output=True, text=True)
    assert (done.returncode, "held in the replay" in done.stdout) == (0, True), done.stderr
