"""`flakefix fix`."""

from typing import Any

import click

from flakefix_ci.cli.dashboard import beside_run
from flakefix_ci.cli.local import WithTestCommand, lab_options, patch_options, run_locally
from flakefix_ci.domain.findings import Result
from flakefix_ci.hosts.local import LocalHost
from flakefix_ci.repair import loop
from flakefix_ci.repair.job import Job


@click.command(cls=WithTestCommand)
@click.argument("test", required=False)
@click.option("--no-agents", is_flag=True, help="Use no model.")
@click.option("--no-remedies", is_flag=True, help="Try no mechanical patch.")
@click.option("--dashboard", is_flag=True, help="Serve a live view of the run, and print its address.")
@patch_options
@lab_options
def fix(test: str | None, no_agents: bool, no_remedies: bool, dashboard: bool, **options: Any) -> None:
    """Reproduce TEST's failure, repair it and prove the repair. Leaves a branch flakefix/<slug> on top of HEAD.

    TEST is the runner's id, or any unique part of it; without it, the report's failures are taken. COMMAND is the
    project's ordinary command for the whole suite. Your branch, index and uncommitted work are never changed.
    """

    results: list[Result] = []

    def work(job: Job) -> Result:
        host = LocalHost(job.repository, job.base)
        results.append(loop.fix(job, host, remedies=not no_remedies, agents=not no_agents, earlier=results))
        return results[-1]

    with beside_run(dashboard) as follow:
        run_locally(work, test, on_run_dir=follow, **options)
