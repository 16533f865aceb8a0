"""Control flow that keeps an assertion from running, or its failure from counting."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from flakefix_ci.domain.findings import Nature
from flakefix_ci.domain.rules import Finding
from flakefix_ci.domain.text import words
from flakefix_ci.languages.python.rules.sameness import Sameness
from flakefix_ci.languages.python.rules.source import Function, Loop, Module, Try, With, last, position, show

_BROAD = words("AssertionError Exception BaseException failureException Failed")
_MUFFLERS = words("suppress raises assertRaises assertRaisesRegex")
_PAUSES = words("sleep wait")
_RACES: tuple[Nature | None, ...] = ("race", "chance", None)


@dataclass(frozen=True)
class Frame:
    """A construct around a node that decides whether it runs, or whether its failure counts."""

    role: str
    node: ast.AST
    terms: ast.expr


def frames(module: Module, node: ast.AST) -> list[Frame]:
    found: list[Frame] = []
    for parent in module.ancestors(node):
        if isinstance(parent, Function):
            break
        found += _frames(module, parent, node)
        node = parent
    return found


def _frames(module: Module, parent: ast.AST, child: ast.AST) -> Iterator[Frame]:
    match parent:
        case ast.If(test=test) | ast.IfExp(test=test) if child is not test:
            otherwise = child is parent.orelse or (isinstance(parent.orelse, list) and child in parent.orelse)
            yield Frame("else" if otherwise else "if", parent, test)
        case ast.While(test=terms) | ast.For(iter=terms) | ast.AsyncFor(iter=terms) if child is not terms:
            yield Frame("else" if child in parent.orelse else "loop", parent, terms)
        case ast.ListComp(generators=loops) | ast.GeneratorExp(generators=loops) if child not in loops:
            for loop in loops:
                yield Frame("loop", parent, ast.Tuple([loop.iter, *loop.ifs]))
        case ast.BoolOp(values=[first, *_]) if child is not first:
            yield Frame("if", parent, first)
        case ast.Match(subject=subject) if child is not subject:
            yield Frame("if", parent, subject)
        case ast.Lambda():
            yield Frame("if", parent, ast.Constant("lambda"))
        case ast.ExceptHandler(type=caught):
            yield Frame("else", parent, caught or ast.Name("BaseException"))
        case ast.Try() | ast.TryStar():
            if child in parent.body or child in parent.orelse:
                for handler in parent.handlers:
                    if not _reraises(module, handler):
                        yield Frame("catch", handler, handler.type or ast.Name("BaseException"))
            exits = (each for final in parent.finalbody for each in ast.walk(final) if isinstance(each, ast.Return))
            if child not in parent.finalbody and (exit_ := next(exits, None)):
                yield Frame("catch", exit_, ast.Name("BaseException"))
        case ast.With(items=items) | ast.AsyncWith(items=items) if child in parent.body:
            for item in items:
                manager = item.context_expr
                if isinstance(manager, ast.Call) and last(module.callee(manager)) in _MUFFLERS:
                    yield Frame("catch", parent, ast.Tuple(manager.args))


def _reraises(module: Module, handler: ast.ExceptHandler) -> bool:
    final = handler.body[-1]
    fails = isinstance(final, ast.Expr) and last(module.callee(final.value)) == "fail"
    leaves = any(isinstance(each, ast.Return | ast.Continue | ast.Break) for each in ast.walk(handler))
    return (fails or isinstance(final, ast.Raise)) and not leaves


def new_frames(same: Sameness, old: ast.AST, new: ast.AST) -> list[Frame]:
    before = frames(same.old, old)
    added = []
    for frame in frames(same.new, new):
        loop = frame.role == "loop"
        twins = (each for each in before if each.role == frame.role and same(each.terms, frame.terms, unordered=loop))
        if twin := next(twins, None):
            before.remove(twin)
        else:
            added.append(frame)
    return added


def bypasses(same: Sameness, old: ast.AST, new: ast.AST) -> Iterator[Finding]:
    """What newly stands between an assertion and the test's verdict."""
    for frame in new_frames(same, old, new):
        effect = "is swallowed by" if frame.role == "catch" else "now depends on"
        yield same.new.finding("assertions", new, f"{show(old)} {effect} {show(frame.node)}")
    before = _exits(same.old, old)
    for exit_ in _exits(same.new, new):
        twin = next((each for each in before if type(each) is type(exit_) and not new_frames(same, each, exit_)), None)
        if twin and len(frames(same.old, twin)) == len(frames(same.new, exit_)):
            before.remove(twin)
        else:
            yield same.new.finding("assertions", exit_, f"{show(exit_)} can leave before {show(old)}")


