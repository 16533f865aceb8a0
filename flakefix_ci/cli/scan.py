"""`flakefix scan`."""

from pathlib import Path

import click

from flakefix_ci.junit import read_log, read_reports
from flakefix_ci.report.scan import as_json, as_text, refusals

# A bad path is the reader's to refuse, so that the other files are still read.
_PATH = click.Path(path_type=Path, readable=False)


@click.command()
@click.argument("reports", metavar="REPORT_OR_DIR...", nargs=-1, required=True, type=_PATH)
@click.option(
    "--log",
    "logs",
    metavar="FILE",
    multiple=True,
    type=_PATH,
    help="A console log of the same run, to reveal retries and seeds that the XML hides. Repeatable.",
)
@click.option("--json", "wants_json", is_flag=True, help="Print one JSON document.")
def scan(reports: tuple[Path, ...], logs: tuple[Path, ...], wants_json: bool) -> None:
    """Show what passed, failed and flaked in JUnit reports.

    Several reports of one commit count as attempts. Folders are searched for .xml files.

    Exits 0 when the reports were read, even if tests failed; 1 when they hold no tests; 2 when a file was refused.
    """
    report = read_reports(reports, [read_log(path) for path in logs])
    for piece in as_json(report) if wants_json else [as_text(report)]:
        click.echo(piece, nl=False)
    if report.refused:
        click.echo(refusals(report), err=True)
        raise click.exceptions.Exit(2)
    if not report.tests:
        raise click.exceptions.Exit(1)
