"""What the hooks call, in the project's own interpreter. lab/instrumentation.py gives the formats.

It is never imported, so a library that patches every module's clock or sleep does not find it.
"""

from __future__ import annotations

import _thread
import ctypes
import gc
import itertools
import os
import sys
import time
from collections import defaultdict
from typing import Any

PLANS: str = globals()["PLANS"]
_PAUSE, _COLLECT, _MEANWHILE = range(3)
_MOST_PASSES = 200
_now, _pid, _new_lock, _open = time.monotonic_ns, os.getpid, _thread.allocate_lock, open
_libc = ctypes.PyDLL(None)  # its calls keep the interpreter's lock, so recording causes no switch of threads


class Hooks:
    def __init__(self) -> None:
        self.meanwhile: Any = lambda seconds: None
        self.lane = os.environ.get("_FLAKEFIX_LANE", "0")
        self.load()
        os.register_at_fork(after_in_child=self.load)

    def load(self) -> None:
        self.record, self.events = False, os.fsencode(f"{PLANS}{self.lane}.events")
        self.planned: dict[int, list[list[int]]] = {}
        self.passes: Any = defaultdict(lambda: itertools.count(1))
        self.latest: dict[str, int] = {}
        try:
            with _open(PLANS + self.lane) as plan:
                head, *rows = ([int(word) for word in line.split()] for line in plan)
        except FileNotFoundError:
            return
        self.record = bool(head[0])
        for point, *rest in rows:
            self.planned.setdefault(point, []).append(rest)
            self.passes[point]  # made now, since two threads might each make one
            if rest[-1] == _COLLECT:
                gc.disable()

    def start_over(self) -> None:
        """What ran at import does not count, since a fork never runs it."""
        self.load()
        if self.record:
            os.truncate(self.events, 0)

    def __call__(self, point: int) -> None:
        if self.record or point in self.planned:
            for seconds, action in self._due(point):
                if action == _COLLECT:
                    gc.collect()
                elif action == _MEANWHILE:
                    self.meanwhile(seconds)
                else:
                    lock = _new_lock()
                    lock.acquire()
                    lock.acquire(True, seconds)
                self._log("c", point)

    def show(self, number: int, read: Any) -> None:
        if next(self.passes[-1 - number]) <= _MOST_PASSES:
            try:
                value = repr(read())
            except Exception as error:
                value = f"({error!r})"
            self._log("l", number, f"{_actor()}\t{' '.join(value[:300].split())}")

    def late(self, point: int, awaitable: Any) -> Any:
        return self._await(point, awaitable) if (self.record or point in self.planned) and _task() else awaitable

    async def _await(self, point: int, awaitable: Any) -> Any:
        task, actor = _task(), _actor()
        loop = task.get_loop()
        for seconds, _ in self._due(point):
            over = loop.create_future()
            loop.call_later(seconds, lambda over=over: over.done() or over.set_result(None))
            await over
            self._log("c", point)

        def look() -> None:
            if self.latest.get(actor) == point and getattr(task, "_fut_waiter", None) is not None:
                self._log("s", point, actor)

        handle = loop.call_soon(look)
        try:
            return await awaitable
        finally:
            handle.cancel()

    def _due(self, point: int) -> list[tuple[float, int]]:
        count = next(self.passes[point])
        if self.record:
            self.latest[_actor()] = point
        if count <= _MOST_PASSES:
            self._log("r", point)
        rows = self.planned.get(point, ())
        due = [(micros / 1e6, action) for micros, first, last, action in rows if first <= count <= last]
        if due:
            self._log("i", point)
        return due

    def _log(self, mark: str, point: int, actor: str = "") -> None:
        if self.record:
            line = f"{mark} {point} {_now()} {actor or _actor()}\n".encode(errors="replace")
            file = _libc.open(self.events, os.O_WRONLY | os.O_APPEND)
            _libc.write(file, line, len(line))
            _libc.close(file)


def _task() -> Any:
    asyncio = sys.modules.get("asyncio")
    running = getattr(asyncio, "_get_running_loop", lambda: None)()
    return running and asyncio and asyncio.current_task(running)


def _actor() -> str:
    task = _task()
    return f"{_pid()} task {id(task)}" if task else f"{_pid()} thread {_thread.get_ident()}"


sys._ffx = Hooks()  # type: ignore[attr-defined]
