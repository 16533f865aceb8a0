"""Waits for a result or a goroutine in Go tests."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tree_sitter import Node

from flakefix_ci.domain.interruptions import Statement
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.languages.common.editing import Text, operand
from flakefix_ci.languages.common.hooks import field
from flakefix_ci.languages.common.waiting import DEADLINE, WaitingEditor
from flakefix_ci.languages.go.hooks import GoHooks
from flakefix_ci.syntax.parsing import text

_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_MANAGED = ("os", "sort", "sync", "time")
"""The imports that an edit may need, or leave unused."""
_START = f"deadline := time.Now().Add({DEADLINE} * time.Second)"
_PAUSE = "time.Sleep(10 * time.Millisecond)"
_RESULTS = r"(\w+(?:, \w+)+) := (.+)"
"""A statement that keeps several results of one call."""
_FINISHERS, _CLOSERS = "Wait|Flush|Drain|Sync", "Close|Stop|Shutdown"


class Waits(WaitingEditor):
    syntax = GoHooks()
    sleep = r"time\.Sleep\(.*\)|<-time\.After\(.*\)"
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

    def bound_by(self, statement: Node) -> set[str]:
        found = re.match(r"(?:var )?(\w+(?:, \w+)*) :=|var (\w+)", text(statement))
        return set((found[1] or found[2]).split(", ")) - {"_"} if found else set()

    def waits(self, source: Text, check: Node, between: Sequence[Node]) -> Iterator[Sequence[str]]:
        readings = [*between, *filter(None, [field(check, "initializer")])]
        if (pending := _pending(check)) is None:
            return
        wrong, right = (self.inlined(each, readings) for each in pending)
        if counted := re.fullmatch(r"reflect\.DeepEqual\((\d+), (len\([^,]+\))\)", right):
            wrong, right = f"{counted[2]} != {counted[1]}", f"{counted[2]} == {counted[1]}"
        if call := self._call_for(right, readings):
            yield _polling([f"if {call}; {right} {{", "\tbreak", "}"])
            return
        lock = next((text(each) for each in between if re.fullmatch(r"[\w.]+\.R?Lock\(\)", text(each))), None)
        if lock is None and (testify := re.match(r"(assert|require)\.\w+\((\w+),", text(check))):
            holds = f"func() bool {{ return {right} }}"
            yield [f"{testify[1]}.Eventually({testify[2]}, {holds}, {DEADLINE}*time.Second, 10*time.Millisecond)"]
        if lock is None:
            condition = f"({wrong})" if "||" in wrong else wrong
            yield [_START, f"for {condition} && time.Now().Before(deadline) {{", f"\t{_PAUSE}", "}"]
        else:
            yield _polling_under(lock, right)

    def _call_for(self, condition: str, readings: Sequence[Node]) -> str:
        """The call with several results, such as a value and an error, that a condition must repeat."""
        used = set(re.findall(r"(?<![\w.])\w+", condition))
        for index, reading in reversed(list(enumerate(readings))):
            if (found := re.fullmatch(_RESULTS, text(reading))) and used & self.bound_by(reading):
                names = (name if name in used else "_" for name in found[1].split(", "))
                return f"{', '.join(names)} := {self.inlined(found[2], readings[:index])}"
        return ""

    def opposite(self, check: Node, between: Sequence[Node]) -> Sequence[str]:
        test = re.search(r"(\w+) \*testing\.T", text(field(self.function_around(check), "parameters")))
        if not (test and (pending := _pending(check))):
            return ()
        holds = self.inlined(pending[1], [*between, *filter(None, [field(check, "initializer")])])
        return [f"if {holds} {{", f'\t{test[1]}.Fatal("the result is there before the work has begun")', "}"]

    def wait_until(self, check: Statement) -> Iterator[Patch]:
        yield from self._wait_for_channel(check)
        yield from super().wait_until(check)
        yield from self._wait_for_collector(check)

    def _wait_for_channel(self, check: Statement) -> Iterator[Patch]:
        """A `select` that fails if nothing has come yet gets a deadline in place of its `default`."""
        source = self.open(check.path)
        node = self.statement_at(source, check.line)
        case = node.parent.parent if node and node.parent else None
        if not (case and case.type == "default_case" and case.parent and case.parent.type == "select_statement"):
            return
        source.replace(case.children[0], f"case <-time.After({DEADLINE} * time.Second)")
        sleep, between = self.sleep_before(case.parent)
        if sleep and all(each.is_extra for each in between):
            source.replace_lines(sleep)
        yield self.patch(source, "wait-until", f"Wait for the channel in {self.test_name}")

    def _wait_for_collector(self, check: Statement) -> Iterator[Patch]:
        """Where a type of the tests' own gathers results under a lock. To poll its reader might use them up."""
        source = self.open(check.path)
        if not (node := self.statement_at(source, check.line)):
            return
        previous = node.prev_named_sibling
        assigned = re.match(r"(\w+) :?= ", text(previous))
        reading = previous if previous and assigned and re.search(rf"\b{assigned[1]}\b", text(node)) else node
        for owner, method in re.findall(r"(?<![\w.])(\w+)\.(\w+)\(", text(reading).partition("\n")[0]):
            if not (store := self._store_of(source, method)):
                continue
            path, reader, lock, items = store
            test = self.open(check.path)
            home = test if path == check.path else self.open(path)
            self.put_before(test, reading, [f"{owner}.waitForAny()"], in_place_of=self.sleep_before(reading)[0])
            if not self.function_named(home, "waitForAny"):
                comment = "// waitForAny returns once something has been collected, or at a deadline."
                head = f"func {text(field(reader, 'receiver'))} waitForAny() {{"
                loop = (f"\t{line}" for line in _polling_under(lock, f"len({items}) > 0"))
                home.add_after(reader, ["", comment, head, *loop, "}"])
            patch = self.patch(test, "wait-until", f"Wait for the result in {self.test_name}")
            if home is not test and home.changes:
                patch = replace(patch, edits=(*patch.edits, Edit(path, home.content, self.finished(home))))
            yield patch

    def _store_of(self, source: Text, name: str, *, follow: bool = True) -> tuple[str, Node, str, str] | None:
        """The file and declaration of a method that reads a slice under a lock; then that lock and the slice."""
        for home, method in self.helpers_named(source, name):
            if not (receiver := re.match(r"\((\w+) ", text(field(method, "receiver")))):
                continue
            own, code = rf"\b{receiver[1]}\.", text(field(method, "body"))
            lock = re.search(rf"{own}(?:\w+\.)?R?Lock\(\)", code)
            items = re.search(rf"(?:len\(|return |, )({own}\w+)(?:\)|\.\.\.|\s)", code)
            if lock and items:
                return home.path, method, lock[0], items[1]
            if follow and (other := re.search(rf"return {own}(\w+)\(", code)):
                return self._store_of(home, other[1], follow=False)
        return None

    def finish_work(self, before: Statement, work: Statement, *, for_good: bool) -> Iterator[Patch]:
        """By a method that blocks. One that ends the object is only moved up, from the test's own `defer`."""
        original, product = self.open(before.path), (self.context.read(work.path) or b"").decode(errors="replace")
        if not (node := self.statement_at(original, before.line)):
            return
        declared = rf"(?ms)^func \(\w+ \*?(\w+)\) ({_FINISHERS}|{_CLOSERS})\(\)(.*?)^\}}"
        blocking = [x[:2] for x in re.findall(declared, product) if re.search(r"(?m)^\s*<-|\.Wait\(\)", x[2])]
        earlier, statements = self.code_before(original, node), self.statements(self.function_around(node))
        for kind, method in sorted(blocking, key=lambda each: each[1] in _CLOSERS):
            makers = "|".join((kind, *re.findall(rf"(?m)^func (\w+)\(.*\) \(?\*?{kind}\b", product)))
            for owner in re.findall(rf"(?m)^\s*(\w+)(?:, \w+)? :?= &?(?:\w+\.)?(?:{makers})[({{]", earlier):
                source, call = self.open(before.path), f"{owner}.{method}()"
                if method in _CLOSERS:
                    if not (deferred := next((x for x in statements if text(x) == f"defer {call}"), None)):
                        continue
                    source.replace_lines(deferred)
                self.put_before(source, node, [call], in_place_of=self.sleep_before(node)[0])
                yield self.patch(source, "finish-work", f"Wait for {owner} to finish in {self.test_name}")


