"""A movable wall clock.

It stands at the chosen instant until a test first reads it, and ticks from there. So an instant just short of
midnight puts midnight between a test's first two readings, however long start-up took.
"""

from __future__ import annotations

import ctypes
import datetime
import gc
import sys
import time
from typing import Any, Callable

from .standin import StandIn

_real_ns = time.time_ns
_BYSTANDERS = frozenset({"_pytest", "pluggy", "logging", "xdist", "uuid"})
_MOST_HELD_READINGS = 1000  # so that a loop which waits for the clock at import still ends


class Clock:
    def __init__(self) -> None:
        self.instant: int | None = None
        self.offset: int | None = 0
        self.testing = False
        self.readings = 0
        self.readers: dict[str, str] = {}
        """Source files by module name."""

    def hold(self) -> None:
        if self.instant is not None:
            self.offset = None

    def now_ns(self) -> int:
        frame: Any = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__package__") == __package__:
            frame = frame.f_back
        module = frame.f_globals.get("__name__", "")
        counts = module.partition(".")[0] not in _BYSTANDERS
        if counts:
            self.readings += 1
            self.readers[module] = frame.f_code.co_filename
        if self.offset is not None:
            return _real_ns() + self.offset
        assert self.instant is not None
        if counts and (self.testing or self.readings > _MOST_HELD_READINGS):
            self.offset = self.instant - _real_ns() + 1000
        return self.instant

    def now(self) -> float:
        return self.now_ns() / 1e9


CLOCK = Clock()


def install(instant: str | None) -> None:
    """With no instant, the clock keeps the real time and only counts its readings."""
    if instant:
        CLOCK.instant = round(datetime.datetime.fromisoformat(instant).timestamp() * 1e6) * 1000
        CLOCK.offset = CLOCK.instant - _real_ns()
    localtime, strftime, asctime = time.localtime, time.strftime, time.asctime
    StandIn(time, "time", CLOCK.now)
    StandIn(time, "time_ns", CLOCK.now_ns)
    for name in ("localtime", "gmtime", "ctime"):
        StandIn(time, name, _defaulting_to_now(getattr(time, name)))
    StandIn(time, "strftime", lambda pattern, *when: strftime(pattern, *(when or [localtime(CLOCK.now())])))
    StandIn(time, "asctime", lambda *when: asctime(*(when or [localtime(CLOCK.now())])))
    _replace(datetime.date, "today", lambda cls: cls.fromtimestamp(CLOCK.now()))
    _replace(datetime.datetime, "now", lambda cls, tz=None: cls.fromtimestamp(CLOCK.now(), tz))
    _replace(
        datetime.datetime,
        "utcnow",
        lambda cls: cls.fromtimestamp(CLOCK.now(), datetime.timezone.utc).replace(tzinfo=None),
    )


def _defaulting_to_now(convert: Callable[[float], Any]) -> Callable[..., Any]:
    return lambda seconds=None: convert(CLOCK.now() if seconds is None else seconds)


def _replace(kind: type, name: str, function: Callable[..., Any]) -> None:
    # Changing the built-in type itself keeps isinstance, pickling and C extensions working; a subclass would not.
    gc.get_referents(kind.__dict__)[0][name] = classmethod(function)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
