"""Sets up tree-sitter."""

import pkgutil
from collections.abc import Iterator
from functools import cache

from tree_sitter import Language, Node, Parser


@cache
def _language(grammar: str) -> Language:
    return Language(pkgutil.resolve_name(grammar)())


def parse(source: bytes, grammar: str) -> Node:
    """`grammar` is the `module:function` that gives it."""
    return Parser(_language(grammar)).parse(source).root_node


def text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def descendants(node: Node) -> Iterator[Node]:
    """The node and the named ones below it, in the order of the text."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.named_children)
