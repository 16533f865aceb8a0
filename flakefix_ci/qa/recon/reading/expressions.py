"""The values of expressions."""

import ast
from abc import abstractmethod
from collections.abc import Iterator

from flakefix_ci.qa.recon.reading.calls import Interpreter, either
from flakefix_ci.qa.recon.reading.lowering import Coalesce, Imported, Store
from flakefix_ci.qa.recon.reading.values import (
    ENVIRONMENT,
    MAX_LENGTH,
    OPEN,
    UNKNOWN,
    Code,
    Foreign,
    Lazy,
    Scope,
    Unknown,
    Value,
    concatenate,
    is_plain,
    truth,
)


class OutOfSteps(Exception):
    """The set-up code is too long to follow."""


def force(value: Value) -> Value:
    for _ in range(20):
        if not isinstance(value, Lazy):
            return value
        value = value.get()
    return UNKNOWN


def items(value: Value) -> list[Value]:
    """What a loop over the value sees. An unknown item stands for any number of them."""
    if isinstance(value, dict | list):
        return [UNKNOWN if each is OPEN else each for each in value]
    return [UNKNOWN]


def add(left: Value, right: Value) -> Value:
    if isinstance(left, list) or isinstance(right, list):
        joined = [each for side in (left, right) for each in (side if isinstance(side, list) else [side])]
        return joined if len(joined) <= MAX_LENGTH else UNKNOWN
    return concatenate([left, right]) if isinstance(left, str) or isinstance(right, str) else UNKNOWN


def _interpolate(template: str, values: Value) -> Value:
    pieces, values = template.replace("%d", "%s").split("%s"), values if isinstance(values, list) else [values]
    if len(pieces) != len(values) + 1:
        return UNKNOWN
    return concatenate([each for pair in zip(pieces, [*values, ""], strict=True) for each in pair])


def _compare(operator: ast.cmpop, left: Value, right: Value) -> Value:
    if isinstance(left, Unknown) or isinstance(right, Unknown):
        return UNKNOWN
    if isinstance(operator, ast.Eq | ast.NotEq | ast.Is | ast.IsNot) and is_plain(left) and is_plain(right):
        return (left == right) == isinstance(operator, ast.Eq | ast.Is)
    if isinstance(operator, ast.In | ast.NotIn) and isinstance(right, list | dict) and is_plain(left):
        sure = left in right or all(map(is_plain, right))
        return (left in right) == isinstance(operator, ast.In) if sure else UNKNOWN
    if isinstance(operator, ast.Is | ast.IsNot) and right is None and isinstance(left, list | dict):
        return isinstance(operator, ast.IsNot)
    return UNKNOWN


