"""Describes a failure so that it can be recognised again."""

from __future__ import annotations

import linecache
import traceback
from typing import Any

from .observers import project_path
from .tables import arguments

_MESSAGE, _DETAILS = 500, 8000


def describe(item: Any, excinfo: Any, report: Any) -> dict[str, Any]:
    details = str(report.longrepr)
    if len(details) > _DETAILS:
        details = details[: _DETAILS // 4] + "\n...\n" + details[-_DETAILS * 3 // 4 :]
    crash = getattr(report.longrepr, "reprcrash", None)
    message = crash.message if crash else details.strip().splitlines()[0]
    found = {"error": "failure", "file": "", "statement": "", "line": 0, "raised_in": "", "raised_by": "", "entry": ""}
    if excinfo is not None:
        found.update(error=excinfo.typename, **_where(item, excinfo))
    if "example" in found:
        message = found.pop("example")
    return {**found, "message": message[:_MESSAGE], "details": details}


def file_of(item: Any) -> str:
    return str(getattr(item, "path", None) or item.fspath)


def _where(item: Any, excinfo: Any) -> dict[str, Any]:
    doctest = getattr(excinfo.value, "failures", [excinfo.value])[0] if hasattr(item, "dtest") else None
    if doctest is not None and hasattr(doctest, "example"):
        source, got = doctest.example.source.strip(), getattr(doctest, "got", "an error").strip()
        return {
            "file": project_path(file_of(item)),
            "statement": source,
            "line": (doctest.test.lineno or 0) + doctest.example.lineno + 1,
            "example": f"{source} gave {got}, not {doctest.example.want.strip()}",
        }
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(excinfo.tb)]
    ours = [frame for frame in frames if project_path(frame[0])]
    if not ours:
        return {}
    file, line = ([frame for frame in ours if frame[0] == file_of(item)] or ours)[-1]
    statement = linecache.getline(file, line).strip()
    entry = next(frame for frame, _ in traceback.walk_tb(excinfo.tb) if frame.f_code.co_filename == ours[-1][0])
    return {
        "file": project_path(file),
        "line": line,
        "statement": statement,
        "raised_in": project_path(ours[-1][0]),
        "raised_by": linecache.getline(*ours[-1]).strip(),
        "entry": f"{entry.f_code.co_name}({', '.join(arguments(entry))})",
    }
