"""Finds the statements of a file that tree-sitter can parse, and puts a hook before each."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import ClassVar

from tree_sitter import Node

from flakefix_ci.domain.interruptions import Hook, Insertion, Statement
from flakefix_ci.syntax.parsing import parse, text


@dataclass(frozen=True)
class Scope:
    function: str = ""
    """The names of the functions around a node. Empty at the top of a file."""
    top: bool = False


@dataclass(frozen=True)
class Site:
    node: Node
    insertions: tuple[Insertion, ...]
    yields: bool = False


def around(node: Node, opening: str, closing: str) -> tuple[Insertion, ...]:
    return Insertion(node.start_byte, opening), Insertion(node.end_byte, closing, closes=True)


def field(node: Node | None, name: str) -> Node | None:
    return node.child_by_field_name(name) if node else None


class TreeHooks:
    abilities: ClassVar[frozenset[str]] = frozenset({"pause", "collect", "lines"})
    grammars: ClassVar[Mapping[str, str]]
    functions: ClassVar[frozenset[str]]
    blocks: ClassVar[frozenset[str]]
    """The types of node whose children are statements."""
    skipped: ClassVar[frozenset[str]]
    """The types of their children that do nothing when they are reached, or before which nothing may stand."""
    hook: ClassVar[str]
    logpoint: ClassVar[str]
    """A statement, with places for a number and an expression."""
    clock: ClassVar[str]
    """A regex for a reading of the wall clock."""
    supplied: ClassVar[Mapping[str, str]] = {}
    """By a factor's name, a regex for code to which it matters."""

    def root(self, path: str, source: bytes) -> Node:
        return parse(source, self.grammars[PurePosixPath(path).suffix])

    def parses(self, path: str, source: bytes) -> bool:
        return not self.root(path, source).has_error

    def name_of(self, function: Node) -> str:
        return text(field(function, "name"))

    def is_top(self, function: Node) -> bool:
        """Whether the runner itself calls it."""
        raise NotImplementedError

    def is_opaque(self, node: Node) -> bool:
        """Whether no hook may go anywhere inside it."""
        return False

    def sites(self, path: str, node: Node, parent: Node, scope: Scope) -> Iterator[Site]:
        if scope.function and parent.type in self.blocks and node.type not in self.skipped and not node.is_extra:
            yield Site(node, (Insertion(node.start_byte, self.hook),))

    def hooks(self, path: str, source: bytes) -> Sequence[Hook]:
        root, found = self.root(path, source), []
        alike, on_line = Counter[tuple[str, str, bool]](), Counter[int]()
        pending = [] if root.has_error else [(each, root, Scope()) for each in reversed(root.named_children)]
        while pending:
            node, parent, scope = pending.pop()
            if self.is_opaque(node):
                continue
            for site in self.sites(path, node, parent, scope):
                line, head = site.node.start_point.row + 1, _head(source, site.node)
                key = (scope.function, head, site.yields)
                statement = Statement(
                    path,
                    scope.function,
                    head,
                    alike[key],
                    site.yields,
                    line,
                    on_line[line],
                    scope.top,
                    reads_clock=re.search(self.clock, head) is not None,
                )
                found.append(Hook(statement, site.insertions))
                alike[key] += 1
                on_line[line] += 1
            if node.type in self.functions:
                scope = Scope(f"{scope.function}.{self.name_of(node)}", self.is_top(node))
            pending += ((each, node, scope) for each in reversed(node.named_children))
        return found

    def logging(self, hook: str, number: int, expression: str) -> str:
        return hook + self.logpoint.format(number, expression)

    def rewrites(self, path: str, source: bytes, plan: str) -> Sequence[Insertion]:
        return ()

    def helpers(self, sources: Mapping[str, bytes], plan: str) -> Mapping[str, bytes]:
        return {}

    def mentions(self, source: bytes) -> set[str]:
        return {name for name, pattern in self.supplied.items() if re.search(pattern.encode(), source)}


def _head(source: bytes, node: Node) -> str:
    first = source[node.start_byte : min(node.end_byte, node.start_byte + 300)].partition(b"\n")[0]
    return " ".join(first.decode(errors="replace").split())
