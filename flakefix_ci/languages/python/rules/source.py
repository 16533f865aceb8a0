"""A parsed Python file, and what its names stand for."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import decode_source

from flakefix_ci.domain.rules import Finding, Guard, excerpt

Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.AsyncFor | ast.While
Try = ast.Try | ast.TryStar
With = ast.With | ast.AsyncWith
Reference = ast.Name | ast.Attribute

UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
_MAX_DEPTH = 120
_IMPORTERS = {"__import__", "importlib.import_module", "pytest.importorskip"}
_SET_UP = re.compile(r"(set_?up|tear_?down)_?(class|method|module|function)?", re.IGNORECASE)


@dataclass(frozen=True)
class Binding:
    """One place where a name gets a value. `value` is None where no expression states it, as for a parameter."""

    node: ast.AST
    value: ast.expr | None


class Module:
    def __init__(self, path: str, data: bytes | None) -> None:
        self.path, self.data = path, data
        self.text = decode_source(data or b"")
        self.rows = self.text.split("\n")
        self.tree = parse(self.text)
        self.parents: dict[ast.AST, ast.AST] = {}
        self.nodes: list[ast.AST] = []
        """In source order."""
        stack: list[tuple[ast.AST, int]] = [(self.tree, 0)]
        while stack:
            node, depth = stack.pop()
            if depth > _MAX_DEPTH:
                raise ValueError(f"nested more than {_MAX_DEPTH} deep")
            self.nodes.append(node)
            for child in reversed(list(ast.iter_child_nodes(node))):
                self.parents[child] = node
                stack.append((child, depth + 1))
        self._insides: dict[Function, list[ast.AST]] = {}
        self.imports = dict(_imports(self.nodes))
        self._aliases = dict(self.imports)
        for node in self.nodes:
            match node:
                case ast.Assign(targets=[ast.Name(id=name)], value=value) if name not in self.imports:
                    dotted = self.dotted(value)
                    if dotted.partition(".")[0] in self._packages or (isinstance(value, ast.Call) and dotted != "?"):
                        self._aliases[name] = dotted

    @cached_property
    def _packages(self) -> set[str]:
        return {dotted.partition(".")[0] for dotted in self.imports.values()}

    def dotted(self, node: ast.AST) -> str:
        """The full name of what an expression refers to, seen through aliases. `?` stands for an unknown part."""
        match node:
            case ast.Name(id=name):
                return "self" if name == "cls" else self._aliases.get(name, name)
            case ast.Attribute(value=value, attr=attribute):
                return f"{self.dotted(value)}.{attribute}"
            case ast.Call(func=ast.Name(id="getattr"), args=[owner, key, *_]) if text := string(key):
                return f"{self.dotted(owner)}.{text}"
            case ast.Call(func=function, args=[key, *_]) if (text := string(key)) and (
                self.dotted(function) in _IMPORTERS
            ):
                return text
            case ast.Subscript(value=table, slice=key) if (text := string(key)) and self.dotted(table) == "sys.modules":
                return text
        return "?"

    def callee(self, node: ast.AST) -> str:
        """The full name of the function that a node calls, or nothing if it is no call."""
        return self.dotted(node.func) if isinstance(node, ast.Call) else ""

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def function(self, node: ast.AST) -> Function | None:
        return next((each for each in self.ancestors(node) if isinstance(each, Function)), None)

    def statement(self, node: ast.AST) -> ast.AST:
        return next((each for each in (node, *self.ancestors(node)) if isinstance(each, ast.stmt)), node)

    def names(self, node: ast.AST) -> tuple[str, ...]:
        """The classes and functions that lead to a node, itself included."""
        chain = (node, *self.ancestors(node))
        return tuple(each.name for each in reversed(chain) if isinstance(each, Function | ast.ClassDef))

    def scope(self, node: ast.AST) -> tuple[str, ...]:
        """Like `names`, but with one name for all set-up methods and one for all tear-down methods."""
        return tuple(
            found[1].lower().replace("_", "") if (found := _SET_UP.fullmatch(name)) else name
            for name in self.names(node)
        )

    @cached_property
    def functions(self) -> dict[tuple[str, ...], Function]:
        return {self.names(node): node for node in self.nodes if isinstance(node, Function)}

    def inside(self, function: Function) -> list[ast.AST]:
        if function not in self._insides:
            self._insides[function] = list(ast.walk(function))
        return self._insides[function]

    def is_fixture(self, function: Function) -> bool:
        return bool(_SET_UP.fullmatch(function.name)) or any(
            self.decorator(each).endswith("fixture") for each in function.decorator_list
        )

    def is_test(self, node: ast.AST) -> bool:
        return (
            isinstance(node, Function)
            and node.name.startswith("test")
            and self.function(node) is None
            and not self.is_fixture(node)
        )

    def decorator(self, node: ast.expr) -> str:
        return self.callee(node) or self.dotted(node)

    def bindings(self, node: ast.AST) -> list[Binding]:
        """Everything that gives a value to the name, or the attribute of `self`, that a node reads."""
        key = spelling(node)
        return next((found for home in self._homes(node, key) if (found := self._bindings.get((home, key)))), [])

    @cached_property
    def globals(self) -> dict[str, list[Binding]]:
        return {name: found for (home, name), found in self._bindings.items() if home is self.tree}

    def value(self, node: ast.AST) -> ast.expr | None:
        """What a name stands for, if just one expression gives it a value."""
        found = self.bindings(node) if isinstance(node, Reference) else []
        return found[0].value if len(found) == 1 else None

    def behind(self, node: ast.AST) -> Iterator[ast.AST]:
        """The nodes of an expression and of all the values that flow into it."""
        seen, stack = {node}, [node]
        while stack:
            for each in ast.walk(stack.pop()):
                yield each
                if isinstance(each, Reference):
                    values = {binding.value for binding in self.bindings(each) if binding.value} - seen
                    seen |= values
                    stack += values

    def _homes(self, node: ast.AST, key: str) -> Sequence[ast.AST]:
        if key.startswith("self."):
            return [each for each in self.ancestors(node) if isinstance(each, ast.ClassDef)][:1]
        functions = [each for each in self.ancestors(node) if isinstance(each, Function)]
        return [*(each for each in functions if (each, key) not in self._shared), self.tree]

    @cached_property
    def _shared(self) -> set[tuple[ast.AST | None, str]]:
        declarations = (node for node in self.nodes if isinstance(node, ast.Global | ast.Nonlocal))
        return {(self.function(node), name) for node in declarations for name in node.names}

    @cached_property
    def _bindings(self) -> dict[tuple[ast.AST, str], list[Binding]]:
        table: dict[tuple[ast.AST, str], list[Binding]] = defaultdict(list)
        for node in self.nodes:
            if isinstance(node, ast.arg):
                table[self.parents[self.parents[node]], node.arg].append(Binding(node, None))
            elif isinstance(node, Reference) and isinstance(node.ctx, ast.Store):
                key, owner = spelling(node), self.parents.get(self.statement(node))
                if isinstance(owner, ast.ClassDef):
                    key = f"self.{key}"
                if isinstance(node, ast.Name) or key.startswith("self."):
                    for home in self._homes(node, key)[:1]:
                        table[home, key].append(Binding(node, self.assigned(node)))
        return table

    def assigned(self, target: ast.AST) -> ast.expr | None:
        """The expression that is stored in an assignment's target."""
        match self.parents[target]:
            case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.NamedExpr(value=value):
                return value
            case ast.AugAssign(op=operator, value=value) if isinstance(target, ast.expr):
                return ast.copy_location(ast.BinOp(target, operator, value), target)
            case ast.withitem(context_expr=manager):
                return manager
            case ast.Tuple(elts=targets) as group:
                whole = self.assigned(group)
                if isinstance(whole, ast.Tuple) and len(whole.elts) == len(targets):
                    return next(value for each, value in zip(targets, whole.elts, strict=True) if each is target)
        return None

    def finding(self, guard: Guard, node: ast.AST, seen: str) -> Finding:
        return Finding(guard, self.path, position(node)[0], seen)


def parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def _imports(nodes: list[ast.AST]) -> Iterator[tuple[str, str]]:
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield alias.asname or alias.name, ".".join(filter(None, (node.module, alias.name)))


def string(node: ast.AST | None) -> str | None:
    """The text of a string literal, even one written in pieces."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            first, second = string(left), string(right)
            return None if first is None or second is None else first + second
    return None


def spelling(node: ast.AST) -> str:
    """An expression as written, with `cls` read as `self`."""
    match node:
        case ast.Name(id=name):
            return "self" if name == "cls" else name
        case ast.Attribute(value=value, attr=attribute):
            return f"{spelling(value)}.{attribute}"
    return ast.unparse(node)


def last(dotted: str) -> str:
    return dotted.rpartition(".")[2]


def position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def span(node: ast.AST) -> range:
    first = position(node)[0]
    return range(first, (getattr(node, "end_lineno", None) or first) + 1)


def show(node: ast.AST) -> str:
    """A node's first line, for a message."""
    lines = ast.unparse(node).splitlines()
    return excerpt(next((line for line in lines if not line.startswith("@")), ""))
