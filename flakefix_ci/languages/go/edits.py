"""Edits of Go tests."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from flakefix_ci.domain.interruptions import Statement
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.common.hooks import field
from flakefix_ci.languages.go.waits import Waits
from flakefix_ci.syntax.parsing import text

_SORTS = {"string": "Strings", "int": "Ints", "float64": "Float64s"}


class GoEditor(Waits):
    def formatters(self, path: str) -> Iterator[tuple[str, ...]]:
        yield "gofmt", "-w"

    def serialise(self, late: Statement) -> Iterator[Patch]:
        source = self.open(late.path)
        method = self.statement_at(source, late.line)
        while method and method.type != "method_declaration":
            method = method.parent
        receiver = re.fullmatch(r"\((\w+) \*(\w+)\)", text(field(method, "receiver")))
        if not (method and receiver) or "Lock()" in text(method):  # a second lock may deadlock with the first
            return
        struct = re.search(rb"type %b struct \{\r?\n" % receiver[2].encode(), source.content)
        if struct and not re.search(rb"\bmu\b", source.content):
            source.insert(struct.end(), f"\tmu sync.Mutex{source.newline}")
            source.add_before(
                self.statements(method)[0], [f"{receiver[1]}.mu.Lock()", f"defer {receiver[1]}.mu.Unlock()"]
            )
            yield self.patch(source, "serialise", f"Let one caller at a time into {self.syntax.name_of(method)}")

    def compare_unordered(self, why: str) -> Iterator[Patch]:
        title = f"Ignore the order of a result in {self.test_name}"
        for source, node in self.failing_statement():
            if found := re.match(r"(assert|require)\.Equal\(", text(node)):
                source.replace(node, text(node).replace(found[0], f"{found[1]}.ElementsMatch(", 1))
                yield self.patch(source, "ignore-order", title, why)
                return
            check = node.parent.parent.parent if node.parent and node.parent.parent else None
            compared = re.search(r"Equal\((\w+), (\w+|\[\].*\})\)", text(field(check, "condition")))
            slices = re.findall(r"\[\](string|int|float64)\{", text(self.function_around(node)))
            for count in (1, 2) if check and compared and slices else ():
                assert check and compared
                source = self.open(source.path)
                names = [x for x in compared.groups() if x.isidentifier() and f"{x} :=" not in text(check)]
                source.add_before(
                    check, [f"// {why}", *(f"sort.{_SORTS[slices[-1]]}({name})" for name in names[:count])]
                )
                yield self.patch(source, "ignore-order", title, why)

    def restore(self) -> Iterator[Patch]:
        """No probe names the state, so each write that outlives the polluter is tried; then all of them."""
        polluter = self.context.inventory.by_id[self.context.reproduction.culprits[0]]
        function = self.function_named(self.open(polluter.file), polluter.names[-1]) if polluter.names else None
        writes = [each for each in (self.statements(function) if function else ()) if _undone(each, function, "")]
        for chosen in [*([each] for each in writes[:8]), *([writes] if len(writes) > 1 else [])]:
            source = self.open(polluter.file)
            for number, write in enumerate(chosen, 1):
                source.replace_lines(write, _undone(write, function, str(number) if len(chosen) > 1 else ""))
            yield self.patch(source, "restore-state", f"Undo what {polluter.names[-1]} leaves behind")


def _undone(write: Node, function: Node | None, number: str) -> list[str]:
    """The statement with its clean-up, if it changes what outlives the test."""
    code = text(write)
    test = re.search(r"(\w+) \*testing\.T", text(field(function, "parameters")))
    if not test or "\n" in code:
        return []
    if found := re.fullmatch(r"(?:_ = )?os\.Setenv(\(.*\))", code):
        return [f"{test[1]}.Setenv{found[1]}"]
    found = re.fullmatch(r"((\w+)[\w.]*)(?:\[(.+?)\])? (?:[-+]?= .*)|((\w+)[\w.]*)(?:\+\+|--)", code)
    if not found or re.search(
        rf"\b(var {found[2] or found[5]}\b|{found[2] or found[5]}(, \w+)* :=)|^_$", text(function)
    ):
        return []
    place, saved = found[1] or found[4], f"original{number}"
    if key := found[3]:
        put_back = [
            f"\tif had{number} {{",
            f"\t\t{place}[{key}] = {saved}",
            "\t} else {",
            f"\t\tdelete({place}, {key})",
            "\t}",
        ]
        return [f"{saved}, had{number} := {place}[{key}]", f"{test[1]}.Cleanup(func() {{", *put_back, "})", code]
    return [f"{saved} := {place}", f"{test[1]}.Cleanup(func() {{ {place} = {saved} }})", code]
