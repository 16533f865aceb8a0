"""The run page, the nightly page and the QA report as a reader meets them, on a phone and on a desktop."""

import json
import os
import pty
import re
from datetime import UTC, datetime

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from flakefix_ci.dashboard import Server
from flakefix_ci.domain.findings import Result
from flakefix_ci.journal import Journal, read_events
from flakefix_ci.report import html
from flakefix_ci.resources import resource
from tests.support import events, pages
from tests.support.projects import make_project

PHONE, DESKTOP = 360, 1280


@pytest.fixture(params=[PHONE, DESKTOP])
def width(request, page):
    """The phone is in dark mode, so that each palette is checked."""
    page.set_viewport_size({"width": request.param, "height": 800})
    page.emulate_media(color_scheme="dark" if request.param == PHONE else "light")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    return request.param


def assert_readable(page, width):
    assert page.evaluate("document.documentElement.scrollWidth") == width
    violations = Axe().run(page, options={"resultTypes": ["violations"]}).response["violations"]
    serious = (each for each in violations if each["impact"] in ("serious", "critical"))
    assert [(each["id"], each["nodes"][0]["html"][:200]) for each in serious] == []


def copied(page, part):
    button = page.locator(f"{part} .command button").last
    button.click()
    expect(button).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def boxes(page, selector):
    return page.locator(selector).evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")


def test_a_fixed_race_is_drawn_in_lanes_and_its_branch_is_explained(page, width, journal):
    page.goto(pages.race_run(journal, fixed=True).as_uri())

    started = datetime.fromisoformat(read_events(journal.run_dir)[0]["time"]).astimezone(UTC)
    expect(page.locator("#head time")).to_have_text(f"{started:%Y-%m-%d %H:%M} UTC")
    expect(page.locator("#head")).to_contain_text("the fix is on flakefix/join")
    expect(page.locator("#next")).to_contain_text("yours is unchanged")
    assert copied(page, "#next") == "git merge flakefix/join"
    assert copied(page, "#cause") == events.race(pages.TEST).reproduction.replay

    passing, failing = boxes(page, ".lanes")
    assert passing["bottom"] <= failing["top"]
    across, size, along = ("x", "width", "y") if width == PHONE else ("y", "height", "x")
    test, thread = (round(box[across] + box[size] / 2) for box in boxes(page, ".failing .actors div"))
    drawn = boxes(page, ".failing .event")
    assert [box[across] + box[size] / 2 for box in drawn] == pytest.approx([thread, test, test, thread], abs=2)
    assert test < thread and [box[along] for box in drawn] == sorted({box[along] for box in drawn})
    expect(page.locator(".failing .event.warn")).to_contain_text("Paused before this")
    expect(page.locator(".failing .event.bad")).to_contain_text(re.compile("assert test_x.*Fails", re.DOTALL))
    assert [page.locator(f"{run} .held").count() for run in (".passing", ".failing")] == [0, 2]

    page.click(".failing .event.bad")
    expect(page.locator(".excerpt:visible .meant")).to_contain_text("10  assert test_x")
    page.click(".failing .event.warn")
    expect(page.locator(".excerpt:visible span")).to_have_text(["15  def _deliver(self):", "16      self.sent"])
    assert_readable(page, width)


def test_after_a_run_in_gitlab_each_event_links_to_its_line_there(page, journal):
    page.goto(pages.race_run(journal, fixed=True, url=f"{pages.PROJECT}/-/merge_requests/3").as_uri())
    line = f"{pages.PROJECT}/-/blob/0123456789abcdef/shop/receipts.py#L16"
    expect(page.locator(".failing .event.warn")).to_have_attribute("href", line)
    expect(page.locator("#next .command")).to_have_count(0)


def test_a_run_that_fixed_nothing_says_so_and_gives_the_next_step(page, width, journal, server):
    pages.race_run(journal, fixed=False)
    page.goto(server.url)
    expect(page.locator("#change h2")).to_have_text("No fix")
    expect(page.locator("#change summary")).to_contain_text("rejected Sleep longer")
    expect(page.locator("#change .diff")).to_be_hidden()
    assert copied(page, "#next") == f"flakefix prove {pages.TEST}"
    page.click("#change summary")
    assert_readable(page, width)
    for name, text in (("handoff.md", "All the evidence"), ("proposed.patch", "+a sketch")):
        page.goto(server.url)
        page.get_by_role("link", name=name).click()
        expect(page.locator("body")).to_contain_text(text)


