"""One file: its tests, its scopes and its variables."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from flakefix_ci.domain.rules import Finding, Guard, excerpt
from flakefix_ci.domain.text import words
from flakefix_ci.languages.common.rules.dialect import Dialect
from flakefix_ci.syntax.nodes import MEMBERS, NAMES, Node, parse
from flakefix_ci.syntax.patterns import starts, whole

Scope = tuple[str, ...]

_CLASSES = words("class_declaration object_declaration class module")
_PATTERNS = words("expression_list array_pattern object_pattern left_assignment_list multi_variable_declaration")
_MAKERS = r"(\w+\.)*(listOf|mutableListOf|setOf|mapOf|arrayOf|of|asList|freeze|to)"
_LONGEST_INLINED = 20_000


@dataclass(frozen=True)
class Binding:
    node: Node
    value: Node
    scope: Scope


class Source:
    def __init__(self, path: str, data: bytes, dialect: Dialect) -> None:
        self.path, self.data, self.dialect = path, data, dialect
        self.root, self.error = parse(data, dialect.grammars[PurePosixPath(path).suffix], dialect.directives)
        self.nodes = [node for node in self.root.walk() if node.named]
        self.calls = [node for node in self.nodes if node.is_call]
        self._scopes: dict[Node, Scope] = {}
        for node in self.nodes:
            outer = self._scopes.get(node.parent, ()) if node.parent else ()
            title = self._title(node)
            self._scopes[node] = outer if title is None else (*outer, title)

    def scope(self, node: Node) -> Scope:
        """The groups, classes, test or function around a node. A set-up counts as part of its group."""
        return self._scopes.get(node, ())

    def show(self, node: Node) -> str:
        return excerpt(self.data[node.start : node.end].decode(errors="replace"))

    def around(self, node: Node) -> tuple[str, str]:
        """The rest of a node's first line, and of its last."""
        start, end = self.data.rfind(b"\n", 0, node.start) + 1, self.data.find(b"\n", node.end)
        head, tail = self.data[start : node.start], self.data[node.end : end if end >= 0 else None]
        return head.decode(errors="surrogateescape"), tail.decode(errors="surrogateescape")

    def finding(self, guard: Guard, node: Node, seen: str) -> Finding:
        return Finding(guard, self.path, node.lines[0], seen)

    def declares_test(self, node: Node) -> bool:
        if node.is_call:
            return whole(self.dialect.tests, node.callee) and any(each.is_closure for each in node.arguments)
        return any(whole(self.dialect.test_functions, each) for each in _designations(node))

    def _title(self, node: Node) -> str | None:
        if node.is_call:
            if not self.declares_test(node):
                return None
            first = node.arguments[0]
            return "" if first.is_closure else first.code.strip('"`')
        if any(whole(self.dialect.set_ups, each) for each in _designations(node)):
            return None
        return declared_name(node) if node.is_function or node.type in _CLASSES else None

    @cached_property
    def tests(self) -> list[Node]:
        """Tests and groups of tests, in the order of the text."""
        return [node for node in self.nodes if self.declares_test(node)]

    @cached_property
    def functions(self) -> dict[str, Node]:
        """By name, whether declared or assigned."""
        found = {name: node for node in self.nodes if node.is_function and (name := declared_name(node))}
        return found | {name: x.value for name, group in self._bindings.items() for x in group if x.value.is_closure}

    @cached_property
    def _bindings(self) -> dict[str, list[Binding]]:
        found = defaultdict(list)
        for node in self.nodes:
            for name, value in self._bound_by(node):
                found[name].append(Binding(node, value, self.scope(node)))
        return found

    def _bound_by(self, node: Node) -> Iterator[tuple[str, Node]]:
        if node.is_call and whole(self.dialect.definers, node.callee) and node.arguments:
            block, name = node.arguments[-1], node.arguments[0]
            if block.is_closure and block.parts and block.parts[-1].parts:
                yield "subject" if name is block else name.code.lstrip(":"), block.parts[-1].parts[-1]
        elif node.assignment:
            target, value = node.assignment
            if target.type in NAMES or target.type in MEMBERS:
                yield target.code.removeprefix("this."), value
            elif target.type in _PATTERNS:
                paired = value.type == "expression_list" and len(value.parts) == len(target.parts)
                for index, each in enumerate(target.parts):
                    yield each.code, value.parts[index] if paired else value

    @cached_property
    def _by_scope(self) -> dict[tuple[str, Scope], list[Binding]]:
        found = defaultdict(list)
        for name, group in self._bindings.items():
            for each in group:
                found[name, each.scope].append(each)
        return found

    def bindings(self, name: str, at: Node) -> list[Binding]:
        """The assignments that can give a name its value at a node, outermost first."""
        scope = self.scope(at)
        outer = [each for depth in range(len(scope)) for each in self._by_scope.get((name, scope[:depth]), ())]
        return outer + [each for each in self._by_scope.get((name, scope), ()) if each.node.end <= at.start]

    def value(self, node: Node) -> Node | None:
        """What a variable was last given."""
        found = self.bindings(node.code, node) if node.is_variable else []
        return found[-1].value if found and not found[-1].value.is_closure else None

    def inlined(self, node: Node, keep: Container[str] = (), *, data_only: bool = False, hops: int = 3) -> str:
        """The code, with variables replaced by their values."""

        def instead(each: Node) -> str | None:
            value = self.value(each) if hops and each.token and each.token not in keep else None
            if value is None or value.end - value.start > _LONGEST_INLINED or (data_only and not self.is_data(value)):
                return None
            return self.inlined(value, keep, data_only=data_only, hops=hops - 1)

        return node.spell(instead)

    def is_data(self, node: Node) -> bool:
        """Whether a value is written out, and not computed by a call."""
        return not any(
            each.is_function or (each.is_call and not whole(_MAKERS, each.callee) and each.type != "identifier")
            for each in node.walk()
        )

    def is_literal(self, node: Node, hops: int = 3) -> bool:
        """Whether it is data that, as far as this file tells, depends on nothing else."""
        return self.is_data(node) and all(
            hops and (value := self.value(each)) and self.is_literal(value, hops - 1)
            for each in node.walk()
            if each.is_variable and not _is_called(each) and each.token not in ("true", "false", "null")
        )

    def has(self, node: Node, pin: str) -> bool:
        return any(starts(self.dialect.pins[pin], each.label) for each in node.walk() if each.is_call)


def declared_name(node: Node) -> str | None:
    name = None if node.is_closure else node.child("name")
    return name.code.strip("`") if name else None


def annotations(node: Node) -> list[Node]:
    return [each for part in node.parts if part.type == "modifiers" for each in part.parts if each.is_call]


def variables(node: Node) -> set[str]:
    return {each.code for each in node.walk() if each.is_variable}


def _designations(node: Node) -> list[str]:
    if node.is_closure or not node.is_function or node.type == "method_definition":
        return []
    return [declared_name(node) or "", *(each.callee for each in annotations(node))]


def _is_called(name: Node) -> bool:
    """Whether it is part of a callee, or the key of a struct's field."""
    for above in name.ancestors():
        if above.type not in MEMBERS and above.type != "literal_element":
            return above.is_call or bool(above.pair and above.parts[0].holds(name))
    return False
