"""What a test runs and what it relies on."""

from __future__ import annotations

import contextlib
import dis
import random
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, Callable

from . import databases
from .boot import PLAN
from .footprint import Footprint, open_sockets
from .redirect import is_installed
from .system import SYSTEM, watch_entropy

_DRIVERS = ("psycopg", "psycopg2", "pg8000", "asyncpg", "pymysql", "MySQLdb", "mysql", "pyodbc", "redis", "pymongo")


def project_path(file: str | None) -> str:
    """The path from the repository's root, or nothing for a file that is not the project's own."""
    root = PLAN["root"] + "/"
    return file[len(root) :] if file and file.startswith(root) and not is_installed(file) else ""


def has_driver() -> bool:
    """Whether a client of a database or a like service is loaded."""
    return any(name in sys.modules for name in _DRIVERS)


@contextlib.contextmanager
def _tracing(on_call: Callable[[FrameType, str, Any], Any]) -> Iterator[None]:
    threading.settrace(on_call)
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(None)
        threading.settrace(None)


@contextlib.contextmanager
def watch_lines(send: Callable[..., None]) -> Iterator[None]:
    lines: dict[str, set[int]] = {}
    tracers: dict[int, tuple[CodeType, set[int], Any]] = {}
    """By the code's id, which is quicker than its hash. Each has the lines that are yet to run."""

    def tracer_of(code: CodeType) -> tuple[CodeType, set[int], Any]:
        if not project_path(code.co_filename):
            return code, set(), None
        seen = lines.setdefault(code.co_filename, set())
        # A function's first line runs where it is defined.
        unseen = {line for _, line in dis.findlinestarts(code) if line} - {code.co_firstlineno} or {code.co_firstlineno}

        def on_line(frame: FrameType, event: str, _: Any) -> Any:
            if event == "line" and frame.f_lineno:
                seen.add(frame.f_lineno)
                unseen.discard(frame.f_lineno)
                frame.f_trace_lines = bool(unseen)
            return on_line

        return code, unseen, on_line

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        _, unseen, on_line = tracers.get(id(code)) or tracers.setdefault(id(code), tracer_of(code))
        return on_line if unseen else None

    with _tracing(on_call):
        yield
    send("lines", lines={project_path(file): sorted(numbers) for file, numbers in list(lines.items())})


@contextlib.contextmanager
def watch_threads(send: Callable[..., None]) -> Iterator[None]:
    from .delays import DELAYS

    DELAYS.threads = 0
    yield
    send("uses", threads=DELAYS.threads > 0 or threading.active_count() > 1)


def seed_generators(seed: int) -> None:
    random.seed(seed)
    if "numpy" in sys.modules:
        __import__("numpy.random").random.seed(seed % 2**32)


def generator_states() -> dict[str, Any]:
    states: dict[str, Any] = {"random": random.getstate()}
    if "numpy.random" in sys.modules:
        _, keys, position, *_ = sys.modules["numpy.random"].get_state()
        states["numpy.random"] = (keys.tobytes(), position)
    return states


class Draws:
    """Which global random generators moved."""

    def __init__(self) -> None:
        self.generators: set[str] = set()

    @contextlib.contextmanager
    def watch(self) -> Iterator[None]:
        before = generator_states()
        yield
        self.generators.update(name for name, state in generator_states().items() if before.get(name) != state)


@contextlib.contextmanager
def watch_uses(send: Callable[..., None], footprint: Footprint, draws: Draws) -> Iterator[None]:
    from .clock import CLOCK
    from .delays import DELAYS

    loaded = has_driver()
    services = loaded and open_sockets() > 0

    def on_call(frame: FrameType, event: str, _: Any) -> None:
        nonlocal services
        if "connect" in frame.f_code.co_name and frame.f_globals.get("__name__", "").partition(".")[0] in _DRIVERS:
            services = True

    DELAYS.sleeps = DELAYS.threads = 0
    watch_entropy()
    footprint.created.clear()
    if loaded:  # it slows the test
        threading.setprofile(on_call)
        sys.setprofile(on_call)
    try:
        yield
    finally:
        sys.setprofile(None)
    send(
        "uses",
        clock=CLOCK.readings > 0,
        clock_readers=[f"{name}:{project_path(file)}" for name, file in CLOCK.readers.items() if project_path(file)],
        sleeps=DELAYS.sleeps,
        threads=DELAYS.threads > 0 or threading.active_count() > 1,
        generators=sorted(draws.generators),
        entropy=SYSTEM.draws > 0,
        ports=sorted(set(footprint.ports)),
        paths=footprint.fixed_paths(),
        services=services or loaded != has_driver(),
        remade=databases.are_all_new(_DRIVERS),
    )
