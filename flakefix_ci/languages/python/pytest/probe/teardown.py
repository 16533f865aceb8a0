"""However a trial ends, the project's own clean-up runs, as it would in a plain run."""

from __future__ import annotations

import atexit
import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, Callable

from .observers import project_path

_SESSION_END = ("pytest_sessionfinish", "pytest_unconfigure")


class Interrupts:
    """Ctrl-C waits for a wide fixture's set-up, and for teardown. Half of either would leave a database behind."""

    def __init__(self) -> None:
        self._depth = 0
        self._pending = False

    def _on_signal(self, *_: Any) -> None:
        if not self._depth:  # a fixture has saved this handler, and put it back
            raise KeyboardInterrupt
        self._pending = True

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        takes_over = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if takes_over:
            signal.signal(signal.SIGINT, self._on_signal)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if takes_over and signal.getsignal(signal.SIGINT) == self._on_signal:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    def raise_pending(self) -> None:
        if self._pending:
            self._pending = False
            raise KeyboardInterrupt


def tear_down_fixtures(session: Any) -> None:
    state = session._setupstate
    if hasattr(state, "teardown_all"):  # pytest 6
        state.teardown_all()
    else:
        state.teardown_exact(None)


@contextlib.contextmanager
def as_a_fork(tear_down: Callable[[], None]) -> Iterator[None]:
    """A fork cleans up what it set up itself. What it inherited is its parent's to clean up."""
    atexit._clear()
    try:
        yield
    finally:
        try:
            tear_down()
        finally:
            atexit._run_exitfuncs()


def ends_with_own_hook(config: Any) -> bool:
    """Such a hook may remove what the tests made, of which the parent of a fork knows nothing."""
    hooks = (each.function for name in _SESSION_END for each in getattr(config.hook, name).get_hookimpls())
    return any(project_path(getattr(getattr(each, "__code__", None), "co_filename", "")) for each in hooks)
