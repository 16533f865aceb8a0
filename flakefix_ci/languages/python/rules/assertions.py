"""Finding a file's assertions, and each one's successor after a patch."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from flakefix_ci.domain.text import words
from flakefix_ci.languages.python.rules.sameness import Sameness
from flakefix_ci.languages.python.rules.source import Function, Module, Reference, last, spelling

Importer = Callable[[str], Module | None]
"""Gives the test support module of a dotted name."""

_COMPARISONS: dict[str, type[ast.cmpop]] = {
    **dict.fromkeys(
        words("Equal Equals ListEqual TupleEqual DictEqual SetEqual MultiLineEqual CountEqual"),
        ast.Eq,
    ),
    "NotEqual": ast.NotEq,
    "Is": ast.Is,
    "IsNot": ast.IsNot,
    "In": ast.In,
    "NotIn": ast.NotIn,
    "Less": ast.Lt,
    "LessEqual": ast.LtE,
    "Greater": ast.Gt,
    "GreaterEqual": ast.GtE,
}
_ASSERTING = re.compile(r"_*(assert.*|fail(If|Unless).*|eq_|ok_)")
_EXPECTING = words("raises warns deprecated_call RaisesGroup")
_CHECKING = re.compile(r"_*(check|verify|expect)(?!_output|_call)(_.*|[A-Z].*)?")
_FAILING = words("pytest.fail self.fail")
# Calls that hand their arguments on to the comparison, so that those are compared values and not inputs.
TRANSPARENT = words("""
    len abs round min max sum sorted reversed set frozenset list tuple dict str repr int float bool any all range zip
    enumerate isinstance approx isclose allclose Counter Decimal Fraction timedelta datetime date deepcopy copy param
""")


@dataclass(frozen=True, eq=False)
class Assertion:
    node: ast.AST
    claim: ast.expr
    """What is asserted, without its message, and alike for `assertEqual(a, b)` and `assert a == b`."""
    fatal: bool = False
    """It fails whenever it is reached."""


def is_check(module: Module, call: ast.Call) -> bool:
    """Whether it is one of unittest's comparisons, which do nothing with their arguments but look."""
    name = last(module.callee(call))
    return name.removeprefix("assert") in {*_COMPARISONS, "True", "False", "IsNone", "IsNotNone", "AlmostEqual"} - {
        name
    }


class Assertions:
    """The assertions of one file: statements, assert methods, and calls of helpers that assert."""

    def __init__(self, module: Module, importer: Importer | None = None) -> None:
        self.module = module
        self._importer = importer
        self._foreign = cache(self._load)

    @cached_property
    def direct(self) -> dict[ast.AST, Assertion]:
        return {node: found for node in self.module.nodes if (found := self._direct(node))}

    @cached_property
    def all(self) -> list[Assertion]:
        return [found for node in self.module.nodes if (found := self.direct.get(node) or self._helper_call(node))]

    def _direct(self, node: ast.AST) -> Assertion | None:
        if isinstance(node, ast.Assert):
            return Assertion(node, node.test, fatal=isinstance(node.test, ast.Constant))
        if isinstance(node, ast.Raise) and node.exc and self.module.decorator(node.exc) == "AssertionError":
            return Assertion(node, ast.Constant(False), fatal=True)
        if not isinstance(node, ast.Call):
            return None
        callee = self.module.callee(node)
        if callee in _FAILING:
            return Assertion(node, ast.Constant(False), fatal=True)
        if _ASSERTING.fullmatch(last(callee)) or last(callee) in _EXPECTING:
            return Assertion(node, _claim(node, last(callee).removeprefix("assert")))
        return None

    @cached_property
    def helpers(self) -> dict[str, Function]:
        """The functions that assert, themselves or through others, by name."""
        module = self.module
        callers: dict[str, list[ast.AST]] = defaultdict(list)
        for node in module.nodes:
            if isinstance(node, ast.Call):
                callers[module.callee(node).removeprefix("self.")].append(node)
        found: dict[str, Function] = {}
        pending = list(self.direct)
        while pending:
            function = module.function(pending.pop())
            if function and function.name not in found:
                found[function.name] = function
                pending += callers[function.name]
        return {name: function for name, function in found.items() if not module.is_fixture(function)}

    def _load(self, name: str) -> "Assertions | None":
        module = self._importer(name) if self._importer and name else None
        return Assertions(module) if module else None

    def _helper_call(self, node: ast.AST) -> Assertion | None:
        if not isinstance(node, ast.Call):
            return None
        package, _, name = self.module.callee(node).rpartition(".")
        home = self if package in ("", "self") else self._foreign(package)
        if home and name in home.helpers:
            return Assertion(node, home._compared_arguments(home.helpers[name], node))
        if _CHECKING.fullmatch(name) and isinstance(self.module.parents[node], ast.Expr):
            return Assertion(node, node)
        return None

    def _compared_arguments(self, helper: Function, call: ast.Call) -> ast.Call:
        """The call without those arguments that the helper never compares, which a repair is free to change."""
        claims = [self.direct[node].claim for node in ast.walk(helper) if node in self.direct]
        if not claims:
            return call
        compared = {spelling(each) for claim in claims for each in operands(self.module, claim, call=True)}
        parameters = [each.arg for each in helper.args.args if each.arg not in ("self", "cls")]
        free = {index for index, name in enumerate(parameters) if name not in compared}
        return ast.Call(
            call.func,
            [each for index, each in enumerate(call.args) if index not in free],
            [each for each in call.keywords if each.arg in compared],
        )


