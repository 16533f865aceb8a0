"""A call that the app's code makes, and what the code that answers it may ask of the reader."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from flakefix_ci.qa.recon.reading.modules import Modules
from flakefix_ci.qa.recon.reading.routing import Table
from flakefix_ci.qa.recon.reading.values import UNKNOWN, Foreign, Instance, Module, Scope, Unknown, Value, is_plain
from flakefix_ci.qa.recon.sources import Sources


class Interpreter(Protocol):
    modules: Modules
    sources: Sources
    table: Table
    settings: dict[str, Value]

    def call(self, callee: Value, call: "Call") -> Value: ...

    def import_string(self, name: str, scope: Scope) -> Value: ...

    def initialise_base(self, instance: Instance, call: "Call") -> None: ...

    def load(self, file: str) -> Scope: ...

    def lookup(self, name: str, scope: Scope) -> Value: ...

    def member(self, owner: Value, name: Value, script: bool = False) -> Value: ...

    def names_of(self, module: Module) -> dict[str, Value]: ...

    def require(self, specifier: Value, name: str | None, scope: Scope) -> Value: ...

    def spend(self, steps: int = 1) -> None: ...

    def value(self, node: ast.expr | None, scope: Scope) -> Value: ...


@dataclass(eq=False)
class Call:
    reader: Interpreter
    args: list[Value]
    kwargs: dict[str, Value]
    scope: Scope
    line: int
    nodes: list[ast.expr] = field(default_factory=list)

    @property
    def source(self) -> str:
        return f"{self.scope.file}:{self.line}"

    def arg(self, index: int | None, name: str = "", default: Value = None) -> Value:
        if index is not None and index < len(self.args):
            return self.args[index]
        return self.kwargs.get(name, default)

    def with_args(self, *args: Value) -> "Call":
        return Call(self.reader, list(args), {}, self.scope, self.line)


Native = Callable[[Call], Value]
"""A function whose meaning is written here. No value that comes from the app is callable."""


def unknown_method(call: Call) -> Value:
    """Stands for one of a router's methods, when it is not known which."""
    path = call.arg(0)
    call.reader.table.doubt(
        path if isinstance(path, str) else "a route", "its method is chosen at run time", call.source
    )
    return UNKNOWN


def either(first: Value, second: Value) -> Value:
    """What a name holds after a branch that may have gone either way."""
    if first is second or (is_plain(first) and is_plain(second) and first == second):
        return first
    if isinstance(first, list) and isinstance(second, list):
        seen = {id(each) for each in first}
        return first + [each for each in second if id(each) not in seen]
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: either(first.get(key, UNKNOWN), second.get(key, UNKNOWN)) for key in first | second}
    if callable(first) and callable(second):
        return unknown_method
    solid = [each for each in (second, first) if not is_plain(each) and not isinstance(each, Unknown)]
    foreign = [each for each in (first, second) if isinstance(each, Foreign)]
    return next(iter(solid + foreign), UNKNOWN)
