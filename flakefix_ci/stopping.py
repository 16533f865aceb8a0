"""Stops a run from outside, without knowing any process id.

A run holds a lock on its journal, and watches its folder for a request to stop. It then interrupts itself. So no
signal can ever reach a process that has merely inherited its number, and a killed run leaves no mark of running.
"""

import contextlib
import fcntl
import signal
import sys
import threading
from pathlib import Path
from typing import Self

_LOCKED, _REQUEST = "events.jsonl", ".stop"
_POLL = 0.1
_AGAIN = 3.0
"""Python drops an exception that is raised in a finaliser, so the interruption is repeated until it takes."""


class KillSwitch:
    """While this is entered and armed, a request raises KeyboardInterrupt in the main thread, as Ctrl-C would."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._cleanup = contextlib.ExitStack()
        self._over = threading.Event()
        self.armed = False

    def __enter__(self) -> Self:
        journal = self._cleanup.enter_context((self._run_dir / _LOCKED).open("ab"))
        self._cleanup.callback((self._run_dir / _REQUEST).unlink, missing_ok=True)
        fcntl.flock(journal, fcntl.LOCK_EX)
        self._cleanup.callback(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, self._interrupt))
        watcher = threading.Thread(target=self._watch, daemon=True)
        watcher.start()
        self._cleanup.callback(watcher.join)
        self._cleanup.callback(self._over.set)
        return self

    def __exit__(self, *exception: object) -> None:
        self.armed = False
        self._cleanup.close()

    def _watch(self) -> None:
        pause = _POLL
        while not self._over.wait(pause):
            if self.armed and is_stopping(self._run_dir):
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
                pause = _AGAIN

    def _interrupt(self, *_: object) -> None:
        handled = sys.exception()
        while handled and not isinstance(handled, KeyboardInterrupt):
            handled = handled.__context__
        if self.armed and not handled:  # never in the middle of rolling back
            raise KeyboardInterrupt


def is_running(run_dir: Path) -> bool:
    """The system lets go of a lock however its holder dies."""
    try:
        with (run_dir / _LOCKED).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def is_stopping(run_dir: Path) -> bool:
    """Only the run's owner or root can ask, whoever else may write to the folder."""
    try:
        return (run_dir / _REQUEST).lstat().st_uid in (0, (run_dir / _LOCKED).stat().st_uid)
    except OSError:
        return False


def request_stop(run_dir: Path) -> bool:
    """Ask the run to stop. False if it is not running."""
    if not is_running(run_dir):
        return False
    try:
        (run_dir / _REQUEST).touch(0o600)
    except OSError:
        return False
    return is_stopping(run_dir)