class Expressions(Interpreter):
    steps = 0
    """How many more expressions may be read."""

    @abstractmethod
    def assign(self, target: ast.expr, value: Value, scope: Scope, declare: bool = True) -> None: ...

    @abstractmethod
    def invoke(self, node: ast.Call, scope: Scope) -> Value: ...

    @abstractmethod
    def function(self, node: Code | ast.Lambda, scope: Scope) -> Value: ...

    def spend(self, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfSteps

    def value(self, node: ast.expr | None, scope: Scope) -> Value:
        self.spend()
        match node:
            case None:
                return None
            case ast.Constant():
                return node.value if is_plain(node.value) else UNKNOWN
            case ast.Name():
                return self.lookup(node.id, scope)
            case ast.Attribute():
                return self.member(self.value(node.value, scope), node.attr, scope.is_script)
            case ast.Call():
                return self.invoke(node, scope)
            case ast.List() | ast.Tuple() | ast.Set():
                return self.values(node.elts, scope)
            case ast.Dict():
                return self._dict(node, scope)
            case Code() | ast.Lambda():
                return self.function(node, scope)
            case ast.JoinedStr():
                return concatenate(self.values(node.values, scope))
            case ast.FormattedValue(format_spec=None, conversion=-1) | ast.Await():
                return self.value(node.value, scope)
            case ast.Subscript():
                return self._subscript(node, scope)
            case ast.BinOp():
                left, right = self.value(node.left, scope), self.value(node.right, scope)
                if isinstance(node.op, ast.Mod) and isinstance(left, str):
                    return _interpolate(left, right)
                return add(left, right) if isinstance(node.op, ast.Add) else UNKNOWN
            case ast.BoolOp():
                return self._boolean(node.op, node.values, scope)
            case ast.UnaryOp():
                operand = self.value(node.operand, scope)
                if isinstance(node.op, ast.USub) and isinstance(operand, int):
                    return -operand
                holds = truth(operand, scope.is_script)
                return not holds if isinstance(node.op, ast.Not) and holds is not None else UNKNOWN
            case ast.Compare(ops=[operator], comparators=[other]):
                return _compare(operator, self.value(node.left, scope), self.value(other, scope))
            case ast.IfExp():
                test = self.value(node.test, scope)
                if (holds := truth(test, scope.is_script)) is not None:
                    return self.value(node.body if holds else node.orelse, scope)
                return either(self.value(node.body, scope), self.value(node.orelse, scope))
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp():
                return list(self._comprehend(node.elt, node.generators, Scope(scope.file, scope)))
            case Store() | ast.NamedExpr():
                value = self.value(node.value, scope)
                self.assign(node.target, value, scope, declare=not scope.is_script)
                return value
            case Imported():
                return Lazy(lambda: self.require(node.specifier, node.name, scope))
        return UNKNOWN

    def values(self, nodes: list[ast.expr], scope: Scope) -> list[Value]:
        found = []
        for each in nodes:
            if isinstance(each, ast.Starred):
                spread = self.value(each.value, scope)
                found += items(spread) if isinstance(spread, list | dict) else [spread]
            else:
                found.append(force(self.value(each, scope)))
        return found if len(found) <= MAX_LENGTH else [UNKNOWN]

    def _dict(self, node: ast.Dict, scope: Scope) -> Value:
        found: dict[Value, Value] = {}
        for key_node, value_node in zip(node.keys, node.values, strict=True):
            key, value = self.value(key_node, scope), self.value(value_node, scope)
            if key_node is None:
                found |= value if isinstance(value, dict) else {} if value is None else {OPEN: UNKNOWN}
            else:
                found[key if is_plain(key) else OPEN] = value
        return found

    def _subscript(self, node: ast.Subscript, scope: Scope) -> Value:
        owner = self.value(node.value, scope)
        if isinstance(node.slice, ast.Slice):
            ends = [self.value(each, scope) for each in (node.slice.lower, node.slice.upper)]
            whole = all(isinstance(each, int | None) for each in ends) and node.slice.step is None
            return owner[ends[0] : ends[1]] if whole and isinstance(owner, str | list) else UNKNOWN
        key = self.value(node.slice, scope)
        if isinstance(owner, list | str) and isinstance(key, int):
            sure = isinstance(owner, str) or UNKNOWN not in owner[: max(key, 0)]
            return owner[key] if sure and -len(owner) <= key < len(owner) else UNKNOWN
        if scope.is_script:
            return self.member(owner, key, True)
        if isinstance(owner, dict):
            return owner.get(key, UNKNOWN) if is_plain(key) else UNKNOWN
        if isinstance(owner, Foreign) and owner.name == "os.environ":
            return ENVIRONMENT
        return UNKNOWN if isinstance(owner, list | str) else owner  # a generic class with its type arguments

    def _boolean(self, operator: ast.boolop, nodes: list[ast.expr], scope: Scope) -> Value:
        left = self.value(nodes[0], scope)
        if len(nodes) == 1:
            return left
        holds = truth(left, scope.is_script)
        if isinstance(operator, Coalesce) and holds is not None:
            holds = left is not None
        is_and = isinstance(operator, ast.And)
        if holds is not None and holds != is_and:
            return left
        right = self._boolean(operator, nodes[1:], scope)
        if holds is not None or (left is ENVIRONMENT and isinstance(right, str) and not is_and):
            return right
        if isinstance(left, Unknown) and isinstance(right, dict):
            return dict.fromkeys([*right, OPEN], UNKNOWN)
        if isinstance(left, Unknown) and isinstance(right, list):
            return [*right, UNKNOWN]
        return either(left, right) if is_and or isinstance(left, Unknown) else left

    def _comprehend(self, element: ast.expr, loops: list[ast.comprehension], scope: Scope) -> Iterator[Value]:
        if not loops:
            yield self.value(element, scope)
            return
        for each in items(self.value(loops[0].iter, scope)):
            self.assign(loops[0].target, each, scope)
            if all(truth(self.value(test, scope), False) is not False for test in loops[0].ifs):
                yield from self._comprehend(element, loops[1:], scope)
