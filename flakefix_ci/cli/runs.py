"""`flakefix runs` and `flakefix prune`."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import click

from flakefix_ci.config import load_settings
from flakefix_ci.domain.text import many, one_line, printable
from flakefix_ci.repair.past_runs import past_runs
from flakefix_ci.workspace import Repository
from flakefix_ci.workspace.mirror import remove

_runs_dir_option = click.option(
    "--runs-dir", type=click.Path(path_type=Path, readable=False), metavar="DIR", help="Where run folders go."
)


def runs_folder(repository: Repository, given: Path | None = None) -> Path:
    return load_settings(repository.root, {"runs_dir": given}).runs_dir or repository.runs_dir


@click.command()
@_runs_dir_option
@click.option("--json", "wants_json", is_flag=True, help="Print one JSON document.")
def runs(runs_dir: Path | None, wants_json: bool) -> None:
    """List past runs, the newest last."""
    folder = runs_folder(Repository.open(Path.cwd()), runs_dir)
    found = past_runs(folder)
    if wants_json:
        rows = [asdict(each) | {"started": each.started.isoformat(), "run_dir": str(each.run_dir)} for each in found]
        click.echo(json.dumps({"version": 1, "runs": rows}, indent=2))
        return
    for each in found:
        click.echo(f"{each.started.astimezone():%Y-%m-%d %H:%M}  {each.outcome:14}  {one_line(each.test or '')}")
        click.echo(
            printable(f"{'':18}{each.run_dir}" + (f"\n{'':18}branch {each.branch}" if each.branch else ""), keep="\n")
        )
    if not found:
        click.echo(printable(f"There is no run in {folder}."))


@click.command()
@click.option("--days", type=click.IntRange(0, 36500), default=30, show_default=True, help="Keep younger runs.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@_runs_dir_option
def prune(days: int, dry_run: bool, runs_dir: Path | None) -> None:
    """Remove old run folders, and flakefix's local branches that have been merged.

    A run stays while it is running, and while its folder holds the only copy of a proved patch that still applies.
    """
    repository, verb = Repository.open(Path.cwd()), "Would remove" if dry_run else "Removed"
    now, folders = datetime.now(UTC), 0
    for run in past_runs(runs_folder(repository, runs_dir)):
        if run.outcome == "running" or (now - run.started).days < days:
            continue
        if not run.branch and repository.applies(run.run_dir / "fix.patch"):
            click.echo(printable(f"Kept {run.run_dir}: its fix.patch has not been applied."))
            continue
        if not dry_run:
            remove(run.run_dir)
        click.echo(printable(f"{verb} {run.run_dir}"))
        folders += 1
    branches = repository.merged_branches()
    for name in branches:
        tip = repository.resolve(f"refs/heads/{name}")
        if not dry_run:
            repository.delete_branch(name, tip)
        click.echo(printable(f"{verb} the branch {name} (at {tip[:12]})"))
    click.echo(
        f"{verb} {many(folders, 'run folder')} and {len(branches)} merged branch{'' if len(branches) == 1 else 'es'}."
    )
