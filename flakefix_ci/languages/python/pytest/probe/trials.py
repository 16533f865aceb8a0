"""What a trial is in any framework: its order, its condition and what it watches."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib.util
import os
import resource
import signal
import sys
import threading
from collections import Counter
from typing import Any

from . import databases, failures, observers, rivals, serve, system, teardown
from .boot import PLAN, UNCLAIMED
from .channel import send
from .footprint import Footprint
from .swap import swap

_HELPERS = ("freezegun", "time_machine", "mock", "numpy", "pytest_asyncio")

_getpid = os.getpid  # bound now, since a test may leave it patched


def claim() -> None:
    """The trial is this process's. A runner that a test starts must not take it up again."""
    os.environ["PYTEST_ADDOPTS"] = os.environ.get("PYTEST_ADDOPTS", "").replace(UNCLAIMED, "").strip()
    faulthandler.register(signal.SIGUSR2, file=os.dup(2))
    if PLAN["condition"]["clock"]:
        from .clock import CLOCK

        CLOCK.hold()


class Onlooker:
    """Reports each test's outcome."""

    def __init__(self) -> None:
        self.footprint = Footprint(lambda path: send("stray", path=path))
        self.outcome: dict[str, Any] = {}
        self.draws = observers.Draws()
        self.watching_uses = PLAN["watch"]["uses"]
        self.interrupts = teardown.Interrupts()
        self.slow_fixtures: list[str] = []

    def _report_needs(self) -> None:
        memory = 1024 * sum(
            resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )
        send("needs", cpu=sum(os.times()[:4]), memory=memory, shared=self._shares())

    def _shares(self) -> bool:
        footprint = self.footprint
        return bool(footprint.ports or footprint.strays or footprint.calls_out) or observers.has_driver()

    def _draws(self) -> Any:
        return self.draws.watch() if self.watching_uses else contextlib.nullcontext()

    def _start(self, item: Any) -> None:
        self.interrupts.raise_pending()
        self.outcome = {"status": "", "seconds": 0.0}
        self._announce(item)

    def _announce(self, item: Any) -> None:
        send("start", test=item.nodeid, pid=_getpid())

    def _id_of(self, item: Any) -> str:
        return str(item.nodeid)

    def _end(self, item: Any) -> None:
        send("result", test=self._id_of(item), **{**self.outcome, "status": self.outcome["status"] or "skipped"})

    def _wide_fixture(self, fixturedef: Any, request: Any) -> Any:
        return self._draws()


