"""What a condition may set beside the order of tests. A kind of flake chooses the values, and a runner imposes them.

A factor that is only an environment variable needs nothing from a runner, so its kind may define it.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from flakefix_ci.domain.errors import UsageError

T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    """How `flakefix replay` takes a factor."""

    flag: str
    metavar: str
    help: str
    parse: Callable[[str], Any] = str
    bounds: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False)
class Factor(Generic[T]):
    name: str
    """In results, and among a runner's abilities."""
    neutral: T
    """The value that leaves it alone."""
    words: Callable[[Any], str] = field(repr=False)
    """A value, as a phrase that can follow "fails"."""
    option: Option = field(repr=False)
    variable: str = ""
    """The environment variable that imposes it."""
    slows: Literal["", "by seconds", "by load"] = ""
    at_start: bool = False
    """It must be in place before any code loads, which a fork is too late for."""
    rank: int = field(default_factory=itertools.count().__next__)
    """A condition lists its factors in the order of their definition, and is stripped of them in that order."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Factor) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)


def _instant(text: str) -> str:
    try:
        return datetime.fromisoformat(text).astimezone().isoformat()
    except ValueError:
        raise UsageError(f"--clock {text} is no instant. Write it as in 2024-02-29T12:00:00+00:00.") from None


def _delay(name: str, words: str, help: str) -> Factor[float]:
    option = Option(f"--{name.replace('_', '-')}", "SECONDS", help, float, (0, 60))
    return Factor(name, 0.0, words.format, option, slows="by seconds")


HASH_SEED = Factor[int | None](
    "hash_seed",
    None,
    "with PYTHONHASHSEED={}".format,
    Option("--hash-seed", "N", "PYTHONHASHSEED.", int, (0, 2**32 - 1)),
)
SEED = Factor[int | None](
    "seed",
    None,
    "with random seed {}".format,
    Option("--seed", "N", "Seed the global random generators before each test.", int),
)
SHUFFLE = Factor[int | None](
    "shuffle",
    None,
    "under the runner's shuffle seed {}".format,
    Option("--shuffle", "SEED", "Let the runner shuffle the tests with this seed.", int),
)
CLOCK = Factor[str | None](
    "clock",
    None,
    "at {}".format,
    Option("--clock", "INSTANT", "Start the clock here, as in 2024-02-29T12:00:00+00:00.", _instant),
    at_start=True,
)
"""The ISO 8601 instant at which the wall clock starts. It ticks on from there."""
TIMEZONE = Factor[str | None](
    "timezone",
    None,
    "in the time zone {}".format,
    Option("--timezone", "ZONE", "The local time zone, as in Asia/Kolkata."),
    variable="TZ",
    at_start=True,
)
OVERSLEEP = _delay("oversleep", "when each sleep overruns by {:g} s", "Added to every sleep.")
THREAD_LAG = _delay(
    "thread_lag", "when background threads and tasks run {:g} s late", "By which background threads run late."
)
LATENCY = _delay("latency", "when responses come {:g} s late", "By which a page's responses come late.")
SLOW_REMOVAL = _delay("slow_removal", "when removing a folder takes {:g} s", "Between listing and removing a folder.")
CPU_LOAD = Factor[bool](
    "cpu_load",
    False,
    lambda _: "on a busy CPU",
    Option("--cpu-load", "", "Share one core with busy processes."),
    slows="by load",
)
BUSY_PORTS = Factor[tuple[int, ...]](
    "busy_ports",
    (),
    lambda ports: f"while port {', '.join(map(str, ports))} is in use",
    Option("--busy-port", "PORT", "Hold this port.", int, (1, 65535)),
)
BUSY_PATHS = Factor[tuple[str, ...]](
    "busy_paths",
    (),
    lambda paths: f"when {', '.join(paths)} already exists",
    Option("--busy-path", "PATH", "Create this path first."),
)
"""A trailing slash means a folder."""
TIMES = Factor[int](
    "times",
    1,
    "in at least one of {} runs in one process".format,
    Option("--times", "N", "Run the test N times in one process.", int, (1, 100_000)),
)
"""The trial's result for the test is its first failure. A seed grows by one with each run."""
SECURE_SEED = Factor[int | None](
    "secure_seed",
    None,
    "with the system's random bytes drawn from seed {}".format,
    Option("--secure-seed", "N", "Seed the random bytes behind UUIDs and tokens before each test.", int),
)
REVERSED_ROWS = Factor[bool](
    "reversed_rows",
    False,
    lambda _: "when SQLite reverses the rows of queries with no ORDER BY",
    Option("--reversed-rows", "", "Have SQLite reverse the rows of queries with no ORDER BY."),
)
LISTINGS = Factor[int](
    "listings",
    0,
    lambda sign: f"when folders list their files from {'A to Z' if sign > 0 else 'Z to A'}",
    Option("--listings", "1|-1", "List folders from A to Z, or from Z to A.", int, (-1, 1)),
)
FILE_TICK = Factor[float](
    "file_tick",
    0.0,
    "when file times tick only every {:g} s".format,
    Option("--file-tick", "SECONDS", "Round the times of new files down to this step.", float, (0, 60)),
)
RIVALS = Factor[tuple[str, ...]](
    "rivals",
    (),
    lambda tests: f"if another process runs {' and '.join(tests) if len(tests) < 4 else f'{len(tests)} other tests'}",
    Option("--rival", "TEST", "Run this test in another process, when --meanwhile says. Repeatable."),
)
