"""Follows imports, calls and classes, and hands the frameworks' own calls to their tables."""

import ast
import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from flakefix_ci.qa.recon.reading import library, lowering
from flakefix_ci.qa.recon.reading.calls import Call, Native, either, unknown_method
from flakefix_ci.qa.recon.reading.expressions import OutOfSteps, force
from flakefix_ci.qa.recon.reading.members import member
from flakefix_ci.qa.recon.reading.modules import Modules
from flakefix_ci.qa.recon.reading.routing import Router, Table, Trial
from flakefix_ci.qa.recon.reading.statements import Definition, Statements
from flakefix_ci.qa.recon.reading.values import (
    OPEN,
    UNKNOWN,
    Class,
    Code,
    Foreign,
    Function,
    Instance,
    Lazy,
    Made,
    Method,
    Module,
    Parameter,
    Scope,
    Super,
    Unknown,
    Value,
    spelling,
)

MAX_STEPS = 3_000_000
MAX_FILE_STEPS = 300_000
MAX_CALL_DEPTH = 16
_IDLE_CALLS = 3
Stray = Callable[[str, str, Call], Value]
"""Told the receiver's spelling and the method's name when a call is made on something unknown."""


class Reader(Statements):
    def __init__(self, modules: Modules, natives: Mapping[str, Native], stray: Stray, sets_up: re.Pattern[str]) -> None:
        self.modules, self.sources, self.table = modules, modules.sources, Table()
        self.natives = library.FUNCTIONS | dict(natives)
        self.settings: dict[str, Value] = {}
        """What `django.conf.settings` holds."""
        self._stray, self._sets_up = stray, sets_up
        self._scopes: dict[str, Scope] = {}
        self._lines: dict[str, list[str]] = {}
        self._codes: dict[ast.AST, Code] = {}
        self._stack: list[Function] = []
        self._waiting: deque[Trial] = deque()
        self._reserve = MAX_STEPS

    @contextmanager
    def bounded(self, source: str, trial: Trial | None = None) -> Iterator[None]:
        """Gives a file or an uncalled function a fresh state and its own share of the steps."""
        saved = self.steps, self.unsure, self._stack, self.table.trial
        share = self.steps = min(MAX_FILE_STEPS, self._reserve)
        self.unsure, self._stack, self.table.trial = 0, [], trial
        try:
            yield
        except (OutOfSteps, RecursionError):
            self.table.doubt(source.rpartition(":")[0], "its code is too long or too deeply nested to follow", source)
        finally:
            self._reserve -= share - self.steps
            self.steps, self.unsure, self._stack, self.table.trial = saved

    def load(self, file: str) -> Scope:
        if file not in self._scopes:
            scope = self._scopes[file] = Scope(file)
            with self.bounded(f"{file}:1"):
                self.run(self._script(scope) if scope.is_script else self.modules.tree(file).body, scope)
        return self._scopes[file]

    def _script(self, scope: Scope) -> list[ast.stmt]:
        file, exports = scope.file, {OPEN: UNKNOWN}
        folder = "/" + posixpath.dirname(file)
        scope.names |= {"exports": exports, "module": {"exports": exports, OPEN: UNKNOWN}, "__dirname": folder}
        scope.names |= {"__filename": f"/{file}", "import.meta": {"url": f"/{file}", "dirname": folder, OPEN: UNKNOWN}}
        text = self.sources.text(file)
        tree = lowering.parse(file, f"module.exports = {text}" if file.endswith(".json") else text)
        if tree.has_error:
            broken = next((each for each in tree.children if each.has_error), tree)
            self.sources.skip(file, "part of it does not parse", lowering.line(broken))
        return lowering.block(tree)

    def read_uncalled(self) -> None:
        """Reads the app factories and other set-up functions that only a server or a callback would call."""
        while self._waiting:
            trial = self._waiting.popleft()
            function = trial.function
            if trial.void:
                continue
            with self.bounded(function.source, trial):
                call = Call(self, [], {}, function.scope, function.code.lineno)
                owner = function.owner
                if owner and function is owner.get("__init__"):
                    self._construct(owner, call, blind=True)
                else:
                    receiver = owner and (owner.instance or self._construct(owner, call, blind=True))
                    self._enter(function, call, receiver, blind=True)

    def require(self, specifier: Value, name: str | None, scope: Scope) -> Value:
        if not isinstance(specifier, str):
            return UNKNOWN
        if file := self.modules.script(scope.file, specifier):
            found = self.member(self.load(file).names["module"], "exports", True)
        else:
            found = UNKNOWN if specifier.startswith((".", "/")) else Foreign(specifier.removeprefix("node:"))
        if name is None or (name == "default" and not (isinstance(found, dict) and name in found)):
            return found
        return self.member(found, name, True)

    def _module(self, name: str, level: int, scope: Scope) -> Value:
        path = self.modules.python(scope.file, name, level)
        return Module(path) if path is not None else UNKNOWN if level else Foreign(name)

    def names_of(self, module: Module) -> dict[str, Value]:
        file = self.modules.python_file(module.path)
        return self.load(file).names if file else {}

    def import_string(self, name: str, scope: Scope) -> Value:
        """The module, or the member of a module, that a dotted name means."""
        name, level = name.replace(":", ".").lstrip("."), len(name) - len(name.lstrip("."))
        found = self._module(name, level, scope)
        if isinstance(found, Module) or "." not in name:
            return found
        return self.member(self._module(name.rpartition(".")[0], level, scope), name.rpartition(".")[2])

    def import_names(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                name = alias.name if alias.asname else alias.name.partition(".")[0]
                scope.names[alias.asname or name] = Lazy(partial(self._module, name, 0, scope))
            elif alias.name != "*":
                scope.names[alias.asname or alias.name] = Lazy(partial(self._imported, node, alias.name, scope))
            elif isinstance(module := self._module(node.module or "", node.level, scope), Module):
                scope.names |= self.names_of(module)
            elif isinstance(module, Foreign):
                scope.names["*"] = module

    def _imported(self, node: ast.ImportFrom, name: str, scope: Scope) -> Value:
        module = self._module(node.module or "", node.level, scope)
        if isinstance(module, Module) and self.modules.python_file(module.path) == scope.file:
            return Module(posixpath.join(module.path, name))  # a package importing its own module
        return self.member(module, name)

    def lookup(self, name: str, scope: Scope) -> Value:
        if scope.is_script and name in library.COMPILER_HELPERS:  # whatever copy the compiler put in the file
            return library.COMPILER_HELPERS[name]
        if holder := scope.holder(name):
            value = holder.names[name]
            if isinstance(value, Lazy):
                holder.names[name] = UNKNOWN
                try:
                    found = force(value)
                finally:
                    holder.names[name] = value
                if found is not UNKNOWN:  # else its module may be only half read
                    holder.names[name] = found
                return found
            return value
        builtins = library.SCRIPT_NAMES if scope.is_script else library.PYTHON_NAMES
        if name not in builtins and (holder := scope.holder("*")):
            return self.member(holder.names["*"], name)
        return builtins.get(name, UNKNOWN)

    def member(self, owner: Value, name: Value, script: bool = False) -> Value:
        if isinstance(name, str):
            return force(member(self, owner, name, script))
        if isinstance(owner, Router):  # app[method](path, handler)
            return unknown_method
        return UNKNOWN

    def function(self, node: Code | ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef, scope: Scope) -> Function:
        if not isinstance(node, Code) and node not in self._codes:
            if scope.file not in self._lines:
                self._lines[scope.file] = self.sources.text(scope.file).split("\n")
            text = "\n".join(self._lines[scope.file][node.lineno - 1 : node.end_lineno])
            self._codes[node] = Code(node.lineno, text, partial(_parts, node))
        code = node if isinstance(node, Code) else self._codes[node]
        function = Function(code, scope.parent if scope.is_class and scope.parent else scope, getattr(node, "name", ""))
        if self._sets_up.search(code.text):
            self._waiting.append(Trial(function, self.table.trial))
        return function

    def define(self, node: Definition, scope: Scope) -> Value:
        defined: Class | Function
        if isinstance(node, ast.ClassDef):
            inner = Scope(scope.file, scope, is_class=True)
            bases = self.values(node.bases, scope)
            self.run(node.body, inner)
            defined = Class(node.name, bases, inner.names | {"__name__": node.name})
            for each in inner.names.values():
                if (
                    isinstance(each, Function)
                    and each.scope is scope
                    and each.code.lineno >= getattr(node, "lineno", 0)
                ):
                    each.owner = each.owner or defined
        else:
            defined = self.function(node, scope)
        for each in reversed(node.decorator_list):
            decorator = self.value(each, scope)
            if isinstance(defined, Function):
                defined.decorators.append(decorator)
            # The name keeps the function itself: what a decorator returns only wraps it.
            self.call(decorator, Call(self, [defined], {}, scope, each.lineno))
        return defined

    def invoke(self, node: ast.Call, scope: Scope) -> Value:
        owner = None
        if isinstance(node.func, ast.Attribute):
            owner = self.value(node.func.value, scope)
            callee = self.member(owner, node.func.attr, scope.is_script)
        else:
            callee = self.value(node.func, scope)
        call = Call(self, self.values(node.args, scope), {}, scope, node.lineno, node.args)
        for keyword in node.keywords:
            value = self.value(keyword.value, scope)
            spread: dict[Value, Value] = value if isinstance(value, dict) else {OPEN: UNKNOWN}
            call.kwargs |= {keyword.arg: value} if keyword.arg else spread
        if isinstance(callee, Function) and isinstance(owner, dict) and scope.is_script:
            callee = Method(callee, owner)
        if isinstance(owner, Unknown) and isinstance(node.func, ast.Attribute) and not self.native(callee):
            return self._stray(spelling(node.func.value), node.func.attr, call) or self.call(callee, call)
        return self.call(callee, call)

    def native(self, value: Value) -> Native | None:
        if not isinstance(value, Foreign):
            return None
        return self.natives.get(f"{value.name.partition('.')[0]}.{value.last}")

    def call(self, callee: Value, call: Call) -> Value:
        self.spend()
        if isinstance(callee, Function | Method):
            function, receiver = (callee, None) if isinstance(callee, Function) else (callee.function, callee.receiver)
            function.used = function.used or not (self.table.trial and self.table.trial.function is function)
            result = self._enter(function, call, receiver)
            if isinstance(result, Function) and result not in call.args and result.scope.parent:
                result.wraps = next((e for e in call.args if isinstance(e, Function | Method | Class)), result.wraps)
            return result
        if isinstance(callee, Class):
            return self._construct(callee, call)
        if isinstance(callee, Super):
            return self.call(self.member(callee, "__init__"), call)
        if native := self.native(callee) or (callee if callable(callee) else None):
            args = [_unwrap(each) for each in call.args]
            return native(replace(call, args=args, kwargs={k: _unwrap(v) for k, v in call.kwargs.items()}))
        if isinstance(callee, Made):  # a decorator that took arguments
            return Made(callee.maker, [*call.args, *callee.args], callee.kwargs)
        return Made(callee, call.args, call.kwargs) if isinstance(callee, Foreign) else UNKNOWN

    def _construct(self, of: Class, call: Call, blind: bool = False) -> Instance:
        instance = of.instance = Instance(of)
        for each in reversed(of.lineage()):
            if isinstance(fields := each.attributes.get("__fields__"), Function):
                self._enter(fields, call.with_args(), instance)
        initialiser = of.get("__init__")
        if isinstance(initialiser, Function):
            initialiser.used = initialiser.used or not blind
            self._enter(initialiser, call, instance, blind)
        else:
            self.initialise_base(instance, call)
            instance.attributes |= call.kwargs if instance.inner is None else {}
        return instance

    def initialise_base(self, instance: Instance, call: Call) -> None:
        if native := next(filter(None, map(self.native, instance.of.foreign_bases())), None):
            instance.inner = self.call(native, call)

    def _enter(self, function: Function, call: Call, receiver: Value = None, blind: bool = False) -> Value:
        code, given = function.code, [*call.args, *call.kwargs.values()]
        telling = any(not isinstance(each, Unknown) for each in [*given, receiver or UNKNOWN])
        if len(self._stack) >= MAX_CALL_DEPTH or self._stack.count(function) > telling:
            return UNKNOWN
        if code.idle_calls >= _IDLE_CALLS * (50 if telling else 1) and not any(isinstance(e, Router) for e in given):
            return UNKNOWN
        scope, args = Scope(function.scope.file, function.scope), list(call.args)
        if scope.is_script and not code.arrow:
            scope.names["this"] = UNKNOWN if receiver is None else receiver
        elif not scope.is_script and receiver is not None:
            args.insert(0, receiver)
        if function.owner and isinstance(receiver, Instance):
            scope.names["super" if scope.is_script else "super "] = Super(receiver, function.owner)
        parameters, body = code.parts
        self._bind(parameters, args, dict(call.kwargs), scope, blind)
        before = self.table.activity()
        self._stack.append(function)
        try:
            self.run(body, scope)
        finally:
            self._stack.pop()
        result = scope.returns[0] if scope.returns else None
        for each in scope.returns[1:]:
            result = either(result, each)
        idle = self.table.activity() == before and (result is None or isinstance(result, Unknown))
        code.idle_calls = code.idle_calls + 1 if idle else 0
        return result

    def _bind(
        self, parameters: list[Parameter], args: list[Value], kwargs: dict[str, Value], scope: Scope, blind: bool
    ) -> None:
        """With `blind`, the caller is unknown, so only a default that is a string is believed."""
        for each in parameters:
            value: Value
            if each.stars:
                value = UNKNOWN if blind else args[:] if each.stars == 1 else kwargs
                args = []
            elif args and not (args[0] is None and scope.is_script and each.default):
                value = args.pop(0)
            elif each.name in kwargs:
                value = kwargs.pop(each.name)
            else:
                args, value = args[1:], self.value(each.default, scope)
                if (blind and not isinstance(value, str)) or OPEN in list[Value](kwargs):
                    value = UNKNOWN
            self.assign(each.target, value, scope)


def _unwrap(value: Value) -> Value:
    return value.inner if isinstance(value, Instance) and value.inner else value


def _parts(node: ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef) -> tuple[list[Parameter], list[ast.stmt]]:
    spec = node.args
    ordered = spec.posonlyargs + spec.args
    defaults = [None] * (len(ordered) - len(spec.defaults)) + spec.defaults
    listed = [
        *((each, default, 0) for each, default in zip(ordered, defaults, strict=True)),
        (spec.vararg, None, 1),
        *((each, default, 0) for each, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True)),
        (spec.kwarg, None, 2),
    ]
    parameters = [Parameter(ast.Name(e.arg), default, stars, e.annotation) for e, default, stars in listed if e]
    return parameters, [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
