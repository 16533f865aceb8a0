"""Imitates a busy machine: sleeps that overrun, threads that are scheduled late, and rivals for the CPU."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from .on_import import on_import
from .standin import StandIn

_sleep = time.sleep
_RIVALS = 3


class Delays:
    oversleep = 0.0
    thread_lag = 0.0
    sleeps = 0
    threads = 0


DELAYS = Delays()


def install() -> None:
    start, begin = threading.Thread.start, threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def sleep(seconds: float) -> None:
        DELAYS.sleeps += 1
        behind = threading.current_thread() is not threading.main_thread()
        _sleep(seconds)
        _sleep(DELAYS.oversleep + behind * DELAYS.thread_lag)

    def counted_start(thread: threading.Thread) -> None:
        DELAYS.threads += 1
        start(thread)

    def late_begin(thread: threading.Thread) -> None:
        run = thread.run

        def late_run() -> None:
            _sleep(DELAYS.thread_lag)
            run()

        if DELAYS.thread_lag:
            thread.run = late_run  # type: ignore[method-assign]
        begin(thread)

    StandIn(time, "sleep", sleep)
    threading.Thread.start = counted_start  # type: ignore[method-assign,assignment]
    threading.Thread._bootstrap_inner = late_begin  # type: ignore[attr-defined]
    on_import("asyncio", _delay_tasks)


def _delay_tasks(asyncio: Any) -> None:
    import weakref

    spawned: Any = weakref.WeakSet()
    create, sleep = asyncio.BaseEventLoop.create_task, asyncio.sleep

    def create_task(loop: Any, *args: Any, **options: Any) -> Any:
        task = create(loop, *args, **options)
        if loop.is_running():
            DELAYS.threads += 1
            spawned.add(task)
        return task

    async def sleep_in_task(delay: float, *args: Any, **options: Any) -> Any:
        DELAYS.sleeps += delay > 0
        if delay > 0:
            # A task that the test spawned is to its event loop what a background thread is to the process.
            delay += DELAYS.oversleep + (asyncio.current_task() in spawned) * DELAYS.thread_lag
        return await sleep(delay, *args, **options)

    asyncio.BaseEventLoop.create_task, asyncio.sleep = create_task, sleep_in_task


@contextlib.contextmanager
def cpu_load() -> Iterator[None]:
    """Shares one core with busy processes, so that the rest of the machine stays usable."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    parent, rivals = os.getpid(), []
    for _ in range(_RIVALS):
        rivals.append(os.fork())
        if not rivals[-1]:
            while os.getppid() == parent:
                pass
            os._exit(0)
    sys.setswitchinterval(1e-6)
    try:
        yield
    finally:
        for pid in rivals:
            os.kill(pid, 9)
