"""Small faults for the product lines that a test runs."""

import ast
import io
import re
import tokenize
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from importlib.util import decode_source
from itertools import zip_longest
from typing import TypeVar

from flakefix_ci.domain.rules import ANYWHERE, DURATION, Mutant, excerpt
from flakefix_ci.domain.text import words
from flakefix_ci.languages.python.rules.sinks import sink
from flakefix_ci.languages.python.rules.source import UNPARSABLE, Function, Module, parse, show, span

T = TypeVar("T")

_OPPOSITES: dict[type[ast.AST], type[ast.AST]] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult,
    ast.Pow: ast.Mult,
    ast.BitOr: ast.BitAnd,
    ast.BitAnd: ast.BitOr,
}
_NUMERIC = words("len sum int float round abs")
# A repair may rightly choose another address, and so stop noticing a wrong one.
_ADDRESSES = re.compile(r"(\b|_)(host|hostname|port|url|addr|address|connect|bind|urlopen)(\b|_)|://", re.IGNORECASE)


def mutants(modules: Sequence[Module], lines: Mapping[str, frozenset[int]]) -> Iterator[Mutant]:
    ran: dict[Function, Module] = {}
    for module in modules:
        for node in module.nodes:
            if isinstance(node, ast.stmt) and node.lineno in lines[module.path] and (owner := module.function(node)):
                ran[owner] = module
    return _in_turn([_faults(module, function, lines[module.path]) for function, module in ran.items()])


def _in_turn(queues: Iterable[Iterable[T]]) -> Iterator[T]:
    return (each for row in zip_longest(*queues) for each in row if each is not None)


def _faults(module: Module, function: Function, lines: frozenset[int]) -> Iterator[Mutant]:
    by_sort: dict[int, list[tuple[ast.expr | ast.stmt, str]]] = defaultdict(list)
    for node in ast.walk(function):
        if not isinstance(node, ast.expr | ast.stmt) or node.lineno not in lines:
            continue
        statement = module.statement(node)
        if module.function(node) is not function or isinstance(statement, Function | ast.Raise | ast.Assert):
            continue
        if any(isinstance(each, ast.JoinedStr | ast.pattern) for each in module.ancestors(node)):
            continue
        # A test that waits for an event, in place of sleeping, rightly stops noticing that the product got slower.
        header = ast.unparse(statement).partition("\n")[0]
        if not (DURATION.search(header) or "Timer(" in header or _ADDRESSES.search(header)):
            for sort, text in _variants(module, node):
                by_sort[sort].append((node, text))
    # Later lines lie nearer to the result, so faults in them are more often caught.
    for node, text in _in_turn(reversed(by_sort[sort]) for sort in sorted(by_sort)):
        yield replaced(module, node, text)


def replaced(module: Module, node: ast.expr | ast.stmt, text: str, *, at_import: bool = False) -> Mutant:
    place = span(node)
    head = module.rows[place[0] - 1].encode()[: node.col_offset].decode()
    tail = module.rows[place[-1] - 1].encode()[node.end_col_offset :].decode()
    replacement = head + (text if isinstance(node, ast.stmt) else f"({text})") + tail
    # Another operator of this sort would make other calls.
    chooses = isinstance(node, ast.BoolOp) and any(isinstance(each, ast.Call) for each in ast.walk(node))
    where = ANYWHERE if chooses else sink(module, node)
    return Mutant(module.path, place, replacement, f"{show(node)} turned into {excerpt(text)}", at_import, where)


def _variants(module: Module, node: ast.AST) -> Iterator[tuple[int, str]]:
    """Replacements for a node, each with its sort. Wrong values come first: any test at all notices a crash."""
    parent = module.parents[node]
    match node:
        case ast.Constant() if isinstance(parent, ast.Expr):
            return
        case ast.Constant(value=bool(flag)):
            yield 1, repr(not flag)
        case ast.Constant(value=int(number) | float(number)):
            yield 1, repr(number + 1)
        case ast.Constant(value=str(text)) if "/" not in text:
            yield 5, repr(text + "x")
        case ast.BinOp(op=operator) if type(operator) in _OPPOSITES:
            yield 0, ast.unparse(ast.BinOp(node.left, _OPPOSITES[type(operator)](), node.right))  # type: ignore[arg-type]
        case ast.AugAssign(op=operator) if type(operator) in _OPPOSITES:
            yield 0, ast.unparse(ast.AugAssign(node.target, _OPPOSITES[type(operator)](), node.value))  # type: ignore[arg-type]
        case ast.BoolOp(op=operator, values=values):
            yield 2, ast.unparse(ast.BoolOp(ast.Or() if isinstance(operator, ast.And) else ast.And(), values))
        case ast.Expr(value=ast.Call() | ast.Await()) | ast.Assign(targets=[ast.Attribute() | ast.Subscript()]):
            yield 3, "pass"
    if not isinstance(node, ast.expr):
        return
    source = ast.unparse(node)
    tested = isinstance(parent, ast.If | ast.IfExp) and parent.test is node
    if tested or (isinstance(node, ast.Compare) and not isinstance(parent, ast.While)):
        yield 2, f"not ({source})"
    elif module.callee(node) in _NUMERIC:
        yield 1, f"{source} + 1"
    elif isinstance(node, ast.ListComp) or module.callee(node) in ("list", "sorted", "tuple"):
        yield 1, f"{source}[1:]"
    if isinstance(parent, ast.Return | ast.Yield) and source != "None":
        yield 4, f"({source}, None)[1]"


def plant(mutant: Mutant, original: bytes, source: bytes) -> bytes | None:
    try:
        before, after = decode_source(original).split("\n"), decode_source(source).split("\n")
        start, count = mutant.lines[0] - 1, len(mutant.lines)
        if before != after:
            blocks = SequenceMatcher(None, before, after).get_matching_blocks()
            moved = [b + start - a for a, b, size in blocks if a <= start and start + count <= a + size]
            if not moved:
                return None
            start = moved[0]
        text = "\n".join([*after[:start], mutant.replacement, *after[start + count :]])
        parse(text)
        return text.encode(tokenize.detect_encoding(io.BytesIO(source).readline)[0])
    except UNPARSABLE:
        return None
