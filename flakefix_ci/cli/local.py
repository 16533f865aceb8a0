"""What `reproduce`, `fix`, `prove` and `replay` share: arguments, the choice of suite, and exit statuses."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from flakefix_ci.cli.job_secrets import out_of_reach
from flakefix_ci.config import Settings, Suite, load_settings
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.findings import Result
from flakefix_ci.domain.reports import Report
from flakefix_ci.domain.text import printable, slug
from flakefix_ci.journal import Journal
from flakefix_ci.lab.bench import Bench
from flakefix_ci.languages.detect import project_folder
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.repair.job import Job
from flakefix_ci.repair.records import recorded, reraise
from flakefix_ci.repair.targets import failures
from flakefix_ci.report.document import Document
from flakefix_ci.report.terminal import Progress, show
from flakefix_ci.workspace import Repository, Sandbox

MOST_FLAKES = 5
# From the best news to the worst, which is the order in which several results lead.
STATUSES = {
    "verified": 0,
    "reproduced": 0,
    "nothing-to-do": 0,
    "escalated": 1,
    "rejected": 1,
    "not-reproduced": 1,
    "broken": 1,
    "infrastructure": 3,
    "cancelled": 130,
}

_Function = TypeVar("_Function", bound=Callable[..., Any])


class WithTestCommand(click.Command):
    """A command whose words after `--` are the project's test command, even when no test is named before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:cut])
        except click.UsageError as error:
            if cut == len(args) and (isinstance(error, click.NoSuchOption) or "extra argument" in error.message):
                ctx.fail(f"{error.message} If that is part of the test command, put `--` before the command.")
            raise
        words = args[cut + 1 :]
        ctx.params["command"] = words[0] if len(words) == 1 else tuple(words)  # one word may be a quoted line
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND]"]


def suite_options(function: _Function) -> _Function:
    for option in (
        click.option("--test-timeout", metavar="TIME", help="The time after which one test counts as hung."),
        click.option("--reset", metavar="LINE", help="A shell line that restores the database between trials."),
        click.option("--runner", metavar="NAME", help="The test runner, if the command does not show it."),
        click.option("--suite", "suite_name", metavar="NAME", help="Which [[suite]] of .flakefix.toml."),
    ):
        function = option(function)
    return function


def lab_options(function: _Function) -> _Function:
    path = click.Path(path_type=Path, readable=False)
    for option in (
        click.option("--json", "wants_json", is_flag=True, help="Print one JSON document."),
        click.option("--runs-dir", type=path, metavar="DIR", help="Where run folders go."),
        suite_options,
        click.option("--budget", metavar="TIME", help="The lab's time for one flake, such as 90s or 10m."),
        click.option("--log", "logs", type=path, metavar="FILE", multiple=True, help="That run's console log."),
        click.option(
            "--junit", "reports", type=path, metavar="REPORT", multiple=True, help="The failing run's report."
        ),
    ):
        function = option(function)
    return function


def patch_options(function: _Function) -> _Function:
    for option in (
        click.option("--allowlist", metavar="PATTERN", multiple=True, help="Product code that a patch may edit."),
        click.option("--greens", metavar="N", help="Green runs of the suite that a patch needs."),
    ):
        function = option(function)
    return function


@dataclass(frozen=True)
class Project:
    repository: Repository
    settings: Settings
    suite: Suite

    @classmethod
    def here(cls, test: str | None, suite_name: str | None, flags: Mapping[str, object]) -> "Project":
        repository = Repository.open(Path.cwd())
        settings = load_settings(repository.root, flags)
        here = Path.cwd().resolve().relative_to(repository.root)
        suite = _choose(settings.suites, suite_name, here, test)
        # A command typed here runs here.
        if suite.folder == "." and flags.get("command"):
            suite = replace(suite, folder=here.as_posix())
        elif suite.folder == "." and not suite.command:
            suite = replace(suite, folder=project_folder(repository.root, here).as_posix())
        return cls(repository, settings, suite)

    @contextlib.contextmanager
    def bench(self, commit: str | None) -> Iterator[Bench]:
        sandbox = Sandbox(self.repository, commit, self.settings.keep_home)
        in_job = os.environ.get("GITLAB_CI")
        hiding = out_of_reach(self.repository, self.settings) if in_job else contextlib.nullcontext()
        with hiding, sandbox, open_bench(sandbox, self.suite, self.settings) as bench:
            yield bench

    def journal(self, test: str | None) -> Journal:
        return Journal.create(self.settings.runs_dir or self.repository.runs_dir, slug(test or "report"))


