"""The browser's guards and the tester's tools, in real Chromium, against two servers of our own."""

import json
from dataclasses import replace
from urllib.parse import parse_qs

import pytest

from flakefix_ci.agents import Answer, ToolError
from flakefix_ci.qa.kit import Login, Site, StepError, launch
from flakefix_ci.qa.replay import replay
from flakefix_ci.secrets import redact_fields
from tests.support.apps import DONE, PASSWORD, Agent, Server, api, literal, text
from tests.support.browser import chromium as program

SCRIPT = {"content-type": "text/javascript"}


@pytest.fixture(scope="module")
def running():
    with Server() as app, launch(Site(app.url), program()) as browser:
        yield app, browser


@pytest.fixture
def app(running):
    running[0].pages.clear()
    running[0].requests.clear()
    return running[0]


@pytest.fixture
def session(running):
    def start(**site):
        app, browser = running
        browser.site = Site(app.url, **{"patience": 60, **site})
        return browser.session()

    return start


def reaching_for(app, other):
    """A page that tries every way to the other server, and shows `done` when all have ended."""
    app.pages["/away"] = (302, {"location": f"{other.url}/redirect"}, "")
    app.pages["/away-too"] = (307, {"location": f"{other.url}/fetch-redirect"}, "")
    fetch = "fetch('%s', {mode: 'no-cors'}).catch(() => 0)"
    app.pages["/worker.js"] = (200, SCRIPT, f"{fetch % f'{other.url}/worker'}.then(() => postMessage(1))")
    app.pages["/sw.js"] = (200, SCRIPT, f"oninstall = e => e.waitUntil({fetch % f'{other.url}/service-worker'})")
    app.pages["/"] = f"""<a href="{other.url}/link">Link</a> <a href="/away">Redirect</a>
        <button onclick="window.open('{other.url}/popup')">Popup</button>
        <form method=post action="{other.url}/form"><button>Form</button></form>
        <img src="{other.url}/image"><iframe src="{other.url}/frame"></iframe><p></p>
        <script>
        navigator.sendBeacon('{other.url}/beacon');
        Promise.all([
          {fetch % f"{other.url}/fetch"}, {fetch % "/away-too"},
          new Promise(end => new WebSocket('ws://127.0.0.1:{other.port}/socket').onclose = end),
          new Promise(end => new WebSocket('ws://127.0.0.1:{app.port}/own-socket').onclose = end),
          new Promise(end => new Worker('/worker.js').onmessage = end),
          navigator.serviceWorker.register('/sw.js').then(() => navigator.serviceWorker.ready),
        ]).then(() => document.querySelector('p').textContent = 'done');
        </script>"""


def test_no_request_leaves_the_apps_origins(app, session):
    with Server() as other:
        reaching_for(app, other)
        with session() as driver:
            driver.check("All have ended", text(css="p"), "equals", literal("done"))
            for name in ("Link", "Redirect", "Popup", "Form"):
                driver.click({"text": name})
                assert driver.site.holds(driver.page.url)
            for step in (
                lambda: driver.open(f"{other.url}/open"),
                lambda: driver.open(f"//127.0.0.1:{other.port}/open"),
                lambda: driver.open(f"/\\127.0.0.1:{other.port}/open"),
                lambda: driver.open("/away"),
                lambda: driver.api_request("GET", f"{other.url}/api"),
                lambda: driver.api_request("GET", "/away"),
            ):
                try:
                    step()
                except StepError:
                    continue
                assert app.paths[-1] != "/open" and driver.site.holds(driver.page.url)
            assert driver.traffic.refused == [f"{other.url}, which is outside the app"]
        assert other.connections == 0
        assert {"/own-socket", "/sw.js", "/worker.js"} <= set(app.paths)

        # The control: once it is one of the app's origins, the same page reaches it.
        with session(others=(other.url,)) as driver:
            driver.check("All have ended", text(css="p"), "equals", literal("done"))
        ways = {"/fetch", "/fetch-redirect", "/socket", "/worker", "/service-worker", "/image", "/frame"}
        assert ways <= set(other.paths)


