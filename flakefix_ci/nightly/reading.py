"""Brings the history up to date from the project's list of jobs, holding one report in memory at a time."""

import io
import itertools
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.text import one_line
from flakefix_ci.hosts.gitlab import ApiError, Client
from flakefix_ci.hosts.gitlab.evidence import Reader
from flakefix_ci.hosts.gitlab.values import ACTIVE, Build
from flakefix_ci.nightly.history import DAY, Effort, History, Run, Trouble
from flakefix_ci.repair.ci.grouping import CASCADE
from flakefix_ci.secrets import redact
from flakefix_ci.workspace import BRANCH_PREFIX

MAX_JOBS = 40_000
"""GitLab serves no page past the 50,000th job."""
MOST_FAILURES = 200
_DESCRIBED = 20
_CUT_OFF_TOGETHER = 5
_STUCK = 2 * DAY
_LARGEST_RESULT = 2**24
_REPAIRS = ("flakefix:auto", "fix flaky")
_UNREACHABLE = re.compile(
    r"connection ?(refused|reset|error|aborted)|(could not|unable to|failed to|can.?t|cannot) connect|unreachable"
    r"|ECONN(REFUSED|RESET)|ENOTFOUND|name or service not known|service unavailable|bad gateway|\b50[234]\b",
    re.IGNORECASE,
)
_ASSERTION = re.compile(r"assert|expect|should", re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    jobs: int = 0
    """Those that were new."""
    gap: str = ""
    """Why some are still unread, if so."""


def catch_up(client: Client, history: History, watched: Callable[[str], bool], since: float, until: float) -> Reading:
    """Read the jobs that ended after `since`, newest first, and stop at the time `until`."""
    reader, known = Reader(client), {run.id for run in history.runs} | {each.job for each in history.efforts}
    attempts: set[tuple[int, str]] = set()
    count, newest, unsettled, gap = 0, history.floor, [], ""
    try:
        for build in itertools.islice(client.project_builds(), MAX_JOBS):
            if build.id <= history.floor or (build.finished and build.finished.timestamp() < since):
                break
            newest = max(newest, build.id)
            latest = (build.pipeline.id, build.name) not in attempts
            attempts.add((build.pipeline.id, build.name))
            repair = build.name.startswith(_REPAIRS)
            if build.id in known or build.pipeline.ref.startswith(BRANCH_PREFIX) or not (repair or watched(build.name)):
                continue
            known.add(build.id)  # A new job shifts the pages, so one may be listed twice.
            if build.status in ACTIVE and client.clock.now() - _created(build) < _STUCK:
                unsettled.append(build.id)
            elif client.clock.now() > until:
                gap = "Time ran out before the older jobs were read. The next night goes on with them."
                break
            elif repair and build.finished and "archive" in build.artifacts:
                history.efforts.append(Effort(build.id, build.finished.timestamp(), dollars=_dollars(client, build)))
            elif build.ran and build.finished and not repair:
                history.runs.append(_run(reader, history, build, build.finished.timestamp(), latest=latest))
                count += 1
    except ApiError as error:
        if not count:
            raise
        gap = f"The older jobs were not read, and the next night goes on with them. {error}"
    if not gap:
        history.floor = min(unsettled) - 1 if unsettled else newest
    history.forget(since)
    return Reading(count, gap)


def _created(build: Build) -> float:
    moment = build.pipeline.created or build.finished
    return moment.timestamp() if moment else 0.0


def _run(reader: Reader, history: History, build: Build, finished: float, *, latest: bool) -> Run:
    green, pipeline = build.status == "success", build.pipeline
    where = (build.id, pipeline.id, build.name, pipeline.sha, pipeline.ref)
    run = Run(*where, _created(build), finished, max(build.seconds, 0), green, not (green or build.allow_failure))
    if green and "junit" not in build.artifacts:
        return run
    evidence = reader.fetch(build, latest=latest)
    report = evidence.report
    troubled = report.having("failed", "flaky")
    if outage := evidence.outage or _mass_failure(troubled):
        return replace(run, outage=one_line(redact(outage)))
    # A log names too few of the tests that passed.
    ran = history.roster(t.id for t in report.tests if t.outcome != "skipped") if evidence.source != "log" else b""
    troubles = {entry.id: _trouble(entry, described=number < _DESCRIBED) for number, entry in enumerate(troubled)}
    return replace(run, ran=ran, troubles=troubles)


def _trouble(entry: Entry, *, described: bool) -> Trouble:
    retried = entry.outcome == "flaky"
    texts = (entry.message, entry.details.rstrip().rpartition("\n")[2]) if described else ("", "")
    message, place = (one_line(redact(text[:5000])) for text in texts)
    return Trouble(message, place, retried, retried * max(entry.seconds, 0) * (1 - 1 / max(entry.attempts, 1)))


def _mass_failure(troubled: Sequence[Entry]) -> str:
    """What failed these tests together, if none of them can be to blame."""
    count = len(troubled)
    if count > MOST_FAILURES:
        return f"{count} tests failed at once"
    if count >= _CUT_OFF_TOGETHER and sum(bool(_UNREACHABLE.search(t.message[:500])) for t in troubled) >= 0.8 * count:
        return f"{count} tests could not reach a service"
    # In a cascade the first failure differs from those that it causes.
    outlines = [re.sub(r"\d+", "", each.message[:200])[:40] for each in troubled]
    if count >= CASCADE and outlines.count(outlines[0]) >= 0.8 * count and not _ASSERTION.search(outlines[0]):
        return f"{count} tests failed with {troubled[0].message}"
    return ""


def _dollars(client: Client, build: Build) -> float:
    """What one of flakefix's daytime jobs spent, by the results that it kept."""
    try:
        with zipfile.ZipFile(io.BytesIO(client.artifacts(build.id) or b"")) as archive:
            results = (each for each in archive.infolist() if each.filename.endswith("/result.json"))
            costs = [json.loads(archive.read(each))["cost_usd"] for each in results if each.file_size < _LARGEST_RESULT]
        return float(sum(cost for cost in costs if 0 <= cost < 1e6))
    except (ApiError, zipfile.BadZipFile, zlib.error, ValueError, KeyError, TypeError, RuntimeError):
        return 0.0
