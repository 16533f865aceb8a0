"""What one night leaves for the next, in the project's generic package registry."""

import gzip
import io
import itertools
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from flakefix_ci.domain.errors import UsageError, refuse_newer
from flakefix_ci.domain.text import slug
from flakefix_ci.hosts.gitlab import ApiError, Client
from flakefix_ci.stored import decode, encode

VERSION = 1
FILE = "history.json.gz"
DAY = 86400
MAX_TESTS = 200_000
MAX_BYTES = 128 * 2**20
_VERSIONS_TRIED = 3


@dataclass(frozen=True, slots=True)
class Trouble:
    """One test's failure in one job."""

    message: str = ""
    place: str = ""
    """The last line of its traceback."""
    retried: bool = False
    """It passed when the test runner repeated it."""
    seconds: float = 0.0
    """Lost to those repeats."""


@dataclass(frozen=True, slots=True)
class Run:
    """One finished attempt of a CI job."""

    id: int
    pipeline: int
    name: str
    sha: str
    ref: str
    created: float
    """When its pipeline was, in seconds since 1970."""
    finished: float
    seconds: float
    green: bool
    blocks: bool
    """It failed, and is not allowed to."""
    outage: str = ""
    ran: bytes = b""
    """A bit for each of the history's tests. Empty if it left no report."""
    troubles: dict[str, Trouble] = field(default_factory=dict)
    """In the order they ran."""


@dataclass(frozen=True)
class Lead:
    """A test that the hunt flipped, and what the lab should try first."""

    time: float
    sha: str
    file: str
    kind: str
    summary: str
    order: tuple[str, ...] = ()
    seed: int | None = None
    hash_seed: int | None = None


@dataclass(frozen=True)
class Effort:
    """How one job's work on a flake ended."""

    job: int
    time: float
    test: str = ""
    outcome: str = ""
    summary: str = ""
    dollars: float = 0.0


@dataclass(frozen=True)
class Baseline:
    """A flake's record before its fix was merged."""

    failures: int
    runs: int
    minutes: float


@dataclass
class History:
    version: int = VERSION
    floor: int = 0
    """Every job up to this id has been dealt with."""
    tests: list[str] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    leads: dict[str, Lead] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    """Of each test file, at the last hunt."""
    efforts: list[Effort] = field(default_factory=list)
    baselines: dict[str, Baseline] = field(default_factory=dict)
    """By merge request."""

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {test: number for number, test in enumerate(self.tests)}

    def roster(self, tests: Iterable[str]) -> bytes:
        """The tests as a Run's `ran`."""
        numbers, bits = self._numbers, bytearray(1)
        for test in tests:
            if (number := numbers.get(test)) is None:
                if len(self.tests) >= MAX_TESTS:
                    continue
                number = numbers[test] = len(self.tests)
                self.tests.append(test)
            if number >> 3 >= len(bits):
                bits += bytes((number >> 3) + 1 - len(bits))
            bits[number >> 3] |= 1 << (number & 7)
        return bytes(bits)

    def ran(self, run: Run, test: str) -> bool:
        number = self._numbers.get(test)
        return number is not None and number >> 3 < len(run.ran) and bool(run.ran[number >> 3] >> (number & 7) & 1)

    def forget(self, before: float) -> None:
        """Drop what is older, and the names of tests that no longer run once they are the majority."""
        self.runs = sorted((run for run in self.runs if run.finished >= before), key=lambda run: (run.finished, run.id))
        self.efforts = [each for each in self.efforts if each.time >= before]
        self.leads = {test: lead for test, lead in self.leads.items() if lead.time >= before}
        examples, live = {run.ran: run for run in self.runs if run.ran}, 0
        for bits in examples:
            live |= int.from_bytes(bits, "little")
        if live.bit_count() * 2 < len(self.tests):
            kept = [test for test, bit in zip(self.tests, f"{live:b}"[::-1], strict=False) if bit == "1"]
            fresh = History()
            rosters = {bits: fresh.roster(t for t in kept if self.ran(run, t)) for bits, run in examples.items()}
            self.runs = [replace(run, ran=rosters.get(run.ran, b"")) for run in self.runs]
            self.tests, self._numbers = fresh.tests, fresh._numbers


class Store:
    """One package, with a version for each save. If it is lost, the jobs are read again."""

    def __init__(self, client: Client, suite: str, notes: list[str]) -> None:
        self._client, self._notes = client, notes
        self._saves = itertools.count(1)  # A project may forbid a second file of one name and version.
        self._package = f"flakefix-history-{slug(suite)}" if suite else "flakefix-history"
        self._unread = False
        """There may be a history that we could not read. A save would bury what only that one holds."""

    def load(self) -> History:
        try:
            for version in itertools.islice(self._client.package_versions(self._package), _VERSIONS_TRIED):
                refuse_newer({"version": version.partition(".")[0]}, VERSION, "The history")
                try:
                    return _unpack(self._client.package_file(self._package, version, FILE) or b"")
                except (ValueError, OSError, EOFError, zlib.error) as error:
                    self._notes.append(f"Version {version} of the history is damaged, so it is passed over: {error}.")
        except (ApiError, UsageError) as error:
            self._unread = True
            self._notes.append(f"Tonight's jobs are read anew, and the stored history is left as it is. {error}")
            if isinstance(error, ApiError) and error.status in (403, 404):
                self._notes[-1] += " Is the package registry on?"
        return History()

    def save(self, history: History) -> None:
        if self._client.read_only or self._unread:
            return
        context = self._client.context
        version = f"{VERSION}.{context.pipeline}.{context.job}-{next(self._saves)}"
        try:
            self._client.publish(self._package, version, FILE, gzip.compress(encode(history), 6))
        except ApiError as error:
            self._notes.append(
                f"The history was not saved, so the next night reads it all again. Is the package registry on? {error}"
            )


def _unpack(content: bytes) -> History:
    with gzip.open(io.BytesIO(content)) as stream:
        raw = stream.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise ValueError(f"it holds over {MAX_BYTES >> 20} MiB")
    history = decode(History, raw, "The history")
    if history.version != VERSION:
        raise ValueError(f"it is of format {history.version}")
    if any(each.failures > each.runs for each in history.baselines.values()):
        raise ValueError("it has more failures than runs")
    return history
