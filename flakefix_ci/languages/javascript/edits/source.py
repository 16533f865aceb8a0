"""A JavaScript or TypeScript file, and additions to it in its own style."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.common.editing import Text
from flakefix_ci.languages.javascript.grammar import parse
from flakefix_ci.syntax.parsing import descendants, text

_WHY = "// Without this, what one test leaves behind can make another fail."
_FRAMEWORKS = ("vitest", "@jest/globals", "node:test", "mocha")
_TEST_CALL = re.compile(r"(describe|context|suite|test|it)\b")
_WHOLE_OF_NODES = re.compile(rb"""(?:import (\w+) from |(\w+) = require\()["']node:test["']""")


def declarations(block: Node) -> Iterator[tuple[Node, Node, Node]]:
    """Each variable that the block declares with a value: its statement, its name or pattern, and the value."""
    for statement in block.named_children:
        statement = statement.child_by_field_name("declaration") or statement
        if statement.type in ("lexical_declaration", "variable_declaration"):
            for each in statement.named_children:
                if (name := each.child_by_field_name("name")) and (value := each.child_by_field_name("value")):
                    yield statement, name, value


@dataclass(frozen=True)
class Import:
    """`import { a } from 'module'`, or `const { a } = require('module')`."""

    module: str
    braces: Node

    @property
    def names(self) -> list[str]:
        return [text(each) for each in self.braces.named_children if each.type != "comment"]


class Source(Text):
    def __init__(self, path: str, content: bytes) -> None:
        super().__init__(path, content, parse(path, content))
        statements = [each for each in self.root.named_children if each.type == "expression_statement"]
        self.semicolons = not statements or text(statements[0]).endswith(";")

    @property
    def imports(self) -> list[Import]:
        found = [
            Import(text(statement.child_by_field_name("source"))[1:-1], each)
            for statement in self.root.named_children
            if statement.type == "import_statement" and not text(statement).startswith("import type ")
            for each in descendants(statement)
            if each.type == "named_imports"
        ]
        for _, name, value in declarations(self.root):
            if name.type == "object_pattern" and (match := re.fullmatch(r"require\(.(.+).\)", text(value))):
                found.append(Import(match[1], name))
        return found

    def blocks(self, groups: Sequence[str]) -> list[Node]:
        """The file, then the body of each nested `describe` with those titles, as far as they are plain text."""
        found = [self.root]
        for title in groups:
            for statement in _tests(found[-1]):
                arguments = statement.named_children[0].child_by_field_name("arguments")
                first, *rest = (arguments and arguments.named_children) or [statement]
                body = rest[-1].child_by_field_name("body") if rest else None
                if body and body.type == "statement_block" and text(first)[1:-1] == title:
                    found.append(body)
                    break
        return found

    def widest_block(self, context: Context, case: Case) -> Node:
        """The widest whose hooks reach only this file. In Mocha, one at the top would reach every file's tests."""
        return self.blocks(case.names[:-1][:1] if "mocha" in context.inventory.packages else ())[-1]

    def unused_name(self, wanted: str) -> str:
        while re.search(rf"\b{re.escape(wanted)}\b".encode(), self.content):
            wanted += "Value"
        return wanted

    def add_names(self, where: Import, names: Sequence[str]) -> None:
        members = [each for each in where.braces.named_children if each.type != "comment"]
        if not members:
            return
        one_line = where.braces.start_point.row == members[0].start_point.row
        comma = ", " if one_line else f",{self.newline}{self.indent}"
        in_order = where.names == sorted(where.names)
        for name in sorted(set(names) - set(where.names)):
            if later := next((each for each in members if in_order and text(each) > name), None):
                self.changes.append((later.start_byte, later.start_byte, name + comma))
            else:
                self.changes.append((members[-1].end_byte, members[-1].end_byte, comma + name))

    def add_hook(
        self,
        block: Node,
        hook: str,
        body: Sequence[str],
        *,
        saving: Sequence[str] = (),
        after: int = 0,
        why: bool = True,
    ) -> None:
        """Put it before the block's first test from the byte `after` on. Lines end in `;` wherever one may stand."""
        anchor = next((each for each in _tests(block) if each.start_byte >= after), None)
        if anchor is None:
            return
        while (above := anchor.prev_named_sibling) and _is_attached_comment(above, anchor):
            anchor = above
        before = self.content[: anchor.start_byte].rpartition(b"\n")[2].decode(errors="replace")
        margin = before if before.isspace() else ""
        whole = _WHOLE_OF_NODES.search(self.content)
        owner = f"{(whole[1] or whole[2]).decode()}." if whole else ""
        lines = [
            *saving,
            *([""] if saving else []),
            *([_WHY] if why else []),
            f"{owner}{hook}(() => {{",
            *(self.indent + line for line in body),
            "});",
            "",
        ]
        lines = [line if self.semicolons else line.removesuffix(";") for line in lines]
        addition = "".join((line and margin + line) + self.newline for line in lines).removeprefix(margin) + margin
        self.changes.append((anchor.start_byte, anchor.start_byte, addition))
        used = [hook, *(api for api in ("vi", "jest") if any(line.startswith(f"{api}.") for line in body))]
        frameworks = [each for each in self.imports if each.module in _FRAMEWORKS]
        for framework in () if owner else frameworks[:1]:
            self.add_names(framework, [name for name in used if all(name not in each.names for each in frameworks)])


def _tests(block: Node) -> list[Node]:
    return [
        each for each in block.named_children if each.type == "expression_statement" and _TEST_CALL.match(text(each))
    ]


def _is_attached_comment(node: Node, below: Node) -> bool:
    """A comment on the line above belongs to the test, unless it ends another line or is the file's docblock."""
    earlier = node.prev_named_sibling
    own_line = earlier.end_point.row < node.start_point.row if earlier else node.start_point.row > 0
    return node.type == "comment" and own_line and node.end_point.row + 1 == below.start_point.row
