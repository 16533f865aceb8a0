"""Rewrites JavaScript and TypeScript as Python syntax trees, so that one reader serves both languages."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tree_sitter import Node

from flakefix_ci.languages.javascript import grammar
from flakefix_ci.qa.recon.reading.values import UNKNOWN, Code, Parameter
from flakefix_ci.syntax.parsing import text


@dataclass(eq=False)
class Store(ast.expr):
    """An assignment to a name that was declared further out, or to a member."""

    target: ast.expr
    value: ast.expr


@dataclass(eq=False)
class Pick(ast.expr):
    """An object pattern. The key of its rest element is None."""

    entries: list[tuple[ast.expr | None, Parameter]]


@dataclass(eq=False)
class Imported(ast.expr):
    specifier: str
    name: str | None


_FUNCTIONS = {"function_expression", "arrow_function", "generator_function", "method_definition"}
_HOISTED = {"function_declaration", "generator_function_declaration"}
_CLASSES = {"class_declaration", "abstract_class_declaration", "class"}
_FIRST = {"await_expression", "as_expression", "satisfies_expression", "non_null_expression", "yield_expression"}
_LAST = {"parenthesized_expression", "type_assertion", "computed_property_name"}
_NAMES = {"identifier", "this", "super", "shorthand_property_identifier", "shorthand_property_identifier_pattern"}
_LITERALS = {"true": True, "false": False, "null": None, "undefined": None}
_COMPARISONS = {"==": ast.Eq, "===": ast.Eq, "!=": ast.NotEq, "!==": ast.NotEq}


def parse(file: str, source: str) -> Node:
    return grammar.parse(file, source.encode())


def line(node: Node) -> int:
    return node.start_point[0] + 1


def children(node: Node | None) -> list[Node]:
    return [each for each in node.named_children if each.type != "comment"] if node else []


def _constant(value: Any) -> ast.expr:
    return ast.Constant(value)


def _member(owner: str, name: str) -> ast.expr:
    return ast.Attribute(ast.Name(owner), name)


def _declare(target: ast.expr, value: ast.expr) -> ast.stmt:
    return ast.Assign([target], value)


def block(node: Node | None) -> list[ast.stmt]:
    def order(each: Node) -> int:
        declared = each.child_by_field_name("declaration") if each.type == "export_statement" else each
        if declared is None and any(part.type == "export_clause" for part in each.children):
            return 2
        return 0 if each.type == "import_statement" or (declared and declared.type in _HOISTED) else 1

    if node is None:
        return []
    nodes = children(node) if node.type in ("program", "statement_block", "else_clause") else [node]
    return [lowered for each in sorted(nodes, key=order) for lowered in _statement(each)]


def _statement(node: Node) -> Iterator[ast.stmt]:
    kind, part = node.type, node.child_by_field_name
    if kind == "expression_statement":
        yield from (ast.Expr(expression(each)) for each in children(node))
    elif kind in ("lexical_declaration", "variable_declaration"):
        for each in children(node):
            yield from _variable(each.child_by_field_name("name"), each.child_by_field_name("value"))
    elif kind in _HOISTED:
        yield _declare(ast.Name(text(part("name"))), _function(node))
    elif kind in _CLASSES:
        yield _class(node)
    elif kind == "enum_declaration":
        members = [each for each in children(part("body")) if each.type == "enum_assignment"]
        keys: list[ast.expr | None] = [_key(each.child_by_field_name("name")) for each in members]
        values = [expression(each.child_by_field_name("value")) for each in members]
        yield _declare(ast.Name(text(part("name"))), ast.Dict(keys, values))
    elif kind == "return_statement":
        yield ast.Return(next(map(expression, children(node)), None))
    elif kind == "throw_statement":
        yield ast.Raise()
    elif kind in ("continue_statement", "break_statement"):
        yield ast.Continue()
    elif kind == "if_statement":
        yield ast.If(expression(part("condition")), block(part("consequence")), block(part("alternative")))
    elif kind == "for_in_statement":
        items = expression(part("right"))
        if text(part("operator")) == "in":
            items = ast.Call(_member("Object", "keys"), [items], [], lineno=line(node))
        yield ast.For(_pattern(part("left")).target, items, block(part("body")), [])
    elif kind in ("for_statement", "while_statement", "do_statement"):
        yield ast.While(_constant(UNKNOWN), block(part("body")), [])
    elif kind == "switch_statement":
        for case in children(part("body")):
            body = [lowered for each in case.children_by_field_name("body") for lowered in block(each)]
            yield ast.While(_constant(UNKNOWN), body, [])
    elif kind == "try_statement":
        yield from block(part("body"))
    elif kind == "statement_block":
        yield from block(node)
    elif kind == "import_statement":
        yield from _import(node)
    elif kind == "export_statement":
        yield from _export(node)


def _variable(name: Node | None, value: Node | None) -> Iterator[ast.stmt]:
    target, lowered = _pattern(name).target, expression(value)
    match lowered, target:
        case ast.Call(func=ast.Name(id="require"), args=[ast.Constant(value=str(specifier))]), ast.Name():
            yield _declare(target, Imported(specifier, None))
        case _:
            yield _declare(target, lowered)


def _import(node: Node) -> Iterator[ast.stmt]:
    specifier = text(node.child_by_field_name("source"))[1:-1]
    for clause in children(node):
        if clause.type == "import_require_clause":
            yield _declare(ast.Name(text(children(clause)[0])), Imported(text(children(clause)[-1])[1:-1], None))
        for each in children(clause) if clause.type == "import_clause" else []:
            if each.type == "identifier":
                yield _declare(ast.Name(text(each)), Imported(specifier, "default"))
            elif each.type == "namespace_import":
                yield _declare(ast.Name(text(children(each)[0])), Imported(specifier, None))
            else:
                yield from (_declare(ast.Name(new), Imported(specifier, old)) for old, new in renamings(each))


def renamings(clause: Node) -> Iterator[tuple[str, str]]:
    """The names of `{a, b as c}`, each before and after."""
    for each in children(clause):
        name = text(each.child_by_field_name("name"))
        yield name, text(each.child_by_field_name("alias")) or name


def _export(node: Node) -> Iterator[ast.stmt]:
    part, tokens = node.child_by_field_name, {each.type: each for each in node.children}
    specifier = text(part("source"))[1:-1]
    if declaration := part("declaration"):
        for each in _statement(declaration):
            yield each
            target = each.targets[0] if isinstance(each, ast.Assign) else ast.Name(getattr(each, "name", ""))
            for name in [entry.name for _, entry in target.entries] if isinstance(target, Pick) else [target]:
                name = name if isinstance(name, str) else getattr(name, "id", "")
                yield _declare(_member("exports", "default" if "default" in tokens else name), ast.Name(name))
    elif "default" in tokens:
        yield _declare(_member("exports", "default"), expression(part("value")))
    elif "=" in tokens:
        yield _declare(_member("module", "exports"), expression(children(node)[-1]))
    elif "export_clause" in tokens:
        for old, new in renamings(tokens["export_clause"]):
            yield _declare(_member("exports", new), Imported(specifier, old) if specifier else ast.Name(old))
    elif "namespace_export" in tokens:
        yield _declare(_member("exports", text(children(tokens["namespace_export"])[0])), Imported(specifier, None))
    elif specifier:
        arguments: list[ast.expr] = [Imported(specifier, None), ast.Name("exports")]
        yield ast.Expr(ast.Call(ast.Name("__exportStar"), arguments, [], lineno=line(node)))


def _class(node: Node) -> ast.stmt:
    bases, body, fields = [], [], []
    for heritage in (each for each in children(node) if each.type == "class_heritage"):
        for each in children(heritage):
            if each.type != "implements_clause":
                bases.append(expression(each.child_by_field_name("value") if each.type == "extends_clause" else each))
    for each in children(node.child_by_field_name("body")):
        name = text(each.child_by_field_name("name") or each.child_by_field_name("property"))
        if each.type == "method_definition":
            body.append(_declare(ast.Name("__init__" if name == "constructor" else name), _function(each)))
        elif value := each.child_by_field_name("value"):
            if any(token.type == "static" for token in each.children):
                body.append(_declare(ast.Name(name), expression(value)))
            else:
                fields.append(_declare(_member("this", name), expression(value)))
    body.append(_declare(ast.Name("__fields__"), Code(line(node), "", lambda: ([], fields))))
    name = text(node.child_by_field_name("name"))
    return ast.ClassDef(name=name, bases=bases, keywords=[], body=body, decorator_list=[])


def _function(node: Node) -> Code:
    def prepare() -> tuple[list[Parameter], list[ast.stmt]]:
        single, body = node.child_by_field_name("parameter"), node.child_by_field_name("body")
        nodes = [single] if single else children(node.child_by_field_name("parameters"))
        parameters = [_pattern(each) for each in nodes]
        # TypeScript's `constructor(private app)` also makes a field.
        fields = [
            _declare(_member("this", parameter.name), parameter.target)
            for each, parameter in zip(nodes, parameters, strict=True)
            if any(token.type in ("accessibility_modifier", "readonly") for token in each.children)
        ]
        is_block = body is not None and body.type == "statement_block"
        return parameters, fields + block(body) if is_block else [ast.Return(expression(body))]

    return Code(line(node), text(node), prepare, arrow=node.type == "arrow_function")


def _pattern(node: Node | None) -> Parameter:
    if node is None:
        return Parameter(ast.Name(""))
    kind, part = node.type, node.child_by_field_name
    if kind in ("required_parameter", "optional_parameter", "assignment_pattern", "object_assignment_pattern"):
        inner, default = _pattern(part("pattern") or part("left")), part("value") or part("right")
        return Parameter(inner.target, expression(default) if default else None, inner.stars)
    if kind == "rest_pattern":
        return Parameter(_pattern(next(iter(children(node)), None)).target, stars=1)
    if kind == "array_pattern":
        items = [_pattern(each) for each in children(node)]
        return Parameter(ast.Tuple([ast.Starred(each.target) if each.stars else each.target for each in items]))
    if kind == "object_pattern":
        entries: list[tuple[ast.expr | None, Parameter]] = []
        for each in children(node):
            if each.type == "pair_pattern":
                entries.append((_key(each.child_by_field_name("key")), _pattern(each.child_by_field_name("value"))))
            else:
                entry = _pattern(each)
                entries.append((None if entry.stars else _constant(entry.name), entry))
        return Parameter(Pick(entries))
    return Parameter(expression(node))


def _key(node: Node | None) -> ast.expr:
    return _constant(text(node)) if node and node.type == "property_identifier" else expression(node)


def _piece(node: Node) -> ast.expr:
    if node.type == "template_substitution":
        return expression(next(iter(children(node)), None))
    piece = text(node)
    if node.type != "escape_sequence":
        return _constant(piece)
    return _constant(UNKNOWN if piece[1:2].isalnum() else piece[1:])


def expression(node: Node | None) -> ast.expr:
    if node is None:
        return _constant(UNKNOWN)
    kind, part = node.type, node.child_by_field_name
    if kind in _NAMES:
        return ast.Name(text(node))
    if kind in _LITERALS:
        return _constant(_LITERALS[kind])
    if kind in _FUNCTIONS:
        return _function(node)
    if kind == "member_expression":
        return ast.Attribute(expression(part("object")), text(part("property")))
    if kind in ("call_expression", "new_expression"):
        callee, listed = part("function") or part("constructor"), part("arguments")
        if callee and callee.type == "unary_expression":  # the grammar's reading of `void f<T>()`
            callee = callee.child_by_field_name("argument")
        arguments = [expression(each) for each in children(listed)] if listed and listed.type == "arguments" else []
        return ast.Call(expression(callee), arguments, [], lineno=line(listed or node))
    if kind in ("string", "template_string"):
        pieces = [_piece(each) for each in children(node)]
        return pieces[0] if len(pieces) == 1 and isinstance(pieces[0], ast.Constant) else ast.JoinedStr(pieces)
    if kind in _FIRST or kind in _LAST:
        return expression(next(iter(children(node)[:: 1 if kind in _FIRST else -1]), None))
    if kind == "regex":
        return ast.Call(ast.Name("RegExp"), [_constant(text(node))], [], lineno=line(node))
    if kind == "number":
        with suppress(ValueError):
            return _constant(int(text(node)))
    if kind in ("import", "meta_property"):
        return ast.Name("require" if kind == "import" else text(node))
    if kind == "sequence_expression":
        return ast.Subscript(ast.List([expression(each) for each in children(node)]), _constant(-1))
    if kind == "array":
        return ast.List([expression(each) for each in children(node)])
    if kind == "spread_element":
        return ast.Starred(expression(next(iter(children(node)), None)))
    if kind == "object":
        entries = [_entry(each) for each in children(node)]
        return ast.Dict([key for key, _ in entries], [value for _, value in entries])
    if kind == "subscript_expression":
        return ast.Subscript(expression(part("object")), expression(part("index")))
    if kind == "assignment_expression":
        return Store(_pattern(part("left")).target, expression(part("right")))
    if kind == "ternary_expression":
        return ast.IfExp(*(expression(part(name)) for name in ("condition", "consequence", "alternative")))
    if kind == "unary_expression" and text(part("operator")) == "!":
        return ast.UnaryOp(ast.Not(), expression(part("argument")))
    if kind == "unary_expression" and text(part("operator")) == "void":
        return ast.Subscript(ast.List([expression(part("argument")), _constant(None)]), _constant(-1))
    if kind == "class":
        body = [_class(node), ast.Return(ast.Name(text(part("name"))))]
        return ast.Call(Code(line(node), "", lambda: ([], body), arrow=True), [], [], lineno=line(node))
    if kind == "update_expression":
        return Store(expression(part("argument")), _constant(UNKNOWN))
    if kind == "binary_expression":
        return _binary(text(part("operator")), expression(part("left")), expression(part("right")))
    if kind == "augmented_assignment_expression":
        target = expression(part("left"))
        return Store(target, _binary(text(part("operator"))[:-1], target, expression(part("right"))))
    return _constant(UNKNOWN)


def _entry(node: Node) -> tuple[ast.expr | None, ast.expr]:
    part = node.child_by_field_name
    if node.type == "pair":
        return _key(part("key")), expression(part("value"))
    if node.type == "spread_element":
        return None, expression(next(iter(children(node)), None))
    if node.type == "method_definition":
        code = _function(node)
        is_getter = any(token.type == "get" for token in node.children)
        return _key(part("name")), _constant(UNKNOWN) if is_getter else code
    return _constant(text(node)), expression(node)


class Coalesce(ast.boolop):
    """`??`."""


def _binary(operator: str, left: ast.expr, right: ast.expr) -> ast.expr:
    if operator == "+":
        return ast.BinOp(left, ast.Add(), right)
    if operator in ("&&", "||", "??"):
        return ast.BoolOp({"&&": ast.And, "||": ast.Or, "??": Coalesce}[operator](), [left, right])
    if operator in _COMPARISONS:
        return ast.Compare(left, [_COMPARISONS[operator]()], [right])
    return _constant(UNKNOWN)
