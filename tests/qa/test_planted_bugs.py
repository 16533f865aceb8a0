"""Given the right steps, the harness confirms each bug planted in the example app, and finds none in the sound one."""

import contextlib
import runpy
import threading
from dataclasses import replace
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest

from flakefix_ci.agents import ToolError
from flakefix_ci.qa.kit import Driver, Login, Site, launch
from flakefix_ci.qa.plans import Flow
from flakefix_ci.qa.replay import replay
from tests.support.apps import DONE, PASSWORD, Agent, api, literal, text
from tests.support.browser import light_chromium

EXAMPLE = Path(__file__).parents[2] / "examples" / "expenses"
LIST, STATUS = "/api/expenses", {"from": "status"}
ROWS = {"from": "count", "target": {"role": "row"}}
TITLE = "Caf\xe9 <b>lunch</b> for two"


def post(agent, title, amount, **more):
    agent("api_request", method="POST", path=LIST, body={"title": title, "amount": amount}, **more)


def submit(agent, title, amount):
    agent("fill", target={"label": "Title"}, text=title)
    agent("fill", target={"label": "Amount"}, text=amount)
    agent("click", target={"role": "button", "name": "Add"})


def add(agent):
    submit(agent, TITLE, "12.55")
    yield "listed", ROWS, "equals", literal(1)
    yield "stored-once", api(LIST, "/length"), "equals", literal(1)
    yield "title-stored", api(LIST, "/0/title"), "equals", literal(TITLE)
    yield "amount-stored", api(LIST, "/0/amount"), "same-number", literal(12.55)
    yield "title-shown", text(role="cell", nth=0), "equals", literal(TITLE)
    yield "amount-shown", text(role="cell", nth=1), "equals", literal("$12.55")
    yield "form-cleared", text(label="Title"), "equals", literal("")


def total(agent):
    post(agent, "Tea", 1.1), post(agent, "Bun", 2.2), agent("open", path="/")
    yield "api-total", api("/api/summary", "/total"), "equals", literal(3.3)
    yield "api-count", api("/api/summary", "/count"), "equals", literal(2)
    yield "page-total", text(role="status"), "same-number", api("/api/summary", "/total")
    yield "in-order", text(role="cell", nth=0), "equals", literal("Tea")


def delete(agent):
    post(agent, "Tea", 1), post(agent, "Bun", 2), agent("open", path="/")
    agent("click", target={"role": "button", "inside": {"role": "row", "has_text": "Bun"}})
    yield "gone", api(LIST), "lacks", literal("Bun")
    yield "others-kept", api(LIST), "contains", literal("Tea")
    yield "row-gone", ROWS, "equals", literal(1)


def refuse(agent):
    post(agent, "Refund", -1)
    yield "negative", STATUS, "equals", literal(400)
    post(agent, "Tea", "one")
    yield "no-number", STATUS, "equals", literal(400)
    submit(agent, "", "3")
    yield "untitled", api(LIST, "/length"), "equals", literal(0)
    yield "told", text(css="h1 + *"), "contains", literal("Give a title")


def guard(agent):
    agent("api_request", method="GET", path=LIST, anonymous=True)
    yield "private", STATUS, "equals", literal(401)
    agent("api_request", method="POST", path="/api/login", body={"email": "qa@example.com", "password": "a-wrong-one"})
    yield "wrong-password", STATUS, "equals", literal(401)


