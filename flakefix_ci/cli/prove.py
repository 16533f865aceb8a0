"""`flakefix prove`."""

from pathlib import Path
from typing import Any

import click

from flakefix_ci.cli.local import WithTestCommand, lab_options, patch_options
from flakefix_ci.cli.running import run_locally
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.guards import Allowlist
from flakefix_ci.languages import rules_for
from flakefix_ci.repair import loop
from flakefix_ci.workspace import Repository, uncommitted


@click.command(cls=WithTestCommand)
@click.argument("test")
@click.option("--fix", "ref", metavar="REF", help="The branch or commit that holds the fix. By default, your edits.")
@patch_options
@lab_options
def prove(test: str, ref: str | None, **options: Any) -> None:
    """Put the changes of REF, or your uncommitted ones, through the guards and the proof, against HEAD.

    Run it on the commit where TEST is still flaky. COMMAND is the project's ordinary command for the whole suite.
    """
    repository = Repository.open(Path.cwd())
    if ref is None:
        # An untracked report or note is no part of a fix.
        ref = uncommitted.snapshot(repository, lambda path: bool(rules_for(path)) or Allowlist().is_test(path))
        if ref == repository.head():
            raise UsageError("You have no uncommitted changes to prove. Name the fix's branch or commit with --fix.")
    elif repository.resolve(ref) == repository.head():
        raise UsageError(f"{ref} is HEAD itself. Check out the commit without the fix, and name the fix with --fix.")
    patch = repository.patch(repository.head(), ref)
    run_locally(lambda job: loop.prove(job, patch), test, **options)
