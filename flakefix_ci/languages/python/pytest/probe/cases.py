"""Runs unittest's test cases one at a time, with the set-up of their classes and modules as wide fixtures."""

from __future__ import annotations

import contextlib
import copy
import gc
import sys
import time
import traceback
import unittest
from collections.abc import Iterator
from typing import Any, Callable

from . import databases, failures
from .boot import PLAN
from .channel import send
from .observers import project_path
from .trials import Trials, claim

_clock = time.perf_counter  # bound now, since a test may patch it


class Item:
    """A test case, with as much of a pytest item as the probe reads."""

    fixturenames = ("setUpModule", "setUpClass")

    def __init__(self, case: Any) -> None:
        self.case, self.cls, self.nodeid = case, type(case), case.id()
        doctest = getattr(case, "_dt_test", None)
        self.path = getattr(doctest, "filename", None) or getattr(sys.modules.get(self.cls.__module__), "__file__", "")
        is_method = self.nodeid.endswith(f"{self.cls.__qualname__}.{case._testMethodName}")
        self.names = [*self.cls.__qualname__.split("."), case._testMethodName] if is_method else []

    def listchain(self) -> list[Any]:
        return [self.cls.__module__, self.cls]


class Fixture:
    """The set-up of one class or module, shaped like both pytest's definition of a fixture and a request for it."""

    cached_result = ()

    def __init__(self, name: str, node: Any, owner: Any) -> None:
        self.argname, self.node, self.func = name, node, getattr(owner, name, None)
        self.finalizers: list[Callable[[], None]] = []
        self.failure: dict[str, Any] = {}

    def execute(self) -> None:
        """Called for each test that uses it."""

    def addfinalizer(self, finalizer: Callable[[], None]) -> None:
        self.finalizers.append(finalizer)


class Result(unittest.TestResult):
    """Keeps what happened in the trial's outcome. A failure of a class's or module's set-up is the test's."""

    def __init__(self, trials: Cases) -> None:
        super().__init__()
        self._trials = trials

    def addSuccess(self, test: Any) -> None:
        self._trials.outcome["status"] = self._trials.outcome["status"] or "passed"

    def addError(self, test: Any, error: Any) -> None:
        if self._trials.outcome["status"] != "failed":
            _, value, trace = error
            details = self._exc_info_to_string(error, self._trials.item.case)  # type: ignore[attr-defined]
            message = traceback.format_exception_only(type(value), value)[-1].strip()
            self._trials.outcome.update(failures.describe(self._trials.item, (value, trace), details, message))

    def addFailure(self, test: Any, error: Any) -> None:
        self.addError(test, error)

    def addSubTest(self, test: Any, subtest: Any, error: Any) -> None:
        if error:
            self.addError(test, error)

    def addUnexpectedSuccess(self, test: Any) -> None:
        self._trials.outcome.update(failures.describe(self._trials.item, None, "Unexpected success", None))


class Cases(Trials):
    def __init__(self, arguments: list[str] | None = None, parallel: bool = False, django: Any = None) -> None:
        claim()
        gc.enable()
        super().__init__()
        self.django, self.running = django, False
        self.item: Any = None
        self._result: Any = Result(self)
        self._suite: Any = unittest.TestSuite()  # it knows how to set classes and modules up, and to tear them down
        self._fixtures: list[Fixture] = []
        send("session", plugins=[], arguments=arguments or [], parallel=parallel)
        self._before_loading()

    def loading(self) -> Any:
        return self._draws()

    def will_load(self, path: str, wanted: list[str] | None) -> bool:
        if PLAN["collect"]:
            send("loading", file=project_path(path))
        return wanted is None or project_path(path) in wanted

    def take(self, suite: Any, result: Any) -> None:
        self.running = True
        items: dict[str, Item] = {}
        for case in _flat(suite):
            if type(case).__module__ != "unittest.loader":
                items.setdefault(case.id(), Item(case))
            elif hasattr(case, "_exception"):
                send("error", text=f"{case._testMethodName}: {str(case._exception)[-2000:]}")
        self._found(list(items.values()), lambda item: item.names)
        result.testsRun += 1  # or the runner would complain that it found none
        try:
            self._follow_plan()
        finally:
            self._tear_down()

    def _prepare_forks(self) -> bool:
        """Forks would share a database on a server, and the parent would drop it."""
        return databases.can_be_copied()

    def _arrange(self, items: list[Any]) -> list[Any]:
        """Django runs the tests that empty the database after those that rely on it, whatever it is asked."""
        kinds = getattr(self.django, "reorder_by", ())

        def rank(item: Item) -> int:
            return next((index for index, kind in enumerate(kinds) if isinstance(item.case, kind)), len(kinds))

        return sorted(items, key=rank)

    def _execute(self, item: Any, following: Any) -> None:
        self._start(item)
        self.item, began = item, _clock()
        case = copy.copy(item.case)  # a second run must not find what the first left on `self`
        if self._set_up(item):
            self.interrupts.raise_pending()
            with self._draws():
                case(self._result)
        self._tear_down(following.listchain() if following else [])
        self.outcome["seconds"] = _clock() - began
        self._end(item)

    def _set_up(self, item: Item) -> bool:
        """Whether the test can run."""
        suite, result, module = self._suite, self._result, item.cls.__module__
        steps = (
            ("setUpModule", module, sys.modules.get(module), suite._handleModuleFixture),
            ("setUpClass", item.cls, item.cls, suite._handleClassSetUp),
        )
        for depth, (name, node, owner, set_up) in enumerate(steps):
            if depth == len(self._fixtures):
                fixture = Fixture(name, node, owner)
                self._fixtures.append(fixture)
                result._previousTestClass = None
                with self.interrupts.deferred(), self._wide_fixture(fixture, fixture):
                    set_up(item.case, result)
                fixture.failure = dict(self.outcome) if self.outcome["status"] else {}
            self._fixtures[depth].execute()
            self.outcome.update(self._fixtures[depth].failure)
        return not (result._moduleSetUpFailed or getattr(item.cls, "_classSetupFailed", False))

    def _tear_down(self, kept: list[Any] | None = None) -> None:
        suite, result = self._suite, self._result
        while self._fixtures and self._fixtures[-1].node not in (kept or ()):
            fixture = self._fixtures.pop()
            result._previousTestClass = self.item.cls
            with self.interrupts.deferred(), contextlib.ExitStack() as finalizers:
                if fixture.argname == "setUpClass":
                    finalizers.callback(suite._tearDownPreviousClass, None, result)
                else:
                    finalizers.callback(suite._handleModuleTearDown, result)
                for finalizer in fixture.finalizers:
                    finalizers.callback(finalizer)


def _flat(suite: Any) -> Iterator[Any]:
    for each in suite:
        if isinstance(each, unittest.BaseTestSuite):
            yield from _flat(each)
        else:
            yield each
