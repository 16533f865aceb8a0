"""A timing flake's recorded events, laid out in one lane for each thread or task."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from flakefix_ci.domain.findings import Step
from flakefix_ci.report.document import Document


@dataclass(frozen=True)
class Moment:
    step: Step
    lane: int
    held: int | None
    """The lane that stands still meanwhile."""
    decides: bool
    """It is the statement at which the failing run fails."""


@dataclass(frozen=True)
class Lanes:
    actors: list[str]
    runs: dict[str, list[Moment]]
    """`passing`, then `failing`. One that was not recorded is absent."""

    @property
    def places(self) -> list[str]:
        found = {moment.step.place for moments in self.runs.values() for moment in moments}
        return sorted(found, key=split_place)


def lanes_of(reproduction: Document) -> Lanes | None:
    """Results of version 1 may lack the events."""
    events = reproduction.get("events") or {}
    runs = {name: [_step(each) for each in events[name]] for name in ("passing", "failing") if events.get(name)}
    if not runs:
        return None
    actors = sorted({step.actor for steps in runs.values() for step in steps}, key=lambda name: (name != "test", name))
    check = _failing_place(runs.get("failing", []), reproduction["failure"])
    return Lanes(actors, {name: _moments(steps, actors, check) for name, steps in runs.items()})


def split_place(place: str) -> tuple[str, int]:
    path, _, line = place.rpartition(":")
    return (path, int(line)) if line.isdecimal() else (place, 0)


def line_url(place: str, page: str, commit: str) -> str:
    """The line's address in the GitLab project that `page`, such as a job's, belongs to. Empty if there is none."""
    project = re.match(r"(https?://\S+?)/-/", page)
    path, line = split_place(place)
    return f"{project[1]}/-/blob/{quote(commit)}/{quote(path, errors='replace')}#L{line}" if project else ""


def _step(found: Document) -> Step:
    return Step(float(found["ms"]), str(found["actor"]), str(found["place"]), str(found["text"]), bool(found["paused"]))


def _failing_place(steps: list[Step], failure: Document) -> str | None:
    """A statement may start some lines above the one that the failure names."""
    places = {split_place(step.place): step.place for step in steps}
    above = [(path, line) for path, line in places if path == failure["file"] and line <= (failure["line"] or 0)]
    return places[max(above)] if above else None


def _moments(steps: list[Step], actors: list[str], check: str | None) -> list[Moment]:
    last = next((step for step in reversed(steps) if step.place == check), None)
    moments, held = [], None
    for step in steps:
        lane = actors.index(step.actor)
        held = None if lane == held else held
        moments.append(Moment(step, lane, held, step is last))
        held = lane if step.paused else held
    return moments
