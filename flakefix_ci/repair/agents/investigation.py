"""What the agents' phases share: the evidence so far, and the means to ask an agent about it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from flakefix_ci.agents import AgentPool, Answer, Task, quoted
from flakefix_ci.domain.findings import Check, Reproduction, Result
from flakefix_ci.domain.patches import Patch
from flakefix_ci.guards import inspect_patch
from flakefix_ci.lab.wording import describe
from flakefix_ci.repair.agents.checkout import Checkout
from flakefix_ci.repair.job import Job

_SHOWN_ATTEMPTS = 8
_SHOWN_HYPOTHESES = 12


@dataclass
class Investigation:
    job: Job
    pool: AgentPool
    checkout: Checkout
    result: Result
    """Grows with each experiment, hypothesis and attempt."""
    dossier: str = ""
    cycle: int = 0
    answers: list[Answer] = field(default_factory=list)
    """This cycle's."""

    def ask(self, *tasks: Task, settles: Callable[[int, Answer], bool] = lambda *_: False) -> list[Answer]:
        answers = self.pool.run_all(tasks, settles)
        self.answers += answers
        return answers

    @property
    def settled(self) -> Reproduction | None:
        """The reproduction, if it fails every time for a known cause."""
        diagnosis = self.result.diagnosis
        return diagnosis.reproduction if diagnosis and diagnosis.reproduction.certain else None

    def note(self, text: str) -> None:
        if text not in self.result.notes:
            self.result = replace(self.result, notes=(*self.result.notes, text))

    def diff(self, patch: Patch) -> str:
        return self.job.repository.diff(self.job.base, patch)

    def inspect(self, patch: Patch) -> tuple[Check, ...]:
        job, diagnosis = self.job, self.result.diagnosis
        nature = diagnosis.reproduction.cause.nature if diagnosis else None
        return inspect_patch(patch, allowlist=job.allowlist, read=job.bench.read, target=job.target, nature=nature)

    def briefing(self, *parts: str) -> str:
        """What follows the dossier: the history, then the parts."""
        return "\n\n".join(filter(None, [*self._history(), *parts]))

    def _history(self) -> list[str]:
        earlier = [each for each in self.result.hypotheses if each.cycle < self.cycle][-_SHOWN_HYPOTHESES:]
        parts = [
            quoted(
                f"cycle {each.cycle}, {each.focus}: {each.verdict}{', acted on' if each.chosen else ''}",
                "\n".join([each.cause, *each.remarks]),
                2_000,
            )
            for each in earlier
        ]
        for attempt in self.result.attempts[-_SHOWN_ATTEMPTS:]:
            parts.append(quoted(f"rejected patch: {attempt.patch.title}", self.diff(attempt.patch), 5_000))
            passed = ", ".join(check.name for check in attempt.checks if check.status == "passed")
            trial = f"The refuting trial ran {describe(found)}.\n" if (found := attempt.counterexample) else ""
            why = f"{objections(attempt.checks)}\n{trial}It passed: {passed}"
            parts.append(quoted("why it was rejected", why, 8_000))
        return ["# History\n\nNone of these patches is applied now. Do not repeat one.", *parts] if parts else []


def objections(checks: Sequence[Check]) -> str:
    """Only the failed checks. One that could not run is not the patch's fault, and an agent would try to mend it."""
    return "\n\n".join(f"{check.name}: {check.detail}" for check in checks if check.status == "failed")
