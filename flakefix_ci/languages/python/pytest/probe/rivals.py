"""Runs other tests in a process of their own, as another xdist worker would, at the moment that a hook chooses."""

from __future__ import annotations

import contextlib
import os
import select
import sys
from collections.abc import Iterator
from typing import Callable

from . import channel


@contextlib.contextmanager
def standing_by(run: Callable[[], None]) -> Iterator[None]:
    """The fork is made now, so that it shares no fixture or lock with the test."""
    (go, tell), (done, ending) = os.pipe(), os.pipe()
    hooks = getattr(sys, "_ffx", None)
    pid = os.fork()
    if not pid:
        try:
            os.close(tell)
            channel.fall_silent()
            if hooks:
                hooks.record, hooks.planned = False, {}
            if os.read(go, 1):
                run()
        finally:
            os._exit(0)
    os.close(ending)

    def meanwhile(seconds: float) -> None:
        os.write(tell, b"!")
        select.select([done], [], [], seconds)  # a rival may rightly wait for a lock that the test holds

    if hooks:
        hooks.meanwhile = meanwhile
    try:
        yield
    finally:
        os.close(tell)
        os.waitpid(pid, 0)
