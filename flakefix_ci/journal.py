"""A run's records: a folder that holds its events and files, with secrets removed."""

import contextlib
import dataclasses
import itertools
import json
import math
import os
import re
import threading
import uuid
from collections.abc import Callable, Mapping, Set
from datetime import UTC, date, datetime
from enum import Enum
from pathlib import Path
from typing import Any, Self

from flakefix_ci.domain.errors import InfrastructureError, UsageError, refuse_newer
from flakefix_ci.secrets import add_public, redact, redact_data, redact_diff

VERSION = 1
EVENTS = "events.jsonl"

Event = dict[str, Any]


def plain(value: object) -> Any:
    """The value in JSON's own types."""
    match value:
        case Enum():
            return plain(value.value)
        case None | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case bytes():
            return value.decode(errors="replace")
        case date():
            return value.isoformat()
        case Mapping():
            return {str(key): plain(each) for key, each in value.items()}
        case list() | tuple():
            return [plain(each) for each in value]
        case Set():
            members = [plain(each) for each in value]
            return sorted(members, key=lambda each: (0, each) if isinstance(each, int | float) else (1, str(each)))
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return str(value)


def ignored_folder(path: Path, *, new: bool = False) -> Path:
    """Make a folder for records, which git does not show as the user's work. A `new` one must not exist yet."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.mkdir(exist_ok=not new)
        (path / ".gitignore").write_text("*\n")
    except OSError as error:
        if new and os.path.lexists(path) and isinstance(error, FileExistsError):
            raise
        raise InfrastructureError(
            f"Cannot make a run folder in {path.parent}: {error.strerror}. Set `runs_dir` to a writable folder."
        ) from error
    return path


class Journal:
    """The only writer of one run's folder. Threads may share it."""

    def __init__(self, run_dir: Path) -> None:
        run_dir.mkdir(parents=True, exist_ok=True)
        self.run_dir = run_dir
        # Its name holds the test's slug, and so does the fix's branch.
        add_public(run_dir, lambda text: text in str(run_dir))
        self._listeners: list[Callable[[Event], None]] = []
        self._lock = threading.RLock()
        with (run_dir / EVENTS).open("a+b") as file:
            file.seek(0)
            earlier = file.read()
            # A line that a crash tore would spoil the next one too.
            file.truncate(earlier.rfind(b"\n") + 1)
        self._seq = earlier.count(b"\n")

    @classmethod
    def create(cls, runs_dir: Path, slug: str) -> Self:
        """Start a journal in a new folder of `runs_dir`, named for the time and `slug`."""
        label = re.sub(r"[^\w.-]+", "-", slug, flags=re.ASCII).strip("-.")[:80] or "run"
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{label}"
        names = itertools.chain([name], (f"{name}-{count}" for count in itertools.count(2)))
        while True:
            with contextlib.suppress(FileExistsError):
                return cls(ignored_folder(runs_dir / next(names), new=True))

    def subscribe(self, listener: Callable[[Event], None]) -> None:
        """Have `listener` called with each later event, in order, as it is stored."""
        with self._lock:
            self._listeners.append(listener)

    def emit(self, event: str, /, **fields: object) -> None:
        body = redact_data(plain(fields))
        with self._lock:
            self._seq += 1
            now = datetime.now(UTC).isoformat(timespec="milliseconds")
            envelope = {"version": VERSION, "seq": self._seq, "time": now, "event": event}
            record = envelope | body | envelope  # The envelope comes first, and no field overrides it.
            with (self.run_dir / EVENTS).open("a", encoding="ascii") as file:
                file.write(json.dumps(record) + "\n")
            for listener in self._listeners:
                listener(record)

    def write(self, name: str, text: str) -> Path:
        """Store a file in the run's folder. A reader sees all of it or none. A patch still applies, and JSON parses."""
        if name.endswith(".json"):
            text = json.dumps(redact_data(json.loads(text)), indent=2) + "\n"
        else:
            text = redact_diff(text) if name.endswith((".patch", ".diff")) else redact(text)
        path = self.run_dir / name
        if not path.resolve().is_relative_to(self.run_dir.resolve()):
            raise ValueError(f"{name!r} is outside the run's folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{uuid.uuid4().hex}.part")
        try:
            draft.write_bytes(text.encode(errors="backslashreplace"))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        return path


def read_events(run_dir: Path) -> list[Event]:
    """The events of a finished or running run."""
    return Tail(run_dir).read()


class Tail:
    """Reads a run's events as they are written."""

    def __init__(self, run_dir: Path) -> None:
        self._path = run_dir / EVENTS
        self._offset, self._line = 0, 1

    def read(self) -> list[Event]:
        """The events since the last call."""
        path = self._path
        try:
            with path.open("rb") as file:
                file.seek(self._offset)
                fresh = file.read().rstrip()
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}. Give the folder of a flakefix run.") from error
        lines = fresh.splitlines() or [b""]
        events, unread, last = [], 0, self._line + len(lines) - 1
        for number, line in enumerate(lines, self._line):
            try:
                event = json.loads(line.decode("utf-8-sig", errors="replace"))
            except (ValueError, RecursionError):
                if number == last:  # The writer is in the middle of this line, or died there.
                    unread = len(line)
                if number == last or not line.strip():
                    continue
                event = None
            if not isinstance(event, dict) or not isinstance(event.get("version"), int):
                raise UsageError(f"Line {number} of {path} is not an event. Restore the file, or run flakefix again.")
            refuse_newer(event, VERSION, path)
            events.append(event)
        self._offset, self._line = self._offset + len(fresh) - unread, last
        return events
