"""What a run learns, in the order it learns it: Failure, Reproduction, Diagnosis, Proof, Result."""

from dataclasses import dataclass, field
from typing import Literal

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.interruptions import Statement
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.state import Leak
from flakefix_ci.domain.trials import Execution, Uses

Nature = Literal[
    "leak",  # state that an earlier test left
    "borrowed",  # state that an earlier test set up
    "input",  # a value that the test was given, such as a random number or the date
    "unordered",  # results in no promised order
    "race",  # who gets somewhere first
    "chance",  # not known
]
Pattern = Literal[
    "early check",  # the test looks before the work is done
    "early removal",  # it removes a folder into which the work still writes
    "two readings",  # of a clock
    "hurry",  # it counts on its own code being quick
    "arrival order",
    "race",  # in the product
]
Grade = Literal["forced", "statistical", "green-runs"]
Outcome = Literal[
    "verified",
    "reproduced",
    "rejected",
    "escalated",
    "not-reproduced",
    "broken",
    "infrastructure",
    "nothing-to-do",
    "cancelled",
]


@dataclass(frozen=True)
class Failure:
    """A flaky test, with whatever is known of the run in which it failed."""

    test: str
    message: str = ""
    details: str = ""
    order: tuple[str, ...] = ()
    """The tests that ran before it."""
    seed: int | None = None
    hash_seed: int | None = None
    time: str | None = None
    """ISO 8601."""
    seconds: float = 0.0
    """How long it took to fail."""
    file: str = ""
    """Its source file, from the repository's root, where a report names it."""
    log: str = ""
    """The failing job's cleaned log."""
    earlier: str = ""
    """The account of earlier fixes that did not hold."""


@dataclass(frozen=True)
class Tally:
    failures: int = 0
    runs: int = 0

    def plus(self, failed: bool) -> "Tally":
        return Tally(self.failures + failed, self.runs + 1)


@dataclass(frozen=True)
class Cause:
    name: str
    """A result's `kind`."""
    nature: Nature
    """All that the guards know of it: which repairs can be honest."""

    @property
    def by_order(self) -> bool:
        return self.nature in ("leak", "borrowed")


INTERMITTENT = Cause("intermittent", "chance")


@dataclass(frozen=True)
class Step:
    """A statement that a run reached."""

    ms: float
    actor: str
    place: str
    text: str
    paused: bool = False


@dataclass(frozen=True)
class Timing:
    """What a pause shows."""

    slack: float
    """The least pause that was seen to fail the test, in seconds."""
    pattern: Pattern | None = None
    check: Statement | None = None
    """The test's statement that comes too early."""
    passing: tuple[Step, ...] = ()
    failing: tuple[Step, ...] = ()
    caller: Statement | None = None
    """If the check stands in a helper, the test's statement that called it."""
    worker: Statement | None = None
    """If the late statement is in a callback of the test's, the product's statement that led to it."""

    @property
    def fault_in(self) -> Literal["test", "product"] | None:
        return self.pattern and ("product" if self.pattern == "race" else "test")


@dataclass(frozen=True)
class Reproduction:
    """The condition under which the test fails, stripped of all that does not matter."""

    test: str
    cause: Cause
    failing: Condition
    passing: Condition | None
    """The nearest condition under which it passes. For an intermittent test, the same one."""
    failure: Execution
    tally: Tally
    """Under `failing`, in fresh processes."""
    culprits: tuple[str, ...] = ()
    """Polluters, or a brittle test's state-setters."""
    summary: str = ""
    replay: str = ""
    minimal: bool = True
    """False if time ran out before the condition was stripped and confirmed."""
    uses: Uses = field(default_factory=Uses)
    sweep: Tally = Tally()
    """Among the conditions of its kind that the search tried, such as seeds."""
    timing: Timing | None = None

    @property
    def kind(self) -> str:
        return self.cause.name

    @property
    def harms_itself(self) -> bool:
        return self.culprits == (self.test,)

    @property
    def certain(self) -> bool:
        return self.tally.failures == self.tally.runs and self.cause != INTERMITTENT


@dataclass(frozen=True)
class Diagnosis:
    reproduction: Reproduction
    leaks: tuple[Leak, ...] = ()
    """The smallest set of leaks whose undoing flips the test."""
    writers: tuple[str, ...] = ()
    """Every test seen to change that state."""
    polluters: tuple[str, ...] = ()
    """Those writers that were seen to make the test fail."""


@dataclass(frozen=True)
class Experiment:
    """One line of the lab's notebook. Those that found nothing are evidence too."""

    name: str
    tally: Tally
    note: str = ""


@dataclass(frozen=True)
class Check:
    """One guard's, or one proof step's, verdict on a patch."""

    name: str
    status: Literal["passed", "failed", "not-run"]
    detail: str = ""


@dataclass(frozen=True)
class Proof:
    grade: Grade
    before: Tally
    after: Tally
    unseen: Tally = Tally()
    """The new code under conditions that the patch's author never saw."""
    greens: int = 0
    chance: float | None = None
    """The probability that a patch which changes nothing would have done as well, where it is not negligible."""


@dataclass(frozen=True)
class Attempt:
    """A patch and what became of it. It holds a proof only if every check passed."""

    patch: Patch
    checks: tuple[Check, ...]
    proof: Proof | None = None
    cautions: tuple[str, ...] = ()
    draft: bool = False
    counterexample: Condition | None = None
    """Under it the patched code failed. Its last test is the target, or one that the patch broke."""

    @property
    def objections(self) -> tuple[Check, ...]:
        return tuple(check for check in self.checks if check.status == "failed")


@dataclass(frozen=True)
class Spend:
    """One agent's run."""

    role: str
    focus: str
    model: str
    status: str
    cost_usd: float
    seconds: float


@dataclass(frozen=True)
class Hypothesis:
    """An agent's account of the cause, and what became of it."""

    cycle: int
    focus: str
    cause: str
    places: tuple[str, ...]
    """Each as `path:line`."""
    steps: tuple[str, ...]
    """The change that it proposes."""
    confidence: float
    verdict: Literal["confirmed", "holds", "unchecked", "doubtful", "refuted"] = "unchecked"
    """`confirmed`: the condition that it predicted made the test fail."""
    remarks: tuple[str, ...] = ()
    """From its verifier, the lab, and the checks of its files."""
    diff: str = ""
    """The change as it sketched it. Untested."""
    chosen: bool = False


@dataclass(frozen=True)
class Result:
    """How the work on one test ended."""

    outcome: Outcome
    summary: str
    test: str | None = None
    diagnosis: Diagnosis | None = None
    experiments: tuple[Experiment, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    """In the order tried. If the outcome is `verified`, the last is the fix."""
    branch: str | None = None
    notes: tuple[str, ...] = ()
    cost_usd: float = 0.0
    spending: tuple[Spend, ...] = ()
    hypotheses: tuple[Hypothesis, ...] = ()
    url: str | None = None
    """The merge request or issue."""
