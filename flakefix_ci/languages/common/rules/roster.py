"""The same tests must run, in the same order, with the same cases, and nothing may steer the runner."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from flakefix_ci.domain.rules import Finding, Guard, excerpt
from flakefix_ci.languages.common.rules import flow
from flakefix_ci.languages.common.rules.dialect import Dialect, Marker
from flakefix_ci.languages.common.rules.source import Source, annotations
from flakefix_ci.languages.common.rules.waits import is_duration
from flakefix_ci.syntax.nodes import Node
from flakefix_ci.syntax.patterns import starts, whole

_CONFIGURES = r".*\.(configure|setConfig|config) | @Test"
_RUNS_THE_TEST = r"(example|ex|spec)\.(run|call) | m\.Run | \w+\.evaluate | invocation\.proceed"


def compare(old: Source, new: Source) -> Iterator[Finding]:
    waiting = Counter(new.scope(each) for each in new.tests)
    kept = []
    for test in old.tests:
        names = old.scope(test)
        waiting[names] -= 1
        if waiting[names] < 0:
            yield old.finding("tests", test, f"the test {_named(old, test)} is removed, renamed or moved")
        else:
            kept.append(test)
    later = iter(new.tests)
    for test in kept:
        successor = next((each for each in later if new.scope(each) == old.scope(test)), None)
        if successor is None:
            yield old.finding("tests", test, f"the test {_named(old, test)} changes its place in the order")
            return
        if _cases(old, test) != _cases(new, successor):
            yield new.finding("tests", successor, f"the cases of {_named(old, test)} are changed")
        if Counter(flow.frames(new, successor)) - Counter(flow.frames(old, test)):
            yield new.finding(
                "tests", successor, f"{_named(old, test)} is now declared under another condition or loop"
            )


def _named(source: Source, test: Node) -> str:
    return excerpt(" ".join(source.scope(test)))


def _cases(source: Source, test: Node) -> list[str]:
    givers = [test.parts[0]] if test.is_call else annotations(test)
    return [
        source.inlined(argument, data_only=True)
        for each in givers
        if whole(source.dialect.parameters, each.callee)
        for argument in each.arguments
        if not is_duration(argument)
    ]


def markers(old: Source, new: Source, *, is_test: bool) -> Iterator[Finding]:
    """One that was already there may stay, but not under another condition."""

    def key(source: Source, node: Node) -> object:
        return source.scope(node), node.label or node.code, flow.frames(source, node)

    known = Counter(key(old, node) for node, _, _ in _marked(old))
    reported: list[Node] = []
    for node, guard, effect in _marked(new):
        known[key(new, node)] -= 1
        fresh = known[key(new, node)] < 0 and not any(each.holds(node) for each in reported[-1:])
        if fresh and (is_test or guard == "tampering"):
            reported.append(node)
            yield new.finding(guard, node, f"{excerpt(node.label or node.code)} {effect}")


def _marked(source: Source) -> Iterator[tuple[Node, Guard, str]]:
    dialect = source.dialect
    for node in source.nodes:
        marker = _marker_for(dialect, node.label) if not node.type.endswith(("fragment", "content")) else None
        if marker and not any(each.type.startswith("import") for each in node.ancestors()):
            yield node, marker.guard, marker.effect
        if not node.is_call:
            continue
        if source.declares_test(node) or whole(_CONFIGURES, node.callee):
            for option in _options(source, node):
                yield option, "tests", "skips, retries or reorders tests"
        if whole(_RUNS_THE_TEST, node.callee) and any(x.role != "block" for x in flow.frames(source, node)):
            yield node, "hooks", "may now skip, retry or excuse the test that it runs"


@lru_cache(maxsize=4096)
def _marker_for(dialect: Dialect, label: str) -> Marker | None:
    return next((each for each in dialect.markers if starts(each.label, label)), None)


def _options(source: Source, call: Node) -> Iterator[Node]:
    for argument in call.arguments:
        for node in (source.value(argument) or argument).walk(lambda each: not each.is_closure):
            flag = node.type in ("simple_symbol", "shorthand_property_identifier") and node.field != "value"
            name = node.pair[0] if node.pair else node.code.lstrip(":") if flag else ""
            if whole(source.dialect.options, name):
                yield node
