"""Hooks in Java and Kotlin. Each asks for a system property, which Hooks.java answers, so the build needs no class."""

import re
from collections.abc import Sequence
from typing import ClassVar

from tree_sitter import Node

from flakefix_ci.domain.factors import SEED
from flakefix_ci.domain.interruptions import ID, Insertion
from flakefix_ci.domain.text import words
from flakefix_ci.languages.common.hooks import TreeHooks, around
from flakefix_ci.syntax.parsing import descendants, text

_CALLED_BY_RUNNER = re.compile(r"@(\w+\.)*(\w*Test|Before\w*|After\w*)\b")
_DRAW = 'java.lang.Long.getLong("_ffx.draw", System.nanoTime())'
_RANDOM = r"\b(new )?(java\.util\.)?Random\(\)|\bMath\.random\(\)|\b(java\.util\.)?UUID\.randomUUID\(\)"


class JvmHooks(TreeHooks):
    abilities = TreeHooks.abilities | {SEED.name}
    grammars: ClassVar = {".java": "tree_sitter_java:language", ".kt": "tree_sitter_kotlin:language"}
    functions = words(
        "method_declaration constructor_declaration lambda_expression function_declaration lambda_literal"
        " anonymous_function"
    )
    blocks = words("block constructor_body switch_block_statement_group lambda_literal")
    skipped = words("explicit_constructor_invocation switch_label lambda_parameters label annotation")
    hook = f'System.getProperty("_ffx.{ID}"); '
    logpoint = 'System.getProperty("_ffx.{}=" + ({})); '
    clock = r"\.now\(|currentTimeMillis\(|nanoTime\(|\bDate\(\)"
    supplied: ClassVar = {SEED.name: _RANDOM}

    def is_opaque(self, node: Node) -> bool:
        return node.type == "call_expression" and text(node.named_children[0]) == "contract"

    def is_top(self, function: Node) -> bool:
        return any(each.type == "modifiers" and _CALLED_BY_RUNNER.search(text(each)) for each in function.children)

    def rewrites(self, path: str, source: bytes, plan: str) -> Sequence[Insertion]:
        found: list[Insertion] = []
        new = "new " if path.endswith(".java") else ""
        for node in descendants(self.root(path, source)) if self.mentions(source) else ():
            if not node.type.endswith(("_expression", "_invocation")) or node.end_byte - node.start_byte > 40:
                continue
            if not re.fullmatch(_RANDOM, code := text(node)):
                continue
            if "UUID" in code:
                found += around(node, 'java.util.UUID.fromString(System.getProperty("_ffx.uuid", ', ".toString()))")
            elif "Math" in code:
                found += around(node, f"{new}java.util.Random({_DRAW} + 0 * java.lang.Math.round(", ")).nextDouble()")
            else:
                found.append(Insertion(node.end_byte - 1, _DRAW))
        return found
