"""JUnit reports in every runner's dialect. A bad file is listed in `Report.refused`, and never raises."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.reports import Refusal, Report
from flakefix_ci.junit.console import read_console
from flakefix_ci.junit.dialects import Run, read_run
from flakefix_ci.junit.document import MAX_BYTES, TOO_LARGE, Unreadable
from flakefix_ci.junit.logs import clean
from flakefix_ci.junit.merge import merge

__all__ = ["looks_like_junit", "parse_reports", "read_log", "read_reports", "reports_in"]

_SNIFFED = 2**16
_NOT_SEARCHED = frozenset({".git", ".venv", "node_modules", "site-packages"})


def read_reports(paths: Sequence[Path], logs: Sequence[str] = ()) -> Report:
    """Read the reports of one commit from files and folders. `logs` holds the text of its console logs."""
    refused: list[Refusal] = []
    return _parse(_load(paths, refused), logs, refused)


def parse_reports(files: Iterable[tuple[str, bytes]], logs: Sequence[str] = ()) -> Report:
    """The same, for reports held in memory as names and contents."""
    return _parse(files, logs, [])


def looks_like_junit(raw: bytes) -> bool:
    """For sifting XML files that nobody named as reports. Without its zero bytes, UTF-16 reads as ASCII."""
    return b"<testsuite" in raw[:_SNIFFED].replace(b"\0", b"")


def reports_in(folder: Path, wanted: Callable[[Path], bool]) -> Report:
    """Read those XML files below a folder that are `wanted`, and are reports."""
    found = _load(list(filter(wanted, _search(folder, []))), [])
    return parse_reports((name, raw) for name, raw in found if looks_like_junit(raw))


def read_log(path: Path) -> str:
    """The text of a console log. Raises UsageError."""
    try:
        return clean(_read(path))
    except Unreadable as cause:
        raise UsageError(f"{path}: {cause}.") from None


def _parse(files: Iterable[tuple[str, bytes]], logs: Sequence[str], refused: list[Refusal]) -> Report:
    runs: list[Run] = []
    for name, raw in files:
        try:
            runs.append(read_run(name, raw))
        except Unreadable as cause:
            refused.append(Refusal(name, f"{cause}."))
    return merge(runs, [read_console(log) for log in logs], refused)


def _load(paths: Sequence[Path], refused: list[Refusal]) -> Iterator[tuple[str, bytes]]:
    seen: set[str] = set()
    for given in paths:
        found = _search(given, refused) if os.path.isdir(given) else [given]
        if not found:
            refused.append(Refusal(str(given), "holds no .xml file. Give the folder that the runner writes to."))
        for path in found:
            # A file named twice is still one attempt.
            if (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                try:
                    yield str(path), _read(path)
                except Unreadable as cause:
                    refused.append(Refusal(str(path), f"{cause}."))


def _search(top: Path, refused: list[Refusal]) -> list[Path]:
    def refuse(error: OSError) -> None:
        refused.append(Refusal(str(error.filename), f"{_cause(error)}."))

    found: list[Path] = []
    for folder, subfolders, names in os.walk(top, onerror=refuse):
        subfolders[:] = set(subfolders) - _NOT_SEARCHED
        found += [Path(folder, name) for name in names if name.lower().endswith(".xml")]
    return sorted(path for path in found if not path.is_fifo())


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Unreadable(TOO_LARGE)
        with path.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)  # A pipe has no size to ask for.
    except OSError as error:
        raise Unreadable(_cause(error)) from None
    if len(raw) > MAX_BYTES:
        raise Unreadable(TOO_LARGE)
    return raw


def _cause(error: OSError) -> str:
    return f"cannot be read: {error.strerror}. Check the path and its permissions"
