"""The live page and report.html, in real Chromium."""

import os
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from flakefix_ci.dashboard import Board, Server
from flakefix_ci.domain.findings import Check, Result
from flakefix_ci.journal import Journal
from flakefix_ci.report.html import run_report
from tests.support import events
from tests.support.projects import git, make_project

MARKUP = """'"></pre></title><img src=x onerror="window.ran=1"><script>window.ran=1</script>&amp;{{ 7*7 }}"""
COUNT_NOTES = """
    window.notes = 0;
    const start = OscillatorNode.prototype.start;
    OscillatorNode.prototype.start = function (...given) {
        window.notes += this.context.state === "running";
        start.apply(this, given);
    };
"""


def test_follows_a_run_and_a_reload_loses_nothing(page, server, journal):
    page.goto(server.url)
    expect(page.locator("#status")).to_have_text("Running")

    journal.emit("phase", name="reproduce")
    events.trials(journal, 3)
    events.trials(journal, 2, "fails")
    expect(page.locator("#experiments")).to_contain_text("2 of 5")
    expect(page.locator("[aria-current=step]")).to_contain_text("Reproduce")

    journal.emit("phase", name="investigate")
    events.start_agent(journal, 1, "investigator", "shared state")
    events.start_agent(journal, 2, "investigator", "timing")
    events.use_tool(journal, 2, "investigator", "timing", "shop/mail.py")
    expect(page.locator("#agents .active .focus")).to_have_text(["shared state", "timing"])
    expect(page.locator("#agents")).to_contain_text("Read shop/mail.py")
    events.finish_agent(journal, 1, "investigator", "shared state", "A rate leaks.", 0.25, 0.25)
    expect(page.locator("#agents .active .focus")).to_have_text(["timing"])
    expect(page.locator("#cost")).to_have_text("$0.25")

    journal.emit("patch", title="Wait longer", author="agents", diff=events.diff("sleep(9)"))
    journal.emit("verdict", title="Wait longer", proof=None, objections=[Check("waits", "failed", "Only sleeps.")])
    journal.emit("patch", title="Restore the rate", author="agents", diff=events.diff("restore()"))
    page.click("#change summary")
    journal.emit("verdict", title="Restore the rate", proof=events.PROOF, objections=[])
    events.start_agent(journal, 3, "reviewer", "")
    journal.emit("weather", sky="clear")
    expect(page.locator("#log p").last).to_contain_text("weathersky=clear")
    expect(page.locator("#proof dd")).to_have_text(["5 of 5 runs failed", "0 of 5 runs failed"])
    expect(page.locator("#change > .diff .added")).to_have_text("+restore()")
    expect(page.get_by_text("Only sleeps.")).to_be_visible()  # what was opened stays open

    def contents():
        parts = ("#head", "#agents", "#experiments", "#change", "#proof", "#log")
        return ["".join(page.text_content(part).split()) for part in parts]

    before = contents()
    page.reload()
    assert contents() == before
    events.finish(journal, Result("cancelled", "Cancelled."))
    expect(page.locator("#status")).to_have_text("Cancelled")
    expect(page.locator("#log p")).to_have_count(len(journal.run_dir.joinpath("events.jsonl").read_text().splitlines()))
    expect(page.locator("#cost")).to_have_text("$0.25")
    expect(page.locator("#kill")).to_be_hidden()
    expect(page.locator("#agents .active")).to_have_count(0)


@pytest.mark.parametrize("muted", [False, True])
def test_sounds_once_at_the_end_unless_muted(page, server, journal, muted):
    page.add_init_script(COUNT_NOTES)
    page.goto(server.url)
    page.click("h1")
    expect(page.locator("#hint")).to_be_hidden()
    if muted:
        page.click("#sound")
        page.reload()
        page.click("h1")
        expect(page.locator("#sound")).to_have_text("Unmute")
    events.trials(journal, 1)
    expect(page.locator("#trial-count")).to_have_text("1")
    assert page.evaluate("notes") == 0

    events.finish(journal, Result("reproduced", "Found."))
    expect(page.locator("#status")).to_have_text("Reproduced")
    assert page.evaluate("notes") == (0 if muted else 3)
    page.reload()
    assert page.evaluate("notes") == 0


