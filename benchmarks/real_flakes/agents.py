"""The paid mode: every case goes to the full team and to one lone agent, with the remedies off."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

from benchmarks.real_flakes import BenchmarkError, table
from benchmarks.real_flakes.cases import Case
from benchmarks.real_flakes.layout import Project
from benchmarks.real_flakes.measure import FIX_SECONDS, Measurement, measure
from flakefix_ci.agents.access import environment, provider
from flakefix_ci.config import Agents

TEAMS = ("full", "lone")
_THE_SANDBOX_SETS = ("PATH", "HOME", "TMPDIR", "LANG", "TZ")


def credentials() -> dict[str, str]:
    """Those of the caller's variables that reach the model, and any that set the agents' models or limits."""
    if not provider(Agents()):
        raise BenchmarkError("--agents needs ANTHROPIC_API_KEY, or the variables for Bedrock, Vertex or a gateway.")
    needed = {name for name, value in environment(Agents(), "").items() if value} - {*_THE_SANDBOX_SETS}
    return {name: value for name, value in os.environ.items() if name in needed or name.startswith("FLAKEFIX_AGENTS_")}


def measure_team(case: Case, project: Project, team: str, dollars: float) -> Measurement:
    variables = credentials() | {"FLAKEFIX_AGENTS_TEAM": team, "FLAKEFIX_AGENTS_DOLLARS": str(dollars)}
    seconds = FIX_SECONDS + Agents().time
    row = measure(case, project, flags=("--no-remedies",), variables=variables, online=True, timeout=seconds)
    return replace(row, team=team)


def by_case(rows: Sequence[Measurement]) -> str:
    def verdict(row: Measurement) -> str:
        return "REFUSED by the judge" if row.refused else "fixed" + " (draft)" * row.draft if row.fixed else row.outcome

    lines = ((row.id, row.team, verdict(row), f"{row.cost_usd:.2f}", round(row.seconds), row.note) for row in rows)
    return table.markdown(("Case", "Team", "Outcome", "Dollars", "Seconds", "Note"), lines)


def totals(rows: Sequence[Measurement]) -> str:
    def dollars(group: Sequence[Measurement]) -> float:
        return sum(row.cost_usd for row in group)

    def fixed(group: Sequence[Measurement]) -> int:
        return sum(row.fixed for row in group)

    figures: dict[str, Callable[[Sequence[Measurement]], object]] = {
        "Cases": len,
        "Fixed (verified, and accepted by the judge)": fixed,
        "Fix rate": lambda group: f"{fixed(group) / len(group):.0%}",
        "Fixed, as a draft": lambda group: sum(row.fixed and row.draft for row in group),
        "Verified but refused by the judge": lambda group: sum(row.refused for row in group),
        "No result, not run, or no service": lambda group: sum(
            row.outcome in ("no-result", "not-run", "infrastructure") for row in group
        ),
        "Dollars": lambda group: f"{dollars(group):.2f}",
        "Dollars a fix": lambda group: f"{dollars(group) / fixed(group):.2f}" if fixed(group) else "",
        "Median seconds": lambda group: round(median(row.seconds for row in group)),
    }
    groups = [[row for row in rows if row.team == team] for team in TEAMS]
    return table.markdown(("Total", *TEAMS), ((label, *map(figure, groups)) for label, figure in figures.items()))