class Trials(Onlooker):
    """Takes over selection and order. Its items are pytest's, or shaped like them."""

    def __init__(self) -> None:
        super().__init__()
        self.collected: list[Any] = []
        self.by_id: dict[str, Any] = {}
        self.state: Any = None
        self.inherited: list[Any] = []
        """The fixtures that were set up before the fork."""

    def _execute(self, item: Any, following: Any) -> None:
        """Run one test, and tear down the fixtures that the following one does not share."""
        raise NotImplementedError

    def _tear_down(self) -> None:
        """End every fixture that is still set up."""
        raise NotImplementedError

    def _prepare_forks(self) -> bool:
        """Whether the framework allows them."""
        raise NotImplementedError

    def _arrange(self, items: list[Any]) -> list[Any]:
        return items

    def _seed(self, seed: int) -> None:
        observers.seed_generators(seed)

    def _before_loading(self) -> None:
        if self.watching_uses:
            from .clock import CLOCK

            CLOCK.readings = 0  # plugins read it as they load
        if PLAN["condition"]["seed"] is not None:
            self._seed(PLAN["condition"]["seed"])

    def _found(self, items: list[Any], names_of: Any) -> None:
        self.collected = items
        self.by_id = {item.nodeid: item for item in items}
        if PLAN["collect"]:
            cases = [_case(item, names_of(item)) for item in items]
            send("inventory", cases=cases, packages=[name for name in _HELPERS if importlib.util.find_spec(name)])

    def _follow_plan(self) -> None:
        if PLAN["requests"] and self.watching_uses:
            for request in serve.wait_for_one(PLAN["requests"], self.footprint):
                self._run(request)
        elif not PLAN["requests"]:
            self._run(PLAN)
        elif serve.is_forkable(self.footprint) and self._prepare_forks():
            with databases.set_aside():
                serve.serve(PLAN["requests"], self._run_as_fork)
        else:
            send("unforkable", threads=threading.active_count() > 1)

    def _run_as_fork(self, request: dict[str, Any]) -> None:
        databases.put_back()
        with teardown.as_a_fork(self._tear_down):
            self._run(request)

    def _run(self, request: dict[str, Any]) -> None:
        try:
            with self._rivals(request["condition"]["rivals"]):
                self._run_tests(request)
        finally:
            if self.state:
                self.state.undoing.redo()
        self._report_needs()
        send("done", threads=threading.active_count() > 1)

    def _rivals(self, tests: list[str]) -> Any:
        def run() -> None:
            with teardown.as_a_fork(self._tear_down):
                for test in filter(self.by_id.__contains__, tests):
                    self._execute(self.by_id[test], None)

        return rivals.standing_by(run) if tests else contextlib.nullcontext()

    def _run_tests(self, request: dict[str, Any]) -> None:
        condition, watch = request["condition"], request["watch"]
        by_id = self.by_id
        items = [by_id[test] for test in condition["order"] if test in by_id] if condition["order"] else self.collected
        items = self._arrange(items)
        if watch["swap"]:
            swap(os.path.join(PLAN["root"], watch["swap"][0]), watch["swap"][1].encode("latin-1"))
        if items and (watch["state"] or watch["writers"] or watch["suspects"]):
            from .state import State

            self.state = State(items, self.footprint, watch["restore"], watch["writers"], watch["libraries"])
            self.state.inherit(self.inherited)
        if items and watch["calls"]:
            from .calls import Calls

            calls = Calls(send, self.state, watch["test_files"])
        _impose_delays(condition)
        system.impose(condition)
        if hasattr(sys, "_ffx"):
            sys._ffx.start_over()
        runs: Counter[str] = Counter()
        for index, item in enumerate(items):
            following = items[index + 1] if index + 1 < len(items) else None
            with contextlib.ExitStack() as stack:
                if following is None:
                    self._prepare_last(stack, condition, watch)
                if condition["seed"] is not None:
                    self._seed(condition["seed"] + runs[item.nodeid])
                system.before_test(condition, item.nodeid, runs[item.nodeid])
                runs[item.nodeid] += 1
                if watch["calls"]:
                    stack.enter_context(calls.watch(item.nodeid))
                self._execute(item, following)
            if (watch["writers"] and self.state.undo_watched()) or (watch["suspects"] and self.state.accept_changes()):
                send("writer", test=item.nodeid)

    def _prepare_last(self, stack: contextlib.ExitStack, condition: dict[str, Any], watch: dict[str, Any]) -> None:
        if watch["state"]:
            send("leaks", leaks=self.state.undo_chosen())
        self.footprint.occupy(condition["busy_ports"], condition["busy_paths"])
        if condition["cpu_load"]:
            from .delays import cpu_load

            stack.enter_context(cpu_load())
        if watch["uses"]:
            stack.enter_context(observers.watch_uses(send, self.footprint, self.draws))
        elif watch["lines"] and PLAN["requests"]:
            stack.enter_context(observers.watch_threads(send))
        if watch["lines"]:
            stack.enter_context(observers.watch_lines(send))
        if watch["overlap"]:
            from .overlap import Overlap

            stack.enter_context(Overlap(watch["test_files"]).watch(send))

    def _wide_fixture(self, fixturedef: Any, request: Any) -> Any:
        return self.state.wide_fixture(fixturedef, request) if self.state else self._draws()


def _impose_delays(condition: dict[str, Any]) -> None:
    if f"{__package__}.clock" in sys.modules:
        sys.modules[f"{__package__}.clock"].CLOCK.testing = True
    if condition["oversleep"] or condition["thread_lag"]:
        from .delays import DELAYS

        DELAYS.oversleep, DELAYS.thread_lag = condition["oversleep"], condition["thread_lag"]


def _case(item: Any, names: list[str]) -> dict[str, Any]:
    bases = getattr(getattr(item, "cls", None), "__mro__", ())
    return {
        "id": item.nodeid,
        "file": observers.project_path(failures.file_of(item)) or failures.file_of(item),
        "names": names,
        "unittest": any(base.__module__ == "unittest.case" for base in bases),
    }
