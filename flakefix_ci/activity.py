"""What the process is busy with, for a progress line to show while the journal has nothing new."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

_steps: list[tuple[Callable[[float], str], float]] = []


@contextlib.contextmanager
def doing(describe: Callable[[float], str]) -> Iterator[None]:
    """`describe` is given the seconds since the block began. Only the main thread's work is shown."""
    steps = _steps if threading.current_thread() is threading.main_thread() else []
    steps.append((describe, time.monotonic()))
    try:
        yield
    finally:
        steps.pop()


def current() -> str:
    return "".join(describe(time.monotonic() - started) for describe, started in _steps[-1:])
