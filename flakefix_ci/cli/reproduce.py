"""`flakefix reproduce`."""

from functools import partial
from typing import Any

import click

from flakefix_ci.cli.local import WithTestCommand, lab_options
from flakefix_ci.cli.running import run_locally
from flakefix_ci.repair import reproduction


@click.command(cls=WithTestCommand)
@click.argument("test", required=False)
@lab_options
def reproduce(test: str | None, **options: Any) -> None:
    """Find the condition that makes TEST fail. Changes nothing.

    TEST is the runner's id, or any unique part of it; without it, the report's failures are taken. COMMAND is the
    project's ordinary command for the whole suite. Trials run in a copy of the working tree.
    """
    run_locally(partial(reproduction.reproduce, writers=False), test, tree="working tree", **options)
