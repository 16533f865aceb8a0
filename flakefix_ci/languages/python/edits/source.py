"""Edits a Python file in its own style: its indentation, quotes, line ends and encoding."""

import contextlib
import functools
import itertools
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence

import libcst as cst
import libcst.matchers as m

from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.domain.text import one_line
from flakefix_ci.languages.python.edits import imports, long_lines

Definition = cst.FunctionDef | cst.ClassDef
Names = tuple[str, ...]
_COMMENT_WIDTH = 76
_OLD_PYTHON = re.compile(rb"""(requires-python|python_requires|\bpython)\s*=\s*["']?[>=^~ ]+3\.[0-8]\b""")
_IMPORTS_MOCK = re.compile(r"^(try:\s+)?(from unittest )?import mock\r?$", re.MULTILINE)
# Comments and docstrings are matched only to be passed over.
_STRING = re.compile(rb"""\#[^\n]*|"{3}.*?"{3}|'{3}.*?'{3}|(')[^'\n]*'|(")[^"\n]*\"""", re.DOTALL)


class Inapplicable(Exception):
    """The remedy cannot be written for this code."""


def code(node: cst.CSTNode) -> str:
    return cst.Module([]).code_for_node(node)


def comment(text: str) -> str:
    """Comment lines. The text may hold test names, which must not break out of them."""
    lines = textwrap.wrap(one_line(text, 400), _COMMENT_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines)


def comment_lines(text: str) -> list[cst.EmptyLine]:
    return [cst.EmptyLine(comment=cst.Comment(line)) for line in comment(text).splitlines()]


def is_docstring(statement: cst.CSTNode) -> bool:
    return m.matches(statement, m.SimpleStatementLine([m.Expr(m.SimpleString() | m.ConcatenatedString())]))


def names_in(*nodes: cst.CSTNode) -> set[str]:
    """The variables that the nodes mention, without attribute and keyword names."""
    found = set()
    for node in nodes:
        labels = {id(each.attr) for each in m.findall(node, m.Attribute()) if isinstance(each, cst.Attribute)}
        labels |= {id(each.keyword) for each in m.findall(node, m.Arg()) if isinstance(each, cst.Arg)}
        found |= {code(each) for each in m.findall(node, m.Name()) if id(each) not in labels}
    return found


def body_of(definition: Definition) -> list[cst.BaseStatement]:
    if isinstance(definition.body, cst.IndentedBlock):
        return list(definition.body.body)
    return [cst.SimpleStatementLine(cst.ensure_type(definition.body, cst.SimpleStatementSuite).body)]


@functools.lru_cache(maxsize=16)  # a remedy that searches writes many drafts of the same files
def _parse(content: bytes) -> cst.Module:
    try:
        return cst.parse_module(content)
    except (cst.ParserSyntaxError, SyntaxError, ValueError) as error:
        raise Inapplicable from error


