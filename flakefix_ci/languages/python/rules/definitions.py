"""The functions and data that a file defines, each value with a wrong one to put in its place."""

import ast
from collections.abc import Iterator
from itertools import islice

from flakefix_ci.domain.rules import Definition, Value, wrong_number, wrong_text
from flakefix_ci.domain.text import words
from flakefix_ci.languages.python.rules.mutation import replaced
from flakefix_ci.languages.python.rules.source import Function, Module, span

_CONSTRUCTORS = words("__init__ __post_init__")
_FILLED = {
    **dict.fromkeys(("[]", "list()"), "[None]"),
    **dict.fromkeys(("{}", "dict()"), "{None: None}"),
    "set()": "{None}",
}
_EMPTIED: dict[type[ast.AST], str] = {ast.List: "[]", ast.Dict: "{}", ast.Set: "set()"}
_MOST_VALUES = 200


def definitions(module: Module) -> Iterator[Definition]:
    for node in module.nodes:
        if isinstance(node, Function):
            first = min(each.lineno for each in (node, *node.decorator_list))
            returned = [each.value for each in ast.walk(node) if isinstance(each, ast.Return) and each.value]
            lines = range(first, span(node).stop)
            yield Definition(node.name, lines, _values(module, returned), scope=module.names(node))
            yield from _defaults(module, node.args)
        elif isinstance(node, ast.stmt):
            for target, given in _stored(module, node):
                if name := _name(target):
                    yield Definition(name, span(node), _values(module, given))


def _defaults(module: Module, signature: ast.arguments) -> Iterator[Definition]:
    positional = zip(reversed(signature.posonlyargs + signature.args), reversed(signature.defaults), strict=False)
    for parameter, default in (*positional, *zip(signature.kwonlyargs, signature.kw_defaults, strict=True)):
        if default:
            yield Definition(parameter.arg, span(default), _values(module, [default]))


def _stored(module: Module, statement: ast.stmt) -> Iterator[tuple[ast.expr, list[ast.expr]]]:
    """What a statement stores for longer than a call, and where."""
    function = module.function(statement)
    if function and function.name not in _CONSTRUCTORS:
        return
    match statement:
        case ast.Assign(targets=targets, value=value):
            yield from ((each, [value]) for each in targets if not (function and isinstance(each, ast.Name)))
        case ast.AnnAssign(target=target, value=ast.expr() as given):
            yield target, [given]
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner)) as call) if not function:
            yield owner, [*call.args, *(each.value for each in call.keywords)]


def _name(target: ast.expr) -> str:
    while isinstance(target, ast.Subscript):
        target = target.value
    return target.id if isinstance(target, ast.Name) else target.attr if isinstance(target, ast.Attribute) else ""


def _values(module: Module, expressions: list[ast.expr]) -> tuple[Value, ...]:
    found = (value for each in expressions for value in _within(module, each, ""))
    emptied = (
        Value("", "", "", replaced(module, each, _EMPTIED[type(each)], at_import=True), whole=True)
        for each in expressions
        if type(each) in _EMPTIED and ast.unparse(each) not in _FILLED
    )
    return (*islice(found, _MOST_VALUES), *emptied)


def _within(module: Module, node: ast.AST, key: str) -> Iterator[Value]:
    def value(literal: object, wrong: object, source: str) -> Value:
        assert isinstance(node, ast.expr)
        return Value(str(literal), str(wrong), key, replaced(module, node, source, at_import=True))

    match node:
        case ast.Constant(value=bool(flag)):
            yield value(flag, not flag, repr(not flag))
        case ast.Constant(value=int(number) | float(number)):
            yield value(number, wrong_number(number), repr(wrong_number(number)))
        case ast.Constant(value=str(text)):
            yield value(text, wrong_text(text), repr(wrong_text(text)))
        case ast.Constant(value=None):
            yield value(None, wrong_number(0), repr(wrong_number(0)))
        case ast.List(elts=[]) | ast.Dict(keys=[]) | ast.Call(args=[], keywords=[]) if ast.unparse(node) in _FILLED:
            yield Value("", "", key, replaced(module, node, _FILLED[ast.unparse(node)], at_import=True), whole=True)
        case ast.Dict(keys=keys, values=values):
            for name, each in zip(keys, values, strict=True):
                yield from _within(module, each, str(name.value) if isinstance(name, ast.Constant) else key)
        case ast.keyword(arg=name, value=given):
            yield from _within(module, given, name or key)
        case ast.JoinedStr() | ast.Lambda() | ast.Subscript():
            return
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _within(module, child, key)
