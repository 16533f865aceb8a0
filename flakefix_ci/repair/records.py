"""Runs one job so that, however it ends, its run folder says how."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import partial
from typing import NoReturn

from flakefix_ci.domain.errors import FlakefixError, OutOfTime, UsageError, crash_report
from flakefix_ci.domain.findings import Outcome, Result, Spend
from flakefix_ci.journal import Event, Journal, read_events
from flakefix_ci.repair import salvage
from flakefix_ci.report import html
from flakefix_ci.report.document import Document, document
from flakefix_ci.report.markdown import compile_handoff, render
from flakefix_ci.secrets import keep_exact
from flakefix_ci.stopping import KillSwitch
from flakefix_ci.workspace import Repository

_SO_FAR = "flakefix_so_far"


@contextlib.contextmanager
def keeping(so_far: Result) -> Iterator[None]:
    """If the run is cancelled or crashes in the block, its result still holds what it had found."""
    try:
        yield
    except BaseException as error:
        vars(error).setdefault(_SO_FAR, so_far)  # an inner block knows more
        raise


def found_before(error: BaseException, test: str | None) -> Result:
    """What `keeping` kept."""
    so_far: Result = vars(error).get(_SO_FAR) or Result("cancelled", "", test)
    return so_far


def reraise(error: BaseException, _: Journal) -> NoReturn:
    """The work of a run whose only news is an error from outside it."""
    raise error


def recorded(
    work: Callable[[], Result],
    journal: Journal,
    repository: Repository,
    base: str,
    test: str | None,
    notes: tuple[str, ...] = (),
) -> Document:
    # The work is mostly waiting for other processes, and compiling templates is a tenth of a quick run.
    for compile_templates in (html.compile_run_report, compile_handoff):
        threading.Thread(target=compile_templates, daemon=True).start()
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
    stop: BaseException | None = None
    try:
        journal.emit("start", test=test or "", commit=base)
        result = work()
    except (KeyboardInterrupt, Exception) as error:
        stop, result = error, _cut_short(error, journal, test)
    cost = round(sum((each.cost_usd for each in spending), 0.0), 6)
    result = replace(result, notes=(*notes, *result.notes), cost_usd=cost, spending=tuple(spending))
    describe = partial(
        document,
        run_dir=journal.run_dir,
        commit=base,
        seconds=time.monotonic() - started,
        diff=lambda patch: repository.diff(base, patch),
    )
    try:
        found = describe(result)
    except Exception as error:
        stop, found = error, describe(replace(_cut_short(error, journal, test), branch=result.branch, url=result.url))
    _keep_patch(found, journal, finished=stop is None and result.outcome != "cancelled")
    journal.write("result.json", json.dumps(found))
    try:
        journal.write("handoff.md", render("handoff.md.j2", result=found))
    finally:
        journal.emit("result", result=found)
    if isinstance(stop, UsageError):
        raise stop
    return found


def _cut_short(error: BaseException, journal: Journal, test: str | None) -> Result:
    so_far = found_before(error, test)
    if isinstance(error, KeyboardInterrupt):
        return replace(so_far, outcome="cancelled", summary="Cancelled. Your branch, index and files are as they were.")
    if isinstance(error, FlakefixError):
        outcome: Outcome = "escalated" if isinstance(error, OutOfTime) else "infrastructure"
        return replace(so_far, outcome=outcome, summary=str(error))
    log = journal.write("crash.log", crash_report(error))
    summary = f"flakefix crashed: {type(error).__name__}: {error}\nIf you report this, attach the traceback: {log}"
    return replace(so_far, outcome="infrastructure", summary=summary)


def _keep_patch(found: Document, journal: Journal, *, finished: bool) -> None:
    """Store the proved patch; or, of a run that did not finish, the best so far, with all that it had tried."""
    if not (finished or any(each["proved"] for each in found["attempts"])):
        found["attempts"] = salvage.attempts(read_events(journal.run_dir)) or found["attempts"]
    best = salvage.best(found["attempts"])
    if not best or (finished and not best["proved"]):
        return
    name = "fix.patch" if best["proved"] else "unproved.patch"
    journal.write(name, best["diff"])
    if not finished:
        found["notes"].append(f"The best patch so far is {name}, in the run folder.")
