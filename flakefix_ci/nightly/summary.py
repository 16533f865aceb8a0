"""A night and a hunt as the JSON documents of schemas/. Every other view is made from those."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from flakefix_ci.domain.findings import Reproduction
from flakefix_ci.hosts.gitlab.values import Item
from flakefix_ci.lab.statistics import RISK, rate_lower_bound, rate_upper_bound
from flakefix_ci.nightly.follow import Watch
from flakefix_ci.nightly.history import DAY, History
from flakefix_ci.nightly.hunt import Catch
from flakefix_ci.nightly.ranking import SETTLED, Cause

VERSION = 1
MOST_CAUSES = 100
"""GitLab reads a child pipeline only from an archive of up to 5 MB, which also holds the report."""
_MOST_TESTS = 20
_MOST_MARKS = 150
Document = dict[str, Any]


def day(time: float) -> str:
    return datetime.fromtimestamp(min(time, 2**35), UTC).date().isoformat()


def link(item: Item) -> Document:
    return {"reference": item.reference, "url": item.url, "title": item.title}


def night(
    history: History, causes: Sequence[Cause], watches: Sequence[Watch], project_url: str, now: float
) -> Document:
    trend = _trend(history, causes, now)
    return {
        "version": VERSION,
        "date": day(now),
        "totals": {
            "pipelines": len({run.pipeline for run in history.runs}),
            "jobs": len(history.runs),
            "outages": sum(bool(run.outage) for run in history.runs),
            "causes": len(causes),
            "flaky_tests": sum(len(each.tests) for each in causes if each.state not in SETTLED),
            "blocked": len({pipeline for cause in causes for each in cause.flakes for pipeline in each.blocked}),
            "minutes_wasted": round(sum(each.minutes for each in causes), 1),
            "minutes_saved": round(sum(each.saved for each in watches), 1),
            "dollars": round(sum(each.dollars for each in history.efforts), 4),
            "fixes_merged": len(watches),
            "fixes_held": sum(each.state == "held" for each in watches),
        },
        "flakes": [_cause(each, project_url) for each in causes[:MOST_CAUSES]],
        "fixes": [_fix(each, project_url) for each in watches[:MOST_CAUSES]],
        "trend": trend,
        "weeks": _weeks(trend, watches),
    }


def _cause(cause: Cause, project_url: str) -> Document:
    found: Document = {
        "tests": [test[:500] for test in cause.tests[:_MOST_TESTS]],
        "state": cause.state,
        "remark": cause.remark,
        "link": cause.item and link(cause.item),
        "blocked": cause.blocked,
        "minutes": round(cause.minutes, 1),
        "cost": round(cause.cost, 1),
        "hunt": next((lead.summary[:1000] for lead in cause.leads.values()), ""),
        "record": None,
    }
    if cause.flakes:
        flake = cause.flakes[0]
        tally, proof = flake.tally(), flake.proofs[-1]
        found["record"] = {
            "failures": tally.failures,
            "runs": tally.runs,
            "low": round(rate_lower_bound(tally, RISK / 2), 5),
            "high": round(rate_upper_bound(tally, RISK / 2), 5),
            "message": proof.troubles[flake.test].message,
            "job_url": f"{project_url}/-/jobs/{proof.id}",
            "followers": flake.followers,
            "marks": _marks([mark for _, mark in flake.marks]),
        }
    return found


def _marks(marks: Sequence[str]) -> list[str]:
    """A long history is folded, and each mark is the most telling of those that it stands for."""
    size, telling = -(-len(marks) // _MOST_MARKS), ("failed", "retried", "broken", "outage", "passed")
    return [min(marks[start : start + size], key=telling.index) for start in range(0, len(marks), size)]


def _fix(watch: Watch, project_url: str) -> Document:
    run = next(filter(None, watch.relapses.values()), None)
    return {
        **link(watch.record.item),
        "test": watch.record.progress.tests[0],
        "state": watch.state,
        "clean": watch.clean,
        "needed": watch.needed,
        "minutes_saved": round(watch.saved, 1),
        "relapse_url": f"{project_url}/-/jobs/{run.id}" if run else None,
    }


def _trend(history: History, causes: Sequence[Cause], now: float) -> list[Document]:
    """A pipeline counts on the day that its first job ended."""
    flakes = [flake for cause in causes for flake in cause.flakes]
    blocked = {pipeline for flake in flakes for pipeline in flake.blocked}
    days = {run.pipeline: day(run.finished) for run in reversed(history.runs)}
    lost: dict[int, float] = defaultdict(float)
    failures = Counter(run.id for flake in flakes for run, mark in flake.marks if mark in ("failed", "retried"))
    for flake in flakes:
        for job, minutes in flake.minutes.items():
            lost[job] += minutes
    first = history.runs[0].finished if history.runs else now
    rows: dict[str, Document] = {
        date: {"date": date, "pipelines": 0, "blocked": 0, "failures": 0, "minutes": 0.0}
        for date in (day(number * DAY) for number in range(int(first // DAY), int(now // DAY) + 1))
    }
    for pipeline, date in days.items():
        if date in rows:
            rows[date]["pipelines"] += 1
            rows[date]["blocked"] += pipeline in blocked
    for run in history.runs:
        if row := rows.get(days[run.pipeline]):
            row["minutes"] = round(row["minutes"] + lost.get(run.id, 0), 2)
            row["failures"] += failures[run.id]
    return list(rows.values())


def _weeks(trend: Sequence[Document], watches: Sequence[Watch]) -> list[Document]:
    """Counted back from today, so that only the oldest can be short. A fix counts in the week of its merge."""
    merges = [(day(time.timestamp()), each.state) for each in watches if (time := each.record.item.merged)]
    weeks = []
    for end in reversed(range(len(trend), 0, -7)):
        days = trend[max(0, end - 7) : end]
        first, last = days[0]["date"], days[-1]["date"]
        states = [state for date, state in merges if first <= date <= last]
        sums = {name: round(sum(each[name] for each in days), 1) for name in ("pipelines", "failures", "minutes")}
        fixes = {"fixes_merged": len(states), "fixes_held": states.count("held")}
        weeks.append({"first": first, "last": last, "days": len(days), **sums, **fixes})
    return weeks


def hunted(catch: Catch, replay: Callable[[Reproduction], str], concerns: Callable[[Reproduction], bool]) -> Document:
    return {
        "version": VERSION,
        "tests": catch.tests,
        "complete": catch.complete,
        "trials": catch.trials,
        "finds": [
            {
                "test": each.test,
                "kind": each.kind,
                "summary": each.summary,
                "culprits": list(each.culprits),
                "message": each.failure.message[:2000],
                "replay": replay(each),
                "changed": concerns(each),
            }
            for each in catch.finds
        ],
        "unconfirmed": list(catch.unconfirmed),
        "notes": list(catch.notes),
    }
