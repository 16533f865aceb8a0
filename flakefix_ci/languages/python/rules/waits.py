"""Patches that only wait longer."""

import ast
import math
import re
from collections.abc import Iterator, Sequence

from flakefix_ci.domain.rules import DURATION, Finding
from flakefix_ci.domain.text import words
from flakefix_ci.languages.python.rules.sameness import is_clock_read
from flakefix_ci.languages.python.rules.source import Function, Module, Reference, last, show, spelling

_SLEEPS = words("sleep wait_for_timeout")
_BOUNDED = words("join wait result acquire settimeout setdefaulttimeout timeout implicitly_wait wait_for communicate")
_READERS = words("len bool str repr id type isinstance abs")
_INERT_CALLS = re.compile(r"print|(logging|logger|log)\.(debug|info|warning)|gc\.collect")


def compare(files: Sequence[tuple[Module, Module]]) -> Iterator[Finding]:
    """Object if something waits longer, and the files are the same once their waits are taken out."""
    longer = [(new, node) for old, new in files for node in _longer(old, new)]
    if longer and all(_without_waits(old) == _without_waits(new) for old, new in files):
        for module, node in longer:
            yield module.finding("waits", node, f"{show(node)} only waits longer; wait for the event itself")


def _is_sleep(module: Module, node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Attribute(value=owner, attr="wait")):
            # Nothing can set an event that nothing else refers to.
            uses = sum(isinstance(each, ast.Name) and each.id == spelling(owner) for each in module.nodes)
            return last(module.callee(owner)) == "Event" or (
                uses == 2 and last(module.callee(module.value(owner) or owner)) == "Event"
            )
        case ast.Call(args=[ast.List(elts=[]), ast.List(elts=[]), ast.List(elts=[]), _]):
            return True
        case ast.While(test=test, body=body):
            calls = [each for each in ast.walk(test) if isinstance(each, ast.Call)]
            idle = all(isinstance(each, ast.Pass) or _is_sleep(module, getattr(each, "value", each)) for each in body)
            plain = not isinstance(test, ast.BoolOp)
            return idle and plain and bool(calls) and all(is_clock_read(module, each) for each in calls)
    return last(module.callee(node)) in _SLEEPS


def _durations(module: Module) -> Iterator[tuple[ast.AST, ast.expr | None]]:
    """Each construct that waits or limits a wait, with the expression that says how long."""
    for node in module.nodes:
        if _is_sleep(module, node):
            yield node, next(reversed(getattr(node, "args", [])), None)
        elif isinstance(node, ast.Call) and last(module.callee(node)) in _BOUNDED and node.args:
            if number(module, node.args[-1]) is not None:
                yield node, node.args[-1]
        elif isinstance(node, ast.keyword) and DURATION.search(node.arg or ""):
            yield node, node.value
        elif isinstance(node, ast.Assign) and DURATION.search(spelling(node.targets[0])):
            if number(module, node.value) is not None:
                yield node, node.value
        elif isinstance(node, ast.arguments):
            for parameter, default in zip(reversed(node.args), reversed(node.defaults), strict=False):
                if DURATION.search(parameter.arg):
                    yield default, default
        elif isinstance(node, ast.For) and _counts_sleeps(module, node):
            yield node, node.iter


def _counts_sleeps(module: Module, loop: ast.For) -> bool:
    return module.callee(loop.iter) == "range" and any(_is_sleep(module, each) for each in ast.walk(loop))


def number(module: Module, node: ast.AST | None, hops: int = 5) -> float | None:
    """The value of a duration or a count, where the file spells it out."""
    match node:
        case ast.Constant(value=int(value) | float(value)):
            return min(value, 1e18)
        case ast.Constant(value=None):
            return math.inf
        case ast.Call(func=ast.Name(id="range"), args=[*_, stop]):
            return number(module, stop, hops)
        case ast.BinOp(left=left, op=ast.Add() | ast.Mult() as operator, right=right):
            first = 0.0 if is_clock_read(module, left) else number(module, left, hops)
            second = number(module, right, hops)
            if first is not None and second is not None:
                return first + second if isinstance(operator, ast.Add) else first * second
        case ast.Name() | ast.Attribute() if hops:
            return number(module, module.value(node), hops - 1)
    return None


