"""The runs that a dashboard shows, and the news of them that a page has not seen."""

import threading
import time
from pathlib import Path
from typing import Any

from flakefix_ci import stopping
from flakefix_ci.journal import Tail
from flakefix_ci.report import html
from flakefix_ci.report.view import RunView

_PACE = 0.25
"""Seconds between looks at the journal. A burst of events becomes one update."""
_LONGEST_WAIT = 20.0
_TOO_LATE = "Kill came too late: the run had begun its last step, which is done whole or not at all."


class _Run:
    def __init__(self, run_dir: Path | None) -> None:
        self.run_dir, self.view = run_dir, RunView()
        self._tail = Tail(run_dir) if run_dir else None
        self.asked_to_stop = False

    def catch_up(self, more_to_come: bool) -> html.State:
        if not (self.run_dir and self._tail):
            return "preparing" if more_to_come else "over"
        # Asked first, so that a run which ends in between is seen with its result.
        running = stopping.is_running(self.run_dir)
        self.view.add(self._tail.read())
        if self.view.outcome:
            self.view.find_files(self.run_dir)
            if self.asked_to_stop and self.view.outcome != "cancelled" and _TOO_LATE not in self.view.notes:
                self.view.notes.append(_TOO_LATE)
            return "over"
        if running:
            return "stopping" if stopping.is_stopping(self.run_dir) else "running"
        return "preparing" if more_to_come else "over"


class Board:
    """One command may work on several tests in turn. A page shows the latest run, unless it asks for another."""

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self._lock = threading.RLock()
        self._more_to_come = True
        self._watched = False
        self._end_seen = threading.Event()
        self.killed = False

    def follow(self, run_dir: Path) -> None:
        run = _Run(run_dir)
        run.catch_up(True)  # a journal that cannot be read is an error now, not in the browser
        with self._lock:
            self._runs.append(run)

    def complete(self) -> None:
        """No further run will be followed."""
        self._more_to_come = False

    def refuse(self, test: str, why: str) -> None:
        """The command ends with an error, in place of its next run."""
        run = _Run(None)
        run.view = RunView(test=test, outcome="not-started", summary=why)
        with self._lock:
            self._runs.append(run)
            self.complete()

    def let_pages_finish(self, seconds: float) -> None:
        """If a page has been open, give it that long to fetch the end."""
        if self._watched and self._end_seen.wait(seconds):
            time.sleep(2 * _PACE)  # for other tabs, and for the answer to be written

    def page(self, wanted: int | None) -> str:
        with self._lock:
            view, live = self._look(wanted)
            return html.render(
                "run.html.j2", run=view, panels=self._panels(view, live), log=html.log(view.log), live=live
            )

    def news(self, wanted: int | None, run: int, lines: int, state: str) -> dict[str, Any]:
        """Wait for a change from what the page has: so many log lines of that run, in that state."""
        self._watched = True
        deadline = time.monotonic() + _LONGEST_WAIT
        while True:
            time.sleep(_PACE)
            with self._lock:
                view, live = self._look(wanted)
                changed = (live["run"], live["lines"], live["state"]) != (run, lines, state)
                if changed or live["ended"] or time.monotonic() > deadline:
                    unseen = view.log[lines if live["run"] == run else 0 :]
                    if live["ended"]:
                        self._end_seen.set()
                    return {"live": live, "panels": self._panels(view, live), "log": html.log(unseen)}

    def file(self, wanted: int | None, name: str) -> str | None:
        """One of those that the run's page links to."""
        with self._lock:
            view, live = self._look(wanted)
            run_dir = self._runs[live["run"]].run_dir if name in view.files else None
        return (run_dir / name).read_text(encoding="utf-8", errors="replace") if run_dir else None

    def kill(self, index: int) -> str | None:
        """Ask the run to stop. Gives the reason if it will not."""
        with self._lock:
            run = self._runs[index]
            if run.catch_up(False) == "over" or not run.run_dir:
                return "Kill came too late: the run had ended."
            if run.view.phase == "propose":
                return _TOO_LATE
            if not stopping.request_stop(run.run_dir):
                return "It has just ended, or it is another user's."
            self.killed = run.asked_to_stop = True
        return None

    def _look(self, wanted: int | None) -> tuple[RunView, dict[str, Any]]:
        runs, more_to_come = self._runs or [_Run(None)], self._more_to_come
        states = [run.catch_up(more_to_come and run is runs[-1]) for run in runs]
        index = len(runs) - 1 if wanted is None else wanted
        view, ended = runs[index].view, not more_to_come and states[-1] == "over"
        return view, {"run": index, "lines": len(view.log), "state": states[index], "ended": ended}

    def _panels(self, view: RunView, live: dict[str, Any]) -> dict[str, str]:
        view.query = f"?run={live['run']}"
        return {**html.panels(view, live["state"]), "runs": html.run_links([r.view for r in self._runs], live["run"])}