@pytest.mark.parametrize("view", ["streamed", "report.html"])
def test_markup_stays_text_and_nothing_loads_from_outside(page, server, journal, tmp_path, view):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})
    if view == "streamed":
        page.goto(home := server.url)
    events.whole_run(journal, f"{MARKUP}\x1b[31m\u202e\ud800")
    if view == "report.html":
        page.goto(home := Journal(tmp_path / "elsewhere").write(view, run_report(journal.run_dir)).as_uri())

    expect(page.locator("h1")).to_have_text(MARKUP + r"\x1b[31m\u202e\ud800")
    for part in ("#next", "#agents", "#race", "#cause", "#change", "#experiments", "#proof", "#log"):
        expect(page.locator(part)).to_contain_text(MARKUP[1:])  # a command quotes the first character
    assert page.locator("img, body script").count() == 0
    assert page.evaluate("window.ran") is None
    assert [url for url in requests if not url.startswith((home, "data:"))] == []
    assert page.evaluate("getComputedStyle(document.querySelector('.bar')).position") == "sticky"
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_thousands_of_trials_are_all_kept_and_few_are_laid_out(page, server, journal):
    page.goto(server.url)
    with (journal.run_dir / "events.jsonl").open("r+") as file:
        events.trials(journal, 1)
        file.write(file.readlines()[-1] * 4999)
    journal.emit("phase", name="remedy")
    expect(page.locator("#trial-count")).to_have_text("5,000")
    expect(page.locator("#log p").last).to_contain_text("remedy")
    assert page.locator("#log .trial").count() == 5000
    assert page.locator("#experiments td i").count() == 60
    laid_out = "lines => lines.filter(line => line.checkVisibility({contentVisibilityAuto: true})).length"
    assert page.locator("#log p").evaluate_all(laid_out) < 1000
    page.uncheck("#trials")
    expect(page.locator("#log p:visible")).to_have_count(2)


def test_moves_on_to_the_next_test_and_keeps_the_first(page, journal, tmp_path):
    board = Board()
    with Server(board) as server:
        page.goto(server.url)
        expect(page.locator("#status")).to_have_text("Preparing")
        board.follow(journal.run_dir)
        events.finish(journal, Result("escalated", "No remedy fits."))
        expect(page.locator("#status")).to_have_text("Needs a person")

        second = Journal(tmp_path / "second")
        second.emit("start", test="test_other", commit="0" * 40)
        board.follow(second.run_dir)
        expect(page.locator("h1")).to_have_text("test_other")
        expect(page.locator("#log p")).to_have_count(1)
        page.click("#runs a >> nth=0")
        expect(page.locator("h1")).to_have_text("test_total")


@pytest.mark.parametrize("separate", [False, True], ids=["fix --dashboard", "flakefix dashboard"])
def test_the_button_kills_a_real_run(page, launch, tmp_path, separate):
    sign = tmp_path / "pid"
    source = f"""
        import os, pathlib, time

        def test_slow():
            pathlib.Path("litter").touch()
            pathlib.Path({str(sign)!r}).write_text(f"{{os.getpid()}} {{os.getcwd()}} .")
            time.sleep(600)
    """
    project = make_project(tmp_path / "project", {"test_it.py": source})
    refs = git(project, "for-each-ref")
    flags = () if separate else ("--dashboard",)
    run = launch(project, "fix", "test_slow", "--no-agents", "--test-timeout", "10m", *flags, "--", "pytest")
    while not (sign.exists() and sign.read_text().endswith(".")):
        assert run.poll() is None, run.stderr.read()
        time.sleep(0.05)
    pid, sandbox, _ = sign.read_text().split()
    viewer = launch(project, "dashboard") if separate else None
    url = (viewer.stdout if viewer else run.stderr).readline().split()[-1]

    page.goto(url)
    page.click("#kill")
    expect(page.locator("#status")).to_have_text("Cancelled")
    assert run.wait(120) == 130
    status = Path(f"/proc/{pid}/status")
    assert not status.exists() or "(zombie)" in status.read_text()
    assert not os.path.exists(sandbox)
    assert (git(project, "for-each-ref"), git(project, "status", "--porcelain", "--ignored")) == (refs, "")

    (run_dir,) = (project / ".git/flakefix").iterdir()
    token = url.split("/")[-2]
    assert not any(token in file.read_text() for file in run_dir.iterdir() if file.is_file())
    if viewer:
        assert viewer.poll() is None
    page.goto((run_dir / "report.html").as_uri())
    expect(page.locator("#status")).to_have_text("Cancelled")
