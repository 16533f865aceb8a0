"""Sends records to the lab. Each fork that runs beside another has a lane of its own."""

from __future__ import annotations

import fcntl
import json
import os
from typing import IO, Any

from .boot import PLAN

# Bound now, since a test may leave it patched.
_encode = json.JSONEncoder(default=str).encode
_SHARED = PLAN["watch"]["spread"]
"""Several workers write to one lane."""
_lanes: list[IO[bytes]] = []


def open_lanes(count: int) -> None:
    _lanes.extend(open(f"{PLAN['records']}{lane}", "wb") for lane in range(len(_lanes), count))  # noqa: SIM115


def keep_to(lane: int) -> None:
    """Make it this process's first lane."""
    _lanes.insert(0, _lanes.pop(lane))


def fall_silent() -> None:
    _lanes.insert(0, open(os.devnull, "wb"))  # noqa: SIM115


def send(record: str, lane: int = 0, **fields: Any) -> None:
    if _SHARED:
        fcntl.flock(_lanes[lane], fcntl.LOCK_EX)
    _lanes[lane].write(_encode({"record": record, **fields}).encode() + b"\n")
    _lanes[lane].flush()
    if _SHARED:
        fcntl.flock(_lanes[lane], fcntl.LOCK_UN)


open_lanes(1)