def _longer(old: Module, new: Module) -> Iterator[ast.AST]:
    before = [(old.scope(node), ast.unparse(node), number(old, length)) for node, length in _durations(old)]
    changed = []
    for node, length in _durations(new):
        key = (new.scope(node), ast.unparse(node), number(new, length))
        if key in before:
            before.remove(key)
        else:
            changed.append((node, key))
    for node, (scope, _, seconds) in changed:
        shortened = [each for each in before if each[0] == scope and seconds is not None and seconds < (each[2] or 0)]
        if shortened:
            before.remove(shortened[0])
        else:
            yield node


def _without_waits(module: Module) -> str:
    """A file's code without its waits, their lengths, and whatever has no effect once those are gone.

    Variables are numbered, so that renaming one is no change either.
    """
    copy = Module(module.path, module.data)
    lengths = {length for _, length in _durations(copy) if length}
    sleeps = {node for node in copy.nodes if _is_sleep(copy, node)}
    tree, text = copy.tree, ""
    idle: set[str] = set()
    while text != (text := ast.dump(tree)):
        _Pruner(copy, sleeps, lengths, idle).visit(tree)
    stored = {each.id for each in ast.walk(tree) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    numbers: dict[str, int] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in stored:
            node.id = str(numbers.setdefault(node.id, len(numbers)))
    return ast.dump(tree)


class _Pruner(ast.NodeTransformer):
    def __init__(self, module: Module, sleeps: set[ast.AST], lengths: set[ast.expr], idle: set[str]) -> None:
        self.module, self.sleeps, self.lengths, self.idle = module, sleeps, lengths, idle
        self.read = {
            each.id for each in ast.walk(module.tree) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)
        }

    def visit(self, node: ast.AST) -> ast.AST | None:
        if node in self.sleeps and isinstance(node, ast.stmt):
            return None
        if node in self.lengths:
            return ast.Constant(0)
        if isinstance(node, ast.keyword) and DURATION.search(node.arg or ""):
            return None
        if isinstance(node, ast.Call) and last(self.module.callee(node)) in _BOUNDED and node.args:
            node.args = [each for each in node.args if each not in self.lengths]
        self.generic_visit(node)
        if isinstance(node, ast.Assert):
            node.msg = None
        if isinstance(node, Function | ast.ClassDef):
            node.decorator_list = [each for each in node.decorator_list if not self._only_limits(each)]
        return None if self._is_inert(node) else node

    def _only_limits(self, decorator: ast.expr) -> bool:
        bare = isinstance(decorator, ast.Call) and not decorator.args and not decorator.keywords
        return bare and last(self.module.callee(decorator)) in ("timeout", "settings")

    def _only_reads(self, value: ast.expr) -> bool:
        effects = (each for each in ast.walk(value) if isinstance(each, ast.Call | ast.Await | ast.Yield))
        return all(self.module.callee(each) in _READERS for each in effects)

    def _is_inert(self, node: ast.AST) -> bool:
        match node:
            case ast.Pass() | ast.Import() | ast.ImportFrom() | ast.Expr(value=ast.Constant() | ast.Yield(value=None)):
                return True
            case ast.Assert(test=value) | ast.Expr(value=value) if self._only_reads(value):
                return True
            case ast.Expr(value=ast.Await(value=call)) | ast.Expr(value=call):
                name = self.module.callee(call)
                limits = last(name) in ("settimeout", "setdefaulttimeout", "implicitly_wait")
                return call in self.sleeps or last(name) in self.idle or limits or bool(_INERT_CALLS.fullmatch(name))
            case ast.Assign(targets=[target], value=value) if isinstance(target, Reference):
                unread = isinstance(target, ast.Name) and target.id not in self.read
                calls = [each for each in ast.walk(value) if isinstance(each, ast.Call)]
                pure = all(is_clock_read(self.module, x) or last(self.module.callee(x)) == "Event" for x in calls)
                return pure and (unread or bool(DURATION.search(spelling(target))))
            case ast.For(body=[], orelse=[]) | ast.If(body=[], orelse=[]):
                return True
            case ast.FunctionDef(body=[]) | ast.AsyncFunctionDef(body=[]):
                self.idle.add(node.name)
                return True
        return False
