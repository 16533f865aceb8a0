"""How many of a test's threads, tasks or processes get into product code together."""

from __future__ import annotations

import contextlib
import dis
import inspect
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any, Callable, NamedTuple

from .observers import project_path
from .tables import arguments

_HOLD = 0.2
"""Seconds for which a thread that enters product code waits for the next, so that luck plays no part."""
_MOST_HOLDING = 3.0
_APART = 0.03
"""Different work that starts this much later was meant to come later."""
_clock = time.perf_counter  # bound now, since a test may patch it


class _Worker(NamedTuple):
    frame: FrameType | None
    function: Any
    given: list[str]
    started_at: Any
    """The line that started it."""
    since: float
    main: bool = False

    def meets(self, other: _Worker) -> bool:
        """The test's own thread may only be looking at a worker's result."""
        return not (self.main or other.main) or self.function == other.function

    def rivals(self, other: _Worker) -> bool:
        alike = (self.function, self.given) == (other.function, other.given)
        one_loop = self.started_at is not None and self.started_at == other.started_at
        return self.meets(other) and (alike or one_loop or abs(self.since - other.since) < _APART)


class Overlap:
    def __init__(self, test_files: list[str]) -> None:
        self.test_files = frozenset(test_files)
        self.most = self.rivals = 0
        self._inside: dict[Any, _Worker] = {}
        self._started_at: dict[Any, Any] = {}
        self._held: set[Any] = set()
        self._first = self._latest = 0.0
        self._lock, self._over = threading.Lock(), threading.Event()

    @contextlib.contextmanager
    def watch(self, send: Callable[..., None]) -> Iterator[None]:
        threading.setprofile(self._on_event)
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(None)
            threading.setprofile(None)
            self._over.set()
        send("overlap", most=self.most, rivals=self.rivals)

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        if event not in ("call", "return") or self._over.is_set():
            return
        with contextlib.suppress(Exception):  # it would reach the test
            path = project_path(frame.f_code.co_filename)
            if path and path not in self.test_files:
                (self._enter if event == "call" else self._leave)(frame)
            elif event == "call" and frame.f_code.co_name in ("start", "join"):
                self._start_or_join(frame)

    def _start_or_join(self, frame: FrameType) -> None:
        module, starts = frame.f_globals.get("__name__"), frame.f_code.co_name == "start"
        if module not in ("threading", "multiprocessing.process") or not frame.f_back:
            return
        worker, caller = frame.f_locals["self"], frame.f_back
        line = (caller.f_code, caller.f_lineno) if project_path(caller.f_code.co_filename) in self.test_files else None
        if module == "threading":
            self._started_at.setdefault(worker, line)
        elif starts:  # what another process does is out of sight, so it counts until it is joined
            self._arrive(worker, _Worker(None, worker._target, [repr(id(x)) for x in worker._args], line, _clock()))
        else:
            self._inside.pop(worker, None)

    def _enter(self, frame: FrameType) -> None:
        thread, task = threading.current_thread(), _current_task()
        key = task or thread
        if key in self._inside:
            return
        main = task is None and thread is threading.main_thread()
        self._arrive(key, _Worker(frame, frame.f_code, arguments(frame), self._started_at.get(key), _clock(), main))
        if thread is not threading.main_thread() and thread not in self._held:
            self._held.add(thread)
            self._latest = _clock()
            self._first = self._first or self._latest
            while _clock() < min(self._latest + _HOLD, self._first + _MOST_HOLDING) and not self._over.wait(0.01):
                pass

    def _arrive(self, key: Any, worker: _Worker) -> None:
        with self._lock:
            others = [each for who, each in list(self._inside.items()) if not _is_done(who)]
            self._inside[key] = worker
            self.most = max(self.most, 1 + sum(map(worker.meets, others)))
            self.rivals = max(self.rivals, 1 + sum(map(worker.rivals, others)))

    def _leave(self, frame: FrameType) -> None:
        key, code = _current_task() or threading.current_thread(), frame.f_code
        if key in self._inside and self._inside[key].frame is frame:
            awaits = code.co_flags & inspect.CO_COROUTINE and "RETURN" not in dis.opname[code.co_code[frame.f_lasti]]
            if not awaits:
                del self._inside[key]


def _current_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    return asyncio.current_task() if asyncio and asyncio._get_running_loop() else None


def _is_done(worker: Any) -> bool:
    """A task that ended in an error never returned."""
    return hasattr(worker, "done") and bool(worker.done())
