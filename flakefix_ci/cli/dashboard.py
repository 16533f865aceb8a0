"""`flakefix dashboard`, and the dashboard of `flakefix fix --dashboard`."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from flakefix_ci.cli.runs import runs_folder
from flakefix_ci.dashboard import Board, Server
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.text import printable
from flakefix_ci.journal import EVENTS
from flakefix_ci.workspace import Repository

_LINGER = 5.0


@click.command()
@click.argument("run_dir", required=False, type=click.Path(path_type=Path, readable=False))
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, any free one.")
def dashboard(run_dir: Path | None, port: int) -> None:
    """Show a live or finished run in the browser. Prints the address, and serves until Ctrl-C.

    RUN_DIR is a run's folder. Without it, or given a folder of runs, the latest run is shown.
    """
    run_dir = _run_in(run_dir or runs_folder(Repository.open(Path.cwd())))
    board = Board()
    board.follow(run_dir)
    board.complete()
    with Server(board, port) as server, contextlib.suppress(KeyboardInterrupt):
        click.echo(server.url)
        click.echo(printable(f"Showing {run_dir}. Ctrl-C ends the dashboard, and not the run."), err=True)
        threading.Event().wait()


@contextlib.contextmanager
def beside_run(wanted: bool) -> Iterator[Callable[[Path], None]]:
    """Serve a dashboard while a command works. Yields the function that tells it of each new run folder."""
    if not wanted:
        yield lambda _: None
        return
    board = Board()
    with Server(board) as server:
        click.echo(f"Dashboard: {server.url}", err=True)
        try:
            yield board.follow
        except click.exceptions.Exit as ending:
            board.complete()
            with contextlib.suppress(KeyboardInterrupt):
                # A person may want to reload the page; a script wants its exit status.
                if sys.stdout.isatty() and sys.stdin.isatty() and (board.killed or ending.exit_code != 130):
                    click.echo(f"\nThe dashboard stays up until Ctrl-C: {server.url}", err=True)
                    threading.Event().wait()
                board.let_pages_finish(_LINGER)
            raise


def _run_in(folder: Path) -> Path:
    if folder.is_file():
        folder = folder.parent
    if (folder / EVENTS).is_file():
        return folder
    journals = list(folder.glob(f"*/{EVENTS}"))
    if not journals:
        raise UsageError(f"There is no run in {folder}. Start one with `flakefix fix`, or give a run's folder.")
    # A folder's name starts with the second at which its run began.
    return max(journals, key=lambda each: (each.parent.name.split("-")[:2], each.stat().st_mtime)).parent
