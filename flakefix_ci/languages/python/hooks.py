"""Hooks in Python. Each file loads hook_runtime.py by its path, so they work in any child process too."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from tree_sitter import Node

from flakefix_ci.domain.interruptions import ID, Insertion
from flakefix_ci.domain.text import words
from flakefix_ci.languages.common.hooks import Scope, Site, TreeHooks, around, field
from flakefix_ci.syntax.parsing import text

_SIMPLE = words("expression_statement return_statement assert_statement raise_statement delete_statement")
_IMPORTS = words("import_statement import_from_statement")
_CALLED_BY_RUNNER = re.compile(r"test|(async)?(set_?up|tear_?down)", re.IGNORECASE)


class PythonHooks(TreeHooks):
    abilities = TreeHooks.abilities | {"meanwhile"}
    grammars: ClassVar = {".py": "tree_sitter_python:language"}
    functions = words("function_definition lambda")
    blocks = words("block")
    clock = r"\b(time(_ns)?|(utc)?now|today|monotonic|perf_counter)\("

    def is_top(self, function: Node) -> bool:
        siblings = function.parent.named_children if function.parent else []
        decorators = [text(each) for each in siblings[:8] if each.type == "decorator"]
        return bool(_CALLED_BY_RUNNER.match(self.name_of(function))) or any("fixture" in each for each in decorators)

    def sites(self, path: str, node: Node, parent: Node, scope: Scope) -> Iterator[Site]:
        if parent.type == "lambda" and node == field(parent, "body"):
            yield Site(node, around(node, f" _ffx({ID}) or (", ")"))
        if not (scope.function or _is_a_scripts_step(node)):
            return
        if node.type in _SIMPLE and not _is_docstring(node):
            yield Site(node, (Insertion(node.start_byte, f"_ffx({ID}); "),))
        elif subject := _subject(node):
            yield Site(node, around(subject, f" _ffx({ID}) or (", ")"))
        elif node.type == "await" and node.named_children:
            yield Site(node, around(node.named_children[0], f" _ffx.late({ID}, ", ")"), yields=True)

    def logging(self, hook: str, number: int, expression: str) -> str:
        before, end, _ = hook.rpartition("; " if hook.endswith("; ") else " or (")
        return f"{before} or _ffx.show({number}, lambda: {expression}){end}"

    def rewrites(self, path: str, source: bytes, plan: str) -> Sequence[Insertion]:
        runtime = f"__import__('pathlib').Path({f'{plan}.py'!a}).read_text()"
        load = f"_ffx = getattr(__import__('sys'), '_ffx', None) or exec({runtime}, {{'PLANS': {plan!a}}})"
        return [_early_place(self.root(path, source), source, f"{load} or __import__('sys')._ffx")]

    def helpers(self, sources: Mapping[str, bytes], plan: str) -> Mapping[str, bytes]:
        Path(f"{plan}.py").write_bytes(Path(__file__).with_name("hook_runtime.py").read_bytes())
        return {}


def _is_docstring(node: Node) -> bool:
    return node.type == "expression_statement" and node.named_children[0].type in ("string", "concatenated_string")


def _is_a_scripts_step(node: Node) -> bool:
    """Work at the top of a file or under its `if __name__`, which may be where a child process starts."""
    parent, is_call = node.parent, node.type == "expression_statement" and node.named_children[0].type == "call"
    if not (parent and (is_call or node.type in ("with_statement", "for_statement", "while_statement"))):
        return False
    guarded = parent.type == "block" and "__name__" in text(field(parent.parent, "condition"))
    return guarded or (parent.type == "module" and _follows_an_import(node))


def _follows_an_import(node: Node) -> bool:
    return node.parent is not None and any(
        each.type in _IMPORTS and each.start_byte < node.start_byte for each in node.parent.named_children[:20]
    )


def _subject(node: Node) -> Node | None:
    """What a compound statement evaluates first. No other statement can stand before it on its line."""
    if node.type in ("if_statement", "elif_clause", "while_statement"):
        return field(node, "condition")
    if node.type == "for_statement":
        return field(node, "right")
    if node.type != "with_statement":
        return None
    found = node.named_children[0]
    while found.type in ("with_clause", "with_item", "as_pattern", "parenthesized_expression", "tuple", "comment"):
        if not (inner := [each for each in found.named_children if not each.is_extra]):
            return None
        found = inner[0]
    return found


def _early_place(module: Node, source: bytes, statement: str) -> Insertion:
    """On a line that the file has already, after its docstring and future imports."""
    statements = [each for each in module.named_children if not each.is_extra]
    opening = 0
    while opening < len(statements) and (
        statements[opening].type == "future_import_statement" or (not opening and _is_docstring(statements[0]))
    ):
        opening += 1
    if opening:
        return Insertion(statements[opening - 1].end_byte, f"; {statement}")
    for each, following in zip(statements, [*statements[1:], None], strict=True):
        if each.type in _SIMPLE | _IMPORTS:
            return Insertion(each.start_byte, f"{statement}; ")
        gap = re.search(rb"\n(?=\r?\n)", source[each.end_byte : following.start_byte if following else None])
        if gap and following:
            return Insertion(each.end_byte + gap.end(), statement)
    return Insertion(len(source), f"\n{statement}\n")
