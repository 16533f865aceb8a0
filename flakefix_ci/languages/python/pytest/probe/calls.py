"""The calls that tests make to product code, and who changes which state: such a call, or the test itself."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import sys
import time
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any, Callable

from .observers import project_path
from .state import State
from .tables import arguments, brief

_MOST_CALLS = 500
_DIFF_SECONDS = 4
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_MOCKERS = {
    "_pytest.monkeypatch": ("setattr", "delattr", "setitem", "delitem", "setenv", "delenv", "chdir"),
    "unittest.mock": ("patch", "_patch_object", "_patch_dict", "__enter__"),
    "freezegun.api": ("start",),
}
_clock = time.perf_counter  # bound now, since a test may patch it


class Calls:
    def __init__(self, send: Callable[..., None], state: State, test_files: list[str]) -> None:
        self.send, self.state, self.test_files = send, state, frozenset(test_files)
        self.found: list[dict[str, Any]] = []
        self.test, self.count, self.spent = "", 0, 0.0
        self.inside: FrameType | None = None
        self.resumable: dict[FrameType, dict[str, Any]] = {}
        self.latest: dict[str, Any] = {}

    @contextlib.contextmanager
    def watch(self, test: str) -> Iterator[None]:
        self.test, self.count, self.latest = test, 0, {}
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(None)
        self._between_calls()
        self.send("calls", calls=self.found)

    def _on_event(self, frame: FrameType, event: str, value: Any) -> None:
        with contextlib.suppress(Exception):  # it would reach the test
            if self.inside is not None:
                if frame is self.inside and event == "return":
                    self._leave(frame, value)
            elif self.count < _MOST_CALLS and event in ("call", "return"):
                self._outside(frame, event, value)

    def _outside(self, frame: FrameType, event: str, value: Any) -> None:
        path, name = project_path(frame.f_code.co_filename), frame.f_code.co_name
        module = frame.f_globals.get("__name__")
        if event == "call" and path and path not in self.test_files and name != "<module>":
            self._enter(frame)
        elif event == "call" and name in _MOCKERS.get(module or "", ()):
            self._add("mock", name=name, arguments=arguments(frame))
        elif event == "return" and module == "random" and self._is_called_by_a_test(frame):
            for each in value if type(value) is list else [value]:
                self._add("draw", name=name, result=brief(each))

    def _is_called_by_a_test(self, frame: FrameType) -> bool:
        return frame.f_back is not None and project_path(frame.f_back.f_code.co_filename) in self.test_files

    def _add(self, kind: str, **fields: Any) -> dict[str, Any]:
        self.count += 1
        self.found.append({"test": self.test, "kind": kind, "wrote": [], **fields})
        return self.found[-1]

    def _enter(self, frame: FrameType) -> None:
        self._between_calls()
        code, self.inside = frame.f_code, frame
        if frame in self.resumable:
            self.latest = self.resumable[frame]
            return
        method = code.co_argcount and code.co_varnames[0] == "self"
        own = bool(method) and not self.state.heap.holds(frame.f_locals["self"])
        self.latest = self._add("call", name=_name(frame), arguments=arguments(frame), on_own_object=own)
        if code.co_flags & _RESUMABLE:
            self.resumable[frame] = self.latest

    def _leave(self, frame: FrameType, value: Any) -> None:
        self.inside = None
        if frame.f_code.co_flags & inspect.CO_GENERATOR:
            if value is not None:
                self.latest["order"] = f"{self.latest.get('order', '')} {brief(value)}"[:2000]
            self.latest["result"] = "<generator>"
        else:
            self.latest.update(result=brief(value), order=_order(value))
        self.latest["wrote"] += self._changes()

    def _between_calls(self) -> None:
        keys = self._changes()
        # A functools cache stores a result after the function has returned it.
        cached = [key for key in keys if key.startswith("cache:") and self.latest]
        if cached:
            self.latest["wrote"] += cached
        if len(keys) > len(cached):
            self._add("write", wrote=[key for key in keys if key not in cached])

    def _changes(self) -> list[str]:
        if self.spent > _DIFF_SECONDS:
            return []
        started = _clock()
        keys = self.state.take_changes()
        self.spent += _clock() - started
        return keys


def _name(frame: FrameType) -> str:
    """A decorator's wrapper goes by the name of what it wraps."""
    code = frame.f_code
    closed = (frame.f_locals.get(name) for name in code.co_freevars) if code.co_flags & inspect.CO_VARARGS else ()
    return next((each.__name__ for each in closed if type(each) is FunctionType), code.co_name)


def _order(value: Any) -> str:
    """The items of a result that has an order, in that order."""
    if issubclass(type(value), str):
        return str.__str__(value)[:2000]
    kind: Any = next((each for each in (list, tuple, dict) if issubclass(type(value), each)), None)
    return " ".join(map(brief, itertools.islice(kind.__iter__(value), 100))) if kind else ""
