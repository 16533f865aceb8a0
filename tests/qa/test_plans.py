"""Plans, whose turn it is, route patterns, and the reading of numbers. No browser runs."""

import json
from dataclasses import fields
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci.agents import AgentPool
from flakefix_ci.config import Agents, Qa, Role, Settings
from flakefix_ci.config.tables import Login
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.journal import Journal
from flakefix_ci.qa import rotation
from flakefix_ci.qa.findings import Attempt, Finding, FlowResult
from flakefix_ci.qa.kit import StepError
from flakefix_ci.qa.kit.values import agree, number, pointed
from flakefix_ci.qa.memory import Memory
from flakefix_ci.qa.plans import Flow, make_plan, read_plan
from flakefix_ci.qa.project import Project
from flakefix_ci.qa.recon import Digest, Route
from flakefix_ci.qa.reporting import read_findings
from flakefix_ci.qa.routes import Routes
from flakefix_ci.workspace import Repository
from tests.support.messages import Messages, answer
from tests.support.projects import git, make_project, write_files

FLOW = {"id": "pay", "title": "Pay", "steps": ["Pay."], "assertions": {"paid": "It is paid."}}


def digest(*paths):
    return Digest(tuple(Route("GET", path, f"{path.strip('/')}.py:1", "page", "flask") for path in paths))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not of type 'object'"),
        ("flows: [", "line 1"),
        (json.dumps({"flows": [FLOW, FLOW]}), "two flows have the id pay"),
        (json.dumps({"flows": [FLOW | {"assertions": {}}]}), r"flows\[0\].assertions"),
        (json.dumps({"flows": [FLOW | {"id": "../pay"}]}), r"flows\[0\].id"),
        (json.dumps({"flows": [FLOW | {"edge_case": {}}]}), "'edge_case' was unexpected"),
        (json.dumps({"flows": [FLOW]}).replace('"paid"', "404"), "404 is not of type 'string'"),
        (json.dumps({"version": 2, "journeys": []}), "format version 2.*Upgrade"),
        ("flows: []\nflows: []", "line 2 repeats the key flows"),
        ("a: &a [1]\nflows: *a", "alias"),
        pytest.param("[" * 5000, "not valid", id="deep"),
        pytest.param(" " * 200_001, "over 200,000 bytes", id="long"),
    ],
)
def test_a_bad_plan_is_refused_with_its_fault(tmp_path, text, message):
    (tmp_path / "plan.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_plan(tmp_path / "plan.yaml")


@pytest.mark.parametrize("name", ["plan.yaml", "plan.json"])
def test_a_plan_saved_on_windows_is_read_in_order_of_priority(tmp_path, name):
    text = json.dumps({"flows": [FLOW, FLOW | {"id": "urgent", "priority": "high"}]}, indent=1)
    (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert [flow.id for flow in read_plan(tmp_path / name).flows] == ["urgent", "pay"]


def test_an_empty_plan_is_not_kept_and_the_planner_sees_the_last_good_one(tmp_path, monkeypatch):
    memory = Memory(tmp_path / "memory")
    memory.keep("plan.json", json.dumps({"flows": [FLOW]}))
    with Messages() as model:
        model.use(monkeypatch).script("qa-planner", answer(flows=[]))
        pool = AgentPool(Agents(), Journal(tmp_path / "run"), tmp_path)
        plan = make_plan(digest("/pay"), "a" * 40, pool, Role(tools=("Read",)), memory)
        assert "no routes" in make_plan(Digest(), "a" * 40, pool, Role(), memory).problem
    [request] = model.asked("qa-planner")
    assert "It is paid." in request.prompt and request.tools == {"StructuredOutput"}
    assert not plan.flows and "no flow" in plan.problem
    assert [each.name for each in memory.folder.glob("plan*")] == ["plan.json"]


def test_flows_take_turns_and_changed_ones_go_first_without_starving_the_rest(tmp_path):
    flows = [Flow(name, name, (), {}, routes=(f"GET /{name}",)) for name in "abcde"]
    memory, routes = Memory(tmp_path), digest(*(f"/{name}" for name in "abcde"))

    def turn(*changed):
        due = [flow.id for flow in rotation.due(flows, 2, memory.turns(), routes, lambda _: changed)]
        memory.ran(due, "commit")
        return "".join(due)

    assert [turn(), turn(), turn()] == ["ab", "cd", "ea"]
    assert [turn("a.py", "e.py"), turn("a.py", "e.py")] == ["ab", "ec"]
    with pytest.raises(UsageError, match="It has: a, b"):
        rotation.named(flows, ["z"])


def test_changed_files_are_named_from_the_apps_folder(tmp_path):
    repo = make_project(tmp_path, {"web/a.py": "1", "web/b.py": "1", "c.py": "1"})
    before = git(repo, "rev-parse", "HEAD")
    write_files(repo, {"web/a.py": "2", "c.py": "2"})
    git(repo, "commit", "-am", "Change")
    project = Project(Repository.open(repo), Settings(qa=Qa(folder="web")))
    assert (project.changed_since(before), project.changed_since("0" * 40)) == ({"a.py"}, ())


@pytest.mark.parametrize(
    ("address", "pattern"),
    [
        ("/orders/1?tab=2", "/orders/<int:id>"),
        ("/orders/new", "/orders/new"),
        ("http://localhost:1/trip/bills/", "/[project]/bills"),
        ("/unknown/17/x/0b9c6f0e-5a0b-4c57-9d0e-3f1f6a1c2d4e/{{unique}}", "/unknown/:id/x/:id/:id"),
        ("/#/orders/3?x", "/#/orders/:id"),
        ("/#top", "/"),
    ],
)
def test_addresses_are_grouped_by_route(address, pattern):
    assert (
        Routes(digest("/orders/<int:id>", "/orders/new", "/[project]/bills", "/<path:x>")).pattern(address) == pattern
    )


def test_findings_are_united_and_the_worst_verdict_is_kept():
    def finding(claim, confirmed):
        return Finding("pay", "/pay", "paid", claim, "major", "1", "2", (), confirmed=confirmed)

    attempts = (
        Attempt(),
        Attempt(findings=(finding("Paid", False),)),
        Attempt("cut"),
        Attempt(findings=(finding("Other words", True),)),
    )
    verdicts = [FlowResult(None, attempts[:count]).verdict for count in range(5)]
    assert verdicts == ["incomplete", "passed", "unconfirmed", "incomplete", "failed"]
    assert FlowResult(None, attempts).findings == [(finding("Other words", True), 2)]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    st.decimals(-(10**9), 10**9, places=2),
    st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]),
    st.sampled_from(["{}", "Total: {} €", "${}", "Balance ({})."]),
)
def test_an_amount_is_read_back_in_any_usual_format(amount, marks, frame):
    assert number(frame.format(f"{amount:,f}".translate(str.maketrans(",.", marks)))) == amount