def _claim(call: ast.Call, method: str) -> ast.expr:
    match method, call.args:
        case _, [left, right, *_] if method in _COMPARISONS:
            return ast.Compare(left, [_COMPARISONS[method]()], [right])
        case (("IsNone" | "IsNotNone"), [value, *_]):
            return ast.Compare(value, [ast.Is() if method == "IsNone" else ast.IsNot()], [ast.Constant(None)])
        case "True", [value, *_]:
            return value
        case "False", [value, *_]:
            return ast.UnaryOp(ast.Not(), value)
    return ast.Call(call.func, call.args, [each for each in call.keywords if each.arg not in ("msg", "err_msg")])


def operands(module: Module, node: ast.AST, *, call: bool = False) -> Iterator[ast.expr]:
    """The names and items whose values an expression compares. The inputs of a function under test are not."""
    if isinstance(node, ast.Call):
        if call or last(module.callee(node)) in TRANSPARENT:
            for argument in (*node.args, *node.keywords):
                yield from operands(module, argument)
        elif isinstance(node.func, ast.Attribute):
            yield from operands(module, node.func.value)
        return
    if isinstance(node, Reference | ast.Subscript) and spelling(node) != "self":
        yield node
    for child in ast.iter_child_nodes(node):
        yield from operands(module, child)


def succession(
    old: Assertions, new: Assertions, same: Sameness, *, any_order: bool
) -> list[tuple[Assertion, Assertion | None]]:
    """Each old assertion, with the new one that makes the same claim in the same function."""
    old_scopes = {old.module.scope(each) for each in old.module.functions.values()}
    new_scopes = {new.module.scope(each) for each in new.module.functions.values()}
    unclaimed: dict[tuple[str, ...] | None, list[Assertion]] = defaultdict(list)
    for each in new.all:
        scope = new.module.scope(each.node)
        unclaimed[scope if scope in old_scopes or new.module.function(each.node) is None else None].append(each)

    pairs = []
    for each in old.all:
        scope = old.module.scope(each.node)
        # A helper or set-up method that is gone may live on under a new name.
        candidates = unclaimed[scope if scope in new_scopes or old.module.function(each.node) is None else None]
        successor = next((other for other in candidates if _says_the_same(each, other, same, any_order)), None)
        if successor:
            candidates.remove(successor)
        pairs.append((each, successor))
    return pairs


def _says_the_same(old: Assertion, new: Assertion, same: Sameness, any_order: bool) -> bool:
    counts = [
        last(module.callee(each.node)) == "assertCountEqual" for module, each in ((same.old, old), (same.new, new))
    ]
    if counts[0] >= counts[1] and same(old.claim, new.claim):
        return True
    sorts = counts[1] or any(last(same.new.callee(each)) in ("sorted", "Counter") for each in ast.walk(new.claim))
    if not (any_order and sorts):
        return False
    claims = [old.claim]
    match old.claim:
        case ast.Compare(left=left, ops=[ast.In()], comparators=[listed]):
            # A list of accepted orders gives way to any one of them, sorted.
            orders = [*getattr(same.old.value(listed) or listed, "elts", []), ast.Subscript(listed, ast.Constant(0))]
            claims += [ast.Compare(left, [ast.Eq()], [order]) for order in orders]
    return any(same(claim, new.claim, unordered=True) for claim in claims)
