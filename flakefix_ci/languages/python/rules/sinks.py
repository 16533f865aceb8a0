"""Where each value goes."""

import ast
from collections.abc import Iterator

from flakefix_ci.domain.rules import ANYWHERE, NOWHERE, READERS, Flow, Sink
from flakefix_ci.languages.python.rules.assertions import TRANSPARENT, is_check
from flakefix_ci.languages.python.rules.source import Function, Module, Reference, Try, last, span, string

_CARRIERS = (
    ast.Attribute | ast.Subscript | ast.Await | ast.BinOp | ast.UnaryOp | ast.Compare | ast.Tuple | ast.List | ast.Set
) | (ast.Dict | ast.Starred | ast.JoinedStr | ast.FormattedValue | ast.keyword | ast.Slice)
_CHOICES = ast.BoolOp | ast.IfExp | ast.comprehension | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def flows(module: Module, lines: frozenset[int] | None) -> Iterator[Flow]:
    for node in module.nodes:
        if isinstance(node, ast.alias) and node.asname:
            yield Flow(node.name, Sink(node.asname))
        if not isinstance(node, Reference) or not isinstance(node.ctx, ast.Load):
            continue
        function = module.function(node)
        if function and lines is not None and lines.isdisjoint(span(function)):
            continue
        found = sink(module, node)
        yield Flow(last(ast.unparse(node)), found)
        if function and isinstance(node, ast.Name):
            yield Flow(_local(module, node), found)


def sink(module: Module, start: ast.AST) -> Sink:
    """Where the expression's value ends, or that of calling it."""
    node = start
    if not isinstance(node, ast.expr) or _is_guarded(module, node):
        return ANYWHERE
    while isinstance(parent := module.parents[node], ast.expr | ast.keyword | ast.comprehension):
        if isinstance(parent, ast.Lambda):
            return _replaced(module, parent)
        if isinstance(parent, ast.Call):
            if is_check(module, parent):
                return NOWHERE
            if not ((node is start and parent.func is node) or _only_reads(module, parent)):
                return ANYWHERE
        elif isinstance(parent, _CHOICES):
            whole = module.parents[parent] if isinstance(parent, ast.comprehension) else parent
            if _calls(module, whole) - _calls(module, node):  # the value decides whether they are made
                return ANYWHERE
        elif not isinstance(parent, _CARRIERS):
            return ANYWHERE
        node = parent
    return _end(module, node, parent)


def _end(module: Module, value: ast.AST, statement: ast.AST) -> Sink:
    function = module.function(value)
    match statement:
        case ast.Assert() | ast.Expr():
            return NOWHERE
        case ast.Return() if function:
            return Sink(function.name, must_be_named=True)
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target) | ast.AugAssign(target=target):
            if value is target:  # it is only written to
                return NOWHERE
            shared = function and any(isinstance(each, ast.Global) for each in module.inside(function))
            if isinstance(target, ast.Name) and not shared:
                return Sink(_local(module, target)) if function else Sink(target.id, must_be_named=True)
    return ANYWHERE


def _replaced(module: Module, function: ast.Lambda) -> Sink:
    """The function whose place a lambda takes."""
    match module.parents[function]:
        case ast.Assign(targets=[ast.Name(id=name) | ast.Attribute(attr=name)]):
            return Sink(name, must_be_named=True)
        case ast.Call(args=[*_, place, given]) as call if given is function and (text := string(place)):
            if last(module.callee(call)) in ("setattr", "patch", "object"):
                return Sink(last(text), must_be_named=True)
    return ANYWHERE


def _local(module: Module, name: ast.Name) -> str:
    outermost = [each for each in module.ancestors(name) if isinstance(each, Function)][-1]
    return f"{module.path}:{outermost.name}:{name.id}"


def _is_guarded(module: Module, node: ast.AST) -> bool:
    """A wrong value may raise an error, and a handler may then do anything."""
    return any(isinstance(each, Try) and each.handlers for each in module.ancestors(node))


def _only_reads(module: Module, call: ast.Call) -> bool:
    if isinstance(call.func, ast.Attribute) and call.func.attr in READERS:
        return True
    return module.callee(call) in TRANSPARENT or module.callee(call) == "pytest.approx"


def _calls(module: Module, node: ast.AST) -> set[ast.Call]:
    return {each for each in ast.walk(node) if isinstance(each, ast.Call) and not _only_reads(module, each)}
