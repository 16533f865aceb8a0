"""Changes a file line by line, in its own indentation and line ends."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from tree_sitter import Node

from flakefix_ci.domain.edits import Editor
from flakefix_ci.domain.interruptions import Statement
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.domain.text import one_line
from flakefix_ci.languages.common.hooks import TreeHooks
from flakefix_ci.syntax.parsing import descendants, text

DEADLINE = 10
"""Seconds. Generous, since a wait that is over ends at once."""
_WIDEST_CONDITION = 80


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
    sleep: ClassVar[str]
    """A regex for a statement that only lets time pass."""
    binding: ClassVar[str]
    """A regex for one that gives a variable a value, with those two as its groups."""
    polled: ClassVar[str] = ""
    """A regex for the head of a loop that waits, with what it waits to end as its group."""
    either: ClassVar[str] = " || "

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

    def function_named(self, source: Text, name: str) -> Node | None:
        functions = (each for each in descendants(source.root) if each.type in self.syntax.functions)
        return next((each for each in functions if self.syntax.name_of(each).strip("`") == name), None)

    def sleep_before(self, node: Node) -> tuple[Node | None, list[Node]]:
        """The nearest sleep in its block, and the statements between the two."""
        between: list[Node] = []
        while earlier := (between[0] if between else node).prev_named_sibling:
            if re.fullmatch(self.sleep, text(earlier), re.DOTALL):
                return earlier, between
            between.insert(0, earlier)
        return None, []

    def put_before(self, source: Text, node: Node, lines: Sequence[str], *, in_place_of: Node | None) -> None:
        if in_place_of:
            source.replace_lines(in_place_of, lines)
        else:
            source.add_before(node, lines)

    def waits(self, source: Text, check: Node, between: Sequence[Node]) -> Iterable[Sequence[str]]:
        """The ways to wait until the check holds, each as lines that go before `between`."""
        return ()

    def allow_waiting(self, source: Text, function: Node) -> None:
        """Whatever a function must declare before it may wait."""

    def inlined(self, code: str, between: Sequence[Node]) -> str:
        """A wait must read anew what the test reads once."""
        for statement in reversed(between):
            if found := re.fullmatch(self.binding, text(statement), re.DOTALL):
                code = re.sub(rf"(?<![\w.'\"]){found[1]}\b", lambda _, value=found[2]: operand(value), code)  # type: ignore[misc]
        return code

    def wait_until(self, check: Statement) -> Iterator[Patch]:
        if not (node := self.statement_at(original := self.open(check.path), check.line)):
            return
        sleep, between = self.sleep_before(node)
        if not sleep:  # what is read just before the check is a part of it
            while (earlier := (between[0] if between else node).prev_named_sibling) and self._feeds(earlier, node):
                between.insert(0, earlier)
        own, later = list(self.waits(original, node, between)), list(self._later_waits(original, node, between))
        earlier_ways = [way for each in between if not each.is_extra for way in self.waits(original, each, between)]
        every = [*earlier_ways, *own, *(way for ways in later for way in ways)]
        # Another check may need another result.
        for lines in (*self._joined(own, every), *own, *(later[-1] if later else ())):
            source = self.open(check.path)
            self.put_before(source, (*between, node)[0], lines, in_place_of=sleep)
            self.allow_waiting(source, self.function_around(node))
            yield self.patch(source, "wait-until", f"Wait for the result in {self.test_name}")

    def _later_waits(self, source: Text, check: Node, between: Sequence[Node]) -> Iterator[list[Sequence[str]]]:
        """The ways to wait for each of the checks that directly follow this one."""
        node = check
        while following := node.next_named_sibling:
            node = following
            if node.is_extra:
                continue
            if not (ways := list(self.waits(source, node, between))):
                return
            yield ways

    def _joined(self, own: Sequence[Sequence[str]], every: Sequence[Sequence[str]]) -> Iterator[list[str]]:
        """One loop for the check and for its neighbours that read alike, as the checks of two results do."""

        def loops(ways: Sequence[Sequence[str]]) -> list[re.Match[str]]:
            return [found for way in ways if self.polled and (found := re.search(self.polled, "\n".join(way)))]

        for loop in loops(own)[:1]:
            shape = re.sub(r"\w+", "", loop[1])
            alike = list(dict.fromkeys(each[1] for each in loops(every) if re.sub(r"\w+", "", each[1]) == shape))
            if len(alike) > 1 and len(joined := self.either.join(alike)) <= _WIDEST_CONDITION:
                yield loop.string.replace(loop[1], f"({joined})", 1).split("\n")

    def _feeds(self, statement: Node, check: Node) -> bool:
        found = re.fullmatch(self.binding, text(statement), re.DOTALL)
        is_reading = found is not None and re.search(r"\.\w+(\(\))?!?$", found[2]) is not None
        return bool(found and is_reading and re.search(rf"\b{found[1]}\b", text(check)))
