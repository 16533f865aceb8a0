"""Collects once, then forks for each trial."""

from __future__ import annotations

import contextlib
import gc
import glob
import json
import os
import random
import sys
import threading
from typing import Any, Callable

from . import channel, databases, swap
from .boot import PLAN
from .footprint import Footprint, open_sockets
from .observers import has_driver


def is_forkable(footprint: Footprint) -> bool:
    """Whether a fork of this process would behave like a fresh one."""
    return threading.active_count() == 1 and not _holds_something(footprint)


def _holds_something(footprint: Footprint) -> bool:
    """Something that another process might want: a socket, a lock, a file in a shared folder, or a child."""
    return bool(open_sockets() or _holds_a_lock() or footprint.strays or _has_children())


def _has_children() -> bool:
    for path in glob.glob("/proc/self/task/*/children"):
        with open(path) as children:
            if children.read().strip():
                return True
    return False


def _holds_a_lock() -> bool:
    for path in glob.glob("/proc/self/fdinfo/*"):
        with contextlib.suppress(OSError), open(path) as facts:
            if "\nlock:" in facts.read():
                return True
    return False


def _lineage() -> list[int]:
    """This process and its ancestors, such as a `make` or a shell that the test command goes through."""
    found = [os.getpid()]
    with contextlib.suppress(OSError):
        while found[-1] > 1:
            with open(f"/proc/{found[-1]}/stat") as status:
                found.append(int(status.read().rpartition(")")[2].split()[1]))
    return found


def wait_for_one(requests: str, footprint: Footprint) -> list[dict[str, Any]]:
    """The trial for a process that was started ahead of need, unless it is dismissed."""
    threads = threading.active_count() > 1
    if _holds_something(footprint) or any(map(os.path.lexists, footprint.created)):  # the other may be waiting for it
        channel.send("unforkable", threads=threads)
        return []
    with open(requests, encoding="utf-8") as lines:
        channel.send("ready", threads=threads)
        trials: list[dict[str, Any]] = json.loads(lines.readline() or "[]")
    return trials


def _plan_hooks(lane: int) -> None:
    os.environ["_FLAKEFIX_LANE"] = str(lane)
    hooks = getattr(sys, "_ffx", None)
    if hooks:
        hooks.lane = str(lane)
        hooks.load()


def serve(requests: str, run: Callable[[dict[str, Any]], None]) -> None:
    """Each line of `requests` lists trials to run at the same time."""
    generator = random.getstate()
    gc.freeze()  # or each child's collector would touch, and so copy, every page
    with open(requests, encoding="utf-8") as lines:
        channel.send("ready", family=_lineage(), services=has_driver() or databases.has_files())
        for trials in map(json.loads, lines):
            channel.open_lanes(len(trials))
            for swapped in filter(None, (trial["watch"]["swap"] for trial in trials)):
                with contextlib.suppress(SyntaxError, ValueError):  # the fork will say so
                    swap.prepare(os.path.join(PLAN["root"], swapped[0]))
            sys.stdout.flush()
            lanes = {}
            for lane, trial in enumerate(trials):
                pid = os.fork()
                if not pid:
                    status = 1
                    try:
                        channel.keep_to(lane)
                        _plan_hooks(lane)
                        random.setstate(generator)  # Python reseeds in a child, which would undo a seed set at import
                        run(trial)
                        status = 0
                    finally:
                        os._exit(status)  # the session's own end is the parent's
                lanes[pid] = lane
            while lanes:
                pid, status = os.wait()
                if pid in lanes:
                    channel.send("exit", lanes.pop(pid), status=status)
