"""`flakefix dashboard`, and the dashboard of `flakefix fix --dashboard`."""

import contextlib
import re
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from flakefix_ci.cli import safe_to_print
from flakefix_ci.cli.runs import runs_folder
from flakefix_ci.dashboard import Board, Server
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.text import printable
from flakefix_ci.journal import EVENTS
from flakefix_ci.workspace import Repository

_LINGER = 5.0
_QA_RESULT = "qa.json"
_QA_FOLDER = re.compile(r"\d{8}-\d{6}-qa(-\d+)?")


@click.command()
@click.argument("run_dir", required=False, type=click.Path(path_type=Path, readable=False))
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, any free one.")
def dashboard(run_dir: Path | None, port: int) -> None:
    """Show a live or finished run in the browser. Prints the address, and serves until Ctrl-C.

    RUN_DIR is a run's folder. Without it, or given a folder of runs, the latest run is shown. For a QA run, its
    report is.
    """
    run_dir = _run_in(run_dir or runs_folder(Repository.open(Path.cwd())))
    with (
        Server(_qa_report(run_dir) if _is_qa(run_dir) else _board(run_dir), port) as server,
        contextlib.suppress(KeyboardInterrupt),
    ):
        click.echo(server.url)
        click.echo(printable(f"Showing {run_dir}. Ctrl-C ends the dashboard, and not the run."), err=True)
        threading.Event().wait()


@contextlib.contextmanager
def beside_run(test: str | None) -> Iterator[Callable[[Path], None]]:
    """Serve a dashboard while a command works. Yields the function that tells it of each new run folder."""
    board = Board()
    with Server(board) as server:
        click.echo(f"Dashboard: {server.url}", err=True)
        try:
            yield board.follow
        except UsageError as error:
            message = safe_to_print(str(error))
            board.refuse(safe_to_print(test or ""), message)
            click.echo(f"Error: {message}", err=True)
            _linger(board, server.url)
            raise click.exceptions.Exit(2) from error
        except click.exceptions.Exit as ending:
            board.complete()
            _linger(board, server.url, interrupted=ending.exit_code == 130 and not board.killed)
            raise


def _linger(board: Board, url: str, *, interrupted: bool = False) -> None:
    with contextlib.suppress(KeyboardInterrupt):
        # A person may want to reload the page; a script wants its exit status.
        if sys.stdout.isatty() and sys.stdin.isatty() and not interrupted:
            click.echo(f"\nThe dashboard stays up until Ctrl-C: {url}", err=True)
            threading.Event().wait()
        board.let_pages_finish(_LINGER)


def _board(run_dir: Path) -> Board:
    board = Board()
    board.follow(run_dir)
    board.complete()
    return board


def _is_qa(run_dir: Path) -> bool:
    return (run_dir / _QA_RESULT).is_file() or _QA_FOLDER.fullmatch(run_dir.resolve().name) is not None


def _qa_report(run_dir: Path) -> str:
    try:
        return (run_dir / "report.html").read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise UsageError(
            f"{run_dir} is a QA folder with no report to show. `flakefix qa run` writes one as it ends."
        ) from error


def _run_in(folder: Path) -> Path:
    if folder.is_file():
        folder = folder.parent
    if (folder / EVENTS).is_file() or _is_qa(folder):
        return folder
    journals = list(folder.glob(f"*/{EVENTS}")) or list(folder.glob(f"qa/*/{EVENTS}"))
    # `qa plan` and `qa replay` leave folders too, with no report.
    journals = [
        each for each in journals if not _is_qa(each.parent) or each.with_name(_QA_RESULT).is_file()
    ] or journals
    if not journals:
        raise UsageError(f"There is no run in {folder}. Start one with `flakefix fix`, or give a run's folder.")
    # A folder's name starts with the second at which its run began.
    return max(journals, key=lambda each: (each.parent.name.split("-")[:2], each.stat().st_mtime)).parent
