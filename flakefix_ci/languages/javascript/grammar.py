"""Which grammar a script has."""

from pathlib import PurePosixPath

from tree_sitter import Node

from flakefix_ci.syntax import parsing

GRAMMARS = {
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), "tree_sitter_javascript:language"),
    **dict.fromkeys((".ts", ".mts", ".cts"), "tree_sitter_typescript:language_typescript"),
    ".tsx": "tree_sitter_typescript:language_tsx",
}


def parse(path: str, source: bytes) -> Node:
    return parsing.parse(source, GRAMMARS.get(PurePosixPath(path).suffix, GRAMMARS[".js"]))