def _polling(body: Sequence[str]) -> list[str]:
    return [f"for {_START}; time.Now().Before(deadline); {_PAUSE} {{", *(f"\t{line}" for line in body), "}"]


def _polling_under(lock: str, done: str) -> list[str]:
    return _polling([lock, f"done := {done}", lock.replace("Lock()", "Unlock()"), "if done {", "\tbreak", "}"])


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
        if condition.type != "unary_expression":
            return code, f"!{operand(code)}"
        denied = condition.named_children[0]
        return code, text(denied.named_children[0] if denied.type == "parenthesized_expression" else denied)
    call = check.named_children[0] if check.type == "expression_statement" else None
    arguments = field(call, "arguments")
    values = [text(each) for each in arguments.named_children[1:]] if arguments else []
    if text(field(field(call, "function"), "operand")) == "t":  # its `Error` is no assertion about an error
        return None
    match text(field(field(call, "function"), "field")), values:
        case "True", [value, *_]:
            return f"!{operand(value)}", value
        case "False", [value, *_]:
            return value, f"!{operand(value)}"
        case "Len", [value, length, *_]:
            return f"len({value}) != {length}", f"len({value}) == {length}"
        case "Empty", [value, *_]:
            return f"len({value}) != 0", f"len({value}) == 0"
        case "NotEmpty", [value, *_]:
            return f"len({value}) == 0", f"len({value}) != 0"
        case "Nil" | "NoError", [value, *_]:
            return f"{value} != nil", f"{value} == nil"
        case "NotNil" | "Error", [value, *_]:
            return f"{value} == nil", f"{value} != nil"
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
