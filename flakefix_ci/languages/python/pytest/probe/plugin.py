"""The pytest plugin: takes over selection and order, imposes the condition, and reports each outcome.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
import gc
import os
import re
import threading
from collections.abc import Generator
from pathlib import Path
from time import perf_counter
from typing import Any

import pytest

from . import bytecode, failures, observers, preload, teardown
from .boot import PLAN, UNCLAIMED
from .channel import send
from .trials import Onlooker, Trials, claim

_RETRY_PLUGINS = ("rerunfailures", "flaky", "pytest-retry")
_SLOW_FIXTURE = 0.1
_WORKER = "_FLAKEFIX_WORKER"
_IN_ONE_PROCESS = {"numprocesses": 0, "dist": "no", "distload": False}
# Options that would shuffle or cut short the run.
_OVERRIDES = {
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


class Observer(Onlooker):
    """Leaves the run as the command has it."""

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
            started = perf_counter()
            with self.interrupts.deferred(), self._wide_fixture(fixturedef, request):
                yield
            if fixturedef.scope == "session" and perf_counter() - started > _SLOW_FIXTURE:
                self.slow_fixtures.append(preload.name_of(fixturedef))
                send("slow", fixtures=self.slow_fixtures)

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
        self._start(item)
        if (yield).excinfo is None:
            self._end(item)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        self.outcome["seconds"] += abs(report.duration)
        # An exception is a failure even where a hook has rewritten the report to say otherwise.
        concealed = report.passed and call.excinfo is not None
        if (report.failed or concealed) and self.outcome["status"] != "failed":
            crash = getattr(report.longrepr, "reprcrash", None)
            raised = call.excinfo and (call.excinfo.value, call.excinfo.tb)
            self.outcome.update(failures.describe(item, raised, str(report.longrepr), crash and crash.message))
        elif report.when == "call" and report.passed and not self.outcome["status"]:
            self.outcome["status"] = "passed"

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, exitstatus: int) -> Generator[None, Any, None]:
        if PLAN["watch"]["plain"]:
            self._report_needs()
            send("done", threads=threading.active_count() > 1, status=int(exitstatus))
        with self.interrupts.deferred():
            yield


def _override(config: Any, options: dict[str, Any]) -> None:
    for name, value in options.items():
        if hasattr(config.option, name):
            setattr(config.option, name, value)
    if getattr(config.option, "randomly_seed", None) in ("default", "last"):
        config.option.randomly_seed = 0


def _stop_retries(config: Any) -> None:
    for name in filter(config.pluginmanager.hasplugin, _RETRY_PLUGINS):
        config.pluginmanager.unregister(name=name)


class Controller(Observer):
    """Lets xdist share out the tests. Each of its workers takes up the trial."""

    def _configure(self, config: Any) -> None:
        super()._configure(config)
        _override(config, _OVERRIDES)
        os.environ.update({_WORKER: "1", "PYTEST_ADDOPTS": f"{UNCLAIMED} {os.environ['PYTEST_ADDOPTS']}"})

    def pytest_unconfigure(self) -> None:
        send("done")


class Worker(Observer):
    def _configure(self, config: Any) -> None:
        super()._configure(config)
        _override(config, _OVERRIDES)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        _stop_retries(session.config)

    def _announce(self, item: Any) -> None:
        """Its start would come between another worker's start and result."""

    def _id_of(self, item: Any) -> str:
        """Without the group that older versions of xdist add."""
        return re.sub(r"@[^\]:]*$", "", item.nodeid)

    def pytest_unconfigure(self) -> None:
        if self._shares():
            self._report_needs()


class Probe(Observer, Trials):
    def _configure(self, config: Any) -> None:
        super()._configure(config)
        self.parallel = getattr(config.option, "numprocesses", None) not in (None, 0, 1)
        _override(config, {**_IN_ONE_PROCESS, **_OVERRIDES})

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        self.session, config = session, session.config
        plugins = [name for name in (*_RETRY_PLUGINS, "xdist", "randomly") if config.pluginmanager.hasplugin(name)]
        send("session", plugins=plugins, arguments=list(config.option.file_or_dir), parallel=self.parallel)
        _stop_retries(config)
        if PLAN["files"]:
            config.args = [os.path.join(PLAN["root"], file) for file in PLAN["files"]]
        self._before_loading()

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            send("error", text=f"{report.nodeid}: {str(report.longrepr)[-2000:]}")

    def pytest_collection_finish(self, session: Any) -> None:
        if PLAN["collect"]:
            send("fixtures", groups=preload.groups(session.items))
        self._found(list(session.items), _names)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool:
        if PLAN["preload"]:
            self.inherited = preload.set_up(self.by_id[PLAN["preload"]["test"]], PLAN["preload"]["fixtures"])
        self._follow_plan()
        return True

    def _prepare_forks(self) -> bool:
        self.session.config.option.tbstyle = "native"  # far quicker, and only fresh trials' tracebacks are shown
        return not teardown.ends_with_own_hook(self.session.config)

    def _tear_down(self) -> None:
        teardown.tear_down_fixtures(self.session)

    def _arrange(self, items: list[Any]) -> list[Any]:
        self.session.items = items
        preload.disown(self.inherited)
        return items

    def _execute(self, item: Any, following: Any) -> None:
        names = dict(item.dtest.globs) if hasattr(item, "dtest") else None
        # Naming the parent as what follows tears down the test's own fixtures and keeps the wider ones.
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=item.parent if following is item else following)
        if names is not None:
            item.dtest.globs.update(names)  # doctest clears them, which alone would fail a second run

    def _seed(self, seed: int) -> None:
        if hasattr(self.session.config.option, "randomly_seed"):
            self.session.config.option.randomly_seed = seed
        super()._seed(seed)


def _names(item: Any) -> list[str]:
    if not isinstance(item, pytest.Function):
        return []
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return [*classes, getattr(item, "originalname", None) or item.name]


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any, args: list[str]) -> Generator[None, Any, None]:
    # Searching pytest's own objects for garbage, at its start and its exit, is a quarter of a short trial.
    gc.freeze()
    gc.enable()
    plain = PLAN["watch"]["plain"]
    if early_config.pluginmanager.hasplugin("pytest_cov") and not plain:  # it is slow, and needs our tracer
        early_config.known_args_namespace.no_cov = True
        args.append("--no-cov")
    role: type[Observer] = Observer if plain else Probe
    if PLAN["watch"]["spread"]:
        role = Worker if _WORKER in os.environ else Controller
    early_config.pluginmanager.register(role(), "flakefix-probe")
    yield


claim()
