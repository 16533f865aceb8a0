"""Edits of Go tests."""

import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from flakefix_ci.domain.interruptions import Statement
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.common.editing import DEADLINE, Text, TreeEditor, operand
from flakefix_ci.languages.common.hooks import field
from flakefix_ci.languages.go.hooks import GoHooks
from flakefix_ci.syntax.parsing import text

_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_SORTS = {"string": "Strings", "int": "Ints", "float64": "Float64s"}
_MANAGED = ("os", "sort", "sync", "time")
"""The imports that an edit may need, or leave unused."""


class GoEditor(TreeEditor):
    syntax = GoHooks()
    sleep = r"time\.Sleep\(.*\)"
    binding = r"(\w+) := (.+)"
    polled = r"for (.+) && time\.Now"

    def finished(self, source: Text) -> bytes:
        content = source.changed()
        for name in _MANAGED:
            line = re.search(rb'(?m)^\t"%b"\r?\n' % name.encode(), content)
            before, now = (re.search(rb"(?<![\w.])%b\.[A-Z]" % name.encode(), x) for x in (source.content, content))
            if line and before and not now:
                content = content.replace(line[0], b"", 1)
            elif now and not before:
                content = _with_import(content, name, source.newline)
        return content

    def waits(self, source: Text, check: Node, between: Sequence[Node]) -> Iterator[Sequence[str]]:
        opening = [each for each in [field(check, "initializer")] if each]
        if (pending := _pending(check)) is None:
            return
        wrong, right = (self.inlined(each, [*between, *opening]) for each in pending)
        start, pause = f"deadline := time.Now().Add({DEADLINE} * time.Second)", "time.Sleep(10 * time.Millisecond)"
        lock = next((text(each) for each in between if re.fullmatch(r"[\w.]+\.R?Lock\(\)", text(each))), None)
        if lock is None and (testify := re.match(r"(assert|require)\.\w+\((\w+),", text(check))):
            holds = f"func() bool {{ return {right} }}"
            yield [f"{testify[1]}.Eventually({testify[2]}, {holds}, {DEADLINE}*time.Second, 10*time.Millisecond)"]
        if lock is None:
            condition = f"({wrong})" if "||" in wrong else wrong
            yield [start, f"for {condition} && time.Now().Before(deadline) {{", f"\t{pause}", "}"]
        else:
            read = [lock, f"done := {right}", lock.replace("Lock()", "Unlock()"), "if done {", "\tbreak", "}"]
            yield [f"for {start}; time.Now().Before(deadline); {pause} {{", *(f"\t{line}" for line in read), "}"]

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


def _pending(check: Node) -> tuple[str, str] | None:
    """What holds while the check would fail, and its opposite. Of several terms, a first one on a length will do."""
    if check.type == "if_statement" and (condition := field(check, "condition")):
        first = condition
        while text(field(first, "operator")) == "||" and (left := field(first, "left")):
            first = left
        condition = first if text(first).startswith("len(") else condition
        if opposite := _OPPOSITES.get(text(field(condition, "operator"))):
            return text(condition), f"{text(field(condition, 'left'))} {opposite} {text(field(condition, 'right'))}"
        code = text(condition)
        return code, code[1:] if condition.type == "unary_expression" else f"!{operand(code)}"
    call = check.named_children[0] if check.type == "expression_statement" else None
    arguments = field(call, "arguments")
    values = [text(each) for each in arguments.named_children[1:]] if arguments else []
    match text(field(field(call, "function"), "field")), values:
        case "True", [value, *_]:
            return f"!{operand(value)}", value
        case "False", [value, *_]:
            return value, f"!{operand(value)}"
        case "Len", [value, length, *_]:
            return f"len({value}) != {length}", f"len({value}) == {length}"
        case "Equal", [wanted, value, *_]:
            return f"!assert.ObjectsAreEqual({wanted}, {value})", f"assert.ObjectsAreEqual({wanted}, {value})"
    return None


def _with_import(content: bytes, name: str, newline: str) -> bytes:
    """Among the first group of imports, in order."""
    code, new = content.decode(errors="surrogateescape"), f'\t"{name}"'
    if f'"{name}"' in code:
        return content
    code = re.sub(r'(?m)^import ("[^"]+")(?=\r?$)', rf"import ({newline}\t\1{newline})", code, count=1)
    if not re.search(r"(?m)^import\b", code):
        code = re.sub(
            r"(?m)^package \w+.*\n", lambda line: f'{line[0]}{newline}import "{name}"{newline}', code, count=1
        )
    if group := re.search(r"(?m)^import \(\r?\n((?:\t.*\n)*)", code):
        lines = sorted([*group[1].splitlines(), new], key=lambda line: line.partition('"')[2])
        code = code[: group.start(1)] + "".join(line + newline for line in lines) + code[group.end(1) :]
    return code.encode(errors="surrogateescape")
