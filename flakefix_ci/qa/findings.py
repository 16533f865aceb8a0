"""What a QA run learns, as values."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from flakefix_ci.qa.plans import Flow

Verdict = Literal["failed", "incomplete", "unconfirmed", "passed"]
VERDICTS: tuple[Verdict, ...] = ("failed", "incomplete", "unconfirmed", "passed")
"""From the worst to the best."""
SEVERITIES = ("critical", "major", "minor")
VALUE_LIMIT = 600
Step = dict[str, Any]
"""`do` names a method of the driver, and the rest are its arguments."""


def expectation(step: Step, value: str) -> str:
    return {"contains": "text with ", "lacks": "no "}.get(step["comparison"], "") + value


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """That nothing ran is no pass."""
    return min(verdicts, key=VERDICTS.index, default="incomplete")


@dataclass(frozen=True)
class Finding:
    """A check that did not hold."""

    flow: str
    route: str
    check: str
    """The plan's name for what was checked, or else what was read. Never the model's wording of the moment."""
    claim: str
    severity: str
    expected: str
    actual: str
    steps: tuple[Step, ...]
    """From the start of the session. The last one is the check."""
    screenshot: str = ""
    """A file in the run's folder."""
    confirmed: bool = False
    replay: str = "It was not replayed."
    mismatch: str = ""
    """The two values that the replay compared, if its check failed."""

    @property
    def key(self) -> str:
        return hashlib.sha256("\n".join((self.flow, self.route, self.check)).encode(errors="replace")).hexdigest()[:12]


@dataclass(frozen=True)
class Attempt:
    unfinished: str = ""
    """Why it cannot count as a whole run of its flow."""
    summary: str = ""
    steps: tuple[Step, ...] = ()
    findings: tuple[Finding, ...] = ()
    checked: frozenset[str] = frozenset()
    """The plan's assertions and edge cases."""
    withdrawn: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    calls: int = 0

    @property
    def verdict(self) -> Verdict:
        if any(each.confirmed for each in self.findings):
            return "failed"
        return "incomplete" if self.unfinished else "unconfirmed" if self.findings else "passed"


@dataclass(frozen=True)
class FlowResult:
    flow: Flow
    attempts: tuple[Attempt, ...]

    @property
    def verdict(self) -> Verdict:
        return worst(each.verdict for each in self.attempts)

    @property
    def findings(self) -> list[tuple[Finding, int]]:
        """Each finding once, with the number of attempts that saw it. The shortest confirmed account is kept."""
        united: dict[str, list[Finding]] = {}
        for attempt in self.attempts:
            for finding in attempt.findings:
                united.setdefault(finding.key, []).append(finding)
        return [
            (
                min(same, key=lambda each: (not each.confirmed, len(each.steps))),
                sum(any(each.key == key for each in attempt.findings) for attempt in self.attempts),
            )
            for key, same in united.items()
        ]
