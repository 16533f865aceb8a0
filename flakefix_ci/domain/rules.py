"""What the guards need to know of a programming language."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from flakefix_ci.domain.findings import Nature
from flakefix_ci.domain.patches import Edit
from flakefix_ci.domain.suites import Case

Guard = Literal["paths", "files", "syntax", "tests", "hooks", "assertions", "tampering", "waits", "substance"]
Reader = Callable[[str], bytes | None]

DURATION = re.compile(
    r"timeout|deadline|delay|sleep|interval|grace|(\b|_)(wait|pause|retries|attempts|tries)(\b|_)", re.IGNORECASE
)
"""The name of something that says how long to wait."""
_WORD_ENDS = r"(?![a-z])"
SETTER = re.compile(
    rf"_*(?i:set|setup|setenv|configure|(un)?register|use|enable|disable|override|install|reset|chdir){_WORD_ENDS}"
)
"""The name of a function whose purpose is to change state."""
COMMAND = re.compile(
    r"_*(?i:add|append|push|put|insert|store|save|update|remove|delete|clear|init|load|switch|select|change|turn|toggle"
    rf"|(de)?activate|log_?(in|out)|sign_?(in|out)|start|stop|open|close|freeze|increment|subscribe){_WORD_ENDS}"
)
"""Likewise, unless it is called for its result."""


@dataclass(frozen=True)
class Finding:
    """Something that a guard objects to or, if `unchecked`, could not judge."""

    guard: Guard
    path: str
    line: int
    seen: str
    unchecked: bool = False

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.seen}" if self.line else f"{self.path}: {self.seen}"


@dataclass(frozen=True)
class Setting:
    """What surrounds a patch."""

    read: Reader
    is_test: Callable[[str], bool]
    target: Case
    nature: Nature | None


@dataclass(frozen=True)
class Tracked:
    """An assertion's lines before a patch and after it. `after` is empty if it is gone."""

    text: str
    before: range
    after: range
    owner: tuple[str, ...]
    """The classes and function that hold it."""
    conditional: bool


@dataclass(frozen=True)
class Sink:
    """Where a value goes: into a variable, or out of a function, of that name."""

    name: str
    must_be_named: bool = False
    """If no code that ran names it, a framework has taken the value, and may do anything with it."""


NOWHERE, ANYWHERE = Sink("(an assertion, or nothing)"), Sink("(a call, a condition, or a place unknown)")
# fmt: off
READERS = frozenset({
    "count", "decode", "endswith", "items", "json", "keys", "lower", "split", "startswith", "strip", "upper", "values",
    "endsWith", "equals", "includes", "isEmpty", "length", "size", "startsWith", "toFixed", "toString", "trim",
    "empty?", "first", "include?", "last", "sort", "to_a", "to_i", "to_s", "Equal", "String",
})
"""Methods that only read their object."""
# fmt: on


@dataclass(frozen=True)
class Flow:
    """One use of a name."""

    name: str
    sink: Sink


@dataclass(frozen=True)
class Mutant:
    """A small fault: new text for some whole lines of a file."""

    path: str
    lines: range
    replacement: str
    description: str
    at_import: bool = False
    """It changes data, so a process that has loaded the file already would miss it."""
    sink: Sink = ANYWHERE
    """Where the wrong value goes."""


@dataclass(frozen=True)
class Value:
    """A literal in a file's data, and a wrong one for it. Both are as a failure's message would print them."""

    literal: str
    wrong: str
    key: str
    """The key or argument under which it stands, if any."""
    mutant: Mutant
    whole: bool = False
    """It is a container, which the fault fills or empties."""


@dataclass(frozen=True)
class Definition:
    """A function, or a statement that stores data under a name."""

    name: str
    lines: range
    values: tuple[Value, ...]
    """Those that it stores or returns."""
    scope: tuple[str, ...] = ()
    """Of a function or a test, named as in `Case.names`."""


class SourceRules(Protocol):
    def inspect(self, edits: Sequence[Edit], setting: Setting) -> Iterable[Finding]:
        """Judge a patch's edits in this language. None of them deletes its file."""

    def is_cosmetic(self, edit: Edit) -> bool:
        """Whether only comments and layout change."""

    def pins(self, edit: Edit) -> set[str]: ...

    def ignores_order(self, edit: Edit) -> bool:
        """Whether the edit newly sorts something, or compares without regard to order."""

    def track(self, edit: Edit) -> Sequence[Tracked]:
        """The assertions of `edit.before` that run when their test passes."""

    def changed(self, edit: Edit) -> set[tuple[str, ...]]:
        """The functions whose bodies change, named as in `Case.names`."""

    def mutants(self, sources: Mapping[str, bytes], lines: Mapping[str, frozenset[int]]) -> Iterable[Mutant]:
        """Faults for the lines that ran, in an order whose every prefix is spread over the functions."""

    def definitions(self, path: str, source: bytes) -> Sequence[Definition]: ...

    def flows(self, path: str, source: bytes, lines: frozenset[int] | None) -> Iterable[Flow]:
        """Each use of a name outside functions, or in one that holds any of `lines`. None stands for all lines."""

    def queries(self, source: bytes, polluter: Case, victim: Case) -> Sequence[str]:
        """A polluter's calls, quoted, if its text shows that it sets and mocks nothing itself."""

    def plant(self, mutant: Mutant, original: bytes, source: bytes) -> bytes | None:
        """Put a fault made for `original` into `source`, unless its lines have changed there."""


def unknown_flows(source: bytes) -> list[Flow]:
    """For a file that cannot be parsed."""
    return [Flow(name.decode(), ANYWHERE) for name in set(re.findall(rb"\w+", source))]


def wrong_number(number: float) -> float:
    """Far enough from the right one to be told from other numbers in a message."""
    return number + 17


def wrong_text(text: str) -> str:
    return f"{text}xq"


def excerpt(text: str, width: int = 100) -> str:
    """Untrusted text as one short, quoted, printable line."""
    line = "".join(each if each.isprintable() else "?" for each in " ".join(text.split()))
    return f"`{line}`" if len(line) <= width else f"`{line[: width - 3]}...`"
