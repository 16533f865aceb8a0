"""Reads a module's imports, and adds one where its author would have."""

import ast
import itertools
import posixpath
import sys
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst
import libcst.matchers as m

_IMPORT = m.SimpleStatementLine([m.Import() | m.ImportFrom()])
_STANDARD, _THIRD_PARTY, _OWN = 1, 2, 3
_KNOWN_THIRD_PARTY = ("pytest", "numpy", "freezegun", "time_machine", "mock", "django")


class Binding(NamedTuple):
    name: str
    """What the file calls it."""
    target: str
    """Its dotted path. That of a relative import starts from the repository's root."""
    line: str
    """An import that binds only this name."""


def bindings(module: cst.Module, path: str) -> Iterator[Binding]:
    lines = [each for each in module.body if isinstance(each, cst.SimpleStatementLine) and m.matches(each, _IMPORT)]
    for node in ast.parse(cst.Module(lines).code).body:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield Binding(alias.asname or alias.name, alias.name, ast.unparse(ast.Import([alias])))
        elif isinstance(node, ast.ImportFrom):
            package = path.split("/")[: -node.level] if node.level else []
            for alias in node.names:
                target = ".".join(filter(None, (*package, node.module, alias.name)))
                line = ast.unparse(ast.ImportFrom(node.module, [alias], node.level))
                yield Binding(alias.asname or alias.name, target, line)


def spelling(module: cst.Module, path: str, dotted: str, file: str, member: str = "") -> str | None:
    """How the module at `path` can already spell the module `dotted` (whose source is `file`), or a member of it."""
    by_path = posixpath.splitext(file)[0].removesuffix("/__init__").replace("/", ".")
    targets = {".".join(filter(None, (each, member))) for each in (dotted, by_path) if each}
    found = list(bindings(module, path))
    if exact := next((each.name for each in found if each.target in targets), None):
        return exact
    # A package often offers a member of one of its modules under the same name.
    offered = {f"{dotted.rsplit('.', depth)[0]}.{member}" for depth in range(1, dotted.count(".") + 1) if member}
    if offer := next((each.name for each in found if each.target in offered), None):
        return offer
    # `import a.b` binds `a` too.
    whole = any(each.name == each.target and each.target.startswith(dotted + ".") for each in found)
    return dotted if whole and not member else None


def bound_names(module: cst.Module) -> set[str]:
    """The names that the module binds at its top level."""
    found = set()
    pending: list[ast.AST] = list(ast.parse(module.bytes).body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            found.add(node.name)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.add(node.id)
        else:
            pending += ast.iter_child_nodes(node)
    return found


def _rank(statement: cst.CSTNode, own: bool) -> tuple[int, bool, str]:
    node = ast.parse(cst.Module([]).code_for_node(statement)).body[0]
    name = node.names[0].name if isinstance(node, ast.Import) else "." * node.level + (node.module or "")  # type: ignore[attr-defined]
    top = name.partition(".")[0]
    if top in sys.stdlib_module_names and top != "test":
        section = 0 if top == "__future__" else _STANDARD
    else:
        section = _OWN if own and top not in _KNOWN_THIRD_PARTY else _THIRD_PARTY
    return section, isinstance(node, ast.ImportFrom), name.lower()


def leading(module: cst.Module) -> list[int]:
    """The positions of the imports that come before the first definition."""
    head = itertools.takewhile(lambda each: not isinstance(each, cst.FunctionDef | cst.ClassDef), module.body)
    return [index for index, each in enumerate(head) if m.matches(each, _IMPORT)]


def insert(module: cst.Module, statement: cst.BaseStatement, *, own: bool) -> cst.Module:
    """Standard library first, then third parties, then the project, which may need a path set up before it."""
    body = list(module.body)
    ranks = {index: _rank(body[index], own=True) for index in leading(module)}
    rank = _rank(statement, own)
    docstring = bool(body) and m.matches(body[0], m.SimpleStatementLine([m.Expr(m.SimpleString())]))
    earlier = [index for index, other in ranks.items() if other <= rank or rank[0] == _OWN]
    package = rank[2].partition(".")[0]
    later = [
        index
        for index, other in ranks.items()
        if other[0] == rank[0] and other > rank and (rank[0] != _OWN or other[2].partition(".")[0] == package)
    ]
    index = later[0] if later else earlier[-1] + 1 if earlier else min(ranks, default=int(docstring))

    blank = [cst.EmptyLine(indent=False)]
    gap = list(getattr(body[index], "leading_lines", ())) if body[index:] else []
    if index in ranks and ranks[index][0] == rank[0]:  # it takes the lead of its section, and the gap before that
        spacing = [line for line in gap if line.comment is None]
        statement = statement.with_changes(leading_lines=spacing)
        body[index] = body[index].with_changes(leading_lines=[line for line in gap if line.comment])
    elif gap or not {index - 1, index} <= ranks.keys():  # else the file does not set its sections apart
        if index and ranks.get(index - 1, (-1,))[0] != rank[0]:
            statement = statement.with_changes(leading_lines=blank)
        if body[index:]:
            wanted = 2 if isinstance(body[index], cst.FunctionDef | cst.ClassDef) else 1
            body[index] = body[index].with_changes(
                leading_lines=blank * (wanted - sum(not x.comment for x in gap)) + gap
            )
    return module.with_changes(body=[*body[:index], statement, *body[index:]])
