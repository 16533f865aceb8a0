"""Hooks in JavaScript and TypeScript. They do nothing where the probe has not defined `_ffx`, as in a browser."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from flakefix_ci.domain.interruptions import ID, Insertion
from flakefix_ci.domain.text import words
from flakefix_ci.languages.common.hooks import Scope, Site, TreeHooks, around, field
from flakefix_ci.languages.javascript.grammar import GRAMMARS
from flakefix_ci.syntax.parsing import text

_CLOSURES = words("arrow_function function_expression")
_CALLED_BY_RUNNER = re.compile(r"(it|test|specify)\b(?!\.(describe|step))|(before|after)(Each|All)?$")
_HOISTED = re.compile(r"(jest|vi)\.(mock|doMock|unmock|hoisted|unstable_mockModule)$")
_LATER = re.compile(r"\b(setTimeout|setImmediate)$|\.then$")


class JavaScriptHooks(TreeHooks):
    abilities = frozenset({"pause", "lines"})
    grammars = GRAMMARS
    functions = _CLOSURES | words("function_declaration method_definition generator_function_declaration")
    blocks = words("statement_block switch_case switch_default")
    clock = r"Date\.now\(|new Date\(\)|performance\.now\(|\b(moment|dayjs|hrtime|\w+\.now)\(\)"

    def logging(self, hook: str, number: int, expression: str) -> str:
        return f"{hook}{hook.partition('?.')[0]}?.show({number}, () => {expression}); "

    def name_of(self, function: Node) -> str:
        if function.type not in _CLOSURES:
            return super().name_of(function)
        title = next(iter(function.parent.named_children), None) if function.parent else None
        callee = _callee(function).rpartition(".")[2]
        return (
            f"{callee}({text(title)})"
            if title and title.type == "string"
            else callee or text(field(function.parent, "name"))
        )

    def is_top(self, function: Node) -> bool:
        return bool(_CALLED_BY_RUNNER.match(_callee(function)))

    def is_opaque(self, node: Node) -> bool:
        return node.type == "call_expression" and bool(_HOISTED.match(_brief(field(node, "function"))))

    def sites(self, path: str, node: Node, parent: Node, scope: Scope) -> Iterator[Site]:
        typed = path.endswith(("ts", "tsx"))
        hooks, anything = ("(globalThis as any)._ffx", ": any") if typed else ("globalThis._ffx", "")
        if _is_statement(node, parent, scope):
            yield Site(node, (Insertion(node.start_byte, f"void {hooks}?.at({ID}); "),))
        elif node.type == "await_expression" and not text(operand := node.named_children[-1]).startswith("import"):
            watch = f"({hooks}?.watch ?? ((x{anything}) => x))"
            watch = f"({watch} as <T>(x: T, id: number) => T)" if typed else watch
            opening = f" ({hooks}?.due({ID}) && await {hooks}.pause({ID}), {watch}("
            yield Site(node, around(operand, opening, f", {ID}))"), yields=True)
        elif node.type in _CLOSURES and _is_called_later(node) and (body := field(node, "body")):
            inner = "async () => " if node.children[0].type == "async" else "() => "
            call = f"({hooks}?.late ?? ((_{anything}, f{anything}) => f()))({ID}, {inner}"
            block = body.type == "statement_block"
            yield Site(node, around(body, f"{{ return {call}" if block else call, ") }" if block else ")"), yields=True)


def _brief(node: Node | None) -> str:
    """The end of a callee, which may be a long chain."""
    return text(node)[-60:] if node and node.end_byte - node.start_byte < 200 else f".{text(field(node, 'property'))}"


def _callee(argument: Node) -> str:
    arguments = argument.parent
    return _brief(field(arguments.parent, "function")) if arguments and arguments.type == "arguments" else ""


def _is_statement(node: Node, parent: Node, scope: Scope) -> bool:
    if node.type == "expression_statement" and node.named_children[0].type == "string":  # a directive
        return False
    if parent.type == "program":  # where a child process starts its work
        return node.type == "expression_statement" and not _HOISTED.match(text(node)[:40].partition("(")[0])
    if not scope.function or parent.type not in JavaScriptHooks.blocks or scope.function.endswith(".constructor"):
        return False
    return node.type.endswith("_statement") or node.type in ("lexical_declaration", "variable_declaration")


def _is_called_later(closure: Node) -> bool:
    """By a timer, a promise, or a function that takes a callback in Node's style. Events must keep their order."""
    callee = _callee(closure)
    parameters = text(field(closure, "parameters") or field(closure, "parameter"))
    takes_error = re.match(r"\(?\s*_?err(or)?\b", parameters) and not re.search(r"\.(on|once|use|catch)$", callee)
    return bool(callee and (_LATER.search(callee) or takes_error))
