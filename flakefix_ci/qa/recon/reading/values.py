"""The values that the reader computes with, beside plain strings, numbers, lists and dicts."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

Value = Any
MAX_LENGTH = 10_000
"""A longer string or list becomes unknown, so that doubling one in a loop cannot fill the memory."""


class Unknown:
    """A value that only running the app would reveal."""


UNKNOWN = Unknown()
ENVIRONMENT = Unknown()
"""An environment variable. It gives way to a default that the source states."""
OPEN = Unknown()
"""A key that marks a dict as having more keys than are known."""


@dataclass(eq=False)
class Foreign(Unknown):
    """A name from a package outside the surveyed folder."""

    name: str

    @property
    def last(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass(eq=False)
class Made(Unknown):
    """What a call that was not followed gave back."""

    maker: Foreign
    args: list[Value]
    kwargs: dict[str, Value]


@dataclass(eq=False)
class Lazy:
    """An import, which is read when it is first used. That also unties circular imports."""

    get: Callable[[], Value]


@dataclass(eq=False)
class Scope:
    file: str
    parent: "Scope | None" = None
    names: dict[str, Value] = field(default_factory=dict)
    returns: list[Value] = field(default_factory=list)
    is_class: bool = False

    @property
    def is_script(self) -> bool:
        return not self.file.endswith(".py")

    def holder(self, name: str) -> "Scope | None":
        scope: Scope | None = self
        while scope and name not in scope.names:
            scope = scope.parent
        return scope


@dataclass(eq=False)
class Module:
    """A Python module or package. `path` has no suffix."""

    path: str


@dataclass(eq=False)
class Parameter:
    target: ast.expr
    default: ast.expr | None = None
    stars: int = 0
    annotation: ast.expr | None = None

    @property
    def name(self) -> str:
        return self.target.id if isinstance(self.target, ast.Name) else ""


class Code(ast.expr):
    """A function of either language. Most are never entered, so the body is prepared on demand."""

    def __init__(
        self, line: int, text: str, prepare: Callable[[], tuple[list[Parameter], list[ast.stmt]]], arrow: bool = False
    ) -> None:
        self.lineno, self.text, self._prepare, self.arrow = line, text, prepare, arrow
        self.idle_calls = 0

    @cached_property
    def parts(self) -> tuple[list[Parameter], list[ast.stmt]]:
        return self._prepare()


@dataclass(eq=False)
class Function:
    code: Code
    scope: Scope
    name: str = ""
    owner: "Class | None" = None
    decorators: list[Value] = field(default_factory=list)
    attributes: dict[str, Value] = field(default_factory=dict)
    wraps: Value = None
    used: bool = False

    @property
    def source(self) -> str:
        return f"{self.scope.file}:{self.code.lineno}"


@dataclass(eq=False)
class Method:
    function: Function
    receiver: Value


@dataclass(eq=False)
class Class:
    name: str
    bases: list[Value]
    attributes: dict[str, Value]
    instance: "Instance | None" = None

    def lineage(self) -> list["Class"]:
        """The class and its ancestors within the app, nearest first."""
        found = [self]
        for each in found:
            found += [base for base in each.bases if isinstance(base, Class) and base not in found]
        return found

    def foreign_bases(self) -> list[Foreign]:
        return [base for each in self.lineage() for base in each.bases if isinstance(base, Foreign)]

    def members(self) -> dict[str, Value]:
        return {name: value for each in reversed(self.lineage()) for name, value in each.attributes.items()}

    def get(self, name: str, default: Value = None) -> Value:
        return next((each.attributes[name] for each in self.lineage() if name in each.attributes), default)


@dataclass(eq=False)
class Instance:
    of: Class
    attributes: dict[str, Value] = field(default_factory=dict)
    inner: Value = None
    """The router that it is, when its class extends a framework's."""


@dataclass(eq=False)
class Super:
    instance: Instance
    of: Class


def is_plain(value: Value) -> bool:
    return value is None or isinstance(value, str | int | float)


def truth(value: Value, script: bool) -> bool | None:
    if is_plain(value):
        return bool(value)
    if isinstance(value, list | dict) and (script or known(value)):
        return True
    return True if isinstance(value, Function | Class) else None


def known(items: list[Value] | dict[Value, Value]) -> list[Value]:
    return [each for each in items if not isinstance(each, Unknown)]


def flatten(values: list[Value], depth: int = 3) -> Iterator[Value]:
    for each in values:
        if isinstance(each, list) and depth:
            yield from flatten(each, depth - 1)
        else:
            yield each


def concatenate(parts: list[Value]) -> Value:
    if not all(isinstance(each, str | int) and not isinstance(each, bool) for each in parts):
        return UNKNOWN
    texts = [str(each) for each in parts]
    return "".join(texts) if sum(map(len, texts)) <= MAX_LENGTH else UNKNOWN


def spelling(node: ast.expr) -> str:
    """The dotted name in an expression, without any arguments."""
    if isinstance(node, ast.Attribute):
        return f"{spelling(node.value)}.{node.attr}".lstrip(".")
    if isinstance(node, ast.Call | ast.Subscript):
        return spelling(node.func if isinstance(node, ast.Call) else node.value)
    return node.id if isinstance(node, ast.Name) else ""
