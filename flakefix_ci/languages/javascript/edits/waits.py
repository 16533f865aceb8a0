"""Waits for a result or a writer, and takes real time out of a test."""

import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from flakefix_ci.domain.interruptions import Statement
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.common.editing import Text, operand
from flakefix_ci.languages.common.hooks import field
from flakefix_ci.languages.common.waiting import WaitingEditor
from flakefix_ci.languages.javascript.edits.source import Source
from flakefix_ci.languages.javascript.hooks import JavaScriptHooks
from flakefix_ci.syntax.parsing import descendants, text

_DEADLINE = 4000
"""Milliseconds: just within the runners' default limit for a test."""
_NAP = "await new Promise((resolve) => setTimeout(resolve, 10));"
_EXPECTATION = re.compile(r"expect\((.+?)\)\.(to\w+)\((.*)\);?", re.DOTALL)
_PENDING = {
    "toBe": "{subject} !== {value}",
    "toBeTruthy": "!{subject}",
    "toBeFalsy": "{subject}",
    "toBeDefined": "{subject} === undefined",
    "toBeUndefined": "{subject} !== undefined",
    "toBeNull": "{subject} !== null",
    "toBeGreaterThan": "{subject} <= {value}",
    "toBeGreaterThanOrEqual": "{subject} < {value}",
    "toHaveLength": "{subject}.length !== {value}",
    "toContain": "!{subject}.includes({value})",
    "toHaveBeenCalled": "{subject}.mock.calls.length === 0",
    "toHaveBeenCalledWith": "{subject}.mock.calls.length === 0",
    "toHaveBeenCalledTimes": "{subject}.mock.calls.length < {value}",
}
_AS_IN_JEST = {
    **dict.fromkeys(("equal", "strictEqual", "eq"), "toBe"),
    **dict.fromkeys(("deepEqual", "deepStrictEqual", "deep.equal", "eql"), "toEqual"),
    **dict.fromkeys(("ok", "true", "isTrue"), "toBeTruthy"),
    **dict.fromkeys(("false", "isFalse"), "toBeFalsy"),
    **dict.fromkeys(("length", "lengthOf"), "toHaveLength"),
    **dict.fromkeys(("include", "contain"), "toContain"),
}
"""The assertions of Node and Chai."""
_WEB_FIRST = {
    ("textContent", "toBe"): "toHaveText",
    ("textContent", "toEqual"): "toHaveText",
    ("textContent", "toContain"): "toContainText",
    ("allTextContents", "toEqual"): "toHaveText",
    ("inputValue", "toBe"): "toHaveValue",
    ("count", "toBe"): "toHaveCount",
    ("count", "toEqual"): "toHaveCount",
}
_FINISHERS, _CLOSERS = ("flush", "drain", "idle", "settled", "whenIdle"), ("close", "stop", "dispose", "end")