def test_a_read_only_run_sends_no_write(app, session):
    app.pages["/"] = """<form method=post action=/form><button>Save</button></form><p></p><script>
        new WebSocket(`ws://${location.host}/socket`);
        fetch('/item', {method: 'DELETE'}).catch(() => document.querySelector('p').textContent = 'refused')</script>"""
    with session(writes=False) as driver:
        driver.check("It is refused", text(css="p"), "equals", literal("refused"))
        driver.click({"text": "Save"})
        with pytest.raises(StepError, match="read-only"):
            driver.api_request("POST", "/item", {})
    assert set(app.paths) - {"/favicon.ico"} == {"/"}


def test_credentials_are_used_and_never_shown(app, session, tmp_path, monkeypatch):
    monkeypatch.setenv("QA_PASSWORD", PASSWORD)
    token = "a-token-of-the-front-end"

    def login(request):
        if parse_qs(request.body.decode()) == {"user": ["ada"], "word": [PASSWORD]}:
            return 303, {"location": "/home"}, ""
        return (
            "<form><input name=search></form><form method=post><input name=user><input name=word type=password><button>"
        )

    app.pages["/login"] = login
    app.pages["/home"] = f"""<p>Yours is {PASSWORD}</p><input value="{PASSWORD}">
        <script>fetch('/me', {{headers: {{authorization: 'Bearer {token}'}}}}); console.error("{PASSWORD}")</script>"""
    app.pages["/me"] = lambda request: json.dumps({"sent": request.headers["authorization"], "apiKey": "k-123"})
    with session(login=Login("/login", "ada")) as driver:
        driver.redact, agent = redact_fields, Agent(driver, tmp_path)
        said = [
            agent("look"),
            agent("api_request", method="GET", path="/me"),
            agent("remember", name="word", reading=text(css="input")),
            agent("api_request", method="GET", path="/me", anonymous=True),
        ]
        assert [each.headers["authorization"] for each in app.requests if each.path == "/me"] == [
            *[f"Bearer {token}"] * 2,
            None,
        ]
        assert "Yours is [redacted]" in said[0] and "Console error: [redacted]" in said[1]
        assert not [word for word in ("battery", token, "k-123") if word in "".join(said)]
        # With the secret painted over, changing the text beside it changes no pixel.
        before = driver.picture()
        driver.page.evaluate(
            "() => { document.querySelector('p').append('!'); document.querySelector('input').value += '!' }"
        )
        assert driver.picture() == before


def test_only_a_whole_attempt_passes(app, session, tmp_path):
    app.pages["/"] = "<p>5</p><select><option>a<option>b</select>"
    with session() as driver:
        agent = Agent(driver, tmp_path, calls=4)
        assert agent.tester.conclude(DONE).unfinished == "It never checked: total."
        with pytest.raises(ToolError, match="says nothing"):
            agent.check(literal(5), "equals", literal(5), covers="total")
        agent("select", target={"role": "combobox"}, options=["b"])
        agent("press", key="ArrowUp", target={"role": "combobox"})
        assert "holds" in agent.check(text(role="combobox"), "equals", literal("a"), covers="total")
        assert agent.tester.conclude(DONE).verdict == "passed"
        for ending in (Answer("no-answer"), Answer("budget"), replace(DONE, value={"finished": False})):
            assert agent.tester.conclude(ending).verdict == "incomplete"
        with pytest.raises(ToolError, match="calls are spent"):
            agent("open", path="/too-late")
        assert agent.tester.conclude(DONE).verdict == "incomplete"
    assert "/too-late" not in app.paths


def test_a_replay_confirms_only_what_fails_again_in_the_same_way(app, session, tmp_path):
    values = {"steady": 1, "once": 1, "drifting": 1, "ground": 1, "late": 1}
    app.pages |= {"/": "<p>app</p>", "/api": lambda _: json.dumps(values), "/orders/7": (500, {}, "")}
    with session(patience=0.01) as driver:
        agent = Agent(driver, tmp_path)
        agent("api_request", method="GET", path="/orders/7")
        with pytest.raises(ToolError, match="no failed check that you can withdraw"):
            agent("withdraw", step=2, reason="I would rather pass.")
        assert "Step 3 does not hold" in agent.check(api("/api", "/typo"), "equals", literal(1))
        for name in values:
            agent.check(api("/api", f"/{name}"), "equals", literal(1 if name == "ground" else 2))
        agent("withdraw", step=3, reason="A typo.")
        attempt = agent.tester.conclude(DONE)
    values |= {"once": 2, "drifting": 3, "ground": 0}
    with session(patience=0.01) as driver:
        fault, steady, once, drifting, late = replay(driver, attempt.findings)

    assert (fault.actual, fault.confirmed, steady.confirmed) == ("GET /orders/:id answered 500", True, True)
    assert not (once.confirmed or drifting.confirmed or late.confirmed)
    assert "held" in once.replay and "another value, 3" in drifting.replay and "another way" in late.replay
    assert [each.mismatch for each in (steady, once, drifting)] == ["expected 2, got 1", "", "expected 2, got 3"]
    assert attempt.withdrawn == ("It is right (expected 1, got (absent)): A typo.",)
    assert len({each.key for each in attempt.findings}) == 5


