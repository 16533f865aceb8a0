"""A failed test's trace and error context, as text for the agents."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flakefix_ci.domain.text import one_line
from flakefix_ci.junit.logs import plain

Event = dict[str, Any]

_MOST_LINES = 20
_MOST_CONTEXT = 2500


def summarise(trace: Path | None, context: Path | None) -> str:
    """The last actions, requests and console errors on one clock, and the page as it was at the failure."""
    sections = {}
    if trace and zipfile.is_zipfile(trace):
        with zipfile.ZipFile(trace) as archive:
            events = list(_events(archive, ".trace"))
            requests = [each["snapshot"] for each in _events(archive, ".network") if "snapshot" in each]
        start = min((each["startTime"] for each in events if "startTime" in each), default=0)
        sections = {
            "Actions": _timeline(_actions(events), start),
            "Network": _timeline(map(_request, requests), start),
            "Console errors": _timeline(_errors(events), start),
        }
    if context and context.is_file():
        text = context.read_text(errors="replace")
        # Newer versions put instructions for a model and the error before the page, and the test's source after it.
        page = text[max(0, text.find("# Page snapshot")) :].partition("# Test source")[0]
        sections["Error context"] = plain(page).strip()[:_MOST_CONTEXT]
    return "".join(f"\n\n{title}:\n{text}" for title, text in sections.items() if text)


def _events(archive: zipfile.ZipFile, suffix: str) -> Iterator[Event]:
    for name in archive.namelist():
        if name.endswith(suffix) and not name.startswith("resources/"):
            with archive.open(name) as lines:
                # Snapshots of the page are most of a trace.
                yield from (json.loads(line) for line in lines if line.strip() and b'"frame-snapshot"' not in line[:40])


def _timeline(entries: Iterator[tuple[float, str]], start: float) -> str:
    return "\n".join(
        f"{time - start:7.0f} ms  {one_line(plain(text))}" for time, text in sorted(entries)[-_MOST_LINES:]
    )


def _actions(events: list[Event]) -> Iterator[tuple[float, str]]:
    ends = {each["callId"]: each for each in events if each["type"] == "after"}
    for each in events:
        if each["type"] == "before" and each.get("class") == "Test" and each.get("method") not in ("hook", "fixture"):
            end = ends.get(each["callId"], {})
            title = " ".join(filter(None, (each.get("title") or each.get("apiName"), each.get("subtitle"))))
            took = f"{end['endTime'] - each['startTime']:.0f} ms" if "endTime" in end else "unfinished"
            yield each["startTime"], f"{title} ({took}){' FAILED' if end.get('error') else ''}"


def _request(entry: Event) -> tuple[float, str]:
    """Without its query, headers and body, which may hold credentials."""
    request, status = entry["request"], entry["response"]["status"]
    outcome = f"{status} after {entry['time']:.0f} ms" if status > 0 else "no response"
    return entry.get("_monotonicTime", 0), f"{request['method']} {request['url'].partition('?')[0]}: {outcome}"


def _errors(events: list[Event]) -> Iterator[tuple[float, str]]:
    for each in events:
        if each["type"] == "console" and each.get("messageType") == "error":
            yield each["time"], each["text"]
        elif each["type"] == "event" and each.get("method") == "pageError":
            yield each["time"], str(each["params"]["error"].get("error", {}).get("message", "An uncaught error"))
