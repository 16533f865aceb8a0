"""The two sides: flakefix, and plain reruns under CPU load."""

import json
import re
import shlex
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.real_flakes.measure import FLAKEFIX
from benchmarks.timing_flakes.layout import RUN_SECONDS, Project, passed

BUSY_PROCESSES = 3
REPAIR_SECONDS = 1800
"""The budget limits only the search, and not the remedies or their proofs."""
# They share the test's session, since Linux may divide a core between sessions first. They end when the test does.
_UNDER_LOAD = "while kill -0 $$ 2>/dev/null; do :; done & " * BUSY_PROCESSES + 'exec "$@"'
_FAILED = re.compile(r"\b1 (failed|error)|^--- FAIL: |^panic: |^1 example, 1 failure$", re.MULTILINE)


@dataclass(frozen=True)
class Search:
    outcome: str
    """The product's own word, or `no-result` if it gave none."""
    seconds: float
    kind: str = ""
    sites: Sequence[object] = ()
    slack_ms: float | None = None
    patch: str = ""
    """The diff that `fix` verified."""


@dataclass(frozen=True)
class Reruns:
    failures: int
    runs: int
    unclear: int
    """Runs in which the runner reported neither a pass nor a failure. They are not among `runs`."""


def search(project: Project, budget: int, *, fix: bool = False) -> Search:
    """Runs `reproduce` or `fix`. Leaves command.txt, result.json, progress.txt and runs/ in the project's folder."""
    case, runs = project.case, project.folder / "runs"
    shutil.rmtree(runs, ignore_errors=True)
    flags = ["--budget", f"{budget}s", "--runs-dir", str(runs), "--json"]
    command = [
        str(FLAKEFIX),
        *(["fix", "--no-agents"] if fix else ["reproduce"]),
        case.test,
        *flags,
        "--",
        *shlex.split(case.command),
    ]
    (project.folder / "command.txt").write_text(shlex.join(command) + "\n")
    run = project.run(command, 2 * budget + RUN_SECONDS + (REPAIR_SECONDS if fix else 0))
    (project.folder / "result.json").write_text(run.stdout)
    (project.folder / "progress.txt").write_text(run.stderr)
    try:
        result = json.loads(run.stdout)
        outcome, found = result["outcome"], result.get("reproduction") or {}
    except (ValueError, KeyError, TypeError):
        return Search("no-result", run.seconds)
    patch = result["attempts"][-1]["diff"] if outcome == "verified" else ""
    sites = found.get("sites") or ()
    outcome = f"{outcome}, as a draft" if result.get("draft") else outcome
    return Search(outcome, run.seconds, found.get("kind", ""), sites, found.get("slack_ms"), patch)


def rerun(project: Project, budget: int, core: int) -> Reruns:
    """Rerun the test beside busy processes on one core. Leaves the first failure's output in rerun-failure.txt."""
    command = ["taskset", "--cpu-list", str(core), "sh", "-c", _UNDER_LOAD, "sh", *shlex.split(project.case.alone)]
    log = project.folder / "rerun-failure.txt"
    log.unlink(missing_ok=True)
    passes = failures = unclear = 0
    deadline = time.monotonic() + budget
    while (left := deadline - time.monotonic()) > 0:
        run = project.run(command, left)
        if run.status is None:
            break
        if passed(run):
            passes += 1
        elif run.status and _FAILED.search(run.stdout + run.stderr):
            failures += 1
            if failures == 1:
                log.write_text(run.stdout + run.stderr)
        else:
            unclear += 1
    return Reruns(failures, passes + failures, unclear)
