"""Runs one job so that, however it ends, its run folder says how."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import fields, replace

from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.domain.findings import Result, Spend
from flakefix_ci.journal import Event, Journal
from flakefix_ci.report import html
from flakefix_ci.report.document import Document, document
from flakefix_ci.report.markdown import render
from flakefix_ci.secrets import keep_exact
from flakefix_ci.stopping import KillSwitch
from flakefix_ci.workspace import Repository


class _Interrupted(KeyboardInterrupt):
    def __init__(self, so_far: Result) -> None:
        self.so_far = so_far


@contextlib.contextmanager
def keeping(so_far: Result) -> Iterator[None]:
    """If the run is cancelled in the block, its result still holds what it had found."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        raise _Interrupted(so_far) from interrupt


def recorded(
    work: Callable[[], Result],
    journal: Journal,
    repository: Repository,
    base: str,
    test: str | None,
    notes: tuple[str, ...] = (),
) -> Document:
    # The work is mostly waiting for other processes, and compiling templates is a tenth of a quick run.
    threading.Thread(target=html.compile_run_report, daemon=True).start()
    with KillSwitch(journal.run_dir) as switch:
        try:
            return _record(_killable(switch, journal)(work), journal, repository, base, test, notes)
        finally:
            journal.write("report.html", html.run_report(journal.run_dir))


@contextlib.contextmanager
def _killable(switch: KillSwitch, journal: Journal) -> Iterator[None]:
    def on_event(event: Event) -> None:
        # A proposal is made whole or not at all.
        if event["event"] == "phase" and event["name"] == "propose":
            switch.armed = False

    journal.subscribe(on_event)
    switch.armed = True
    try:
        yield
    finally:
        switch.armed = False


def watch_spending(journal: Journal) -> list[Spend]:
    """A list that grows as each agent finishes."""
    spending: list[Spend] = []

    def on_event(event: Event) -> None:
        if event["event"] == "agent-finished":
            spending.append(Spend(*(event[each.name] for each in fields(Spend))))

    journal.subscribe(on_event)
    return spending


def _record(
    work: Callable[[], Result],
    journal: Journal,
    repository: Repository,
    base: str,
    test: str | None,
    notes: tuple[str, ...],
) -> Document:
    started = time.monotonic()
    spending = watch_spending(journal)  # money is spent however the run ends
    keep_exact([test or ""])
    journal.emit("start", test=test or "", commit=base)
    try:
        result = work()
    except KeyboardInterrupt as interrupt:
        so_far = interrupt.so_far if isinstance(interrupt, _Interrupted) else Result("cancelled", "", test)
        result = replace(
            so_far, outcome="cancelled", summary="Cancelled. Your branch, index and files are as they were."
        )
    except InfrastructureError as error:
        result = Result("infrastructure", str(error), test)
    cost = round(sum((each.cost_usd for each in spending), 0.0), 6)
    result = replace(result, notes=(*notes, *result.notes), cost_usd=cost, spending=tuple(spending))
    found = document(
        result,
        run_dir=journal.run_dir,
        commit=base,
        seconds=time.monotonic() - started,
        diff=lambda patch: repository.diff(base, patch),
    )
    if found["proof"]:
        journal.write("fix.patch", found["attempts"][-1]["diff"])
    journal.write("result.json", json.dumps(found))
    journal.write("handoff.md", render("handoff.md.j2", result=found))
    journal.emit("result", result=found)
    return found
