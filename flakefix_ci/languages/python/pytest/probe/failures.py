"""Describes a failure so that it can be recognised again."""

from __future__ import annotations

import linecache
import re
import traceback
from typing import Any

from .observers import project_path
from .tables import arguments

_MESSAGE, _DETAILS = 500, 8000
_RUNNERS_FRAME = re.compile(r'^  File ".*/(_pytest|pluggy)/.*\n(    .*\n)*', re.MULTILINE)


def describe(item: Any, raised: Any, details: str, message: str | None) -> dict[str, Any]:
    """`raised` is the exception and its traceback, if there was one."""
    details = _RUNNERS_FRAME.sub("", details)  # in a native traceback, they bury the test's own
    if len(details) > _DETAILS:
        details = details[: _DETAILS // 4] + "\n...\n" + details[-_DETAILS * 3 // 4 :]
    message = message or details.strip().splitlines()[0]
    found: dict[str, Any] = {"error": "failure", "line": 0}
    found.update(file="", statement="", raised_in="", raised_by="", entry="")
    if raised:
        found.update(error=type(raised[0]).__name__, **_where(item, *raised))
    if "example" in found:
        message = found.pop("example")
    return {**found, "status": "failed", "message": message[:_MESSAGE], "details": details}


def file_of(item: Any) -> str:
    return str(getattr(item, "path", None) or item.fspath)


def _where(item: Any, error: Any, trace: Any) -> dict[str, Any]:
    doctest = getattr(error, "failures", [error])[0] if hasattr(item, "dtest") else None
    if doctest is not None and hasattr(doctest, "example"):
        source, got = doctest.example.source.strip(), getattr(doctest, "got", "an error").strip()
        return {
            "file": project_path(file_of(item)),
            "statement": source,
            "line": (doctest.test.lineno or 0) + doctest.example.lineno + 1,
            "example": f"{source} gave {got}, not {doctest.example.want.strip()}",
        }
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(trace)]
    ours = [frame for frame in frames if project_path(frame[0])]
    if not ours:
        return {}
    file, line = ([frame for frame in ours if frame[0] == file_of(item)] or ours)[-1]
    statement = linecache.getline(file, line).strip()
    entry = next(frame for frame, _ in traceback.walk_tb(trace) if frame.f_code.co_filename == ours[-1][0])
    return {
        "file": project_path(file),
        "line": line,
        "statement": statement,
        "raised_in": project_path(ours[-1][0]),
        "raised_by": linecache.getline(*ours[-1]).strip(),
        "entry": f"{entry.f_code.co_name}({', '.join(arguments(entry))})",
    }