def test_secret_fields_reach_the_model_by_no_route(app, session, tmp_path):
    fields = {"secretKey": "sk-41-first", "owner": {"passwordHash": "second-0123456789"}, "plan": "gold"}
    app.pages["/account"] = lambda request: json.dumps(fields)
    app.pages["/"] = f"""<pre>{json.dumps(fields)}</pre><p>privateKey: third-77</p>
        <script>console.error('{{"private_key": "fourth"}}')</script>"""
    app.pages["/echo"] = "<p>second-0123456789</p>"
    with session() as driver:
        driver.redact, agent = redact_fields, Agent(driver, tmp_path)
        before = driver.picture()
        said = agent("look") + agent("api_request", method="GET", path="/account")
        driver.page.evaluate("() => { document.querySelector('p').append('7') }")
        assert driver.picture() == before
        said += agent("open", path="/echo")
    assert "gold" in said and "Console error" in said
    assert not [word for word in ("-first", "second-", "third-", "fourth") if word in said]


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("throw new Error('broken')", "failed"),
        ("[].pop().total", "failed"),
        ("track('paid')", "incomplete"),
        ("window.analytics.track('paid')", "incomplete"),
        ("fetch(document.scripts[0].src)", "passed"),
    ],
)
def test_a_refused_script_excuses_only_what_it_may_explain(app, session, tmp_path, code, verdict):
    with Server() as other:
        script = f"<script>\nfunction pay() {{ {code} }}</script>"
        app.pages["/"] = f'<script src="{other.url}/ads.js"></script>{script}<button onclick="pay()">Pay</button>'
        with session() as driver:
            agent = Agent(driver, tmp_path)
            agent("click", target={"text": "Pay"})
            agent.check(text(role="button"), "equals", literal("Pay"), covers="total")
            attempt = agent.tester.conclude(DONE)
        if attempt.findings:
            with session() as driver:
                attempt = replace(attempt, findings=replay(driver, attempt.findings))
    assert attempt.verdict == verdict


def test_a_pointer_that_leads_to_nothing_passes_no_check(app, session, tmp_path):
    app.pages |= {"/": "<p>5</p>", "/api": '{"total": 5}'}
    with session(patience=0.01) as driver:
        agent = Agent(driver, tmp_path)
        for actual, comparison, expected in (
            (api("/api", "/totl"), "lacks", literal("x")),
            (api("/api", "/totl"), "equals", api("/api", "/sum")),
            (api("/api", "/totl"), "equals", literal("(absent)")),
            (text(css="p"), "lacks", api("/api", "/totl")),
        ):
            with pytest.raises(ToolError, match="pointer"):
                agent.check(actual, comparison, expected, covers="total")
        assert agent.tester.conclude(DONE).verdict == "incomplete"
        assert "does not hold" in agent.check(api("/api", "/totl"), "contains", literal("a"))


def test_a_server_error_counts_though_the_last_step_failed(app, session, tmp_path):
    app.pages |= {"/": "<p>5</p>", "/gone": (500, {}, "")}
    with session(patience=0.01) as driver:
        agent = Agent(driver, tmp_path)
        agent.check(text(css="p"), "equals", literal(5), covers="total")
        with pytest.raises(ToolError, match="answered 500"):
            agent.check(api("/gone"), "lacks", literal("Lunch"))
        findings = agent.tester.conclude(DONE).findings
    with session(patience=0.01) as driver:
        assert [(each.actual, each.confirmed) for each in replay(driver, findings)] == [
            ("GET /gone answered 500", True)
        ]
