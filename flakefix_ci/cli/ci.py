"""`flakefix ci`."""

import contextlib
import math
import os
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from flakefix_ci import process
from flakefix_ci.cli.job_secrets import out_of_reach
from flakefix_ci.cli.running import finish
from flakefix_ci.config import Settings, Suite, load_settings
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.hosts.gitlab import Client, Context
from flakefix_ci.hosts.gitlab.annotations import link_reports
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.repair.ci.pipeline import run_pipeline
from flakefix_ci.report.joblog import JobLog
from flakefix_ci.workspace import Repository

_SHORT_NAMES = {"FLAKEFIX_TEST": "gitlab.test", "FLAKEFIX_JOB": "gitlab.job"}


@click.command()
@click.option("--dry-run", is_flag=True, help="Write nothing to GitLab.")
@click.option("--test", metavar="ID", help="Work on this test, whatever failed.")
@click.option("--job", metavar="NAME", help="Look only at this job's failures.")
@click.option("--suite", "suite_name", metavar="NAME", help="Look only at this [[suite]] of .flakefix.toml.")
@click.option("--json", "wants_json", is_flag=True, help="Print one JSON document.")
def ci(dry_run: bool, test: str | None, job: str | None, suite_name: str | None, wants_json: bool) -> None:
    """In a GitLab job: take this pipeline's flaky tests to verified merge requests.

    The access token is the variable GITLAB_TOKEN. Without it, the patch is left in the run folder.
    """
    with in_job({"gitlab.test": test, "gitlab.job": job}, dry_run=dry_run) as ci_job, JobLog() as log:
        results = run_pipeline(ci_job, chosen_suites(ci_job.settings, suite_name), log)
    finish(results, wants_json)


@contextlib.contextmanager
def in_job(flags: Mapping[str, object], *, dry_run: bool, own_user: bool = False) -> Iterator[CiJob]:
    """The surroundings of any command that works in a CI job. `own_user` is for children that write to the checkout."""
    context = Context.of(os.environ)
    _trust(os.environ.get("CI_PROJECT_DIR") or os.getcwd())
    repository = Repository.open(Path.cwd())
    environ = dict(os.environ)
    short: dict[str, object] = {key: environ.pop(name, "").strip() or None for name, key in _SHORT_NAMES.items()}
    settings = load_settings(repository.root, short | {key: value for key, value in flags.items() if value}, environ)
    ci_job = CiJob(Client(context, read_only=dry_run), repository, settings)
    with (
        process.running_as("root" if own_user else settings.gitlab.user),
        _alarm(ci_job.time_left + ci_job.reserve / 2),
    ):
        if process.runs_as_another_user():
            repository.shield()
        try:
            with out_of_reach(repository, settings):
                yield ci_job
        finally:
            link_reports(ci_job.runs_dir, repository.root, context.job_url)


def chosen_suites(settings: Settings, name: str | None) -> list[Suite]:
    if chosen := [each for each in settings.suites if not name or each.name == name]:
        return chosen
    raise UsageError(f"There is no suite {name!r}. Give one of: {', '.join(each.name for each in settings.suites)}.")


def _trust(checkout: str) -> None:
    """The runner may have cloned as another user than the job's."""
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    os.environ[f"GIT_CONFIG_KEY_{count}"] = "safe.directory"
    os.environ[f"GIT_CONFIG_VALUE_{count}"] = os.path.realpath(checkout)
    os.environ["GIT_CONFIG_COUNT"] = str(count + 1)


@contextlib.contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Unwind as on a cancellation. A job that the runner times out uploads no artifacts."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 1) if math.isfinite(seconds) else 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
