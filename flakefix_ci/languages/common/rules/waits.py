"""Patches that only wait longer."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from flakefix_ci.domain.rules import DURATION, Finding
from flakefix_ci.domain.text import words
from flakefix_ci.languages.common.rules import flow
from flakefix_ci.languages.common.rules.source import Source
from flakefix_ci.syntax.nodes import BODIES, NUMBERS, Node
from flakefix_ci.syntax.patterns import starts, whole

_IMPORTS = words("import_statement import_declaration import throws")
_REASSIGNMENTS = words("assignment_expression assignment_statement assignment")
_HOOKS = r"(test\.)?(before|after)(Each|All)?"
_UNITS = {"nano": 1e-9, "micro": 1e-6, "milli": 1e-3, "minute": 60, "hour": 3600}
_WAIT_NAME = re.compile(rf"{DURATION.pattern}|wait(time|ms|millis)|max_?wait", re.IGNORECASE)


def compare(files: Sequence[tuple[Source, Source]]) -> Iterator[Finding]:
    """Object if something waits longer, and the files are the same once their waits are taken out."""
    longer = [(new, node) for old, new in files for node in _longer(old, new)]
    if longer and all(_without_waits(old) == _without_waits(new) for old, new in files):
        for source, node in longer:
            yield source.finding("waits", node, f"{source.show(node)} only waits longer; wait for the event itself")


def is_duration(node: Node) -> bool:
    """Whether it is an option or a variable that says how long to wait."""
    if node.pair:
        return bool(_WAIT_NAME.search(node.pair[0])) and not node.pair[1].is_closure
    sides = node.assignment
    return bool(sides and _WAIT_NAME.search(sides[0].code) and _is_amount(sides[1]))


def _is_amount(node: Node) -> bool:
    inside = list(node.walk())
    return any(each.type in NUMBERS for each in inside) and not any(each.is_function for each in inside)


def _is_sleep(source: Source, node: Node) -> bool:
    if node.type == "unary_expression" and node.parent and node.parent.type == "receive_statement":
        return False
    return (node.is_call or node.type == "unary_expression") and starts(source.dialect.sleeps, node.label)


def _waits(source: Source) -> list[Node]:
    """Each sleep, and each amount of time."""
    found = []
    for node in source.nodes:
        if _is_sleep(source, node) or is_duration(node):
            found.append(node)
        elif node.is_call and (
            whole(source.dialect.limits, node.callee) or source.declares_test(node) or _naps(source, node.callee)
        ):
            given = node.arguments[1:] if source.declares_test(node) else node.arguments
            found += [each for each in given if _is_amount(source.value(each) or each) and not _has_options(each)]
    return found


def _has_options(node: Node) -> bool:
    return any(each.pair for each in node.walk())


def _naps(source: Source, name: str) -> bool:
    """Whether the file's own function of that name does nothing but sleep."""
    function = source.functions.get(name)
    return function is not None and _only_sleeps(source, function)


def _only_sleeps(source: Source, node: Node) -> bool:
    sleeps = False
    for each in node.walk():
        if _is_sleep(source, each):
            sleeps = True
        elif each.is_call and not whole(f"{source.dialect.inert}|{_HOOKS}|@.*", each.callee):
            if not any(_is_sleep(source, above) for above in each.ancestors()):
                return False
        elif _has_effect(each):
            return False
    return sleeps


def _has_effect(node: Node) -> bool:
    """Whether it assigns something, or tests a condition that is more than a count of rounds."""
    if node.assignment:
        return node.parent is not None and node.parent.type not in ("for_clause", "lexical_declaration")
    test = node.child("condition") or next((x for x in node.parts if node.type == "for_statement"), None)
    counted = node.child("initializer") or (test and test.type == "for_clause")
    return test is not None and not counted


def _length(source: Source, node: Node) -> float:
    """A sleep in a loop of so many rounds is that many times as long."""
    rounds = (x.header for x in flow.frames(source, node) if x.role == "loop" and not _has_effect(x.node))
    text = " ".join([source.inlined(node, data_only=True), *(re.sub(r"\b0\b", "", each) for each in rounds)])
    numbers = [float(each.replace("_", "")) for each in re.findall(r"(?<![\w.])\d[\d_]*(?:\.\d+)?", text)]
    return math.prod(numbers or [math.inf]) * math.prod(size for unit, size in _UNITS.items() if unit in text.lower())


def _longer(old: Source, new: Source) -> Iterator[Node]:
    before = Counter((old.scope(node), _length(old, node)) for node in _waits(old))
    changed = []
    for node in _waits(new):
        key = (new.scope(node), _length(new, node))
        if before[key] > 0:
            before[key] -= 1
        else:
            changed.append((node, key))
    for node, (scope, length) in changed:
        if shortened := next((each for each in +before if each[0] == scope and length < each[1]), None):
            before[shortened] -= 1
        else:
            yield node


def _without_waits(source: Source) -> list[str]:
    """A file's words without its waits, and without whatever has no effect once those are gone."""
    waits = set(_waits(source))
    used = Counter(each.token for each in source.root.walk(lambda node: node not in waits) if each.is_variable)

    def idle(node: Node) -> bool:
        if node in waits or (node.named and node.type in _IMPORTS) or node.token in ("async", "suspend"):
            return True
        if not (node.named and node.parent and node.parent.type in BODIES):
            return False
        core = node
        while len(core.parts) == 1 or (core.parts and core.parts[-1].assignment):
            core = core.parts[-1]
            if core.is_call or core.assignment:
                break
        core = node if node.is_call or node.assignment else core
        if core.assignment:
            target, value = core.assignment
            unused = target.is_variable and used[target.code] == 1 and core.type not in _REASSIGNMENTS
            return core in waits or (unused and source.is_data(value)) or _only_sleeps(source, value)
        if core.is_call and (_naps(source, core.callee) or _is_inert(source, core)):
            return True
        return not source.declares_test(node) and _only_sleeps(source, node)

    return [each.token for each in source.root.walk(lambda node: not idle(node)) if re.search(r"[^(){},;]", each.token)]


def _is_inert(source: Source, call: Node) -> bool:
    return all(whole(source.dialect.inert, each.callee) for each in call.walk() if each.is_call) and not any(
        each.is_closure for each in call.arguments
    )
