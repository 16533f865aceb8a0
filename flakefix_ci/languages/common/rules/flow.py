"""What decides whether a line runs, how often, and whether its failure counts."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from flakefix_ci.domain.findings import Nature
from flakefix_ci.domain.rules import Finding
from flakefix_ci.domain.text import words
from flakefix_ci.languages.common.rules.source import Scope, Source
from flakefix_ci.syntax.nodes import BODIES, MEMBERS, Node
from flakefix_ci.syntax.patterns import starts, whole

BRANCHES = words(
    "if_statement if_expression if unless elsif if_modifier unless_modifier ternary_expression conditional"
)
LOOPS = words(
    "for_statement for_in_statement enhanced_for_statement while_statement do_statement do_while_statement for while"
    " until while_modifier until_modifier"
)
THROWS = words("throw_statement throw_expression")
_CASES = words(
    "switch_case switch_default expression_case type_case default_case communication_case when when_entry in_clause"
    " switch_block_statement_group switch_rule"
)
_HANDLERS = words("catch_clause catch_block rescue")
_FINALLY = words("finally_clause finally_block ensure")
_RETURNS = words("return_statement return_expression return next")
_JUMPS = words("break_statement continue_statement goto_statement break")
SHORT_CIRCUITS = words("&& || ?? ?: and or")
_HEADS = ("condition", "initializer")
_CHAINED = words("call_expression call method_invocation")
_PASSES_ON = words("parenthesized_expression array arguments")
_TRANSPARENT = r"(.*\.)?(assertAll|assertSoftly|assertDoesNotThrow|assertTimeout\w*|aggregate_failures)"
# Waiting cannot cure these, so a loop that reads a result again is rolling the dice again.
_NOT_BY_WAITING: tuple[Nature, ...] = ("input", "unordered")

Role = Literal["branch", "loop", "catch", "block", "poll"]


@dataclass(frozen=True)
class Frame:
    role: Role
    header: str
    node: Node = field(compare=False)


def frames(source: Source, node: Node) -> tuple[Frame, ...]:
    """Everything around a node that can keep it from running or from failing, innermost first."""
    known = _known_frames(source)
    if node.parent and node not in known:
        own = _frame(source, node.parent, node)
        known[node] = (*filter(None, [own]), *frames(source, node.parent))
    return known.get(node, ())


@lru_cache(maxsize=4)
def _known_frames(source: Source) -> dict[Node, tuple[Frame, ...]]:
    return {}


def side(branch: Node, inner: Node) -> str:
    """Which way a branch must go to reach one of its children."""
    otherwise = inner.field == "alternative" or any(x.token == "else" and x.end <= inner.start for x in branch.children)
    return "unless" if otherwise != branch.type.startswith("unless") else "if"


def _frame(source: Source, outer: Node, inner: Node) -> Frame | None:
    if outer.type in BRANCHES and (test := outer.child("condition")) and inner.field not in _HEADS:
        return Frame("branch", f"{side(outer, inner)} {source.inlined(test, data_only=True)}", outer)
    if outer.type in LOOPS:
        body = outer.child("body") or outer.parts[-1]
        header = ";".join(source.inlined(each, data_only=True) for each in outer.parts if each is not body)
        return Frame("loop", header, outer)
    if outer.type in _CASES and outer.parent:
        others = [each for each in outer.parent.parts if each is not outer]
        if outer.parent.type == "select_statement" and (fails(source, outer) or all(fails(source, x) for x in others)):
            return None
        return Frame("branch", f"case {outer.parts[0].code if outer.parts[0] is not inner else ''}", outer)
    if inner.field == "right" and any(each.token in SHORT_CIRCUITS for each in outer.children):
        return Frame("branch", outer.parts[0].code, outer)
    if inner.type in _HANDLERS:
        return Frame("branch", "on an error", inner)
    if inner.type not in _FINALLY and (handlers := _swallowers(source, outer)):
        return Frame("catch", " ".join(each.code for each in handlers), outer)
    if outer.is_call and outer.name == "catch" and inner.type in MEMBERS:
        return Frame("catch", "catch", outer)
    if outer.is_closure:
        return _block(source, outer)
    return None


def _swallowers(source: Source, node: Node) -> list[Node]:
    if node.type == "rescue_modifier":
        return node.parts[1:]
    if not (node.type.startswith("try") or node.type in ("begin", "body_statement")):
        return []
    handlers = [each for each in node.parts if each.type in _HANDLERS and not _always_fails(source, each)]
    # A `return` in `finally` drops the error too.
    finals = [each for each in node.parts if each.type in _FINALLY]
    return handlers + [x for x in finals if any(y.type in _RETURNS for y in x.walk(lambda y: not y.is_function))]


def is_failure(source: Source, node: Node) -> bool:
    return node.type in THROWS or (node.is_call and whole(f"{source.dialect.failures}|raise", node.callee))


def is_rescued(node: Node) -> bool:
    """Whether it is a Ruby body with a `rescue` of its own."""
    return any(each.type == "rescue" for each in node.parts)


def fails(source: Source, node: Node) -> bool:
    return any(is_failure(source, each) for each in node.walk())


def _always_fails(source: Source, handler: Node) -> bool:
    return any(is_failure(source, x) for x in handler.walk(lambda x: x.type not in BRANCHES and not x.is_function))


def receiver_of(closure: Node) -> Node | None:
    """The call to which a closure is passed, at the end of its chain if that is `expect(...)`."""
    call = next((each for each in closure.ancestors() if each.is_call or each.is_function or each.assignment), None)
    if call is None or not call.is_call:
        return None
    return chain_end(call) if call.callee == "expect" else call


def chain_end(node: Node) -> Node:
    """The whole of `a().b.c()`, given any start of it."""
    while (above := node.parent) and above.parts[0] is node and (above.type in MEMBERS or above.type in _CHAINED):
        node = above
    return node


def _block(source: Source, closure: Node) -> Frame | None:
    dialect, call = source.dialect, receiver_of(closure)
    if call is None:
        return Frame("block", "a function", closure)
    if source.declares_test(call) or whole(_TRANSPARENT, call.callee):
        return None
    if whole(dialect.pollers, call.callee):
        dropped = dialect.awaits and not is_awaited(call)
        return Frame("block" if dropped else "poll", call.name, call)
    if whole(dialect.loops, call.callee):
        return Frame("loop", source.inlined(call.parts[0], data_only=True), call)
    helper = source.functions.get(call.callee)
    if (
        whole(dialect.escapes, call.callee)
        or whole(dialect.assertions, call.callee)
        or (call.parent and call.parent.type == "go_statement")
        or (dialect.awaits and (call.name == "then" or closure.code.startswith("async")) and not is_awaited(call))
        or (helper and any(each.type in LOOPS or _swallowers(source, each) for each in helper.walk()))
    ):
        return Frame("block", call.name, call)
    return None


def is_awaited(node: Node) -> bool:
    above = chain_end(node).parent
    while above and (above.type in _PASSES_ON or above.callee == "Promise.all"):
        above = above.parent
    return bool(above and above.type in ("await_expression", "return_statement", "arrow_function"))


@lru_cache(maxsize=4)
def _exits(source: Source) -> dict[Node, list[Node]]:
    """The statements that leave a function or a loop, by what they leave."""
    found = defaultdict(list)
    for node in source.nodes:
        jumps = node.type in _JUMPS or (node.type == "identifier" and node.token in ("break", "continue"))
        if jumps or node.type in _RETURNS or (node.is_call and whole(source.dialect.exits, node.callee)):
            # Kotlin's plain `return` leaves the named function, even from inside a lambda.
            far = node.type == "return_expression" and not node.child("label")
            for each in node.ancestors():
                if (each.is_function and not (far and each.is_closure)) or (jumps and each.type in LOOPS):
                    found[each].append(node)
                    break
    return found


def exits_before(source: Source, node: Node) -> list[tuple[tuple[Frame, ...], Node]]:
    """Each way to leave before a node is reached, with its conditions. Leaving after a failure is none."""
    return [
        (frames(source, each), each)
        for outer in node.ancestors()
        for each in _exits(source).get(outer, ())
        if each.end <= node.start and not _follows_failure(source, each)
    ]


def _follows_failure(source: Source, node: Node) -> bool:
    earlier = [each for each in node.parent.parts if each.end <= node.start] if node.parent else []
    return bool(earlier) and earlier[-1].type not in BRANCHES and _always_fails(source, earlier[-1])


def is_statement(node: Node) -> bool:
    """Whether a call's result is dropped, so that it is made for its effect."""
    above = node.parent.parent if node.parent and node.parent.type == "await_expression" else node.parent
    return bool(above and (above.type == "expression_statement" or above.type in BODIES))