def _choose(suites: Sequence[Suite], name: str | None, here: Path, test: str | None) -> Suite:
    if name is None and len(suites) == 1:
        return suites[0]
    path = here / (test or "").partition("::")[0]
    fitting = [each for each in suites if (each.name == name if name else path.is_relative_to(each.folder))]
    if not fitting:
        raise UsageError(f"Say which suite with --suite: {', '.join(each.name for each in suites)}.")
    return max(fitting, key=lambda each: len(Path(each.folder).parts))


def run_locally(
    work: Callable[[Job], Result],
    test: str | None,
    *,
    working_tree: bool = False,
    on_run_dir: Callable[[Path], None] = lambda _: None,
    reports: Sequence[Path],
    logs: Sequence[Path],
    suite_name: str | None,
    wants_json: bool,
    **flags: object,
) -> NoReturn:
    """Do `work` for the named test or the report's failures, print the outcome, and exit."""
    project = Project.here(test, suite_name, flags)
    report = _report(test, reports, logs)
    repository, base = project.repository, project.repository.head()
    results: list[Document] = []
    complete = True

    def record(step: Callable[[Journal], Result], name: str | None, notes: Sequence[str] = ()) -> None:
        journal = project.journal(name)
        journal.subscribe(progress)
        on_run_dir(journal.run_dir)
        results.append(recorded(partial(step, journal), journal, repository, base, name, tuple(notes)))

    with Progress() as progress:
        try:
            with project.bench(None if working_tree else base) as bench:
                outside = report.errors and "outside" in bench.runner.abilities
                found = failures(bench, test, report) if test or outside or report.having("failed", "flaky") else []
                notes = list(bench.sandbox.notes)
                if len(found) > MOST_FLAKES:
                    complete = False
                    notes.append(
                        f"Took the first {MOST_FLAKES} of the report's {len(found)} failures. Name a test for another."
                    )
                for failure in found[:MOST_FLAKES]:
                    job = partial(Job, failure, repository, base, bench)
                    record(lambda journal, job=job: work(job(journal)), failure.test, notes)  # type: ignore[misc]
                    if results[-1]["outcome"] == "cancelled":
                        break
        except UsageError:
            raise
        except (Exception, KeyboardInterrupt) as error:
            record(partial(reraise, error), test)
        if not results:
            record(
                lambda _: Result("nothing-to-do", "No test failed or flaked in the report.", notes=report.errors), None
            )
    finish(results, wants_json, complete=complete)


def _report(test: str | None, reports: Sequence[Path], logs: Sequence[Path]) -> Report:
    if not reports:
        if not test:
            raise UsageError("Name a test, or give the failing run's report with --junit.")
        return Report()
    from flakefix_ci.junit import read_log, read_reports  # a run without a report starts faster without it

    report = read_reports(reports, [read_log(path) for path in logs])
    if report.refused and not report.tests:
        raise UsageError(str(report.refused[0]))
    if not report.tests:
        raise UsageError(
            f"The report holds no tests. Give that of a run in which tests ran. {' '.join(report.errors)[:500]}"
        )
    for refusal in report.refused:
        click.echo(printable(f"Refused {refusal}"), err=True)
    return report


def finish(results: list[Document], wants_json: bool, *, complete: bool = True) -> NoReturn:
    """Print the results, and exit with the status of the worst. Unless `complete`, some tests got none."""
    cancelled = results[-1]["outcome"] == "cancelled"
    lead = results[-1] if cancelled else min(results, key=lambda each: list(STATUSES).index(each["outcome"]))
    if wants_json:
        click.echo(json.dumps({**lead, "others": [each for each in results if each is not lead]}, indent=2))
    else:
        for result in results:
            show(result)
    raise click.exceptions.Exit(max(0 if complete else 1, *(STATUSES[each["outcome"]] for each in results)))