ERROR = "an error"
BUGS = {
    "page is stale after adding": (
        add,
        "listed",
        "event.target.reset();\n      show();",
        "event.target.reset(); if (selector == '#login') show();",
    ),
    "stored twice": (add, "listed", "[*expenses, expense]", "[*expenses, expense, expense]"),
    "title cut short": (add, "title-stored", '"title": title,', '"title": title[:10],'),
    "accent lost": (add, "title-stored", '"title": title,', '"title": title.encode("ascii", "replace").decode(),'),
    "field missing from the API": (add, "title-stored", '"title": title,', '"name": title,'),
    "amount rounded": (add, "amount-stored", '"amount": amount}', '"amount": round(amount)}'),
    "markup is not escaped": (add, "title-shown", "textContent = title", "innerHTML = title"),
    "wrong currency": (add, "amount-shown", "`$${amount", "`\xa3${amount"),
    "form keeps its text": (add, "form-cleared", "event.target.reset();", ""),
    "exception in a handler": (add, ERROR, "event.target.reset();", "event.target.reset(); setTimeout(() => null.x);"),
    "float error in a sum": (
        total,
        "api-total",
        'round(sum(each["amount"] for each in expenses), 2)',
        'sum(each["amount"] for each in expenses)',
    ),
    "count off by one": (total, "api-count", '"count": len(expenses)', '"count": len(expenses) - 1'),
    "page drops the cents": (total, "page-total", "sum + each.amount", "sum + parseInt(each.amount)"),
    "reversed list": (total, "in-order", "of expenses)", "of expenses.reverse())"),
    "server error on a read": (total, ERROR, 'return 200, {"count"', 'return 500, {"count"'),
    "delete does nothing": (delete, "gone", 'str(each["id"]) != number', 'each["id"] != number'),
    "delete removes all": (delete, "others-kept", 'str(each["id"]) != number', "False"),
    "deleted row stays": (delete, "row-gone", ".then(show)", ""),
    "negative amount taken": (refuse, "negative", " or amount <= 0", ""),
    "bad input crashes the server": (refuse, ERROR, "return 400,", "return 400 if title != 'Tea' else 500,"),
    "empty title taken": (refuse, "untitled", "not title or ", ""),
    "error is not shown": (refuse, "told", 'data.error ?? ""', '"."'),
    "no sign-in needed": (guard, "private", "elif self.headers", 'elif self.command != "GET" and self.headers'),
    "any password works": (guard, "wrong-password", "body == ACCOUNT", 'body["email"] == ACCOUNT["email"]'),
}


@pytest.fixture(scope="module")
def running():
    with ThreadingHTTPServer(("127.0.0.1", 0), None) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        site = Site(f"http://127.0.0.1:{server.server_port}/", login=Login("/", "qa@example.com"), patience=60)
        with launch(site, light_chromium()) as browser:
            yield server, browser
        server.shutdown()


@pytest.fixture
def attempt(running, tmp_path, monkeypatch):
    server, browser = running
    monkeypatch.setenv("QA_PASSWORD", PASSWORD)
    compare = Driver.compare

    def compare_once(driver, *arguments):
        """Each step has waited for the page already."""
        with monkeypatch.context() as patch:
            patch.setattr(driver, "site", replace(driver.site, patience=0))
            return compare(driver, *arguments)

    monkeypatch.setattr(Driver, "compare", compare_once)

    def attempt(flow, old="", new=""):
        sources = {name: (EXAMPLE / name).read_text() for name in ("app.py", "index.html")}
        sources["index.html"] = sources["index.html"].replace("parseInt(each.amount)", "each.amount")
        sources["index.html"] = sources["index.html"].replace('id="error"', 'id="error" style="min-height: 1em"')
        assert not old or "".join(sources.values()).count(old) == 1
        for name, source in sources.items():
            (tmp_path / name).write_text(source.replace(old, new))
        server.RequestHandlerClass = runpy.run_path(str(tmp_path / "app.py"))["Handler"]
        with browser.session() as driver:
            agent = Agent(driver, tmp_path, Flow(flow.__name__, "", (), {}))
            for goal, *check in flow(agent):
                with contextlib.suppress(ToolError):
                    if "does not hold" in agent.check(*check, covers=goal):
                        break
            found = agent.tester.conclude(DONE)
        if not found.findings:
            return found
        (tmp_path / "expenses.json").unlink(missing_ok=True)
        with browser.session() as driver:
            return replace(found, findings=replay(driver, found.findings))

    return attempt


@pytest.mark.parametrize("flow", [add, total, delete, refuse, guard])
def test_the_sound_app_passes(attempt, flow):
    found = attempt(flow)
    assert found.verdict == "passed" and len(found.checked) == len(list(flow(lambda *_, **__: None)))


@pytest.mark.parametrize("bug", BUGS)
def test_each_bug_is_confirmed(attempt, bug):
    flow, goal, old, new = BUGS[bug]
    found = attempt(flow, old, new)
    first = found.findings[0]
    assert (found.verdict, first.confirmed) == ("failed", True)
    assert (ERROR if first.steps[-1]["actual"]["from"] == "errors" else first.check) == goal