def test_numbers_agree_only_up_to_rounding():
    assert number("\u2212$1,200") == number("-1200") == -1200 and number("1e-05") == Decimal("0.00001")
    pairs = [("3.33", "3.3333"), ("12.50", "12.5"), ("3", "3.33"), ("3.33", "3.34"), ("0.001", "0.004"), ("5", "-5")]
    assert [agree(a, "same-number", b) for a, b in pairs] == [True, True, False, False, False, False]
    for text in ("3 of 4", "none", "2024-01-02"):
        with pytest.raises(StepError, match="exactly one number"):
            number(text)


def test_a_pointer_leads_into_a_reply():
    reply = {"a/b": [{"ok": True}, {"ok": None}]}
    pointers = ["/a~1b/0/ok", "/a~1b/-1/ok", "/a~1b/length", "/a~1b/2", "/a~1b/0/ok/more"]
    assert [pointed(reply, each) for each in pointers] == ["true", "null", "2", "(absent)", "(absent)"]


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "qa.md").read_text(encoding="utf-8")
    assert [each.name for table in (Qa, Login) for each in fields(table) if f"`{each.name}`" not in page] == ["login"]


def test_a_later_versions_report_and_turns_are_refused_and_kept(tmp_path):
    later = '{"version": 2}'
    write_files(tmp_path, {"qa.json": later, "turns.json": later})
    for use in (lambda: read_findings(tmp_path), lambda: Memory(tmp_path).ran(["pay"], "a" * 40)):
        with pytest.raises(UsageError, match=r"format version 2.*Upgrade"):
            use()
    assert (tmp_path / "turns.json").read_text() == later