@pytest.mark.parametrize("phase", ["propose", "prove"])
def test_a_kill_that_comes_too_late_is_explained(page, width, journal, server, phase):
    journal.emit("phase", name=phase)
    page.goto(server.url)
    page.click("#kill")
    if phase == "prove":  # it is accepted, and the run gets to its end first
        expect(page.locator("#status")).to_have_text("Stopping")
        events.finish(journal, Result("verified", "Done."))
    expect(page.locator(".note:visible")).to_contain_text("Kill came too late")


def test_a_mistyped_name_is_on_the_page(page, launch, tmp_path):
    project = make_project(tmp_path / "project", {"test_it.py": "def test_total(): pass"})
    ours, theirs = pty.openpty()
    run = launch(project, "fix", "test_totl", "--no-agents", "--dashboard", "--", "pytest", stdin=theirs, stdout=theirs)
    page.goto(run.stderr.readline().split()[-1])
    expect(page.locator("#status")).to_have_text("Could not start")
    assert any("until Ctrl-C" in line for line in run.stderr)
    for width in (PHONE, DESKTOP):
        page.set_viewport_size({"width": width, "height": 800})
        page.reload()
        expect(page.locator("#head .lead")).to_contain_text("test_it.py::test_total")
        expect(page.locator("#notice")).to_be_hidden()
    run.terminate()
    assert run.wait(60) == 2
    os.close(ours)
    os.close(theirs)


def test_the_nightly_page_of_500_flakes(page, width, tmp_path):
    night = pages.night(500)
    page.goto(Journal(tmp_path).write("report.html", html.render("nightly.html.j2", night=night)).as_uri())

    costs, names = boxes(page, ".flake .cost"), page.locator(".flake .name").all_inner_texts()
    assert len(costs) == len(set(names)) == 100 and all(name.endswith(pages.LONG) for name in names)
    assert all(box["width"] > 100 and box["right"] <= width for box in costs)
    expect(page.locator(".flake .cost").last).to_contain_text("15 min wasted, 1 blocked")
    unlisted = sum(sorted(10 + number % 7 for number in range(500))[:400])
    expect(page.locator("#unlisted")).to_contain_text(f"400 more are not listed. Together they wasted {unlisted:,}")

    expect(page.locator(".weeks td:nth-child(2)")).to_have_text(["150", "175", "175"])
    last_week = sum(10 + number % 7 for number in range(500) if number % 20 < 7)
    expect(page.locator(".weeks td:nth-child(3)").last).to_have_text(f"{last_week:,}")
    expect(page.locator(".weeks td:nth-child(4)")).to_have_text(["none merged", "1 of 2", "0 of 1"])
    expect(page.locator(".weeks td").first).to_contain_text("only 6 days")

    schema = json.loads(resource("schemas", "nightly.schema.json").read_text())
    states = schema["properties"]["flakes"]["items"]["properties"]["state"]["enum"]
    assert sorted(page.locator("#states .pill").all_inner_texts()) == sorted(states)
    page.click("#flake-2 .pill")
    expect(page.locator(":target")).to_contain_text(re.compile("escalated.*What to do: Give the issue"))
    expect(page.locator(":target")).to_be_in_viewport()
    page.locator(".flake:nth-child(n+6)").evaluate_all("all => all.forEach(each => each.remove())")  # axe is slow
    assert_readable(page, width)


def test_the_qa_report(page, width, tmp_path):
    command = """flakefix qa replay - <<'END'\n{"version": 1, "claim": "<b>&amp;"}\nEND"""
    stored = Journal(tmp_path).write("report.html", pages.qa_report(command))
    with Server(stored.read_text()) as server:
        page.goto(server.url if width == PHONE else stored.as_uri())
        assert copied(page, ".finding") == command
        assert_readable(page, width)
