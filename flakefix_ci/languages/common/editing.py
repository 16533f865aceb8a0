"""Changes a file line by line, in its own indentation and line ends."""

import re
from collections.abc import Iterable, Iterator
from typing import ClassVar

from tree_sitter import Node

from flakefix_ci.domain.edits import Editor
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.domain.text import one_line
from flakefix_ci.languages.common.hooks import TreeHooks
from flakefix_ci.syntax.parsing import descendants


class Text:
    """In lines that are given to it, a leading tab stands for one level of indentation."""

    def __init__(self, path: str, content: bytes, root: Node) -> None:
        self.path, self.content, self.root = path, content, root
        self.newline = "\r\n" if b"\r\n" in content else "\n"
        indent = re.search(rb"^\S.*(?:[{:|]|\bdo)[ \t]*(?:\r?\n)+([ \t]+)\S", content, re.MULTILINE)
        self.indent = indent[1].decode() if indent else "  "
        self.changes: list[tuple[int, int, str]] = []

    def _line_start(self, node: Node) -> int:
        return self.content.rfind(b"\n", 0, node.start_byte) + 1

    def _line_end(self, node: Node) -> int:
        return self.content.find(b"\n", max(node.start_byte, node.end_byte - 1)) + 1 or len(self.content)

    def margin(self, node: Node) -> str:
        line = self.content[self._line_start(node) : node.start_byte].decode(errors="replace")
        return line[: len(line) - len(line.lstrip())]

    def _laid_out(self, node: Node, lines: Iterable[str]) -> str:
        indented = (re.sub(r"^\t+", lambda tabs: self.indent * len(tabs[0]), line) for line in lines)
        return "".join((line and self.margin(node) + line) + self.newline for line in indented)

    def replace(self, node: Node, new: str) -> None:
        self.changes.append((node.start_byte, node.end_byte, new))

    def insert(self, offset: int, new: str) -> None:
        self.changes.append((offset, offset, new))

    def add_before(self, node: Node, lines: Iterable[str]) -> None:
        self.insert(self._line_start(node), self._laid_out(node, lines))

    def add_after(self, node: Node, lines: Iterable[str]) -> None:
        self.insert(self._line_end(node), self._laid_out(node, lines))

    def replace_lines(self, node: Node, lines: Iterable[str] = ()) -> None:
        """With none, it leaves no two blank lines in a row."""
        start, end, new = self._line_start(node), self._line_end(node), self._laid_out(node, lines)
        blank = self.newline.encode()
        if not new and self.content[:start].endswith(2 * blank) and self.content[end:].startswith(blank):
            end += len(blank)
        self.changes.append((start, end, new))

    def changed(self) -> bytes:
        content = self.content
        for start, end, new in reversed(sorted(self.changes, key=lambda change: change[:2])):  # noqa: C413 (ties)
            content = content[:start] + new.encode() + content[end:]
        return content

    def edits(self) -> tuple[Edit, ...]:
        return (Edit(self.path, self.content, self.changed()),) if self.changes else ()


def operand(code: str) -> str:
    """In brackets, unless it is a chain of names, calls and subscripts."""
    flat = code
    while flat != (flat := re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", flat)):
        pass
    return f"({code})" if " " in flat else code


class TreeEditor(Editor):
    syntax: ClassVar[TreeHooks]

    def open(self, path: str) -> Text:
        content = self.context.read(path) or b""
        return Text(path, content, self.syntax.root(path, content))

    def finished(self, source: Text) -> bytes:
        """The file's new content, with its imports brought up to date."""
        return source.changed()

    def patch(self, source: Text, author: str, title: str, reason: str = "") -> Patch:
        edit = Edit(source.path, source.content, self.finished(source))
        title = title if len(title) <= 72 else title.removesuffix(f" in {self.test_name}") + " in a flaky test"
        return Patch((edit,) if source.changes else (), one_line(title, 72), reason or self.cause, author)

    @property
    def cause(self) -> str:
        return self.context.reproduction.summary

    @property
    def error(self) -> str:
        """The type and message of the failure."""
        failure = self.context.reproduction.failure
        return f"{failure.signature.error if failure.signature else ''}: {failure.message}"

    @property
    def test_name(self) -> str:
        return self.context.target.names[-1] if self.context.target.names else "the test"

    def statements(self, node: Node) -> list[Node]:
        return [x for x in descendants(node) if x.parent and x.parent.type in self.syntax.blocks and not x.is_extra]

    def body_of(self, function: Node) -> list[Node]:
        """Its outermost statements."""
        inside = [each for each in self.statements(function) if each != function]
        return [each for each in inside if each.parent == inside[0].parent]

    def statement_at(self, source: Text, line: int) -> Node | None:
        """The innermost that holds the line and starts its own."""
        holding = [x for x in self.statements(source.root) if x.start_point.row < line <= x.end_point.row + 1]
        return next((x for x in reversed(holding) if len(source.margin(x)) == x.start_point.column), None)

    def failing_statement(self) -> Iterator[tuple[Text, Node]]:
        failure = self.context.reproduction.failure
        if failure.signature and failure.signature.file == self.context.target.file:
            source = self.open(failure.signature.file)
            if node := self.statement_at(source, failure.line):
                yield source, node

    def function_around(self, node: Node) -> Node:
        while node.parent and node.type not in self.syntax.functions:
            node = node.parent
        return node

    def code_before(self, source: Text, node: Node) -> str:
        """In its function."""
        return source.content[self.function_around(node).start_byte : node.start_byte].decode(errors="replace")

    def function_named(self, source: Text, name: str) -> Node | None:
        functions = (each for each in descendants(source.root) if each.type in self.syntax.functions)
        return next((each for each in functions if self.syntax.name_of(each).strip("`") == name), None)
