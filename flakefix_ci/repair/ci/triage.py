"""Sorts a pipeline's failures, before anything is spent: flaky, really broken, or the infrastructure's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from flakefix_ci.domain.findings import Result
from flakefix_ci.domain.reports import Entry, Report, plain_name
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.domain.text import one_line
from flakefix_ci.hosts.gitlab.evidence import Evidence
from flakefix_ci.hosts.gitlab.history import History
from flakefix_ci.hosts.gitlab.values import Build

Verdict = Literal["flaky", "known", "suspect", "broken"]


@dataclass(frozen=True)
class Sighting:
    """One test's failure in one job."""

    entry: Entry
    verdict: Verdict
    """`flaky` passed on the same commit too, and `known` has come and gone on others.

    A `suspect` failed once and was not run again. The lab, which costs no money, can tell what it is.
    """
    why: str
    report: Report
    log: str = ""
    build: Build | None = None


def triage(found: Sequence[Evidence], past: History | None) -> tuple[list[Sighting], list[Result]]:
    """The failures of tests, in the order they ran; and a result for each job that failed without one."""
    jobs: dict[tuple[int, str], list[Evidence]] = {}
    for evidence in found:
        jobs.setdefault((evidence.build.pipeline.id, evidence.build.name), []).append(evidence)
    sightings: list[Sighting] = []
    dismissed = []
    for attempts in jobs.values():
        seen = list(_sightings([each for each in attempts if not each.outage], past))
        sightings += seen
        failed = [each for each in attempts if each.build.status == "failed" and not each.build.allow_failure]
        if failed and not seen:
            dismissed.append(_testless(failed[-1], recovered=len(failed) < len(attempts)))
    return sightings, dismissed


def named(sightings: Sequence[Sighting], test: str) -> list[Sighting]:
    """Those of the test that a person asked for, who thereby vouches that it is not simply broken."""
    name = plain_name(test.removeprefix("./"))
    fitting = [each for each in sightings if plain_name(each.entry.id) == name] or [
        each for each in sightings if name in plain_name(each.entry.id)
    ]
    if len({each.entry.id for each in fitting}) != 1:
        return [Sighting(Entry(test), "suspect", "It was asked for by name.", Report())]
    return [replace(each, verdict="suspect") if each.verdict == "broken" else each for each in fitting]


def in_report(report: Report) -> list[Sighting]:
    """The failures of a report whose job is unknown."""
    return [Sighting(entry, *_by_itself(entry), report) for entry in _troubled(report)]


def _troubled(report: Report) -> tuple[Entry, ...]:
    # The file that a runner blames for an error outside any test is often innocent, so no test stands for it.
    text = "\n".join(report.errors)
    outside = Entry(OUTSIDE, outcome="failed", message=one_line(text), details=text)
    return (*report.having("failed", "flaky"), *([outside] if report.errors else []))


def _by_itself(entry: Entry) -> tuple[Verdict, str]:
    if entry.outcome == "flaky":
        return "flaky", "It failed, and passed when the test runner repeated it."
    return "suspect", "It failed, and was not run again."


def _sightings(attempts: Sequence[Evidence], past: History | None) -> Iterator[Sighting]:
    failing = [{entry.id for entry in _troubled(each.report)} for each in attempts]
    passing = [{entry.id for entry in each.report.having("passed", "flaky")} for each in attempts]
    seen = set()
    for evidence in attempts:
        for entry in _troubled(evidence.report):
            if entry.id in seen or (entry.id == OUTSIDE and evidence.build.status != "failed"):
                continue
            seen.add(entry.id)
            verdict, why = _by_itself(entry)
            failures = sum(entry.id in each for each in failing)
            if verdict == "flaky":
                pass
            elif any(
                entry.id in passed or (each.build.status == "success" and entry.id not in failed)
                for each, passed, failed in zip(attempts, passing, failing, strict=True)
            ):
                verdict, why = "flaky", "It failed and passed in attempts of one job."
            elif past and past.passed_on(evidence.build) and evidence.build.status == "failed":
                verdict, why = "flaky", "The job passed on the same commit in another pipeline."
            elif past and plain_name(entry.id) in past.flaky:
                verdict, why = "known", "It has lately failed and then passed on the default branch."
            elif failures > 1:
                verdict, why = "broken", f"It failed in all {failures} attempts of the job, and is no known flake."
            yield Sighting(entry, verdict, why, evidence.report, evidence.log, evidence.build)


def _testless(evidence: Evidence, *, recovered: bool) -> Result:
    build, notes = evidence.build, tuple(map(str, evidence.report.refused))
    if evidence.outage:
        summary = f"The job {build.name} failed through its infrastructure ({evidence.outage}). No patch can cure that."
        return Result("infrastructure", summary, notes=notes)
    if evidence.source == "log":
        notes += ("It has no JUnit report, or that has expired. If it runs tests, give it `artifacts:reports:junit`.",)
    if recovered:
        return Result("nothing-to-do", f"The job {build.name} failed and then passed, but names no test.", notes=notes)
    return Result("broken", f"The job {build.name} failed without a failing test. That is its author's.", notes=notes)
