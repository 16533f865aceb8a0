"""What a run's events add up to, at any moment of the run."""

import contextlib
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from flakefix_ci.domain.findings import Check, Tally
from flakefix_ci.journal import Event
from flakefix_ci.report import phrases
from flakefix_ci.report.document import Document
from flakefix_ci.report.lanes import Lanes, lanes_of, line_url, split_place
from flakefix_ci.report.log import Line, worded

_MOST_MARKS = 60
FILES = {
    "handoff.md": "The hand-off",
    "fix.patch": "The proved patch",
    "proposed.patch": "The agents' untested sketch",
    "unproved.patch": "The best patch so far, not proved",
    "crash.log": "The traceback",
}
"""Those of a run's folder that its page links to."""


@dataclass
class Phase:
    seconds: float = 0.0
    visits: int = 0


@dataclass
class Series:
    """The trials of one experiment."""

    tally: Tally = field(default_factory=Tally)
    latest: deque[str] = field(default_factory=lambda: deque(maxlen=_MOST_MARKS))
    note: str = ""


@dataclass
class Agent:
    role: str
    focus: str
    model: str
    cycle: int
    status: str = ""
    """Empty while it works."""
    doing: str = ""
    calls: int = 0
    finding: str = ""
    verdict: str = ""
    """On an investigator's hypothesis."""
    chosen: bool = False
    cost_usd: float = 0.0


@dataclass
class Change:
    title: str
    author: str
    diff: str
    step: str = ""
    """Where the fixer is, until the change goes to the proof."""
    reason: str = ""
    checks: list[Check] = field(default_factory=list)
    trials: Series = field(default_factory=Series)
    greens: str = ""
    verdict: str = ""
    """`proved` or `rejected`; empty while it is examined."""
    grade: str = ""
    before: Tally = field(default_factory=Tally)
    after: Tally = field(default_factory=Tally)
    proof: list[str] = field(default_factory=list)


@dataclass
class Cause:
    kind: str
    summary: str
    replay: str
    state: list[str] = field(default_factory=list)
    failure: str = ""
    lanes: Lanes | None = None


