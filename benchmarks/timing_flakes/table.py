"""Measurements as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.real_flakes.table import markdown
from benchmarks.timing_flakes.cases import Case
from benchmarks.timing_flakes.measure import Reruns, Search


@dataclass(frozen=True)
class Row:
    case: Case
    search: Search | None = None
    reruns: Reruns | None = None
    problem: str = ""
    """Why the case could not be laid out."""


def laid_out(rows: Sequence[Row]) -> str:
    lines = ((row.case.id, row.case.package.language, row.problem or "passes") for row in rows)
    return markdown(("Case", "Language", "Test"), lines)


def by_case(rows: Sequence[Row]) -> str:
    header = ("Case", "Language", "Outcome", "Kind", "Sites", "Slack, ms", "Seconds", "Reruns that failed", "Note")
    return markdown(header, map(_line, rows))


def shares(rows: Sequence[Row]) -> str:
    """Each side's share of the cases that it ran."""
    searches = [row.search for row in rows if row.search]
    counts = {
        "flakefix reproduced it": [each.outcome == "reproduced" for each in searches],
        "flakefix named a site": [bool(each.sites) for each in searches],
        "A rerun under load failed": [row.reruns.failures > 0 for row in rows if row.reruns],
    }
    lines = (
        (name, f"{sum(hits)}/{len(hits)}", f"{sum(hits) / len(hits):.0%}") for name, hits in counts.items() if hits
    )
    return markdown(("Total", "Cases", "Share"), lines)


def repairs(rows: Sequence[Row]) -> str:
    """Each verified patch, and their count."""
    patches = [(row.case.id, row.search.patch) for row in rows if row.search and row.search.patch]
    diffs = (f"### {name}\n\n```diff\n{diff}```" for name, diff in patches)
    return "\n\n".join((*diffs, f"Verified: {len(patches)} of {len(rows)}."))


def _line(row: Row) -> Sequence[object]:
    searched: Sequence[object] = [""] * 5
    if found := row.search:
        slack = "" if found.slack_ms is None else found.slack_ms
        searched = found.outcome, found.kind, "; ".join(map(_site, found.sites)), slack, round(found.seconds)
    failed = f"{row.reruns.failures}/{row.reruns.runs}" if row.reruns else ""
    note = f"unclear reruns: {row.reruns.unclear}" if row.reruns and row.reruns.unclear else row.problem
    return row.case.id, row.case.package.language, *searched, failed, note


def _site(site: object) -> str:
    return " ".join(map(str, site.values())) if isinstance(site, dict) else str(site)
