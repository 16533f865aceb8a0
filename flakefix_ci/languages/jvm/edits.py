"""Edits of JUnit tests, in Java and Kotlin."""

import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from flakefix_ci.domain.interruptions import Statement
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.common.editing import Text, operand
from flakefix_ci.languages.common.hooks import field
from flakefix_ci.languages.common.waiting import DEADLINE, WaitingEditor
from flakefix_ci.languages.jvm.hooks import JvmHooks
from flakefix_ci.syntax.parsing import descendants, text

_FIRST_IMPORT = re.compile(rb"^import org\.junit\.(jupiter\.api\.)?([A-Z][\w.]*|\*);?\r?\n", re.MULTILINE)
_FLUENT = {"isTrue": "assertTrue", "isFalse": "assertFalse", "isNotNull": "assertNotNull"}
_FLUENT |= {"isEqualTo": "assertEquals", "hasSize": "assertEquals"}
"""The assertions of AssertJ and Truth, as JUnit names them."""
_INTERRUPTED = "InterruptedException"
_DEFAULTS = re.compile(r"(Locale|TimeZone)\.setDefault\(")
_STATIC = re.compile(r"([A-Z]\w*(?:\.\w+)+) = ")


class JvmEditor(WaitingEditor):
    syntax = JvmHooks()
    sleep = r"(Thread|TimeUnit\.\w+)\.sleep\(.*\);?"
    binding = r"(?:final )?[\w<>,. ]+? (\w+) = (.+?);?"
    polled = r"while \((.+) && System\."
    opposites = (
        (r"([\w.]*)assertTrue(\(.+)", r"\1assertFalse\2"),
        (r"([\w.]*)assertFalse(\(.+)", r"\1assertTrue\2"),
        (r"([\w.]*)assertEquals(\(.+)", r"\1assertNotEquals\2"),
    )

    def finished(self, source: Text) -> bytes:
        code, old = source.changed().decode(errors="surrogateescape"), text(source.root)
        end, static = (";", "static ") if source.path.endswith(".java") else ("", "")
        wanted = {name: f"java.util.concurrent.{name}" for name in ("ExecutionException", "TimeUnit")}
        if assertions := re.search(r"(?m)^import (?:static )?([\w.]+)\.assert[A-Z]", code):
            names = ("assertFalse", "assertNotEquals", "assertThrows", "assertTrue")
            wanted |= {name: f"{static}{assertions[1]}.{name}" for name in names}
        for name, imported in wanted.items():
            if re.search(rf"\b{name}\b", code) and not re.search(rf"\b{name}\b", old):
                code = _with_import(code, imported, end + source.newline)
        return code.encode(errors="surrogateescape")

    def finish_work(self, before: Statement, work: Statement, *, for_good: bool) -> Iterator[Patch]:
        """On a future or a thread that the test holds, and has not waited for."""
        original, product = self.open(before.path), (self.context.read(work.path) or b"").decode(errors="replace")
        if not (node := self.statement_at(original, before.line)):
            return
        earlier, java = self.code_before(original, node), before.path.endswith(".java")
        unit = "SECONDS" if b"concurrent.TimeUnit.SECONDS" in original.content else "TimeUnit.SECONDS"
        for made in re.finditer(r"(?m)^.*?(\w+)(?:: [^=\n]+)? = (?:new )?(?:[\w.]+\.)?(\w+) ?[({]", earlier):
            name, maker = made[1], made[2]
            declared = "".join(re.findall(rf"(?m)^.*(?:[\w>] {maker}\(.*\{{|fun {maker}\().*", product))
            if re.search(rf"\b{name}\.(get|join)\(", earlier):
                continue
            if re.search(r"Future\b|\.submit\b", made[0] + declared):
                ways = [result := f"{name}.get({DEADLINE}, {unit})"]
                failure = f"ExecutionException.class, () -> {result})" if java else ""
                failure = failure or f"ExecutionException::class.java) {{ {result} }}"
                ways.insert(0 if "Exceptionally" in text(node) else 1, f"assertThrows({failure}")
            else:
                ways = [f"{name}.join({DEADLINE}_000)"] if re.search(r"\b[Tt]hread\b", made[0] + declared) else []
            for way in ways:
                source = self.open(before.path)
                self.put_before(source, node, [f"{way};" if java else way], in_place_of=self.sleep_before(node)[0])
                if not way.startswith("assertThrows"):
                    _declare(source, self.function_around(node), "Exception" if ".get(" in way else _INTERRUPTED)
                yield self.patch(source, "finish-work", f"Wait for {name} to finish in {self.test_name}")

    def waits(self, source: Text, check: Node, between: Sequence[Node]) -> Iterator[Sequence[str]]:
        java = source.path.endswith(".java")
        if not re.search(r"assert|verify|should", text(check)):
            return
        if re.search(rb"import (static )?org\.awaitility\.Awaitility\.(await|\*)", source.content):
            code = self.inlined(text(check), between).rstrip(";")
            yield [f"await().untilAsserted(() -> {code});" if java else f"await().untilAsserted {{ {code} }}"]
        given = next((x for x in descendants(check) if x.type in ("argument_list", "value_arguments")), None)
        values = [self.inlined(text(each), between) for each in given.named_children] if given else []
        name = re.match(r"(?:[\w.]+\.)?(assert\w+)\(", text(check))
        if name and name[1] != "assertEquals":  # JUnit 4 puts a message first, and JUnit 5 last
            values = [each for each in values if not each.startswith('"')]
        kind = name[1] if name else ""
        if fluent := re.fullmatch(r"assertThat\((.+)\)\.(\w+)\((.*)\);?", self.inlined(text(check), between)):
            kind, subject = _FLUENT.get(fluent[2], ""), fluent[1]
            if fluent[2] == "hasSize":
                subject += ".size()" if java else ".size"
            values = [fluent[3], subject] if fluent[3] else [subject]
        match kind, values:
            case "assertNotNull", [value]:
                pending = f"{operand(value)} == null"
            case "assertTrue", [value]:
                pending = f"!{operand(value)}"
            case "assertFalse", [value]:
                pending = operand(value)
            case "assertEquals", [wanted, value, *_]:
                plain = not java or re.fullmatch(r"[\d_.]+L?|true|false", wanted)
                pending = f"{operand(value)} != {wanted}" if plain else f"!{operand(wanted)}.equals({value})"
            case _:
                return
        end, variable = (";", "long") if java else ("", "val")
        yield [
            f"{variable} deadline = System.currentTimeMillis() + {DEADLINE}_000{end}",
            f"while ({pending} && System.currentTimeMillis() < deadline) {{",
            f"\tThread.sleep(10){end}",
            "}",
        ]

    def allow_waiting(self, source: Text, function: Node) -> None:
        if any("Thread.sleep" in new for *_, new in source.changes):
            _declare(source, function, _INTERRUPTED)

    def serialise(self, late: Statement) -> Iterator[Patch]:
        source = self.open(late.path)
        method = self.statement_at(source, late.line)
        while method and method.type not in ("method_declaration", "function_declaration"):
            method = method.parent
        if not method or re.search(r"(?i)synchronized|lock\(|\bsuspend\b", text(method)):
            return
        if start := field(method, "type_parameters") or field(method, "type") if late.path.endswith(".java") else None:
            source.insert(start.start_byte, "synchronized ")
        else:
            source.add_before(method, ["@Synchronized"])
        yield self.patch(source, "serialise", f"Let one caller at a time into {self.syntax.name_of(method)}")

    def compare_unordered(self, why: str) -> Iterator[Patch]:
        for source, node in self.failing_statement():
            code = text(node).replace(".containsExactly(", ".containsExactlyInAnyOrder(")
            suffix = ".stream().sorted().toList()" if source.path.endswith(".java") else ".sorted()"
            if code == text(node) and (found := re.fullmatch(r"(assertEquals\(.+)(\);?)", code, re.DOTALL)):
                code = found[1] + suffix + found[2]
            source.replace(node, code)
            yield self.patch(source, "ignore-order", f"Ignore the order of a result in {self.test_name}", why)

    def restore(self) -> Iterator[Patch]:
        """No probe names the state, so each write that outlives the polluter is tried."""
        polluter = self.context.inventory.by_id[self.context.reproduction.culprits[0]]
        original = self.open(polluter.file)
        function = self.function_named(original, polluter.names[-1])
        imported = _FIRST_IMPORT.search(original.content)
        if not (function and function.parent and imported):
            return
        java, annotation = polluter.file.endswith(".java"), "AfterEach" if imported[1] else "After"
        end, visibility = ";" if java else "", "" if imported[1] else "public "
        first = next(each for each in function.parent.named_children if self.syntax.is_top(each))
        for write in self.statements(function)[:40]:
            if not (undoing := self._undoing(text(write), java)):
                continue
            name, saved, undo = undoing
            source = self.open(polluter.file)
            header = f"{visibility}void {name}() {{" if java else f"fun {name}() {{"
            saving = [saved + end, ""] if saved else []
            source.add_before(first, [*saving, f"@{annotation}", header, f"\t{undo}{end}", "}", ""])
            if not re.search(rb"import org\.junit\.(jupiter\.api\.)?(%b|\*)\b" % annotation.encode(), source.content):
                package = "org.junit.jupiter.api" if imported[1] else "org.junit"
                source.insert(imported.start(), f"import {package}.{annotation}{end}{source.newline}")
            yield self.patch(source, "restore-state", f"Undo what {polluter.names[-1]} leaves behind")

    def _undoing(self, code: str, java: bool) -> tuple[str, str, str] | None:
        """The name of a teardown, the field that it needs, and its statement."""

        def saving(kind: str, value: str) -> str:
            return f"private final {kind} original = {value}" if java else f"private val original = {value}"

        if found := re.match(r"System\.setProperty\(([^,]+),", code):
            return "clearProperty", "", f"System.clearProperty({found[1]})"
        if found := _DEFAULTS.match(code):
            return f"restore{found[1]}", saving(found[1], f"{found[1]}.getDefault()"), f"{found[0]}original)"
        if found := _STATIC.match(code):
            value = code[found.end() :].rstrip(";")
            kind = "String" if value.startswith('"') else "boolean" if value in ("true", "false") else "int"
            member = found[1].rpartition(".")[2]
            return f"restore{member[0].upper()}{member[1:]}", saving(kind, found[1]), f"{found[1]} = original"
        return None


def _declare(source: Text, method: Node, exception: str) -> None:
    """Let a Java method throw it."""
    clause = next((each for each in method.children if each.type == "throws"), None)
    if not source.path.endswith(".java") or re.search(rf"\b({exception}|Exception|Throwable)\b", text(clause)):
        return
    if clause and exception == "Exception":
        source.replace(clause, "throws Exception")
    elif clause:
        source.insert(clause.end_byte, f", {exception}")
    elif method.type == "method_declaration" and (parameters := field(method, "parameters")):
        source.insert(parameters.end_byte, f" throws {exception}")


def _with_import(code: str, name: str, ending: str) -> str:
    """In order among the imports of its sort, unless a wildcard brings it in."""
    if f"import {name.rpartition('.')[0]}.*" in code:
        return code
    lines = list(re.finditer(r"(?m)^import (.+)\n", code))
    alike = [each for each in lines if each[1].startswith("static ") == name.startswith("static ")] or lines
    if not alike:
        return code
    offset = next((each.start() for each in alike if each[1] > name), alike[-1].end())
    return f"{code[:offset]}import {name}{ending}{code[offset:]}"
