"""Links from a job's page to the reports among its artifacts."""

import contextlib
import json
from pathlib import Path
from urllib.parse import quote

FILE = "annotations.json"


def link_reports(runs_dir: Path, checkout: Path, job_url: str) -> None:
    """Write the file of `artifacts:reports:annotations`."""
    links = []
    reports = (each for pattern in ("*/report.html", "qa/*/report.html") for each in sorted(runs_dir.glob(pattern)))
    for report in reports if job_url and runs_dir.is_relative_to(checkout) else ():
        url = f"{job_url}/artifacts/file/{quote(report.relative_to(checkout).as_posix())}"
        links.append({"external_link": {"label": f"flakefix report: {report.parent.name}", "url": url}})
    if links:
        with contextlib.suppress(OSError):
            (runs_dir / FILE).write_text(json.dumps({"flakefix": links}))
