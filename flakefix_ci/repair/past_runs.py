"""The runs whose folders are still there."""

import contextlib
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from flakefix_ci.journal import EVENTS
from flakefix_ci.stopping import is_running


@dataclass(frozen=True)
class PastRun:
    started: datetime
    outcome: str
    """A result's; or `running`, or `interrupted`."""
    test: str | None
    branch: str | None
    run_dir: Path


def past_runs(folder: Path) -> list[PastRun]:
    """The oldest first. Whatever else the folder holds is passed over."""
    found = []
    for run_dir in sorted(each.parent for each in folder.glob(f"*/{EVENTS}")):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            if not run_dir.is_symlink() and re.match(r"\d{8}-\d{6}-", run_dir.name) and (run := _read(run_dir)):
                found.append(run)
    return found


def _read(run_dir: Path) -> PastRun | None:
    started = datetime.strptime(run_dir.name[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
    with (run_dir / EVENTS).open("rb") as events:
        first = json.loads(events.readline())
    if first.get("event") != "start" or "test" not in first:
        return None
    stored = run_dir / "result.json"
    result = json.loads(stored.read_bytes()) if stored.exists() else {}
    outcome = "running" if is_running(run_dir) else result.get("outcome", "interrupted")
    return PastRun(started, str(outcome), first["test"] or None, result.get("branch"), run_dir)