class Source:
    def __init__(self, path: str, read: Callable[[str], bytes | None], *, supports_old_python: bool = False) -> None:
        self.path, self.read = path, read
        self._content = content = read(path)
        self.annotated = re.search(rb"\)\s*->[^\n]*:", content or b"") is not None
        self.supports_old_python = supports_old_python
        self.module = _parse(content or b"\n")
        quotes = [single or double for single, double in re.findall(_STRING, content or b"")]
        self._quote = "'" if quotes.count(b"'") > quotes.count(b'"') else '"'

    def edit(self) -> Edit:
        try:
            module = self.module
            old = (self._content or b"").decode(module.encoding)
            text = long_lines.broken(old, module.code, module.default_indent, module.default_newline)
            after = text.encode(module.encoding)
        except UnicodeEncodeError as error:
            raise Inapplicable from error
        return Edit(self.path, self._content, after if self._content else after.strip() + b"\n")

    def parse(self, text: str) -> list[cst.BaseStatement]:
        snippet = cst.parse_module(text)
        snippet = cst.ensure_type(
            m.replace(snippet, m.SimpleString(), lambda node, _: self._requoted(node)), cst.Module
        )
        bare = m.replace(snippet, m.EmptyLine(comment=None), cst.EmptyLine(indent=False))
        first, *rest = cst.ensure_type(bare, cst.Module).body
        return [first.with_changes(leading_lines=[*snippet.header, *first.leading_lines]), *rest]

    def _requoted(self, node: cst.CSTNode) -> cst.CSTNode:
        simple = re.fullmatch(r"""(['"])([^'"\\]*)\1""", code(node))
        return cst.SimpleString(f"{self._quote}{simple[2]}{self._quote}") if simple else node

    def definitions(self) -> list[Definition]:
        return [each for each in self.module.body if isinstance(each, Definition)]

    def find(self, names: Names) -> Definition | None:
        body: Sequence[cst.CSTNode] = self.module.body
        found = None
        for name in names:
            found = next(
                (each for each in reversed(body) if isinstance(each, Definition) and each.name.value == name), None
            )
            if found is None:
                return None
            body = found.body.body
        return found

    def get(self, names: Names) -> Definition:
        if (found := self.find(names)) is None:  # it is inherited, imported or generated
            raise Inapplicable
        return found

    def function(self, names: Names) -> cst.FunctionDef:
        if not isinstance(found := self.get(names), cst.FunctionDef):
            raise Inapplicable
        return found

    def replace(self, old: cst.CSTNode, new: cst.CSTNode) -> None:
        self.module = cst.ensure_type(self.module.deep_replace(old, new), cst.Module)

    def prepend(self, names: Names, statements: Sequence[cst.BaseStatement]) -> None:
        """Put statements at the start of a function: after its docstring, and any declaration that they need."""
        function = self.function(names)
        body, used = body_of(function), names_in(*statements)
        start = int(is_docstring(body[0]))
        for index, each in enumerate(itertools.takewhile(_is_declaration, body[start:]), start + 1):
            if names_in(each) & used:
                start = index
        first, *others = statements
        if not (rest := body[start:]):
            self.set_body(function, [*body, *statements])
            return
        # A single plain line needs no paragraph of its own.
        apart = bool(others) or _is_commented(first) or not isinstance(first, cst.SimpleStatementLine)
        first, rest[0] = _spaced(first, _blank_lines(rest[0])), _spaced(rest[0], int(apart))
        self.set_body(function, [*body[:start], first, *others, *rest])

    def add_member(self, names: Names, statement: cst.BaseStatement) -> None:
        """Put a method before a class's first one."""
        owner = self.get(names)
        body = body_of(owner)
        index = next((i for i, each in enumerate(body) if isinstance(each, cst.FunctionDef)), len(body))
        gap = 1 if index else _blank_lines(body[0])
        rest = [_spaced(body[index], 1), *body[index + 1 :]] if body[index:] else []
        self.set_body(owner, [*body[:index], _spaced(statement, gap), *rest])

    def set_body(self, definition: Definition, body: list[cst.BaseStatement]) -> None:
        block = definition.body if isinstance(definition.body, cst.IndentedBlock) else cst.IndentedBlock([])
        self.replace(definition, definition.with_changes(body=block.with_changes(body=body)))

    def add_definition(self, statement: cst.BaseStatement, before: str | None = None) -> None:
        """Put a definition before the named one; or else before the first test, or at the end."""
        body = list(self.module.body)
        places = [
            index
            for index, each in enumerate(body)
            if isinstance(each, Definition)
            and (
                each.name.value == before
                if before
                else "test" in each.name.value.lower() and "conftest" not in self.path
            )
        ]
        index = places[0] if places else len(body)
        rest = [_spaced(body[index], 2), *body[index + 1 :]] if body[index:] else []
        self.module = self.module.with_changes(
            body=[*body[:index], _spaced(statement, 2), *rest], has_trailing_newline=True
        )

    def after_imports(self, statements: Sequence[cst.BaseStatement]) -> None:
        body = list(self.module.body)
        index = max(imports.leading(self.module), default=-1) + 1
        first, *rest = statements
        self.module = self.module.with_changes(body=[*body[:index], _spaced(first, 1), *rest, *body[index:]])

    def decorate(self, names: Names, expression: str) -> None:
        definition = self.get(names)
        decorator = cst.ensure_type(self.parse(f"@{expression}\ndef _(): pass\n")[0], cst.FunctionDef).decorators[0]
        self.replace(definition, definition.with_changes(decorators=[decorator, *definition.decorators]))

    def explain(self, names: Names, why: str) -> None:
        """Put a comment above a definition and its decorators."""
        definition = self.get(names)
        self.replace(
            definition, definition.with_changes(leading_lines=[*definition.leading_lines, *comment_lines(why)])
        )

    def add_parameter(self, names: Names, text: str) -> None:
        """`text` may hold an annotation."""
        function, (name, _, kind) = self.function(names), text.partition(": ")
        parameters = list(function.params.params)
        if name in {each.name.value for each in parameters}:
            return
        if re.search(rf"(?<!def )\b{names[-1]}\(", self.module.code):  # another test calls it, and would not pass it
            raise Inapplicable
        new = cst.Param(cst.Name(name), cst.Annotation(cst.parse_expression(kind)) if kind else None)
        index = next((i for i, each in enumerate(parameters) if each.default), len(parameters))
        if index == len(parameters) and code(function.params).rstrip().endswith(","):  # one to a line
            new = new.with_changes(comma=parameters[-1].comma)
            separator = cst.Comma(whitespace_after=function.whitespace_before_params)
            parameters[-1] = parameters[-1].with_changes(comma=separator)
        parameters.insert(index, new)
        self.replace(function.params, function.params.with_changes(params=parameters))

    def unused_name(self, name: str) -> str:
        taken = set(re.findall(r"\w+", self.module.code))
        return next(each for each in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 3))) if each not in taken)

    def module_name(self, module: str, file: str = "") -> str:
        """How this file can spell a module, which is imported if it has to be. `file` marks a project's own."""
        if spelling := imports.spelling(self.module, self.path, module, file):
            return spelling
        if module == "unittest.mock" and _IMPORTS_MOCK.search(self.module.code):
            return "mock"
        top = module.partition(".")[0]
        clash = top in imports.bound_names(self.module) and not imports.spelling(self.module, self.path, top, "")
        alias = self.unused_name(f"{module.rpartition('.')[2]}_module") if clash else None
        if module == "unittest.mock" and "mock" not in imports.bound_names(self.module):
            self.add_import("from unittest import mock", own=False)
            return "mock"
        self.add_import(f"import {module}" + (f" as {alias}" if alias else ""), own=bool(file))
        return alias or module

    def member_name(self, module: str, name: str) -> str:
        """How this file can spell a member of a library's module, which is imported if it has to be."""
        if spelling := imports.spelling(self.module, self.path, module, "", name):
            return spelling
        if name in imports.bound_names(self.module) or imports.spelling(self.module, self.path, module, ""):
            return f"{self.module_name(module)}.{name}"
        self.import_name(module, name)
        return name

    def import_name(self, module: str, name: str) -> None:
        """On the line that imports from that library's module already, if it is a single one."""
        for line in (self.module.body[index] for index in imports.leading(self.module)):
            if found := re.fullmatch(rf"from {re.escape(module)} import ([\w, ]+)", code(line).strip()):
                names = found[1].split(", ")
                if name not in names:
                    new = cst.parse_statement(f"from {module} import {', '.join(sorted([*names, name]))}")
                    self.replace(line, line.with_changes(body=new.body))
                return
        if name not in imports.bound_names(self.module):
            self.add_import(f"from {module} import {name}", own=False)

    def drop_if_unused(self, line: str) -> None:
        """Drop an import of one name, if the patch has taken away its last use."""
        mention = re.compile(rf"\b{line.split()[-1]}\b".encode())
        if len(mention.findall(self.module.bytes)) != 1 or len(mention.findall(self._content or b"")) == 1:
            return
        body = [each for each in self.module.body if code(each).strip() != line]
        if body and body[0] is not self.module.body[0] and not _is_commented(body[0]):
            body[0] = body[0].with_changes(leading_lines=[])
        self.module = self.module.with_changes(body=body)

    def add_import(self, line: str, *, own: bool) -> None:
        self.module = imports.insert(self.module, cst.parse_statement(line), own=own)


