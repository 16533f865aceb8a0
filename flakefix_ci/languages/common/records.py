"""What the probes for Node, Ruby and the JVM write: one JSON object a line, each named by its `record`."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flakefix_ci.domain.trials import Execution, Signature, Uses
from flakefix_ci.junit.cases import describe

Record = dict[str, Any]
Frame = tuple[str, int]
"""A file from the repository's root, and a line."""


def read_records(path: Path) -> defaultdict[str, list[Record]]:
    """By kind. A line that a crash cut short is left out."""
    records = defaultdict[str, list[Record]](list)
    for line in path.read_text("utf-8", errors="replace").split("\n")[:-1] if path.exists() else ():
        record = json.loads(line)
        records[record["record"]].append(record)
    return records


def unfinished(path: Path) -> str | None:
    records = read_records(path)
    started, ended = (Counter(each["test"] for each in records[kind]) for kind in ("start", "result"))
    return next(iter(started - ended), None)


def still_loading(path: Path) -> str | None:
    """A `loading` record without a file says that the last one has loaded."""
    return next((each.get("file") or None for each in reversed(read_records(path)["loading"])), None)


def uses_in(records: defaultdict[str, list[Record]]) -> Uses:
    uses = records["uses"][-1]["uses"] if records["uses"] else {}
    return Uses(**uses | {"generators": tuple(uses.get("generators", ()))})


def place(frames: Sequence[Frame], own_file: str) -> Frame:
    """The innermost frame in the test's own file, or else in the project."""
    return next((each for each in frames if each[0] == own_file), frames[0] if frames else (own_file, 0))


def source_line(path: Path, line: int) -> str:
    lines = path.read_text(errors="replace").split("\n") if line and path.is_file() else []
    return lines[line - 1].strip() if 0 < line <= len(lines) else ""


def failure(
    test: str, error: str, message: str, details: str, frames: Sequence[Frame], *, own_file: str, root: Path
) -> Execution:
    file, line = place(frames, own_file)
    signature = Signature(error, file, source_line(root / file, line))
    message, details = describe(message.replace(f"{root}/", ""), details.replace(f"{root}/", ""))
    return raised_at(Execution(test, "failed", 0, signature, message or error, details, line), frames, root)


def raised_at(execution: Execution, frames: Sequence[Frame], root: Path) -> Execution:
    if not frames:
        return execution
    file, line = frames[0]
    return replace(execution, raised_in=file, raised_by=source_line(root / file, line))
