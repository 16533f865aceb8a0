"""Reads the stream of `go test -json`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flakefix_ci.domain.trials import Status

_ENDINGS: dict[str, Status] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_PANIC = re.compile(r"^(panic: |fatal error: )", re.MULTILINE)
_RACE = re.compile(r"^WARNING: DATA RACE$.*?(?=^={18}$|\Z)", re.MULTILINE | re.DOTALL)


@dataclass
class Run:
    """One run of a top-level test. Its subtests' output is its own."""

    package: str
    name: str
    status: Status | None = None
    seconds: float = 0.0
    paused: bool = False
    failed_lines: list[str] = field(default_factory=list)
    """The output of those subtests that failed, and its own."""


@dataclass
class Stream:
    runs: list[Run] = field(default_factory=list)
    """In the order in which they started."""
    packages: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Each package's whole output."""
    failed: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)

    def panic(self, package: str) -> str:
        output = "".join(self.packages[package])
        found = _PANIC.search(output) if package in self.failed else None
        return output[found.start() :] if found else ""

    def race(self, package: str) -> str:
        found = _RACE.search("".join(self.packages[package]))
        return found[0] if found else ""


def read_stream(path: Path) -> Stream:
    stream = Stream()
    latest: dict[tuple[str, str], Run] = {}
    own: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for event in _events(path):
        action, package, test = event.get("Action"), event.get("Package", ""), event.get("Test", "")
        name, slash, _ = test.partition("/")
        if action == "run" and not slash:
            latest[package, name] = Run(package, name)
            stream.runs.append(latest[package, name])
        run = latest.get((package, name))
        if output := event.get("Output"):
            for lines in (stream.text, stream.packages[package], own[package, test]):
                lines.append(output)
        if action == "fail" and not test:
            stream.failed.append(package)
        elif run and action in _ENDINGS:
            said = own.pop((package, test), [])
            run.failed_lines += said if action == "fail" else []
            if not slash:
                run.status, run.seconds = _ENDINGS[action], event.get("Elapsed", 0.0)
        elif run and not slash and action in ("pause", "cont"):
            run.paused = action == "pause"
    return stream


def _events(path: Path) -> Iterator[dict[str, Any]]:
    """Before Go 1.24, the compiler's messages come as plain lines."""
    for line in path.read_text(errors="replace").split("\n")[:-1] if path.exists() else ():
        try:
            yield json.loads(line) if line.startswith("{") else {"Output": f"{line}\n"}
        except ValueError:
            yield {"Output": f"{line}\n"}