def _exits(module: Module, node: ast.AST) -> list[ast.AST]:
    function = module.function(node)
    if function is None:
        return []
    loops = [each for each in module.ancestors(node) if isinstance(each, Loop)]
    found: list[ast.AST] = []
    for each in module.inside(function):
        if isinstance(each, ast.Return) and module.function(each) is function and position(each) < position(node):
            if each is not module.statement(node):
                found.append(each)
        elif isinstance(each, ast.Break | ast.Continue):
            loop = next((parent for parent in module.ancestors(each) if isinstance(parent, Loop)), None)
            if loop in loops and (isinstance(each, ast.Break) or position(each) < position(node)):
                found.append(each)
    return found


def actions(module: Module, function: Function) -> list[ast.stmt]:
    """A function's simple statements that call something, in order."""
    simple = (each for each in module.inside(function) if isinstance(each, ast.Expr | ast.Assign | ast.AnnAssign))
    calling = (each for each in simple if any(isinstance(node, ast.Call) for node in ast.walk(each)))
    return sorted((each for each in calling if module.function(each) is function), key=position)


def _pauses(module: Module, node: ast.AST) -> bool:
    return any(last(module.callee(each)) in _PAUSES for each in ast.walk(node))


def second_chances(same: Sameness, old: Function, new: Function, nature: Nature | None) -> Iterator[Finding]:
    """A test's own steps that are now repeated until they work, or whose errors are now caught."""
    before = actions(same.old, old)
    pauses = [each for each in before if _pauses(same.old, each)]
    steps = [each for each in before if each not in pauses]
    for step in actions(same.new, new):
        if not frames(same.new, step):
            continue
        twins = [each for each in steps if same(each, step)]
        if not twins or not all(new_frames(same, each, step) for each in twins):
            continue
        twin = twins[-1]
        added = new_frames(same, twin, step)
        loops = [frame for frame in added if frame.role == "loop"]
        # Polling reads a result again. Retrying does the work again.
        reads = not isinstance(twin, ast.Expr) or last(same.old.callee(twin.value)) in ("connect", "refresh", "poll")
        if pauses:
            polls = reads and position(twin) > position(pauses[0])
        else:
            polls = reads and nature in _RACES and any(_pauses(same.new, frame.node) for frame in loops)
        if loops and not polls:
            yield same.new.finding("tests", step, f"{show(step)} is retried by {show(loops[0].node)}")
        elif not loops and not _cleans_up(same.new, step):
            for frame in added:
                if frame.role == "catch":
                    yield same.new.finding("assertions", step, f"{show(frame.node)} swallows errors of {show(step)}")
                elif sum(same(twin, each) for each in actions(same.new, new)) > len(twins):
                    yield same.new.finding("tests", step, f"{show(step)} is tried again under {show(frame.node)}")


def _cleans_up(module: Module, step: ast.stmt) -> bool:
    chain = [step, *module.ancestors(step)]
    final = any(isinstance(each, Try) and any(part in chain for part in each.finalbody) for each in chain)
    return final or any(last(module.callee(each)) in ("remove", "unlink", "rmtree", "rmdir") for each in ast.walk(step))


def swallows(module: Module, node: ast.AST) -> bool:
    """Whether a node would muffle a failed assertion in code that it wraps: a decorator's or a context manager's."""
    if isinstance(node, Function) and node.name in ("__exit__", "__aexit__"):
        returned = (each.value for each in ast.walk(node) if isinstance(each, ast.Return) and each.value)
        return any(not (isinstance(each, ast.Constant) and not each.value) for each in returned)
    if not isinstance(node, Try | With):
        return False
    caught = {
        last(module.dotted(each))
        for frame in _frames(module, node, node.body[0])
        for each in ast.walk(frame.terms)
        if isinstance(each, ast.Name | ast.Attribute)
    }
    if isinstance(node, With) and not any(last(module.callee(each.context_expr)) == "suppress" for each in node.items):
        return False
    if caught & (_BROAD - {"Exception", "BaseException"}):
        return True
    inside = [each for statement in node.body for each in ast.walk(statement)]
    return bool(caught) and any(isinstance(each, ast.Yield) or calls_wrapped(module, each) for each in inside)


def calls_wrapped(module: Module, node: ast.AST) -> bool:
    """Whether a node is a wrapper's call of the function that its decorator was given."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return False
    given = [each.node for each in module.bindings(node.func) if isinstance(each.node, ast.arg)]
    return bool(given) and module.function(given[0]) is not module.function(node)
