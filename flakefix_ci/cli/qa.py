"""`flakefix qa`, and its `plan`, `run` and `replay`."""

import contextlib
import importlib.util
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from flakefix_ci.cli.qa_recon import recon
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.domain.text import one_line, printable

if TYPE_CHECKING:
    from flakefix_ci.qa.project import Project

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PATH = click.Path(path_type=Path, readable=False)
_COLOURS = {"passed": "green", "failed": "red"}
_URL = click.option("--url", metavar="URL", help="Test the app that runs there, and start none.")
_PLANNING = (
    click.option("--plan", type=_PATH, metavar="FILE", help="A plan written by hand, in YAML or JSON."),
    click.option("--refresh", is_flag=True, help="Make a new plan, though this commit has one."),
    click.option("--runs-dir", type=_PATH, metavar="DIR", help="Where run folders go."),
    click.option("--json", "wants_json", is_flag=True, help="Print one JSON document."),
)
_RUNNING = (
    _URL,
    click.option("--flow", "only", metavar="ID", multiple=True, help="Run this flow, whichever are due."),
    click.option("--attempts", metavar="N", help="Attempts at each flow."),
    click.option("--save-tests", type=_PATH, metavar="DIR", help="Save flows that pass as tests there."),
    click.option("--file-issues", is_flag=True, help="In a GitLab job: file each confirmed bug, once."),
    *_PLANNING,
)


def _options(*options: Callable[[Any], Any]) -> Callable[[_Function], _Function]:
    def decorate(function: _Function) -> _Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


@click.group(invoke_without_command=True)
@_options(*_RUNNING)
@click.pass_context
def qa(ctx: click.Context, /, **options: Any) -> None:
    """Find bugs that no test covers: read the app, plan its business flows, and run them in a browser.

    With no subcommand it does all three, as `run` does.
    """
    if ctx.invoked_subcommand is None:
        ctx.invoke(run, **options)
    elif any(options.values()):
        ctx.fail(f"Put the options after `{ctx.invoked_subcommand}`.")


qa.add_command(recon)


@qa.command()
@_options(*_PLANNING)
def plan(refresh: bool, wants_json: bool, **flags: Any) -> None:
    """Print the business flows to test, as YAML that you can edit and name in `qa.plan`."""
    import yaml

    from flakefix_ci.report.terminal import Progress
    from flakefix_ci.secrets import redact_data

    with _project(**flags) as project, Progress() as progress:
        project.journal.subscribe(progress)
        made = project.plan(refresh=refresh)
    document = redact_data(made.as_json())
    click.echo(
        json.dumps(document, indent=2)
        if wants_json
        else yaml.safe_dump(document, sort_keys=False, allow_unicode=True).rstrip()
    )
    if not made.flows:
        click.echo(printable(f"Incomplete. {made.problem or 'The plan has no flows.'}"), err=True)
        raise click.exceptions.Exit(1)


@qa.command()
@_options(*_RUNNING)
def run(only: tuple[str, ...], refresh: bool, file_issues: bool, wants_json: bool, **flags: Any) -> None:
    """Run the flows that are due in a browser, replay what they find, and write the report."""
    _need_playwright()

    from flakefix_ci.qa.app import site_of
    from flakefix_ci.qa.run import Run
    from flakefix_ci.report.terminal import Progress

    with _project(**flags) as project, Progress() as progress:
        work = Run(project, site_of(project.settings.qa))
        client = project.ci_job.client if file_issues and project.ci_job and project.ci_job.may_write else None
        if file_issues and not client:
            raise UsageError("--file-issues needs a GitLab CI job with GITLAB_TOKEN. Elsewhere, leave it out.")
        project.journal.subscribe(progress)
        result = work.run(lambda: project.plan(refresh=refresh), only, client)
    if wants_json:
        click.echo(json.dumps(result, indent=2))
    else:
        _show(result)
    if work.failure:
        raise work.failure
    raise click.exceptions.Exit(int(result["verdict"] != "passed"))


@qa.command()
@click.argument("report", type=_PATH)
@click.argument("keys", metavar="[KEY]...", nargs=-1)
@_URL
def replay(report: Path, keys: tuple[str, ...], url: str | None) -> None:
    """Take a finding's steps again, with no model. REPORT is a run's folder, its qa.json, or - to read it.

    The exit status is 0 only if every check now holds.
    """
    _need_playwright()

    from flakefix_ci.qa.app import site_of
    from flakefix_ci.qa.replay import HELD
    from flakefix_ci.qa.run import replay_report

    with _project(url=url) as project:
        findings = replay_report(project, site_of(project.settings.qa), report, keys)
    if not findings:
        click.echo("The report has no findings, so nothing was replayed.")
    for each in findings:
        click.echo(one_line(f"{each.key} {each.claim}: {each.replay}", 500))
        if each.mismatch:
            click.echo(f"  {each.mismatch}")
    raise click.exceptions.Exit(int(any(each.replay != HELD for each in findings)))


@contextlib.contextmanager
def _project(runs_dir: Path | None = None, **flags: Any) -> Iterator["Project"]:
    from flakefix_ci.config import load_settings
    from flakefix_ci.qa.project import Project
    from flakefix_ci.workspace import Repository

    given = {"runs_dir": runs_dir} | {f"qa.{name}": flags[name] for name in flags}
    with contextlib.ExitStack() as stack:
        if os.environ.get("CI_API_V4_URL"):
            from flakefix_ci.cli.ci import in_job

            ci_job = stack.enter_context(in_job(given, dry_run=False, own_user=True))
            repository, settings = ci_job.repository, ci_job.settings
        else:
            ci_job, repository = None, Repository.open(Path.cwd())
            settings = load_settings(repository.root, given)
        if flags.get("url"):
            settings = replace(settings, qa=replace(settings.qa, start=""))
        yield Project(repository, settings, ci_job)


def _need_playwright() -> None:
    if not all(map(importlib.util.find_spec, ("playwright", "axe_playwright_python"))):
        raise InfrastructureError(
            "Running flows needs Playwright. Use the image's `qa` target, or `pip install 'path/to/flakefix-ci[qa]'`."
        )


def _show(result: dict[str, Any]) -> None:
    def say(text: str, verdict: str = "") -> None:
        label = click.style(f"{verdict:12}", fg=_COLOURS.get(verdict, "yellow"), bold=True)
        click.echo(label + one_line(text, 400))

    click.echo()
    for flow in result["flows"]:
        say(f"{flow['id']}: {flow['title']}", flow["verdict"])
        for reason in dict.fromkeys(filter(None, (each["unfinished"] for each in flow["attempts"]))):
            say(reason)
        for each in result["findings"]:
            if each["flow"] == flow["id"]:
                standing = "Confirmed" if each["confirmed"] else "Not confirmed"
                say(f"{standing} [{each['key']}] at {each['route']}: {each['claim']}")
                say(f"  expected {one_line(each['expected'], 100)}, got {one_line(each['actual'], 100)}")
                say(f"  seen in {each['seen']} of {each['attempts']} attempts. {each['issue'] or each['replay']}")
                click.echo(printable(each["command"], keep="\n"))
        if test := flow["test"]:
            say(f"Saved as {test['path']}. {test['note']}" if test["path"] else test["note"])
    for gap in result["gaps"]:
        say(gap, "incomplete")
    for note in result["notes"]:
        say(note, "note")
    click.echo()
    click.echo(printable(f"QA {result['verdict']}, for ${result['cost_usd']:.2f}. {result['run_dir']}/report.html"))
