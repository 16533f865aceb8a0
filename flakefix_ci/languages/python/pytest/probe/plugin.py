"""The pytest plugin: takes over selection and order, imposes the condition, and reports each outcome.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib.util
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from . import bytecode, failures, observers, rivals, serve, system, teardown
from .boot import PLAN
from .channel import send
from .footprint import Footprint
from .swap import swap

_RETRY_PLUGINS = ("rerunfailures", "flaky", "pytest-retry")
_HELPERS = ("freezegun", "time_machine", "mock", "numpy", "pytest_asyncio")
# Options that would shuffle, distribute or cut short the run.
_OVERRIDES = {
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "looponfail": False,
    "randomly_reorganize": False,
    "random_order_enabled": False,
    "random_order_bucket": "none",
    "maxfail": 0,
    "lf": False,
    "failedfirst": False,
    "newfirst": False,
    "stepwise": False,
    "usepdb": False,
    "continue_on_collection_errors": True,
}

_getpid = os.getpid  # bound now, since a test may leave it patched


class Observer:
    """Reports each test's outcome, and leaves the run as the command has it."""

    def __init__(self) -> None:
        self.footprint = Footprint(lambda path: send("stray", path=path))
        self.outcome: dict[str, Any] = {}
        self.draws = observers.Draws()
        self.watching_uses = PLAN["watch"]["uses"]
        self.interrupts = teardown.Interrupts()

    def _draws(self) -> Any:
        return self.draws.watch() if self.watching_uses else contextlib.nullcontext()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        self._configure(config)
        yield
        send("finished", threads=threading.active_count() > 1)

    def _configure(self, config: Any) -> None:
        config.option.xmlpath = None  # it would overwrite the user's report
        config._inicache["cache_dir"] = os.path.join(PLAN["private"], "cache")

    def _loading(self, collector: Any) -> Any:
        file = failures.file_of(collector) if isinstance(collector, pytest.Module) else ""
        bystander = PLAN["explained"] and observers.project_path(file) not in PLAN["explained"]
        uncached = file and not bytecode.lend(Path(file))
        return bytecode.plain_assertions() if uncached and bystander else contextlib.nullcontext()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        if PLAN["collect"] and isinstance(collector, pytest.Module):
            send("loading", file=collector.nodeid)
        with self._loading(collector), self._draws():
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        if fixturedef.scope == "function":
            with self._draws():
                yield
        else:
            with self.interrupts.deferred(), self._wide_fixture(fixturedef, request):
                yield

    def _wide_fixture(self, fixturedef: Any, request: Any) -> Any:
        return self._draws()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        self.interrupts.raise_pending()
        with self._draws():
            yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None, Any, None]:
        with self.interrupts.deferred():
            yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        self.interrupts.raise_pending()
        self.outcome = {"status": "", "seconds": 0.0}
        send("start", test=item.nodeid, pid=_getpid())
        if (yield).excinfo is None:
            send("result", test=item.nodeid, **{**self.outcome, "status": self.outcome["status"] or "skipped"})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        self.outcome["seconds"] += abs(report.duration)
        # An exception is a failure even where a hook has rewritten the report to say otherwise.
        concealed = report.passed and call.excinfo is not None
        if (report.failed or concealed) and self.outcome["status"] != "failed":
            self.outcome.update(failures.describe(item, call.excinfo, report), status="failed")
        elif report.when == "call" and report.passed and not self.outcome["status"]:
            self.outcome["status"] = "passed"

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, exitstatus: int) -> Generator[None, Any, None]:
        if PLAN["watch"]["plain"]:
            send("done", threads=threading.active_count() > 1, status=int(exitstatus))
        with self.interrupts.deferred():
            yield


