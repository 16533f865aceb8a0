"""`flakefix fix`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from flakefix_ci.cli.finds import hunted_failures, listed_failures, read_finds
from flakefix_ci.cli.local import WithTestCommand, lab_options, patch_options
from flakefix_ci.cli.running import Finder, Tree, run_locally
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.findings import Result
from flakefix_ci.domain.protocols import Host
from flakefix_ci.hosts.local import LocalHost, WorkingTreeHost
from flakefix_ci.repair import loop
from flakefix_ci.repair.job import Job


@click.command(cls=WithTestCommand)
@click.argument("test", required=False)
@click.option("--all", "whole_suite", is_flag=True, help="Hunt through the suite, and fix each cause found.")
@click.option(
    "--finds", type=click.Path(path_type=Path, readable=False), metavar="FILE", help="Those of `hunt --json`."
)
@click.option("--working-tree", is_flag=True, help="Include uncommitted work. The patch is then a file to apply.")
@click.option("--no-agents", is_flag=True, help="Use no model.")
@click.option("--no-remedies", is_flag=True, help="Try no mechanical patch.")
@click.option("--dashboard", is_flag=True, help="Serve a live view of the run, and print its address.")
@patch_options
@lab_options
def fix(
    test: str | None,
    whole_suite: bool,
    finds: Path | None,
    working_tree: bool,
    no_agents: bool,
    no_remedies: bool,
    dashboard: bool,
    **options: Any,
) -> None:
    """Reproduce TEST's failure, repair it and prove the repair. Leaves a branch flakefix/<slug> on top of HEAD.

    TEST is the runner's id, or any unique part of it; without it, the report's failures are taken. COMMAND is the
    project's ordinary command for the whole suite. Your branch, index and uncommitted work are never changed.
    """
    if sum(map(bool, (test or options["reports"], whole_suite, finds))) > 1:
        raise UsageError("Give only one of these: a test or a report, --all, and --finds.")
    finder: Finder | None = hunted_failures if whole_suite else None
    if finds:
        finder = partial(listed_failures, read_finds(finds))
    results: list[Result] = []

    def work(job: Job) -> Result:
        result = loop.fix(job, _host(job), remedies=not no_remedies, agents=not no_agents, earlier=results)
        results.append(replace(result, notes=(*result.notes, *_conflicts(job, result, results))))
        return results[-1]

    tree: Tree = "snapshot" if working_tree else "either"
    run = partial(run_locally, work, test, tree=tree, finder=finder, edits=not no_remedies, **options)
    if not dashboard:
        run()
    from flakefix_ci.cli.dashboard import beside_run  # a run without it starts faster

    with beside_run(test) as follow:
        run(on_run_dir=follow)


def _host(job: Job) -> Host:
    if job.bench.sandbox.commit is None:
        return WorkingTreeHost(job.repository, job.journal.run_dir)
    return LocalHost(job.repository, job.base)


def _conflicts(job: Job, result: Result, earlier: list[Result]) -> list[str]:
    return [
        f"This patch and that for {other.test} conflict in {path}. Merge one, and run flakefix again for the other."
        for other in earlier
        if result.outcome == other.outcome == "verified"
        and (path := job.repository.conflict(result.attempts[-1].patch, other.attempts[-1].patch))
    ][:1]
