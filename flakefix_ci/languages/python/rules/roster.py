"""Changes to which tests a file holds, and to the inputs that they get."""

import ast
from collections import Counter
from collections.abc import Iterator

from flakefix_ci.domain.rules import Finding
from flakefix_ci.domain.text import words
from flakefix_ci.languages.python.rules.assertions import operands
from flakefix_ci.languages.python.rules.sameness import Sameness
from flakefix_ci.languages.python.rules.source import Function, Module, last, position, show
from flakefix_ci.languages.python.rules.values import Values
from flakefix_ci.languages.python.rules.waits import number

_SUPPLIERS = words("parametrize expand parameterized parameterized_class data idata file_data given example")


def compare(same: Sameness, target: tuple[str, ...]) -> Iterator[Finding]:
    """`target` names a function that is a test whatever it is called."""
    old, new = same.old, same.new
    before, after = _tests(old, target), _tests(new, target)
    counts = Counter(names for names, _ in before)
    latest = dict(after)
    for names, test in before:
        if names not in latest or new.is_fixture(latest[names]):
            yield old.finding("tests", test, f"`{'.'.join(names)}` is removed or renamed")
        elif _form(old, test) != _form(new, latest[names]):
            yield new.finding("tests", latest[names], f"`{test.name}` changes its form, so its body may never run")
    order = [names for names in counts if names in latest]
    for expected, found in zip(order, (names for names in latest if names in counts), strict=True):
        if expected != found:
            yield new.finding("tests", latest[found], f"`{found[-1]}` is moved ahead of `{expected[-1]}`")
            break
    for names, count in Counter(names for names, _ in after).items():
        if count > max(1, counts[names]) or (names not in counts and _overrides(new, latest[names])):
            yield new.finding("tests", latest[names], f"`{names[-1]}` shadows a test of the same name")
    yield from _classes(old, new, {names[:depth] for names in counts for depth in range(1, len(names))})
    yield from _inputs(same)
    for names in order:
        yield from _workload(same, old.functions[names], latest[names])


def _tests(module: Module, target: tuple[str, ...]) -> list[tuple[tuple[str, ...], Function]]:
    functions = ((module.names(node), node) for node in module.nodes if isinstance(node, Function))
    return [(names, node) for names, node in functions if module.is_test(node) or names == target]


def _form(module: Module, test: Function) -> tuple[bool, bool, int]:
    """Whether a test is a generator, whether it is a coroutine that nothing awaits, and how deeply it is nested."""
    yields = any(
        isinstance(each, ast.Yield | ast.YieldFrom) and module.function(each) is test for each in ast.walk(test)
    )
    marked = any(last(module.decorator(each)) in ("asyncio", "anyio", "trio") for each in test.decorator_list)
    return yields, isinstance(test, ast.AsyncFunctionDef) and not marked, len(list(module.ancestors(test)))


def _overrides(module: Module, test: Function) -> bool:
    owner = module.parents[test]
    bases = owner.bases if isinstance(owner, ast.ClassDef) else []
    return test.name in module.imports or any((module.dotted(base), test.name) in module.functions for base in bases)


def _classes(old: Module, new: Module, holders: set[tuple[str, ...]]) -> Iterator[Finding]:
    before = [node for node in old.nodes if isinstance(node, ast.ClassDef)]
    after = [node for node in new.nodes if isinstance(node, ast.ClassDef)]
    for names in holders:
        olds = [each for each in before if old.names(each) == names]
        news = [each for each in after if new.names(each) == names]
        if len(news) > len(olds):
            yield new.finding("tests", news[-1], f"`{names[-1]}` shadows a class of tests")
        elif olds and news and olds[-1].bases and not news[-1].bases and old.dotted(olds[-1].bases[0]) != "object":
            yield new.finding("tests", news[-1], f"`{names[-1]}` loses its base class, and with it perhaps tests")
        for method in ("__init__", "__new__"):
            if (*names, method) in new.functions and (*names, method) not in old.functions:
                yield new.finding("tests", new.functions[*names, method], f"`{method}` keeps a class from collection")


def _workload(same: Sameness, old: Function, new: Function) -> Iterator[Finding]:
    """Fewer rounds or workers make a race rarer without curing it."""
    before, after = list(_counts(same.old, old)), list(_counts(same.new, new))
    if len(before) == len(after) and sum(count for _, count in after) < sum(count for _, count in before):
        for (was, many), (now, few) in zip(before, after, strict=True):
            if few < many:
                yield same.new.finding("tests", now, f"{show(was)} shrinks from {many:g} to {few:g}")


def _counts(module: Module, test: Function) -> Iterator[tuple[ast.AST, float]]:
    for node in sorted(ast.walk(test), key=position):
        if isinstance(node, ast.keyword) and node.arg in ("max_workers", "workers", "processes", "threads"):
            count = number(module, node.value)
        elif module.callee(node) == "range" and not _polls(module.statement(node)):
            count = number(module, node)
        else:
            continue
        if count is not None:
            yield node, count


def _polls(loop: ast.AST) -> bool:
    return any(isinstance(each, ast.Break) for each in ast.walk(loop))


def _supplies(module: Module) -> Iterator[tuple[tuple[str, ...], ast.Call, list[ast.expr]]]:
    """Each call that gives tests their inputs, with those of its arguments that do so."""
    for node in module.nodes:
        if not isinstance(node, ast.Call):
            continue
        name = last(module.callee(node))
        decorates = node in getattr(module.parents[node], "decorator_list", ())
        if name == "parametrize" or (decorates and name in _SUPPLIERS):
            named = [each.value for each in node.keywords if each.arg not in ("ids", "scope", "indirect")]
            yield module.names(node), node, [*node.args, *named]
        elif decorates and (named := [each.value for each in node.keywords if each.arg in ("params", "max_examples")]):
            yield module.names(node), node, named


def _inputs(same: Sameness) -> Iterator[Finding]:
    values = Values(same, any_order=False)
    left = list(_supplies(same.new))
    for names, call, arguments in _supplies(same.old):
        twin = next((each for each in left if each[0] == names and _covers(same, arguments, each[2])), None)
        if twin is None:
            place = next((node for owner, node, _ in left if owner == names), call)
            yield same.new.finding("tests", place, f"the inputs {show(call)} are thinned or changed")
            continue
        left.remove(twin)
        for name in (name for argument in arguments for name in operands(same.old, argument)):
            for finding in values.follow(name, [], twin[1]):
                yield Finding("tests", finding.path, finding.line, finding.seen)


def _covers(same: Sameness, olds: list[ast.expr], news: list[ast.expr]) -> bool:
    if len(olds) != len(news):
        return False
    for old, new in zip(olds, news, strict=True):
        if isinstance(old, ast.List | ast.Tuple) and isinstance(new, ast.List | ast.Tuple):
            rows = iter(new.elts)
            if not all(any(same(row, each) for each in rows) for row in old.elts):
                return False
        elif not same(old, new):
            return False
    return True
