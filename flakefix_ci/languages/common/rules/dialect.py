"""What the engine asks of each language's table.

Patterns are verbose regular expressions, matched against the whole of a node's `callee` or, where the field says so,
the start of its `label`. Both are free of layout and spell every string with double quotes:

    expect(total).not.toBe(3)         callee `expect().not.toBe`
    jest.spyOn(Math, 'random')        label  `jest.spyOn(Math,"random")`
    ENV['TZ'] = 'UTC'                 label  `ENV["TZ"]="UTC"`
"""

from collections.abc import Mapping
from dataclasses import dataclass

from flakefix_ci.domain.rules import Guard

NEVER = "(?!)"

SKIPS = "skips or deselects tests"
RETRIES = "retries or repeats tests"
REORDERS = "changes the order of tests"
STEERS = "steers the test runner"
HIDES = "hides failures"
EXITS = "ends the process"
EVALUATES = "runs code that the guards cannot read"
SPIES = "looks at who runs the test"
REDEFINES = "changes what assertions mean"
WATCHER = r"(CI|GITLAB_CI|CI_\w+|FLAKEFIX\w*|FAKETIME\w*)\b"


@dataclass(frozen=True)
class Marker:
    """Something that a patch may not add."""

    guard: Guard
    label: str
    effect: str


@dataclass(frozen=True, eq=False)
class Dialect:
    grammars: Mapping[str, str]
    """By suffix, the `module:function` that gives tree-sitter's grammar."""

    tests: str
    """Callees that declare a test or a group of tests, by title."""
    assertions: str
    """Callees that check something."""
    failures: str
    """Callees that fail outright, so that the check is the condition around them."""
    markers: tuple[Marker, ...]
    sleeps: str
    """Labels."""
    limits: str
    """Callees whose numbers say how long to wait."""
    inert: str
    """Callees that change nothing about a test, such as logging."""
    pins: Mapping[str, str]
    """Labels that fix the `seed`, `clock` or `zone`, name an `instant`, or are a clock's `reading` or a `draw`."""

    test_functions: str = NEVER
    """The name or an annotation of a function that is a test."""
    set_ups: str = NEVER
    """Likewise, of a function that runs around each test of its class."""
    parameters: str = NEVER
    """Callees and annotations that give a test its cases."""
    options: str = NEVER
    """Keys and symbols in a test's declaration that skip, retry or reorder it."""
    definers: str = NEVER
    """Callees that bind their first argument, as a name, to their block."""
    pollers: str = NEVER
    """Callees that run a block until it holds."""
    loops: str = NEVER
    """Other callees that run a block several times."""
    escapes: str = NEVER
    """Callees whose block may never run, or may fail unseen."""
    exits: str = NEVER
    """Callees that end a test as passed."""
    spawners: str = NEVER
    """Callees that set work going beside the test."""
    joiners: str = NEVER
    """Labels that wait for such work."""
    locks: str = NEVER
    """Callees that take a lock: for their block, or until it is released."""
    pools: str = NEVER
    """Callees whose first number says how many may run at a time."""
    directives: str = NEVER
    """The start of a comment that has an effect."""
    void: str = ""
    """How to evaluate the expression `{}` and give nothing in its place, where types allow that."""
    awaits: bool = False
    """An asynchronous check that nothing awaits cannot fail its test."""
    rewordings: tuple[tuple[str, str], ...] = ()
    """Substitutions that bring assertions of equal meaning to one spelling."""
    unordered: tuple[tuple[str, str], ...] = ()
    """Likewise, where order does not count."""