@dataclass
class RunView:
    test: str = ""
    commit: str = ""
    started: datetime | None = None
    seconds: float = 0.0
    phase: str = ""
    phases: dict[str, Phase] = field(default_factory=dict)
    cycle: int = 0
    trials: int = 0
    experiments: dict[str, Series] = field(default_factory=dict)
    cause: Cause | None = None
    agents: dict[int, Agent] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    cost_usd: float = 0.0
    outcome: str = ""
    """Empty until there is a result."""
    summary: str = ""
    draft: bool = False
    branch: str = ""
    url: str = ""
    """The merge request or issue."""
    notes: list[str] = field(default_factory=list)
    log: list[Line] = field(default_factory=list)
    excerpts: dict[str, list[tuple[int, str]]] = field(default_factory=dict)
    """The numbered lines around each place of a race."""
    prove: str = ""
    """The command that proves the reader's own fix."""
    uncommitted: bool = False
    """The run was on the working tree, and not on a commit of the user's."""
    files: dict[str, str] = field(default_factory=dict)
    query: str = ""
    """Added to the links to those files, where one address serves several runs."""

    def find_files(self, run_dir: Path) -> None:
        # A downloaded folder may hold a link to any file of its reader's.
        paths = (run_dir / name for name in FILES)
        self.files = {each.name: FILES[each.name] for each in paths if each.is_file() and not each.is_symlink()}

    def line_url(self, place: str) -> str:
        return line_url(place, self.url, self.commit)

    def lines_around(self, place: str) -> list[tuple[int, str, bool]]:
        """Each with its number, and whether it is the place itself. Without an excerpt, just the statement."""
        line, lanes = split_place(place)[1], self.cause.lanes if self.cause else None
        steps = [each.step for moments in lanes.runs.values() for each in moments] if lanes else []
        lines = self.excerpts.get(place) or [(line, step.text) for step in steps if step.place == place][:1]
        return [(number, text, number == line) for number, text in lines]

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            # An event in a shape that this version does not know is still a line of the log.
            with contextlib.suppress(LookupError, TypeError, ValueError):
                self._tick(datetime.fromisoformat(event["time"]))
                self._apply(event)
            self.log.append(Line(self.seconds, str(event.get("event")), *worded(event)))

    def _tick(self, now: datetime) -> None:
        self.started = self.started or now
        seconds = max(self.seconds, (now - self.started).total_seconds())
        if self.phase:
            self.phases[self.phase].seconds += seconds - self.seconds
        self.seconds = seconds

    def _apply(self, event: Event) -> None:
        match event["event"]:
            case "start":
                self.test, self.commit = str(event["test"]), str(event["commit"])
            case "phase":
                self.phase = str(event["name"])
                self.phases.setdefault(self.phase, Phase()).visits += 1
            case "cycle":
                self.cycle = int(event["number"])
            case "hypothesis":
                for agent in self.agents.values():
                    if (agent.role, agent.focus, agent.cycle) == ("investigator", event["focus"], event["cycle"]):
                        agent.verdict, agent.chosen = str(event["verdict"]), bool(event["chosen"])
            case "diff":
                step = f"{event['step']}, try {event['try']}"
                self._put(Change(str(event["title"]), "agents", str(event["diff"]), step))
            case "tried" if self._draft:
                self._draft.checks = [check for check in map(_check, event["checks"]) if check.status == "failed"]
            case "review" if self._draft:
                self._draft.checks = [_check({**event, "name": "review"})]
            case "cycle-failed" if draft := self._draft:
                draft.verdict = "rejected"
            case "trial":
                self._trial(str(event["experiment"]), str(event["verdict"]))
            case "experiment":
                series = self.experiments.setdefault(str(event["name"]), Series())
                series.note = str(event["note"])
            case "reproduced":
                self.cause = Cause(str(event["kind"]), str(event["summary"]), str(event["replay"]))
            case "diagnosed" if self.cause:
                self.cause.state = list(event["state"])
            case "patch":
                checks = self._draft.checks if self._draft else []
                self._put(Change(str(event["title"]), str(event["author"]), str(event["diff"]), checks=checks))
            case "check":
                self.changes[-1].checks.append(_check(event))
            case "green" | "pipeline-green":
                what = "runs of the suite" if event["event"] == "green" else "pipelines"
                self.changes[-1].greens = f"{event['streak']} of {event['needed']} green {what}"
            case "verdict":
                self._verdict(self.changes[-1], event)
            case "agent-started":
                role, focus, model = (str(event[name]) for name in ("role", "focus", "model"))
                self.agents[int(event["agent"])] = Agent(role, focus, model, self.cycle)
            case "agent-tool":
                agent = self.agents[event["agent"]]
                agent.calls += 1
                agent.doing = f"{event['tool']} {event['subject']}"
            case "agent-finished":
                self._finish(self.agents[event["agent"]], event)
            case "excerpts":
                found = dict(event["lines"]).items()
                self.excerpts = {place: [(int(n), str(text)) for n, text in lines] for place, lines in found}
            case "to-prove":
                self.prove, self.uncommitted = str(event["command"]), bool(event["uncommitted"])
            case "result":
                self._result(event["result"])

    @property
    def _draft(self) -> Change | None:
        """The change that the fixer is working on."""
        return next((each for each in self.changes[-1:] if each.step and not each.verdict), None)

    def _put(self, change: Change) -> None:
        if self._draft:
            self.changes.pop()
        self.changes.append(change)

    def _trial(self, experiment: str, verdict: str) -> None:
        self.trials += 1
        if experiment != "proof":
            series = self.experiments.setdefault(experiment, Series())
        elif self.changes and not self.changes[-1].verdict:
            series = self.changes[-1].trials
        else:
            return  # a remedy was screened, and is no patch yet
        series.tally = series.tally.plus(verdict == "fails")
        series.latest.append(verdict)

    def _verdict(self, change: Change, event: Event) -> None:
        proof = event["proof"]
        change.verdict = "proved" if proof else "rejected"
        # A host's objection comes with the verdict alone.
        change.checks += [each for each in map(_check, event["objections"]) if each not in change.checks]
        if proof:
            change.proof = phrases.proof_lines(proof)
            change.grade, change.before, change.after = proof["grade"], _tally(proof["before"]), _tally(proof["after"])

    def _finish(self, agent: Agent, event: Event) -> None:
        agent.status, agent.cost_usd = str(event["status"]), float(event["cost_usd"])
        self.cost_usd = max(self.cost_usd, float(event["total_usd"]))
        match event["answer"]:
            case {"verdict": verdict, "reason": reason}:
                agent.finding = f"{str(verdict).capitalize()}: {reason}"
            case {"objections": objections}:
                agent.finding = " ".join(each["problem"] for each in objections) or "No objections."
            case {"cause": gist} | {"title": gist} | {"reason": gist}:
                agent.finding = str(gist)
            case _:
                agent.finding = str(event["detail"])

    def _result(self, result: Document) -> None:
        self.outcome, self.summary = str(result["outcome"]), str(result["summary"])
        self.draft, self.branch = bool(result["draft"]), result["branch"] or ""
        if (url := str(result.get("url"))).startswith(("https://", "http://")):
            self.url = url
        self.notes = [*result["cautions"], *result["notes"]]
        self.cost_usd = max(self.cost_usd, float(result["cost_usd"]))
        if found := result["reproduction"]:
            state = [phrases.state_line(piece) for piece in found["state"]]
            self.cause = Cause(found["kind"], found["summary"], found["replay"], state, found["failure"]["details"])
            self.cause.lanes = lanes_of(found)
        reasons = {attempt["title"]: attempt["reason"] for attempt in result["attempts"]}
        for change in self.changes:
            change.reason = reasons.get(change.title, "")


def _check(found: dict[str, Any]) -> Check:
    return Check(str(found["name"]), found["status"], str(found["detail"]))


def _tally(found: dict[str, Any]) -> Tally:
    return Tally(int(found["failures"]), int(found["runs"]))
