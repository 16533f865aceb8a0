"""Runs `reproduce`, `fix` or `prove` on each failure, prints the results, and picks the exit status."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, NoReturn

import click

from flakefix_ci.cli import for_the_page
from flakefix_ci.cli.local import Project
from flakefix_ci.domain.errors import UnknownTest, UsageError
from flakefix_ci.domain.findings import Failure, Result
from flakefix_ci.domain.reports import Report
from flakefix_ci.domain.text import printable
from flakefix_ci.journal import Journal
from flakefix_ci.lab.bench import Bench
from flakefix_ci.languages import preload_editors, rules_for
from flakefix_ci.repair.job import Job
from flakefix_ci.repair.records import keeping, recorded, reraise
from flakefix_ci.repair.targets import failures
from flakefix_ci.report.document import Document
from flakefix_ci.report.terminal import Progress, show, summarise
from flakefix_ci.workspace import uncommitted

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

Tree = Literal[
    "head",
    "working tree",
    "snapshot",  # the working tree, as the base of a patch
    "either",  # HEAD; or the snapshot, if only that can hold the flake
]
Finder = Callable[[Bench], tuple[list[Failure], Result]]
"""Gives the failures to work on, and the result for when there are none."""


def run_locally(
    work: Callable[[Job], Result],
    test: str | None,
    *,
    tree: Tree = "head",
    finder: Finder | None = None,
    edits: bool = False,
    on_run_dir: Callable[[Path], None] = lambda _: None,
    reports: Sequence[Path],
    logs: Sequence[Path],
    suite_name: str | None,
    wants_json: bool,
    **flags: object,
) -> NoReturn:
    """Do `work` for the named test, the report's failures or those of `finder`; print the outcome, and exit.

    With `edits`, the work will try remedies.
    """
    project = Project.here(test, suite_name, flags)
    texts = _logs(logs)
    report = Report() if finder else _report(test, reports, texts)
    named = partial(_named, test, report, "\n".join(texts))

    def work_and_record(job: Job) -> Result:
        result = work(job)
        with keeping(result):
            for_the_page.record(job, result, {**flags, "suite": suite_name, "junit": reports, "log": logs})
        return result

    def find(bench: Bench) -> tuple[list[Failure], Result]:
        if edits:
            preload_editors(bench.launcher.cwd)
        return (finder or named)(bench)

    def has_new_sources() -> bool:
        return tree == "either" and any(map(rules_for, uncommitted.changed_paths(project.repository)))

    def in_working_tree(bench: Bench) -> tuple[list[Failure], Result]:
        found = find(bench)  # first, since a mistyped name is in neither
        click.echo("HEAD does not hold this flake. Trying your working tree.", err=True)
        return found

    with Progress() as progress:
        runs = _Runs(project, work_and_record, test, find, progress, on_run_dir, None if finder else MOST_FLAKES)
        try:
            runs.carry_out(tree)
            again = all(each["outcome"] in ("not-reproduced", "broken") for each in runs.results) and has_new_sources()
        except UnknownTest:
            if not (again := has_new_sources()):
                raise
        if again:
            runs = replace(runs, finder=in_working_tree, results=[], complete=True)
            runs.carry_out("snapshot")
    finish(runs.results, wants_json, complete=runs.complete)


def _named(test: str | None, report: Report, log: str, bench: Bench) -> tuple[list[Failure], Result]:
    outside = report.errors and "outside" in bench.runner.abilities
    found = failures(bench, test, report) if test or outside or report.having("failed", "flaky") else []
    found = [replace(each, log=log) for each in found]
    return found, Result("nothing-to-do", "No test failed or flaked in the report.", notes=report.errors)


@dataclass
class _Runs:
    project: Project
    work: Callable[[Job], Result]
    test: str | None
    finder: Finder
    progress: Progress
    on_run_dir: Callable[[Path], None]
    most: int | None
    results: list[Document] = field(default_factory=list)
    complete: bool = True
    """Whether each failure was taken."""

    def carry_out(self, tree: Tree) -> None:
        repository = self.project.repository
        head = repository.head()
        base = uncommitted.snapshot(repository) if tree == "snapshot" else head
        try:
            with self.project.bench(None if tree == "working tree" or base != head else head) as bench:
                self._each_failure(bench, base)
        except UsageError:
            raise
        except (Exception, KeyboardInterrupt) as error:
            self._record(partial(reraise, error), base, self.test)

    def _each_failure(self, bench: Bench, base: str) -> None:
        found, otherwise = self.finder(bench)
        notes = [*bench.sandbox.notes, *(bench.inventory.notes if found else ())]
        if self.most and len(found) > self.most:
            self.complete = False
            notes.append(f"Took the first {self.most} of the report's {len(found)} failures. Name a test for another.")
        if not found:
            self._record(lambda _: otherwise, base, None)
        for failure in found[: self.most]:
            job = partial(Job, failure, self.project.repository, base, bench)
            self._record(lambda journal, job=job: self.work(job(journal)), base, failure.test, notes)  # type: ignore[misc]
            if self.results[-1]["outcome"] == "cancelled":
                break

    def _record(
        self, step: Callable[[Journal], Result], base: str, test: str | None, notes: Sequence[str] = ()
    ) -> None:
        journal, repository = self.project.journal(test), self.project.repository
        journal.subscribe(self.progress)
        self.on_run_dir(journal.run_dir)
        self.results.append(recorded(partial(step, journal), journal, repository, base, test, tuple(notes)))


def _logs(paths: Sequence[Path]) -> list[str]:
    if not paths:
        return []
    from flakefix_ci.junit import read_log  # a run without a log starts faster without it

    return list(map(read_log, paths))


def _report(test: str | None, reports: Sequence[Path], logs: Sequence[str]) -> Report:
    if not reports:
        if not test:
            raise UsageError("Name a test, or give the failing run's report with --junit.")
        return Report()
    from flakefix_ci.junit import read_reports  # a run without a report starts faster without it

    report = read_reports(reports, logs)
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
        if len(results) > 1:
            summarise(results)
    raise click.exceptions.Exit(max(0 if complete else 1, *(STATUSES[each["outcome"]] for each in results)))
