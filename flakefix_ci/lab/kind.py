"""What the lab asks of a kind of flake. Each method has a default that does nothing."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.edits import Editor
from flakefix_ci.domain.factors import Factor
from flakefix_ci.domain.findings import INTERMITTENT, Cause, Diagnosis, Reproduction
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.protocols import Recorder
from flakefix_ci.domain.trials import Execution, Uses, Watch
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.notebook import Contrast, Notebook

if TYPE_CHECKING:
    from flakefix_ci.lab.sweep import Sweep


@dataclass(frozen=True)
class Clues:
    """What is known of the test once it has run alone."""

    book: Notebook
    base: Condition
    uses: Uses
    passes_alone: bool = True
    guessed: bool = False
    """The runner cannot see what a test uses, so `uses` holds all that it might."""

    @property
    def report(self) -> str:
        return f"{self.book.reported.message}\n{self.book.reported.details}".strip()

    @property
    def bench(self) -> Bench:
        return self.book.bench


@dataclass(frozen=True)
class Explanation:
    cause: Cause
    culprits: tuple[str, ...] = ()
    failing: Condition | None = None
    """A stricter failing condition, if the one that was tried would not fail on another day."""


@dataclass(frozen=True)
class Candidate:
    """A patch on trial."""

    bench: Bench
    patch: Patch
    diagnosis: Diagnosis
    recorder: Recorder
    dice: random.Random = field(default_factory=random.Random)

    @property
    def reproduction(self) -> Reproduction:
        return self.diagnosis.reproduction

    @property
    def alone(self) -> Condition:
        found = self.reproduction
        return Condition(order=(found.test,), imports=(found.passing or found.failing).imports)

    @cached_property
    def uses(self) -> Uses:
        """Those of the patched test. It costs a trial."""
        return self.bench.run(self.reproduction.failing, self.patch, watch=Watch(uses=True)).uses

    def new_seeds(self, count: int | None = None) -> Iterator[int]:
        """By default, enough to meet about five failures, had the patch only moved them to other seeds."""
        sweep = self.reproduction.sweep
        count = count or max(12, min(400, 5 * (sweep.runs + 1) // max(1, sweep.failures)))
        return itertools.islice(iter(lambda: self.dice.randrange(1000, 2**31), None), count)


@dataclass(frozen=True)
class Challenge:
    conditions: Iterable[Condition]
    least: int
    """This many run however long they take; the rest only while `seconds` last."""
    seconds: float = 0.0
    fresh: bool = False


class Kind:
    causes: tuple[Cause, ...] = ()
    factors: tuple[Factor[Any], ...] = ()
    """Those that it varies. `flakefix replay` gets an option for each."""

    def to_fail(self, clues: Clues) -> Iterable["Sweep"]:
        """Experiments on a test that passes alone."""
        return ()

    def to_pass(self, clues: Clues) -> Iterable["Sweep"]:
        """Experiments on a test that fails alone."""
        return ()

    def amplifiers(self, clues: Clues) -> Iterable["Sweep"]:
        """Experiments that may make a failure by chance certain."""
        return ()

    def predicted(self, clues: Clues, name: str, condition: Condition) -> "Sweep | None":
        """The experiment for a condition that somebody expects to fail, if it takes more than running it."""
        return None

    def is_artefact(self, book: Notebook, base: Condition, failing: Condition) -> bool:
        """Whether the failure comes from how a factor is imposed, and not from its value."""
        return False

    def fair_control(self, failing: Condition, control: Condition) -> Condition:
        """The control, with whatever side effects the failing condition has."""
        return control

    def stand_ins(self, condition: Condition, factor: Factor[Any]) -> Iterable[Condition]:
        """Conditions that must flip the test too, before the factor counts as needless."""
        return ()

    def explain(self, contrast: Contrast, base: Condition, failure: Execution) -> Explanation | None:
        """The cause, if the stripped condition that flips the test is of this kind."""
        return Explanation(self.causes[0]) if self.causes and contrast.condition.sets(*self.factors) else None

    def diagnose(self, bench: Bench, found: Reproduction, patch: Patch, *, thorough: bool) -> Diagnosis:
        """What further trials tell of the cause, within the bench's deadline. A remedy needs the `thorough` answer."""
        return Diagnosis(found)

    def challenges(self, candidate: Candidate) -> Iterable[Challenge]:
        """Conditions that the patch's author never saw. Every kind is asked, whatever the cause."""
        return ()

    def remedies(self, editor: Editor) -> Iterable[Patch]:
        """The edits that may cure one of its causes, smallest first."""
        return ()

    def advice(self, found: Reproduction) -> str:
        """The kind of change that would cure it, for when no patch does."""
        return ""


def explain(kinds: Sequence[Kind], contrast: Contrast, base: Condition, failure: Execution) -> Explanation:
    return next(filter(None, (kind.explain(contrast, base, failure) for kind in kinds)), Explanation(INTERMITTENT))


def varied(base: Condition, factor: Factor[Any], values: Iterable[Any]) -> Iterator[Condition]:
    return (base.given(factor, value) for value in values)