def _is_declaration(statement: cst.BaseStatement) -> bool:
    return m.matches(statement, m.SimpleStatementLine([m.Global() | m.Import() | m.ImportFrom()]))


def _blank_lines(statement: cst.BaseStatement) -> int:
    return sum(line.comment is None for line in getattr(statement, "leading_lines", ()))


def _is_commented(statement: cst.BaseStatement) -> bool:
    return any(line.comment for line in getattr(statement, "leading_lines", ()))


def _spaced(statement: cst.BaseStatement, blank: int) -> cst.BaseStatement:
    missing = [cst.EmptyLine(indent=False)] * (blank - _blank_lines(statement))
    return statement.with_changes(leading_lines=[*missing, *getattr(statement, "leading_lines", ())])


class Draft:
    """The files that one patch edits."""

    def __init__(self, read: Callable[[str], bytes | None]) -> None:
        self._read = read
        self._sources: dict[str, Source] = {}

    def __getitem__(self, path: str) -> Source:
        if path not in self._sources:
            declared = b"".join(self._read(each) or b"" for each in ("pyproject.toml", "setup.cfg", "setup.py"))
            old = _OLD_PYTHON.search(declared) is not None
            self._sources[path] = Source(path, self._read, supports_old_python=old)
        return self._sources[path]

    def patch(self, author: str, title: str, reason: str, caution: str = "") -> Patch:
        edits = (source.edit() for source in self._sources.values())
        changed = tuple(edit for edit in edits if edit.before != edit.after and edit.after != b"\n")
        return Patch(changed, one_line(title, 72), reason, author, caution)


def attempt(write: Callable[[], Patch]) -> Iterator[Patch]:
    """The patch, or nothing if it cannot be written for this code."""
    patch = None
    with contextlib.suppress(Inapplicable, cst.ParserSyntaxError, cst.CSTValidationError):
        patch = write()
    return iter([patch] if patch else [])
