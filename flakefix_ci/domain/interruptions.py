"""Source edits of a condition: something happens just before one statement runs."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

Action = Literal["pause", "collect", "meanwhile"]
"""Wait; collect garbage, which is otherwise left to lie; or let the rival tests run, for at most `seconds`."""


@dataclass(frozen=True)
class Statement:
    """It is known by its text and not by its line, so that it can be found again in patched code."""

    path: str
    function: str
    text: str
    """Its first line, without layout."""
    nth: int = 0
    """Among those of the function that read alike."""
    yields: bool = False
    """It is an awaited operation or a callback. A pause there lets the event loop go on."""
    line: int = field(default=0, compare=False)
    slot: int = field(default=0, compare=False)
    """Among the statements that start on that line."""
    top: bool = field(default=False, compare=False)
    """It stands in a function that the runner itself calls: a test, a fixture or a hook."""
    reads_clock: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


@dataclass(frozen=True)
class Interruption:
    before: Statement
    seconds: float
    passes: range = range(1, 2)
    """Of the times that one process reaches the statement, those that it hits."""
    action: Action = "pause"

    @property
    def total(self) -> float:
        return self.seconds * len(self.passes)

    def __str__(self) -> str:
        """A phrase that can follow "fails"."""
        first, last = self.passes[0], self.passes[-1]
        when = "" if last == 1 else f" on pass {first}" if first == last else f" on passes {first} to {last}"
        if self.action == "pause":
            return f"if {self.before} runs {duration(self.seconds)} late{when}"
        return f"if garbage is collected at {self.before}" if self.action == "collect" else f"at {self.before}"

    def spell(self) -> str:
        """As `flakefix replay` takes it: PATH:LINE[.SLOT]:SECONDS[:PASS[-PASS]]."""
        first, last = self.passes[0], self.passes[-1]
        passes = "" if last == 1 else f":{first}" if first == last else f":{first}-{last}"
        slot = f".{self.before.slot}" if self.before.slot else ""
        return f"{self.before}{slot}:{self.seconds:g}{passes}"


def duration(seconds: float) -> str:
    return f"{max(1, round(1000 * seconds))} ms" if seconds < 1 else f"{seconds:.1f} s"


@dataclass(frozen=True, slots=True)
class Event:
    mark: Literal["reached", "suspended", "interrupted", "continued", "logged"]
    """`suspended`: the statement really waited for the event loop, so a pause there imitates what can happen."""
    statement: Statement
    seconds: float
    actor: str
    """The thread, task, goroutine or process."""
    value: str = ""
    """Of a logpoint."""


@dataclass(frozen=True)
class Logpoint:
    """An expression whose value is recorded just before a statement runs."""

    before: Statement
    expression: str


@dataclass(frozen=True)
class Insertion:
    """Text to put into a line. No edit adds a line, so that failures keep their places."""

    offset: int
    text: str
    closes: bool = False
    """It ends what an earlier insertion began."""


ID = "<id>"
"""In a hook's text, stands for its statement's number."""


@dataclass(frozen=True)
class Hook:
    statement: Statement
    insertions: tuple[Insertion, ...]


class Instrumenter(Hashable, Protocol):
    """Puts hooks into a language's sources. At run time they read a plan, so one build serves every trial."""

    @property
    def abilities(self) -> frozenset[str]:
        """The actions that its hooks know; and the factors, or `lines`, that it supplies in the runner's stead."""

    def hooks(self, path: str, source: bytes) -> Sequence[Hook]: ...

    def logging(self, hook: str, number: int, expression: str) -> str:
        """The text of a blocking hook, which then also records the expression under that number."""

    def rewrites(self, path: str, source: bytes, plan: str) -> Sequence[Insertion]:
        """Whatever else the file needs. `plan` is the path of the plans, without a lane's number."""

    def helpers(self, sources: Mapping[str, bytes], plan: str) -> Mapping[str, bytes]:
        """New files that the hooks need."""

    def parses(self, path: str, source: bytes) -> bool: ...

    def mentions(self, source: bytes) -> set[str]:
        """The names of the factors among its abilities that could matter to the file."""
