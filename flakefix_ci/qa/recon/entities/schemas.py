"""Prisma and Drizzle schemas."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from flakefix_ci.qa.recon.digest import Entity
from flakefix_ci.qa.recon.reading.lowering import children, line, parse
from flakefix_ci.qa.recon.sources import SCRIPTS, Sources
from flakefix_ci.syntax.parsing import text

_BLOCK = re.compile(r"\s*(?:model|view)\s+(\w+)\s*\{")
_FIELD = re.compile(r"\s*(\w+)\s+\w")
_TABLE = re.compile(r"""\s*@@map\(\s*(?:name:\s*)?"([^"]+)""")
_MAKERS = ("pgTable", "mysqlTable", "sqliteTable", "singlestoreTable")


def prisma(sources: Sources) -> Iterator[Entity]:
    for file in sources.of_the_app(".prisma"):
        name, table, source = "", None, ""
        fields: list[str] = []
        for number, row in enumerate(sources.text(file).split("\n"), 1):
            if opened := _BLOCK.match(row):
                name, table, fields, source = opened[1], None, [], f"{file}:{number}"
            elif field := _FIELD.match(row):
                fields.append(field[1])
            elif mapped := _TABLE.match(row):
                table = mapped[1]
            elif name and row.lstrip().startswith("}"):
                yield Entity(name, tuple(fields), source, "prisma", table)
                name = ""


def drizzle(sources: Sources) -> Iterator[Entity]:
    files = [file for file in sources.of_the_app(*SCRIPTS) if "drizzle-orm" in sources.text(file)]
    declared = {file: list(_declarations(parse(file, sources.text(file)))) for file in files}
    everything = [pair for pairs in declared.values() for pair in pairs]
    objects = {name: value for name, value in everything if value.type == "object"}
    made = {name for name, value in everything if _callee(value).endswith("TableCreator")}
    for file, pairs in declared.items():
        aliases = re.findall(rf"(?:{'|'.join(_MAKERS)})\s+as\s+(\w+)", sources.text(file))
        for name, value in pairs:
            while _callee(value).endswith(".enableRLS") and (inner := value.children[0].child_by_field_name("object")):
                value = inner
            maker, arguments = _callee(value).rpartition(".")[2], children(value.child_by_field_name("arguments"))
            if maker in (*_MAKERS, *aliases, *made, "table") and len(arguments) > 1:
                # A creator may add a prefix to the table's name.
                table = text(arguments[0])[1:-1] if arguments[0].type == "string" and maker not in made else None
                yield Entity(name, tuple(_columns(arguments[1], objects)), f"{file}:{line(value)}", "drizzle", table)


def _callee(node: Node) -> str:
    return text(node.child_by_field_name("function"))


def _declarations(root: Node) -> Iterator[tuple[str, Node]]:
    for statement in children(root):
        for each in children(statement.child_by_field_name("declaration") or statement):
            if each.type == "variable_declarator" and (value := each.child_by_field_name("value")):
                yield text(each.child_by_field_name("name")), value


def _columns(node: Node, objects: dict[str, Node], depth: int = 2) -> Iterator[str]:
    node = node.child_by_field_name("body") or objects.get(text(node), node)
    node = next(iter(children(node)), node) if node.type == "parenthesized_expression" else node
    for each in children(node) if node.type == "object" else ():
        if each.type != "spread_element":
            yield text(each.child_by_field_name("key") or each).strip("\"'")
        elif depth and children(each):
            yield from _columns(children(each)[0], objects, depth - 1)
