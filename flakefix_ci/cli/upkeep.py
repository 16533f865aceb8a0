"""`flakefix review`, `docs-sync` and `brain-sync`."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from flakefix_ci.config import load_settings
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.text import one_line, printable
from flakefix_ci.hosts.gitlab.context import TOKEN_VARIABLE, Context
from flakefix_ci.journal import plain
from flakefix_ci.report.terminal import Progress
from flakefix_ci.secrets import redact_data
from flakefix_ci.upkeep import brain, docs
from flakefix_ci.upkeep import review as reviewing
from flakefix_ci.upkeep.context import Outcome, RunContext
from flakefix_ci.workspace import BRANCH_PREFIX, Repository

VERSION = 1
# From the least news to the worst. The last of a run's outcomes in this order is the run's own.
STATUSES = {"nothing-to-do": 0, "reviewed": 0, "proposed": 0, "incomplete": 1, "refused": 1, "infrastructure": 3}
_COLOURS = {"high": "red", "medium": "yellow", "low": "blue"}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _options(function: _Function) -> _Function:
    for option in (
        click.option("--json", "wants_json", is_flag=True, help="Print one JSON document."),
        click.option("--runs-dir", metavar="DIR", help="Where run folders go."),
        click.option("--local", is_flag=True, help="Work as on a laptop, though this is a GitLab job."),
        click.option("--dry-run", is_flag=True, help="Write no comment, branch or request, and remember nothing."),
        click.option("--since", metavar="REF", help="Start after this commit, whatever was last covered."),
    ):
        function = option(function)
    return function


@click.command()
@_options
def review(since: str | None, wants_json: bool, **options: Any) -> None:
    """Review new commits, with each finding tied to a line of the diff.

    In a GitLab job it keeps one comment up to date on each merge request, or on the default branch's commit.
    """
    with _context("review", **options) as context:
        if ci_job := context.ci_job:
            outcomes = list(reviewing.in_gitlab(context, ci_job, since, _request()))
        else:
            outcomes = [reviewing.locally(context, since)]
    _finish(context, outcomes, wants_json)


@click.command("docs-sync")
@_options
def docs_sync(since: str | None, wants_json: bool, **options: Any) -> None:
    """Bring the documentation in line with new commits, on a branch. In a GitLab job, by one merge request."""
    with _context("docs-sync", **options) as context:
        outcome = docs.docs_sync(context, since)
    _finish(context, [outcome], wants_json)


@click.command("brain-sync")
@click.option("--checkout", metavar="DIR", help="Your checkout of the knowledge repository.")
@_options
def brain_sync(checkout: str | None, since: str | None, wants_json: bool, **options: Any) -> None:
    """Condense new commits into a team's knowledge repository, on a branch. In a GitLab job, by one merge request."""
    options["upkeep.brain.checkout"] = checkout
    with _context("brain-sync", **options) as context:
        outcome = brain.brain_sync(context, since)
    _finish(context, [outcome], wants_json)


@contextlib.contextmanager
def _context(agent: str, /, *, dry_run: bool, local: bool, **flags: str | None) -> Iterator[RunContext]:
    with Progress() as progress:
        if local or not os.environ.get("CI_API_V4_URL"):
            repository = Repository.open(Path.cwd())
            yield RunContext(
                agent, repository, load_settings(repository.root, flags), dry_run=dry_run, progress=progress
            )
            return
        from flakefix_ci.cli.ci import in_job

        _check(agent, Context.of(os.environ))
        with in_job(flags, dry_run=dry_run) as ci_job:
            yield RunContext(agent, ci_job.repository, ci_job.settings, ci_job, dry_run=dry_run, progress=progress)


def _request() -> int | None:
    iid = os.environ.get("CI_MERGE_REQUEST_IID", "")
    return int(iid) if iid.isdecimal() else None


def _check(agent: str, context: Context) -> None:
    """The template's rules again, for a job that was written by hand."""
    if context.from_fork or context.ref.startswith(BRANCH_PREFIX):
        raise UsageError(f"{agent} runs neither for a fork nor on a {BRANCH_PREFIX} branch. Give its job such rules.")
    on_default = context.ref == context.default_branch and not _request()
    if not (on_default or (agent == "review" and _request())):
        where = "the default branch" + (" and in merge request pipelines" if agent == "review" else "")
        raise UsageError(f"In GitLab, {agent} runs on {where}. Give its job such a rule, or add --local.")
    if not context.token:
        raise UsageError(
            f"{TOKEN_VARIABLE} is not set in this job. Check the variable's environment scope; "
            "a protected one reaches only protected branches."
        )


def _finish(context: RunContext, outcomes: Iterable[Outcome], wants_json: bool) -> NoReturn:
    results = redact_data(plain(list(outcomes)))
    ending = max((each["outcome"] for each in results), key=list(STATUSES).index, default="nothing-to-do")
    pool = context.started
    spent = {"cost_usd": pool.cost_usd if pool else 0.0, "run_dir": str(pool.journal.run_dir) if pool else None}
    document = json.dumps(
        {"version": VERSION, "agent": context.agent, "outcome": ending, "results": results, **spent}, indent=2
    )
    if pool:
        pool.journal.write("upkeep.json", document + "\n")
    if wants_json:
        click.echo(document)
    else:
        for result in results:
            _show(result)
        if pool:
            click.echo(printable(f"${pool.cost_usd:.2f}. The records are in {pool.journal.run_dir}"))
        elif not results:
            click.echo("nothing-to-do: No merge request is open.")
    raise click.exceptions.Exit(STATUSES[ending])


def _show(result: dict[str, Any]) -> None:
    def say(text: str, indent: int = 4) -> None:
        click.echo(" " * indent + printable(" ".join(text.split())))

    for each in result["findings"]:
        place = printable(f"{each['path']}:{each['line']}") + (" (removed)" if each["removed"] else "")
        click.echo(f"{click.style(place, bold=True)}: {click.style(each['severity'], fg=_COLOURS[each['severity']])}")
        say(f"| {each['source']}")
        say(each["problem"])
        say(each["remedy"])
        click.echo()
    head = click.style(result["outcome"], bold=True) + f" {one_line(result['subject'])}".rstrip()
    click.echo(f"{head}: {printable(result['summary'], keep=chr(10))}")
    for line in filter(None, [result["url"] or (result["branch"] and f"On {result['branch']}"), *result["notes"]]):
        say(line, indent=2)
