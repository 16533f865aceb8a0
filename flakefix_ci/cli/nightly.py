"""`flakefix nightly`."""

import json
import os

import click

from flakefix_ci.cli.ci import chosen_suites, in_job
from flakefix_ci.cli.running import finish
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.text import printable
from flakefix_ci.hosts.gitlab import Context
from flakefix_ci.hosts.gitlab.context import TOKEN_VARIABLE
from flakefix_ci.nightly.night import Night, work_on
from flakefix_ci.nightly.summary import Document
from flakefix_ci.nightly.tasks import VARIABLE, Task
from flakefix_ci.report.joblog import JobLog

_SHOWN = 15


@click.command()
@click.option("--dry-run", is_flag=True, help="Read, hunt and report, but fix nothing and write nothing to GitLab.")
@click.option("--suite", "suite_name", metavar="NAME", help="Look only at this [[suite]] of .flakefix.toml.")
@click.option("--json", "wants_json", is_flag=True, help="Print one JSON document.")
def nightly(dry_run: bool, suite_name: str | None, wants_json: bool) -> None:
    """In a scheduled GitLab job: rank the flakes of recent pipelines, hunt for more, and have the costliest fixed.

    It writes a child pipeline with a job for each, and keeps one overview issue up to date.
    """
    _check(Context.of(os.environ))
    task = Task.unpack(text) if (text := os.environ.pop(VARIABLE, "").strip()) else None
    with in_job({}, dry_run=dry_run) as ci_job, JobLog() as log:
        suites = chosen_suites(ci_job.settings, suite_name)
        if task and task.kind != "close":
            finish(work_on(task, ci_job, suites, log), wants_json)
        night = Night(ci_job, suite_name or "", suites, log)
        found = night.close(task) if task else night.run(os.environ.get("CI_JOB_NAME", ""))
    click.echo(json.dumps(found, indent=2) if wants_json else _as_text(found))


def _check(context: Context) -> None:
    if context.ref != context.default_branch or context.from_fork:
        raise UsageError(f"This pipeline is not of {context.default_branch}. Make that branch the schedule's target.")
    if not context.token:
        raise UsageError(
            f"{TOKEN_VARIABLE} is not set, and a job's own token cannot read the pipelines' logs. "
            "Add the variable; `flakefix doctor` checks it."
        )


def _as_text(night: Document) -> str:
    totals = night["totals"]
    lines = [
        f"Flaky tests: {totals['flaky_tests']}. They blocked {totals['blocked']} of {totals['pipelines']} pipelines "
        f"and wasted {totals['minutes_wasted']:.0f} minutes in {night['days']} days.",
        *(f"  {each['state']:<12}{each['tests'][0]}" for each in night["flakes"][:_SHOWN]),
        *night["notes"],
        *filter(None, [night["url"]]),
    ]
    return "\n".join(map(printable, lines))
