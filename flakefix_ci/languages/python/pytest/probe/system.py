"""Imposes what the system does not promise: its random bytes, the order of rows and files, and their times."""

from __future__ import annotations

import os
import random
import sys
import time
from typing import Any, Callable

from .standin import StandIn

_now = time.time_ns
_sleep: Callable[[float], Any] = time.sleep
_LAG = 10_000_000
"""Nanoseconds by which the file system's clock may be behind."""


class System:
    draws = 0
    generator: random.Random | None = None
    test_began = 0


SYSTEM = System()


def impose(condition: dict[str, Any]) -> None:
    if condition["secure_seed"] is not None:
        watch_entropy()
    if condition["reversed_rows"]:
        _reverse_rows()
    if condition["listings"]:
        _sort_listings(reverse=condition["listings"] < 0)
    if condition["slow_removal"]:
        rmdir = os.rmdir
        StandIn(os, "rmdir", lambda *args, **options: _sleep(condition["slow_removal"]) or rmdir(*args, **options))
    if condition["file_tick"]:
        for name in ("stat", "lstat", "fstat"):
            setattr(os, name, _coarse(getattr(os, name), round(1e9 * condition["file_tick"])))


def before_test(condition: dict[str, Any], test: str, earlier_runs: int) -> None:
    SYSTEM.test_began = _now() - _LAG
    if condition["secure_seed"] is not None:  # two tests must not draw the same UUID
        SYSTEM.generator = random.Random(f"{test} {condition['secure_seed'] + earlier_runs}")


def watch_entropy() -> None:
    real = os.urandom

    def urandom(size: int) -> bytes:
        SYSTEM.draws += 1
        return SYSTEM.generator.getrandbits(8 * size).to_bytes(size, "big") if SYSTEM.generator and size else real(size)

    StandIn(os, "urandom", urandom)
    random._urandom = urandom  # type: ignore[attr-defined]


def _reverse_rows() -> None:
    if "sqlite3" not in sys.modules:
        return
    real = sys.modules["sqlite3"].connect

    def connect(*args: Any, **options: Any) -> Any:
        connection = real(*args, **options)
        connection.execute("PRAGMA reverse_unordered_selects = ON")
        return connection

    for module in ("sqlite3", "sqlite3.dbapi2"):
        vars(sys.modules[module])["connect"] = connect


class _Entries:
    """What os.scandir gives."""

    def __init__(self, entries: list[Any]) -> None:
        self._rest = iter(entries)

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> Any:
        return next(self._rest)

    def close(self, *_: Any) -> None:
        pass

    __enter__, __exit__ = __iter__, close


def _sort_listings(*, reverse: bool) -> None:
    listdir, scandir = os.listdir, os.scandir

    def scan(*args: Any, **options: Any) -> _Entries:
        with scandir(*args, **options) as entries:
            return _Entries(sorted(entries, key=lambda each: each.name, reverse=reverse))

    StandIn(os, "listdir", lambda *args, **options: sorted(listdir(*args, **options), reverse=reverse))
    StandIn(os, "scandir", scan)


def _coarse(stat: Callable[..., os.stat_result], tick: int) -> Callable[..., os.stat_result]:
    """A tick begins with the test, so that the outcome does not depend on when that is."""

    def coarse(*args: Any, **options: Any) -> os.stat_result:
        found = stat(*args, **options)
        parts: Any = found.__reduce__()[1]
        fields, more = list(parts[0]), dict(parts[1])
        for place, name in ((8, "st_mtime"), (9, "st_ctime")):
            if (moment := getattr(found, f"{name}_ns")) > SYSTEM.test_began:
                moment -= (moment - SYSTEM.test_began) % tick
                fields[place], more[name], more[f"{name}_ns"] = moment // 10**9, moment / 1e9, moment
        return os.stat_result(fields, more)

    return coarse
