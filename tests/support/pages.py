"""The three pages at their fullest, from recorded values in place of real runs."""

from datetime import UTC, datetime

from flakefix_ci.domain.findings import Attempt, Check, Result
from flakefix_ci.domain.patches import Patch
from flakefix_ci.hosts.gitlab.ledger import Progress, Record
from flakefix_ci.hosts.gitlab.values import Item
from flakefix_ci.journal import plain
from flakefix_ci.nightly import summary
from flakefix_ci.nightly.flakes import find_flakes
from flakefix_ci.nightly.follow import Watch
from flakefix_ci.nightly.history import DAY, History, Run, Trouble
from flakefix_ci.nightly.ranking import Cause
from flakefix_ci.qa.findings import Finding
from flakefix_ci.qa.instructions import by_hand
from flakefix_ci.report import html
from tests.support import events

LONG = "test_" + "x" * 295
TEST = f"tests/test_receipts.py::{LONG}"
PROJECT = "https://gitlab.example.com/shop/api"
NOW = datetime(2030, 1, 31, 12, tzinfo=UTC).timestamp()


def race_run(journal, *, fixed, url=None):
    """A timing flake, whose first patch is rejected."""
    journal.emit("start", test=TEST, commit="0123456789abcdef")
    events.trials(journal, 3)
    events.start_agent(journal, 1, "investigator", "timing")
    events.finish_agent(journal, 1, "investigator", "timing", "It does not wait.", 0.25, 0.25)
    journal.emit("patch", title="Sleep longer", author="agents", diff=events.diff("sleep(9)"))
    journal.emit("verdict", title="Sleep longer", proof=None, objections=[Check("waits", "failed", "Only sleeps.")])
    journal.emit("excerpts", lines={"shop/receipts.py:16": [(15, "def _deliver(self):"), (16, "    self.sent")]})
    journal.write("handoff.md", "All the evidence")
    found = events.race(TEST, f"assert {LONG}")
    if fixed:
        journal.emit("patch", title="Join", author="agents", diff=events.diff("thread.join()"))
        journal.emit("verdict", title="Join", proof=events.PROOF, objections=[])
        attempts = (Attempt(Patch(title="Join"), (), events.PROOF),)
        result = Result("verified", "", TEST, found, attempts=attempts, branch="flakefix/join", url=url)
    else:
        journal.write("proposed.patch", events.diff("a sketch"))
        result = Result("escalated", "No patch passed.", TEST, found, notes=("A note.",))
    events.finish(journal, result)
    return journal.write("report.html", html.run_report(journal.run_dir))


def night(count):
    """Each flake fails once in the last 20 days and passes on a retry. All share their short name."""
    history = History()
    tests = [f"tests.test_module_{number}::{LONG}" for number in range(count)]
    for number, test in enumerate(tests):
        time, ran = NOW - number % 20 * DAY, history.roster([test])
        for attempt, troubles in enumerate(({test: Trouble("assert 0")}, {})):
            ending = (600.0 + 60 * (number % 7), not troubles, bool(troubles), "", ran, troubles)
            history.runs.append(Run(2 * number + attempt, number, f"job{number}", "a", "main", time, time, *ending))
    history.forget(0)
    causes = sorted((Cause([each]) for each in find_flakes(history)), key=lambda each: -each.cost)
    causes[1].state, causes[2].state, causes[3].state = "escalated", "relapsed", "proposed"
    watches = [_watch(1, 9, clean=60), _watch(2, 8, clean=3), _watch(3, 1, clean=2)]
    found = summary.night(history, causes, watches, PROJECT, NOW)
    return found | {"project": "shop/api", "days": 30, "notes": [], "url": f"{PROJECT}/-/issues/1"}


def _watch(iid, days_ago, clean):
    merged = datetime.fromtimestamp(NOW - days_ago * DAY, UTC)
    item = Item("merge_requests", iid, "Fix", "", "merged", f"{PROJECT}/-/merge_requests/{iid}", merged=merged)
    return Watch(Record(item, Progress((TEST,))), clean, 59, {}, 12.0)


def qa_report(command):
    finding = plain(Finding(LONG, f"/{LONG}", "total", LONG, "major", "17.25", LONG, (), confirmed=True))
    finding |= {"key": "a1", "seen": 2, "attempts": 2, "issue": f"{PROJECT}/-/issues/2", "command": command}
    finding["instructions"] = steps = ["Open /", f"Check {LONG}"]
    attempt = {"verdict": "failed", "calls": 4, "summary": LONG, "unfinished": "", "withdrawn": [], "refused": []}
    flow = {"id": LONG, "title": LONG, "priority": "high", "verdict": "failed", "test": None}
    flow["goals"] = [{"id": LONG, "text": LONG, "status": status} for status in ("held", "failed", "unchecked")]
    flow["attempts"] = [attempt | {"instructions": steps}]
    screen = {"route": f"/{LONG}", "screenshot": "", "scores": {"layout": 4}, "remarks": [], "contrast": []}
    report = {"verdict": "failed", "url": "http://127.0.0.1:8000", "commit": "0" * 40, "cost_usd": 0.1}
    report |= {"gaps": [], "notes": [LONG], "waiting": [], "findings": [finding], "flows": [flow]}
    report["screens"] = [screen | {"undecided": 0}]
    return html.render("qa.html.j2", qa=report, images={}, by_hand=by_hand)
