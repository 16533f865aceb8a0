"""Hooks in Ruby. flakefix_hooks.rb defines what they call, in child processes too."""

import re
from collections.abc import Iterator
from typing import ClassVar

from tree_sitter import Node

from flakefix_ci.domain.interruptions import ID
from flakefix_ci.domain.text import words
from flakefix_ci.languages.common.hooks import Scope, Site, TreeHooks, field
from flakefix_ci.syntax.parsing import text

_CALLED_BY_RUNNER = re.compile(
    r"(it|specify|example|scenario|before|after|around|let|subject)\b|test_|setup$|teardown$"
)


class RubyHooks(TreeHooks):
    grammars: ClassVar = {".rb": "tree_sitter_ruby:language"}
    functions = words("method singleton_method block do_block")
    blocks = words("body_statement block_body then else do begin ensure program")
    skipped = words(
        "rescue else ensure heredoc_body method singleton_method class module empty_statement uninterpreted"
    )
    hook = f"$_ffx&.at({ID}); "
    logpoint = "$_ffx&.show({}) {{ {} }}; "
    clock = r"\b(Time|Date|DateTime)(\.zone)?\.(now|today|current)\b|\.(ago|from_now)\b|clock_gettime"

    def name_of(self, function: Node) -> str:
        if function.type.endswith("method"):
            return super().name_of(function)
        call = function.parent
        return f"{text(field(call, 'method'))} {text(field(call, 'arguments'))[:80]}".strip()

    def is_top(self, function: Node) -> bool:
        return bool(_CALLED_BY_RUNNER.match(self.name_of(function)))

    def sites(self, path: str, node: Node, parent: Node, scope: Scope) -> Iterator[Site]:
        # A call at the top of a file may be where a child process starts its work.
        starts = parent.type == "program" and node.type == "call"
        return super().sites(path, node, parent, Scope("main") if starts else scope)