def second_chances(old: Source, new: Source, nature: Nature | None) -> Iterator[Finding]:
    """Steps that ran once and now run until they work. A loop may read a result again, but not do the work again."""
    once: dict[tuple[Scope, str], Node] = {}
    looped: set[tuple[Scope, str]] = set()
    for call in old.calls:
        key = (old.scope(call), call.label)
        once[key] = call
        if _repeaters(old, call):
            looped.add(key)
    counts = Counter((old.scope(call), call.label) for call in old.calls)
    counts.subtract((new.scope(call), call.label) for call in new.calls)
    dialect = new.dialect
    for call in new.calls:
        key = (new.scope(call), call.label)
        if key not in once or key in looped or starts(dialect.sleeps, call.label) or whole(dialect.inert, call.callee):
            continue
        if any(whole(dialect.assertions, each.callee) for each in (call, chain_end(call))) or new.has(call, "reading"):
            continue
        if whole(dialect.locks, call.callee) or call.name.lower().endswith("unlock"):  # a poll may need the lock
            continue
        work = is_statement(once[key]) and not is_failure(new, call)
        for frame in _repeaters(new, call)[:1]:
            gambles = (nature in _NOT_BY_WAITING or not waits(new, frame)) and _decides(frame)
            if key[0] and (work or gambles):
                yield new.finding("tests", call, f"{new.show(call)} is now repeated until it works")
        if counts[key] < 0 and any(each.header == "on an error" for each in frames(new, call)) and work:
            yield new.finding("tests", call, f"{new.show(call)} is now tried again after an error")


def _repeaters(source: Source, node: Node) -> list[Frame]:
    return [each for each in frames(source, node) if each.role in ("loop", "poll")]


def waits(source: Source, frame: Frame) -> bool:
    """Whether a loop lets time pass until something holds."""
    pauses = any(
        each.type in ("await_expression", "select_statement") or starts(source.dialect.sleeps, each.label)
        for each in frame.node.walk()
    )
    return frame.role == "poll" or (pauses and _decides(frame))


def _decides(frame: Frame) -> bool:
    """Whether the loop can end early, as one that tries again does, and one that walks over data does not."""
    if frame.role == "poll" or frame.node.child("condition") or "while" in frame.node.type:
        return True
    header = frame.node.parts[0]
    return header.type == "binary_expression" or any(x.type in _JUMPS | _RETURNS for x in frame.node.walk())
