"""The effects of statements. A branch whose condition is unknown is followed both ways."""

import ast
from abc import abstractmethod
from enum import Enum

from flakefix_ci.qa.recon.reading.calls import either
from flakefix_ci.qa.recon.reading.expressions import Expressions, add, items
from flakefix_ci.qa.recon.reading.lowering import Pick
from flakefix_ci.qa.recon.reading.routing import Router
from flakefix_ci.qa.recon.reading.values import (
    ENVIRONMENT,
    OPEN,
    UNKNOWN,
    Class,
    Function,
    Instance,
    Scope,
    Value,
    is_plain,
    truth,
)

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Exit(Enum):
    LOOP = "loop"
    FUNCTION = "function"


class Statements(Expressions):
    unsure = 0
    """How many branches with unknown conditions enclose the statement being read."""

    @abstractmethod
    def define(self, node: Definition, scope: Scope) -> Value: ...

    @abstractmethod
    def import_names(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None: ...

    def run(self, body: list[ast.stmt], scope: Scope) -> Exit | None:
        for node in body:
            if ended := self._statement(node, scope):
                return ended
        return None

    def _statement(self, node: ast.stmt, scope: Scope) -> Exit | None:
        match node:
            case ast.Expr():
                self.value(node.value, scope)
            case ast.Assign():
                value = self.value(node.value, scope)
                for target in node.targets:
                    self.assign(target, value, scope)
            case ast.AnnAssign():
                self.assign(node.target, self.value(node.value, scope) if node.value else UNKNOWN, scope)
            case ast.AugAssign():
                left, right = self.value(node.target, scope), self.value(node.value, scope)
                self.assign(node.target, add(left, right) if isinstance(node.op, ast.Add) else UNKNOWN, scope)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                scope.names[node.name] = self.define(node, scope)
            case ast.Import() | ast.ImportFrom():
                self.import_names(node, scope)
            case ast.Global() | ast.Nonlocal():
                scope.names |= {f"global {name}": True for name in node.names}
            case ast.Return():
                scope.returns.append(self.value(node.value, scope))
                return Exit.FUNCTION
            case ast.Raise():
                return Exit.FUNCTION
            case ast.Continue() | ast.Break():
                return Exit.LOOP
            case ast.If():
                holds = truth(self.value(node.test, scope), scope.is_script)
                if holds is None:
                    return self._both(node.body, node.orelse, scope)
                return self.run(node.body if holds else node.orelse, scope)
            case ast.For() | ast.AsyncFor():
                for each in items(self.value(node.iter, scope)):
                    self.spend()
                    self.assign(node.target, each, scope)
                    if each is UNKNOWN:
                        self._both(node.body, [], scope)
                    elif self.run(node.body, scope) is Exit.FUNCTION:
                        return Exit.FUNCTION
            case ast.While():
                self._both(node.body, [], scope)
            case ast.Match():
                for case in node.cases:
                    self._both(case.body, [], scope)
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    value = self.value(item.context_expr, scope)
                    if item.optional_vars:
                        self.assign(item.optional_vars, value, scope)
                return self.run(node.body, scope)
            case ast.Try():
                return self.run(node.body + node.orelse + node.finalbody, scope)
        return None

    def _both(self, first: list[ast.stmt], second: list[ast.stmt], scope: Scope) -> Exit | None:
        before, outcomes = scope.names, []
        self.spend(len(before) // 50)
        self.unsure += 1
        try:
            for body in (first, second):
                scope.names = dict(before)
                outcomes.append((self.run(body, scope), scope.names))
        finally:
            self.unsure -= 1
            scope.names = before
        going_on = [names for ended, names in outcomes if not ended]
        for name in {name: None for names in going_on for name in names}:
            held = [names[name] for names in going_on if name in names]
            before[name] = either(held[0], held[-1])
        return None if going_on else Exit.LOOP if Exit.LOOP in (outcomes[0][0], outcomes[1][0]) else Exit.FUNCTION

    def assign(self, target: ast.expr, value: Value, scope: Scope, declare: bool = True) -> None:
        match target:
            case ast.Name(id=name):
                is_local = declare and f"global {name}" not in scope.names
                holder = scope if is_local else scope.holder(name) or scope
                if holder is scope:
                    scope.names[name] = value
                else:
                    # A flag such as `started` must not hide the routes from a later reading of the same function.
                    self._store(holder.names, name, UNKNOWN if isinstance(value, bool) else value)
            case ast.Attribute() | ast.Subscript():
                owner = self.value(target.value, scope)
                key = target.attr if isinstance(target, ast.Attribute) else self.value(target.slice, scope)
                if isinstance(owner, Instance | Class | Function | Router):
                    owner = owner.attributes
                if isinstance(owner, dict):
                    self._store(owner, key if is_plain(key) else OPEN, value)
                elif isinstance(owner, list) and isinstance(value, list):
                    owner += value[: len(value)]
            case ast.Tuple() | ast.List():
                given = value if isinstance(value, list) else []
                for index, each in enumerate(target.elts):
                    if isinstance(each, ast.Starred):
                        last = index == len(target.elts) - 1
                        self.assign(each.value, given[index:] if given and last else UNKNOWN, scope, declare)
                        given = []
                    else:
                        self.assign(each, given[index] if index < len(given) else UNKNOWN, scope, declare)
            case Pick():
                for key_node, entry in target.entries:
                    found = value if key_node is None else self.member(value, self.value(key_node, scope), True)
                    if entry.default and (found is None or self.is_environment(found, entry.default)):
                        found = self.value(entry.default, scope)
                    self.assign(entry.target, found, scope, declare)

    @staticmethod
    def is_environment(value: Value, default: ast.expr) -> bool:
        return value is ENVIRONMENT and isinstance(default, ast.Constant) and isinstance(default.value, str)

    def _store(self, names: dict[Value, Value], key: Value, value: Value) -> None:
        doubtful = self.unsure and is_plain(value) and is_plain(names.get(key))
        names[key] = either(names.get(key), value) if doubtful else value
