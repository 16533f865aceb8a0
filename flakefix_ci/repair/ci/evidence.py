"""Finds a CI job's failures, with whatever access the job has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from flakefix_ci.config import Suite
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.findings import Result
from flakefix_ci.hosts.gitlab import ApiError
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.hosts.gitlab.values import ACTIVE, family
from flakefix_ci.junit import reports_in
from flakefix_ci.repair.ci.triage import Sighting, in_report, triage


@dataclass(frozen=True)
class Recon:
    sightings: list[Sighting] = field(default_factory=list)
    dismissed: list[Result] = field(default_factory=list)
    """Jobs that failed, and are no flaky test's doing."""
    blind: bool = False
    """No report could be had, so only a run of the suite can show a failure."""
    notes: tuple[str, ...] = ()
    earlier: bool = False
    """This pipeline shows no failure, so the sightings are those of earlier ones."""


def is_job(name: str, patterns: Sequence[str]) -> bool:
    """A pattern may also be the job's exact name, brackets and all, or that of its `parallel:` or matrix."""
    spellings = (name, family(name), name.partition(": [")[0])
    return any(each == pattern or fnmatchcase(each, pattern) for pattern in patterns for each in spellings)


def suites_of(job_name: str, suites: Sequence[Suite]) -> list[Suite]:
    """A suite that lists no jobs may own any job that no other lists."""
    return [each for each in suites if is_job(job_name, each.jobs)] or [each for each in suites if not each.jobs]


def recon(ci_job: CiJob, pipeline: int, suites: Sequence[Suite]) -> Recon:
    """`suites` are those to work on."""
    only, context = ci_job.settings.gitlab.job, ci_job.context
    try:
        builds = [each for each in ci_job.client.builds(pipeline) if each.id != context.job]
    except ApiError as error:
        if context.token or error.status not in (401, 403, 404):
            raise
        return _in_checkout(ci_job.repository.root, set(ci_job.repository.files(ci_job.repository.head())))
    if only and not any(is_job(each.name, [only]) for each in builds):
        names = ", ".join(sorted({family(each.name) for each in builds})[:30])
        raise UsageError(f"This pipeline has no job called {only!r}. Give one of: {names}.")

    def watched(name: str) -> bool:
        if only:
            return is_job(name, [only])
        return not name.startswith(("flakefix", "fix flaky")) and any(
            each in suites for each in suites_of(name, ci_job.settings.suites)
        )

    found = ci_job.history.read([each for each in builds if watched(each.name)])
    if not context.token and not any(each.report.tests for each in found):
        return _in_checkout(ci_job.repository.root, set(ci_job.repository.files(ci_job.repository.head())))
    running = sorted({each.name for each in builds if each.status in ACTIVE and watched(each.name)})
    notes = (f"These jobs have not finished: {', '.join(running[:10])}.",) if running else ()
    sightings, dismissed = triage(found, ci_job.history if context.token else None)
    if context.manual and context.token and not sightings:
        return Recon(_lately(ci_job, watched), dismissed, notes=notes, earlier=True)
    return Recon(sightings, dismissed, notes=notes)


def _lately(ci_job: CiJob, watched: Callable[[str], bool]) -> list[Sighting]:
    """The flakes of the default branch's latest pipelines, newest first. Few projects let the button name a test."""
    history = ci_job.history
    seen, _ = triage(history.read([each for each in history.builds if watched(each.name)]), history)
    return [each for each in reversed(seen) if each.verdict in ("flaky", "known")]


def _in_checkout(root: Path, tracked: set[str]) -> Recon:
    """A report that is committed is a fixture, and no run's."""
    report = reports_in(root, lambda path: path.relative_to(root).as_posix() not in tracked)
    if not report.tests:
        return Recon(blind=True, notes=("This job cannot read the pipeline's reports, and the checkout has none.",))
    return Recon(in_report(report), notes=("This job cannot read the pipeline's reports, so it read the checkout's.",))
