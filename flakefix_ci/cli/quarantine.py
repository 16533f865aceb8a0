"""`flakefix quarantine`."""

from datetime import UTC, datetime
from pathlib import Path

import click

from flakefix_ci.domain.text import printable
from flakefix_ci.junit import read_reports
from flakefix_ci.nightly.quarantine import FOLDER, objections, read


@click.command()
@click.argument("reports", metavar="REPORT_OR_DIR...", nargs=-1, required=True, type=click.Path(path_type=Path))
def quarantine(reports: tuple[Path, ...]) -> None:
    """Exit 0 only if every failure in the reports is of a test in quarantine.

    It goes after a test command, as in: pytest --junitxml=junit.xml || flakefix quarantine junit.xml
    """
    root = next((each for each in (Path.cwd(), *Path.cwd().parents) if (each / FOLDER).is_dir()), Path.cwd())
    report = read_reports(reports)
    reasons = list(objections(report, read(root), datetime.now(UTC).date()))
    for line in reasons or [f"{each.id} failed, and is in quarantine." for each in report.having("failed")]:
        click.echo(printable(line))
    if reasons:
        raise click.exceptions.Exit(1)
