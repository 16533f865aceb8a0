"""Hooks in Go, which also move its clock and seed its generators. Each package gets a copy of hooks.go.txt."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from tree_sitter import Node

from flakefix_ci.domain.factors import CLOCK, SEED
from flakefix_ci.domain.interruptions import ID, Hook, Insertion
from flakefix_ci.domain.text import words
from flakefix_ci.languages.common.hooks import TreeHooks, around, field
from flakefix_ci.syntax.parsing import descendants, text

_SHIFTED = {"time.Now": "_ffxNow(", "time.Since": "_ffxMeasure(", "time.Until": "_ffxMeasure("}
_SEEDERS = ("rand.Seed", "rand.NewSource")
_PACKAGE = re.compile(rb"^package (\w+)", re.MULTILINE)


class GoHooks(TreeHooks):
    abilities = TreeHooks.abilities | {CLOCK.name, SEED.name}
    grammars: ClassVar = {".go": "tree_sitter_go:language"}
    functions = words("function_declaration method_declaration func_literal")
    blocks = words("statement_list")
    skipped = words("labeled_statement empty_statement type_declaration const_declaration fallthrough_statement")
    hook = f"_ffx({ID}); "
    logpoint = "_ffxShow({}, func() interface{{}} {{ return {} }}); "
    clock = r"\btime\.(Now|Since|Until)\b"
    supplied: ClassVar = {CLOCK.name: clock, SEED.name: r'"(math|crypto)/rand"'}

    def hooks(self, path: str, source: bytes) -> Sequence[Hook]:
        # A file that no build includes may belong to another package.
        return () if re.search(rb"^//\s*(go:|\+)build ignore", source, re.MULTILINE) else super().hooks(path, source)

    def is_top(self, function: Node) -> bool:
        call = function.parent.parent if function.parent else None
        return self.name_of(function).startswith("Test") or text(field(call, "function")) == "t.Run"

    def rewrites(self, path: str, source: bytes, plan: str) -> Sequence[Insertion]:
        found: list[Insertion] = []
        for node in descendants(self.root(path, source)) if self.mentions(source) else ():
            if node.type != "selector_expression":
                continue
            if opening := _SHIFTED.get(text(node)):
                found += around(node, opening, ")")
            elif text(node) in _SEEDERS and (given := field(node.parent, "arguments")) and "time." in text(given):
                found += around(given.named_children[0], "_ffxSeed(", ")")
        return found

    def helpers(self, sources: Mapping[str, bytes], plan: str) -> Mapping[str, bytes]:
        template = Path(__file__).with_name("hooks.go.txt").read_text().replace('"PLAN"', json.dumps(f"{plan}0"))
        found = {}
        for path, source in sources.items():
            if package := _PACKAGE.search(source):
                name = package[1].decode()
                file = "flakefix_hooks_test.go" if name.endswith("_test") else "flakefix_hooks.go"
                found[posixpath.join(posixpath.dirname(path), file)] = template.replace("PACKAGE", name).encode()
        return found
