"""Small faults for the product lines that a test runs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from flakefix_ci.domain.rules import ANYWHERE, DURATION, Mutant, excerpt
from flakefix_ci.languages.common.rules import flow, sinks
from flakefix_ci.languages.common.rules.source import Source
from flakefix_ci.syntax.nodes import NUMBERS, Node
from flakefix_ci.syntax.patterns import whole

_ARITHMETIC = {"+": "-", "-": "+", "*": "+", "/": "*", "+=": "-=", "-=": "+=", "++": "--", "--": "++"}
_LOGIC = {"==": "!=", "!=": "==", "===": "!==", "!==": "===", "<": ">=", ">": "<=", "<=": ">", ">=": "<"}
_LOGIC |= {"&&": "||", "||": "&&", "true": "false", "false": "true"}
_OPERATIONS = r"binary\w*|\w*assignment\w*|update_expression|(inc|dec)_statement"
# A repair may rightly choose another address, or stop noticing that the product got slower.
_OFF_LIMITS = re.compile(
    rf"{DURATION.pattern}|host|\bport|[a-z_](?-i:Port)|_port|url|addr|connect|listen|dial|://|time\.", re.IGNORECASE
)


def mutants(sources: Sequence[Source], lines: Mapping[str, frozenset[int]]) -> Iterator[Mutant]:
    ran: dict[Node, tuple[Source, list[Node]]] = {}
    for source in sources:
        for node in source.root.walk():
            if node.lines[0] in lines[source.path] and (owner := _outermost_function(node)):
                ran.setdefault(owner, (source, []))[1].append(node)
    return _in_turn([_faults(*each) for each in ran.values()])


def _outermost_function(node: Node) -> Node | None:
    return next((each for each in reversed(list(node.ancestors())) if each.is_function), None)


def _in_turn(queues: Iterable[Iterable[Mutant]]) -> Iterator[Mutant]:
    return (each for row in zip_longest(*queues) for each in row if each)


def _faults(source: Source, nodes: list[Node]) -> Iterator[Mutant]:
    by_sort = defaultdict(list)
    for node in nodes:
        if len(node.lines) > 1 or not (variant := _variant(source, node)):
            continue
        head, tail = source.around(node)
        if not _OFF_LIMITS.search(head + node.code + tail):
            sort, text = variant
            shown = source.show(node.parent if not node.named and node.parent else node)
            change = f"{excerpt(node.code)} turned into {excerpt(text)}" if text else f"{shown} dropped"
            where = f" in {shown}" if not node.named else ""
            # A dropped statement, or another short circuit, changes which calls are made.
            end = ANYWHERE if not text or node.token in flow.SHORT_CIRCUITS else sinks.sink(source, node)
            by_sort[sort].append(Mutant(source.path, node.lines, head + text + tail, change + where, sink=end))
    # Later lines lie nearer to the result, so faults in them are more often caught.
    return _in_turn(reversed(by_sort[sort]) for sort in sorted(by_sort))


def _variant(source: Source, node: Node) -> tuple[int, str] | None:
    """A replacement for a node, with its sort. Wrong values come first: any test at all notices a crash."""
    parent = node.parent
    if parent is None or any(flow.is_failure(source, each) for each in (node, *node.ancestors())):
        return None
    if not node.named and whole(_OPERATIONS, parent.type) and parent.field not in ("update", "increment"):
        if node.token in _ARITHMETIC and '"' not in parent.code:
            return 0, _ARITHMETIC[node.token]
        if node.token in _LOGIC and not (parent.parent and parent.parent.type in flow.LOOPS):
            return 2, _LOGIC[node.token]
    if node.type in NUMBERS and re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?", node.token):
        units, dot, rest = node.token.partition(".")
        return 1, f"{int(units) + 1}{dot}{rest}"
    if node.token in ("true", "false") and node.type in (node.token, "identifier"):
        return 1, _LOGIC[node.token]
    if node.type == "expression_statement" and parent.type not in flow.BRANCHES | flow.LOOPS:
        return 3, ""
    if node.named and (wrapper := source.dialect.void) and sinks.is_result(node) and not _may_be_pending(source, node):
        return 4, wrapper.format(source.data[node.start : node.end].decode(errors="surrogateescape"))
    return None


def _may_be_pending(source: Source, result: Node) -> bool:
    """Without the promise that it returns, a caller would stop waiting for the work."""
    return source.dialect.awaits and (result.is_call or result.is_function)


def plant(mutant: Mutant, original: bytes, source: bytes) -> bytes | None:
    """The faulty line goes wherever the patch has moved it."""
    before, after, row = original.split(b"\n"), source.split(b"\n"), mutant.lines[0] - 1
    for start, moved, size in SequenceMatcher(None, before, after).get_matching_blocks():
        if start <= row < start + size:
            after[moved + row - start] = mutant.replacement.encode(errors="surrogateescape")
            return b"\n".join(after)
    return None
