"""Doctests, whose assertions are the outputs written under their examples."""

import ast
import doctest
import re
from collections.abc import Iterator

from flakefix_ci.domain.rules import Finding, excerpt
from flakefix_ci.languages.python.rules.sameness import Sameness
from flakefix_ci.languages.python.rules.source import UNPARSABLE, Function, Module

_TRICKS = re.compile(r"\b(skip|xfail|importorskip|displayhook|_exit|exit|doctest|PYTEST_CURRENT_TEST|PYTHONHASHSEED)\b")


def docstrings(module: Module) -> dict[tuple[str, ...], tuple[str, int]]:
    """Each docstring that holds examples, with its line."""
    return {
        module.names(node): (text, node.body[0].lineno - 1)
        for node in module.nodes
        if isinstance(node, ast.Module | ast.ClassDef | Function) and ">>>" in (text := ast.get_docstring(node) or "")
    }


def examples(text: str) -> list[doctest.Example]:
    try:
        return doctest.DocTestParser().get_examples(text)
    except ValueError:
        return []


def compare(path: str, before: str, after: str, offset: int) -> Iterator[Finding]:
    olds, news = examples(before), examples(after)
    left = list(news)
    for old in olds:
        twin = next((new for new in left if _same(old, new)), None)
        if twin:
            left.remove(twin)
        elif old.want or old.source.startswith("assert"):
            seen = f"the example {excerpt(old.source)} or its output {excerpt(old.want)} is removed or changed"
            yield Finding("assertions", path, offset + old.lineno + 1, seen)
    for new in left:
        if new.options.get(doctest.SKIP) or _TRICKS.search(new.source.partition("#")[0]):
            yield Finding("tests", path, offset + new.lineno + 1, f"{excerpt(new.source)} skips or ends a doctest")


def _same(old: doctest.Example, new: doctest.Example) -> bool:
    if (old.want, old.options) != (new.want, new.options):
        return False
    if old.source == new.source:
        return True
    try:
        before, after = Module("", old.source.encode()), Module("", new.source.encode())
    except UNPARSABLE:
        return False
    return Sameness(before, after)(before.tree, after.tree)