class Waits(WaitingEditor):
    syntax = JavaScriptHooks()
    sleep = (
        r"await (?:(?:sleep|pause|delay|wait|timeout|setTimeout)\(([\w *]+)\)"
        r"|new Promise\(.*setTimeout\(\w+, ([\w *]+)\)\W*);?"
    )
    binding = r"(?:const|let) (\w+) = (.+?);?"
    polled = r"while \((.+) && Date\.now"
    opposites = ((r"(expect\(.+\))\.(to[A-Z].+)", r"\1.not.\2"),)

    @property
    def api(self) -> str:
        return "vi" if "vitest" in self.context.inventory.packages else "jest"

    def open(self, path: str) -> Source:
        return Source(path, self.context.read(path) or b"")

    @property
    def test_name(self) -> str:
        return f"“{super().test_name}”"

    def finished(self, source: Text) -> bytes:
        """Without a helper for sleeping that nothing calls any more."""
        after = Source(source.path, source.changed())
        for statement in after.root.named_children:
            found = re.match(r"(?:const|(?:async )?function) (\w+)", text(statement))
            unused = found and len(re.findall(rb"\b%b\b" % found[1].encode(), after.content)) == 1
            if found and unused and "setTimeout" in text(statement) and source.content.count(found[1].encode()) > 1:
                after.replace_lines(statement)
            timer = re.fullmatch(r"import \{ setTimeout(?: as (\w+))? \} from .*timers/promises.*", text(statement))
            if timer and len(re.findall(rb"\b%b\b" % (timer[1] or "setTimeout").encode(), after.content)) == 1:
                after.replace_lines(statement)
        used = ["vi"] if re.search(rb"\bvi\.", after.content) else []
        for framework in [each for each in after.imports if each.module == "vitest"][:1]:
            after.add_names(framework, used)
        return after.changed()

    def put_before(self, source: Text, node: Node, lines: Sequence[str], *, in_place_of: Node | None) -> None:
        super().put_before(source, node, _ended(source, lines), in_place_of=in_place_of)

    def allow_waiting(self, source: Text, function: Node) -> None:
        if function.children and function.children[0].type != "async":
            source.insert(function.start_byte, "async ")

    def waits(self, source: Text, check: Node, between: Sequence[Node]) -> Iterator[Sequence[str]]:
        claim = _claim(code := self.inlined(text(check), between))
        if not (claim or re.match(r"(assert|check|expect|verify)[A-Z]\w*\(", code)):
            return
        own = re.search(rb"import \{[^}]*\bwaitFor\b[^}]*\} from .@testing-library", source.content)
        if (own or self.api == "vi") and "\n" not in code and "await " not in code:
            helper = "waitFor" if own else "vi.waitFor"
            yield [f"await {helper}(() => {code.rstrip(';')}, {{ timeout: {_DEADLINE} }});"]
            return
        if not claim:
            return
        subject, matcher, value = operand(claim[0]), claim[1], claim[2]
        if "Cannot read propert" in self.error or "]." in subject:
            subject = re.sub(r"(?<=[\])])\.(?=\w)", "?.", subject)
        pending = _PENDING.get(matcher, "").format(subject=subject, value=value)
        expected = [each for each in descendants(check) if each.type == "array" and text(each) == value]
        if matcher in ("toEqual", "toStrictEqual"):
            items = sum(not each.is_extra for each in expected[0].named_children) if expected else 0
            pending = f"{subject}.length < {items}" if items else "" if value[:1] in "[{" else f"{subject} !== {value}"
        if pending:
            loop = f"while ({pending} && Date.now() < deadline) {{"
            yield [f"const deadline = Date.now() + {_DEADLINE};", loop, f"\t{_NAP}", "}"]

    def wait_for_page(self) -> Iterator[Patch]:
        for opened, check in self.failing_statement():
            if not (found := _EXPECTATION.fullmatch(text(check))) or not found[1].startswith("await "):
                return
            reading, ways = found[1].removeprefix("await "), []
            locator, _, method = reading.removesuffix("()").rpartition(".")
            if matcher := _WEB_FIRST.get((method, found[2])):
                ways.append(f"await expect({locator}).{matcher}({found[3]});")
            ways.append(f"await expect.poll(() => {reading}).{found[2]}({found[3]});")
            for way in ways:
                source = self.open(opened.path)
                source.replace(check, _ended(source, [way])[0])
                sleep = check.prev_named_sibling
                if sleep and re.fullmatch(r"await \w+\.waitForTimeout\(.*", text(sleep)):
                    source.replace_lines(sleep)
                yield self.patch(source, "wait-until", f"Wait for the page in {self.test_name}")

    def formatters(self, path: str) -> Iterator[tuple[str, ...]]:
        if self._is_mentioned('"prettier"', path, ["package.json"]):
            yield "prettier", "--write"
        if self._is_mentioned("@biomejs/biome", path, ["package.json"]):
            yield "biome", "format", "--write"

    def finish_work(self, before: Statement, work: Statement, *, for_good: bool) -> Iterator[Patch]:
        product = (self.context.read(work.path) or b"").decode(errors="replace")
        methods = [
            x for x in (*_FINISHERS, *(_CLOSERS if for_good else ())) if re.search(rf"\b{x}\(\)[^;\n]*\{{", product)
        ]
        yield from () if for_good else self._await_calls(before, product)
        made = re.findall(r"(\w+) = (?:await )?(?:new )?(\w+)\(", text(self.open(before.path).root))
        for owner in dict.fromkeys(
            name for name, maker in made if re.search(rf"(class|function|const) {maker}\b", product)
        ):
            for method in methods:
                source = self.open(before.path)
                if node := self.statement_at(source, before.line):
                    sleep = None if for_good else self.sleep_before(node)[0]
                    self.put_before(source, node, [f"await {owner}.{method}();"], in_place_of=sleep)
                    self.allow_waiting(source, self.function_around(node))
                    yield self.patch(source, "finish-work", f"Wait for {owner} to {method} in {self.test_name}")

    def _await_calls(self, check: Statement, product: str) -> Iterator[Patch]:
        """Those of async functions, whose promises the test drops; or a promise that it only listens to."""
        source = self.open(check.path)
        if not (node := self.statement_at(source, check.line)) or not node.parent:
            return
        for each in (x for x in node.parent.named_children if x.end_byte <= node.start_byte):
            call = re.match(r"(?:\w+\.)*(\w+)\(", text(each))
            if call and re.search(rf"\basync (function )?{call[1]}\(|\b{call[1]}(:| =) async\b", product):
                source.insert(each.start_byte, "await ")
        earlier = source.content[node.parent.start_byte : node.start_byte].decode(errors="replace")
        for name in dict.fromkeys(re.findall(r"(?m)^\s*(\w+)\.then\(", earlier)):
            kept = self.open(check.path)
            self.put_before(kept, node, [f"await {name};"], in_place_of=self.sleep_before(node)[0])
            self.allow_waiting(kept, self.function_around(node))
            yield self.patch(kept, "finish-work", f"Await {name} in {self.test_name}")
        if source.changes:
            if sleep := self.sleep_before(node)[0]:
                source.replace_lines(sleep)
            self.allow_waiting(source, self.function_around(node))
            yield self.patch(source, "finish-work", f"Await the work in {self.test_name}")

    def use_fake_timers(self) -> Iterator[Patch]:
        for opened, node in self.failing_statement() if self.context.inventory.packages & {"jest", "vitest"} else ():
            source, function = self.open(opened.path), node
            while function.parent and not self.syntax.is_top(function):
                function = function.parent
            if not (statements := self.statements(function)):
                return
            source.add_before(statements[0], _ended(source, [f"{self.api}.useFakeTimers();"]))
            for each in statements:
                if found := re.fullmatch(self.sleep, text(each), re.DOTALL):
                    advance = f"await {self.api}.advanceTimersByTimeAsync({found[1] or found[2]});"
                    source.replace(each, _ended(source, [advance])[0])
            if b"useRealTimers" not in source.content:
                block = source.blocks(self.context.target.names[:-1])[-1]
                source.add_hook(block, "afterEach", [f"{self.api}.useRealTimers();"], why=False)
            yield self.patch(source, "fake-timers", f"Use fake timers in {self.test_name}")

    def freeze_clock(self) -> Iterator[Patch]:
        return self.use_fake_timers()

    def compare_unordered(self, why: str) -> Iterator[Patch]:
        for source, node in self.failing_statement():
            arrays = (x for x in descendants(node) if x.type == "array" and x.parent and x.parent.type == "arguments")
            found, expected = _EXPECTATION.fullmatch(text(node)), next(arrays, None)
            if not (found and expected and expected.named_children and found[2] in ("toEqual", "toStrictEqual")):
                return
            first, order = expected.named_children[0], ""
            if first.type == "object" and (pair := next((x for x in first.named_children if x.type == "pair"), None)):
                key, is_text = text(field(pair, "key")), text(field(pair, "value"))[:1] in "'\"`"
                order = f"(a, b) => a.{key}.localeCompare(b.{key})" if is_text else f"(a, b) => a.{key} - b.{key}"
            elif first.type == "number":
                order = "(a, b) => a - b"
            for both in (False, True):
                source = self.open(source.path)
                subject = f"[...{operand(found[1])}].sort({order})"
                wanted = f"{found[3]}.sort({order})" if both else found[3]
                source.add_before(node, [f"// {why}", *_ended(source, [f"const sorted = {subject};"] if order else [])])
                checked = f"expect({'sorted' if order else subject}).{found[2]}({wanted});"
                source.replace(node, _ended(source, [checked])[0])
                yield self.patch(source, "ignore-order", f"Ignore the order of a result in {self.test_name}", why)


def _claim(code: str) -> tuple[str, str, str] | None:
    """An assertion's subject, its matcher as Jest names it, and the expected value."""
    if found := _EXPECTATION.fullmatch(code):
        return found[1], found[2], found[3]
    if found := re.fullmatch(r"expect\((.+?)\)\.to\.([\w.]+)(?:\((.*)\))?;?", code, re.DOTALL):
        matcher, words = _AS_IN_JEST.get(found[2].removeprefix("be.").removeprefix("have.")), [found[1], found[3]]
    elif found := re.match(r"(?:t\.)?assert(?:\.(\w+))?\(", code):
        call = next(x for x in descendants(Source("a.js", code.encode()).root) if x.type == "arguments")
        matcher, words = _AS_IN_JEST.get(found[1] or "ok"), list(map(text, call.named_children))
    else:
        return None
    return (words[0], matcher, [*words, ""][1] or "") if matcher and words else None


def _ended(source: Text, lines: Sequence[str]) -> list[str]:
    semicolons = isinstance(source, Source) and source.semicolons
    return [line if semicolons else line.removesuffix(";") for line in lines]