class Probe(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.collected: list[Any] = []
        self.state: Any = None

    def _configure(self, config: Any) -> None:
        super()._configure(config)
        self.parallel = getattr(config.option, "numprocesses", None) not in (None, 0, 1)
        for name, value in _OVERRIDES.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        if getattr(config.option, "randomly_seed", None) in ("default", "last"):
            config.option.randomly_seed = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        config = session.config
        plugins = [name for name in (*_RETRY_PLUGINS, "xdist", "randomly") if config.pluginmanager.hasplugin(name)]
        send("session", plugins=plugins, arguments=list(config.option.file_or_dir), parallel=self.parallel)
        for name in _RETRY_PLUGINS:
            if config.pluginmanager.hasplugin(name):
                config.pluginmanager.unregister(name=name)
        if self.watching_uses:
            from .clock import CLOCK

            CLOCK.readings = 0  # plugins read it as they load
        if PLAN["files"]:
            config.args = [os.path.join(PLAN["root"], file) for file in PLAN["files"]]
        if PLAN["condition"]["seed"] is not None:
            self._seed(config, PLAN["condition"]["seed"])

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            send("error", text=f"{report.nodeid}: {str(report.longrepr)[-2000:]}")

    def pytest_collection_finish(self, session: Any) -> None:
        self.collected = list(session.items)
        self.by_id = {item.nodeid: item for item in self.collected}
        if PLAN["collect"]:
            cases = [_case(item) for item in session.items]
            send("inventory", cases=cases, packages=[name for name in _HELPERS if importlib.util.find_spec(name)])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        if PLAN["requests"] and self.watching_uses:
            for request in serve.wait_for_one(PLAN["requests"], self.footprint):
                self._run(session, request)
        elif PLAN["requests"]:
            if not serve.is_forkable(self.footprint) or teardown.ends_with_own_hook(session.config):
                send("unforkable", threads=threading.active_count() > 1)
            else:
                session.config.option.tbstyle = "native"  # far quicker, and only fresh trials' tracebacks are shown
                serve.serve(PLAN["requests"], lambda request: self._run_as_fork(session, request))
        else:
            self._run(session, PLAN)
        return True

    def _run_as_fork(self, session: Any, request: dict[str, Any]) -> None:
        with teardown.as_a_fork(session):
            self._run(session, request)

    def _run(self, session: Any, request: dict[str, Any]) -> None:
        try:
            with self._rivals(session, request["condition"]["rivals"]):
                self._run_tests(session, request)
        finally:
            if self.state:
                self.state.undoing.redo()
        send("done", threads=threading.active_count() > 1)

    def _rivals(self, session: Any, tests: list[str]) -> Any:
        def run() -> None:
            with teardown.as_a_fork(session):
                for test in filter(self.by_id.__contains__, tests):
                    self._execute(self.by_id[test], None)

        return rivals.standing_by(run) if tests else contextlib.nullcontext()

    def _run_tests(self, session: Any, request: dict[str, Any]) -> None:
        condition, watch = request["condition"], request["watch"]
        by_id = self.by_id
        items = [by_id[test] for test in condition["order"] if test in by_id] if condition["order"] else self.collected
        session.items = items
        if watch["swap"]:
            swap(os.path.join(PLAN["root"], watch["swap"][0]), watch["swap"][1].encode("latin-1"))
        if items and (watch["state"] or watch["writers"] or watch["suspects"]):
            from .state import State

            self.state = State(items, self.footprint, watch["restore"], watch["writers"], watch["libraries"])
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
                    self._seed(session.config, condition["seed"] + runs[item.nodeid])
                system.before_test(condition, item.nodeid, runs[item.nodeid])
                runs[item.nodeid] += 1
                if watch["calls"]:
                    stack.enter_context(calls.watch(item.nodeid))
                # Naming the parent as what follows tears down the test's own fixtures and keeps the wider ones.
                self._execute(item, items[index].parent if following is item else following)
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
        if watch["lines"]:
            stack.enter_context(observers.watch_lines(send))
        if watch["overlap"]:
            from .overlap import Overlap

            stack.enter_context(Overlap(watch["test_files"]).watch(send))

    def _execute(self, item: Any, following: Any) -> None:
        names = dict(item.dtest.globs) if hasattr(item, "dtest") else None
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if names is not None:
            item.dtest.globs.update(names)  # doctest clears them, which alone would fail a second run

    @staticmethod
    def _seed(config: Any, seed: int) -> None:
        if hasattr(config.option, "randomly_seed"):
            config.option.randomly_seed = seed
        observers.seed_generators(seed)

    def _wide_fixture(self, fixturedef: Any, request: Any) -> Any:
        return self.state.wide_fixture(fixturedef, request) if self.state else self._draws()


def _impose_delays(condition: dict[str, Any]) -> None:
    if f"{__package__}.clock" in sys.modules:
        sys.modules[f"{__package__}.clock"].CLOCK.testing = True
    if condition["oversleep"] or condition["thread_lag"]:
        from .delays import DELAYS

        DELAYS.oversleep, DELAYS.thread_lag = condition["oversleep"], condition["thread_lag"]


def _case(item: Any) -> dict[str, Any]:
    names = []
    if isinstance(item, pytest.Function):
        classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
        names = [*classes, getattr(item, "originalname", None) or item.name]
    bases = getattr(getattr(item, "cls", None), "__mro__", ())
    return {
        "id": item.nodeid,
        "file": observers.project_path(failures.file_of(item)) or failures.file_of(item),
        "names": names,
        "unittest": any(base.__module__ == "unittest.case" for base in bases),
    }


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any, args: list[str]) -> Generator[None, Any, None]:
    # Searching pytest's own objects for garbage, at its start and its exit, is a quarter of a short trial.
    gc.freeze()
    gc.enable()
    plain = PLAN["watch"]["plain"]
    if early_config.pluginmanager.hasplugin("pytest_cov") and not plain:  # it is slow, and needs our tracer
        early_config.known_args_namespace.no_cov = True
        args.append("--no-cov")
    early_config.pluginmanager.register(Observer() if plain else Probe(), "flakefix-probe")
    yield


# A pytest that a test starts must not load the probe again.
os.environ["PYTEST_ADDOPTS"] = os.environ.get("PYTEST_ADDOPTS", "").replace(f"-p {__name__}", "").strip()
faulthandler.register(signal.SIGUSR2, file=os.dup(2))
if PLAN["condition"]["clock"]:
    from .clock import CLOCK

    CLOCK.hold()
