"""Edits of RSpec's examples and Minitest's tests."""

import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from flakefix_ci.domain.interruptions import Statement
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.common.editing import Text, operand
from flakefix_ci.languages.common.hooks import field
from flakefix_ci.languages.common.waiting import DEADLINE, WaitingEditor
from flakefix_ci.languages.ruby.hooks import RubyHooks
from flakefix_ci.syntax.parsing import descendants, text

_EXPECTATION = re.compile(r"expect\((.+?)\)\.(to|not_to|to_not) (.+)", re.DOTALL)
_HOLDS = (
    (r"(?:eq|eql)\((.+)\)|(?:eq|eql) (.+)", "{subject} == {value}"),
    (r"be(?:_truthy|\(true\)| true)()", "{subject}"),
    (r"be(?:_fals[e]?y|\(false\)| false)()", "!{subject}"),
    (r"be (>=? .+|<=? .+|== .+)", "{subject} {value}"),
    (r"include\((.+)\)", "{subject}.include?({value})"),
    (r"be_(\w+)", "{subject}.{value}?"),
)
_OWNER = r"\b(?:[A-Z][\w:]*|described_class\b)"
_CONFIGURED = re.compile(rf"({_OWNER})\.configure\s*(?:\{{|do)\s*\|(\w+)\|\s*\2(\.\w+) =(?![=~])")
_SAVE, _RESTORE = "original = {0}", "{0} = original"
# What a test may leave behind, the line that saves it, and the line that undoes it.
_LEAKS = (
    (r"Timecop\.(?:freeze|travel|scale)\b(?![^\n]*(?:\bdo\b|\) *\{))()", "", "Timecop.return"),
    (r"\b(?:travel_to|freeze_time)\b(?![^\n]*(?:\bdo\b|\) *\{))()", "", "travel_back"),
    (rf"(ENV\[[^\]\n]+\]|\$\w+|{_OWNER}(?:\.\w+)+) =(?![=~])", _SAVE, _RESTORE),
    (
        rf"({_OWNER}(?:\.\w+)*)(?: <<|\[[^\]\n]+\] =(?![=~])|\.(?:push|merge!|delete|clear)\b)",
        "original = {0}.dup",
        "{0}.replace(original)",
    ),
    (r"\b(Rails\.cache)\.(?:write|fetch|increment)\b", "", "{0}.clear"),
)
_EXAMPLE = r"(it|specify|example)\b"
_EXAMPLE_OR_GROUP = r"(it|specify|example|describe|context)\b"
_ASSERTS = {"assert_equal": "{1} == {0}", "assert": "{0}", "refute": "!{0}", "assert_not": "!{0}"}
_ASSERTS |= {"assert_includes": "{0}.include?({1})", "assert_empty": "{0}.empty?", "refute_empty": "!{0}.empty?"}
_ASSERTS |= {"assert_nil": "{0}.nil?", "refute_nil": "!{0}.nil?"}


class RubyEditor(WaitingEditor):
    syntax = RubyHooks()
    sleep = r"sleep[ (][\w.]+\)?"
    binding = r"(\w+) = (.+)"
    opposites = (
        (r"(expect\(.+\))\.to (.+)", r"\1.not_to \2"),
        (r"assert(_equal\b.+|[ (].+)", r"refute\1"),
    )

    @property
    def test_name(self) -> str:
        return f"“{super().test_name}”"

    def waits(self, source: Text, check: Node, between: Sequence[Node]) -> Iterator[Sequence[str]]:
        if "\n" not in text(check) and (holds := _condition(check)):
            until = self.inlined(holds, between)
            yield [f"deadline = Time.now + {DEADLINE}", f"sleep 0.01 until {until} || Time.now > deadline"]

    def finish_work(self, before: Statement, work: Statement, *, for_good: bool) -> Iterator[Patch]:
        original = self.open(before.path)
        if not (node := self.statement_at(original, before.line)):
            return
        for name in re.findall(r"(?m)^\s*(\w+) = Thread\.(?:new|start)\b", self.code_before(original, node)):
            source = self.open(before.path)
            self.put_before(source, node, [f"{name}.join({DEADLINE})"], in_place_of=self.sleep_before(node)[0])
            yield self.patch(source, "finish-work", f"Wait for {name} to finish in {self.test_name}")

    def compare_unordered(self, why: str) -> Iterator[Patch]:
        for source, node in self.failing_statement():
            changed = re.sub(r"\.to eql?\(\[(.*)\]\)$", r".to contain_exactly(\1)", text(node), flags=re.DOTALL)
            if text(field(node, "method")) == "assert_equal":
                for each in _arguments(node)[:2]:
                    source.replace(each, f"{operand(text(each))}.sort")
            else:
                source.replace(node, re.sub(r"\.to eql?\b", ".to match_array", changed))
            yield self.patch(source, "ignore-order", f"Ignore the order of a result in {self.test_name}", why)

    def freeze_clock(self) -> Iterator[Patch]:
        """Only with a gem that the project loads already."""
        helpers = ("Gemfile", "spec/spec_helper.rb", "spec/rails_helper.rb", self.context.target.file)
        loaded = b"".join(self.context.read(path) or b"" for path in helpers)
        opening = "Timecop.freeze do" if b"timecop" in loaded.lower() else "freeze_time do"
        for source, node in self.failing_statement() if re.search(rb"(?i)timecop|TimeHelpers", loaded) else ():
            if body := field(self.function_around(node), "body"):
                lines = (source.margin(body) + text(body)).splitlines()
                inner = (line and "\t" + line.removeprefix(source.margin(body)) for line in lines)
                source.replace_lines(body, [opening, *inner, "end"])
                yield self.patch(source, "freeze-clock", f"Freeze the clock in {self.test_name}")

    def restore(self) -> Iterator[Patch]:
        """No probe names the state, so each write in the polluter's file that outlives an example is tried."""
        path = self.context.inventory.by_id[self.context.reproduction.culprits[0]].file
        code = (self.context.read(path) or b"").decode(errors="replace")
        minitest = "minitest" in self.context.inventory.packages
        undo, when = (
            (self._undo_in_test, "the test that changes it") if minitest else (self._undo_in_hook, "each example")
        )
        for place, offset, save, restore in _writes(code):
            source = self.open(path)
            if node := self.statement_at(source, code.count("\n", 0, offset) + 1):
                undo(source, node, save.format(place), restore.format(place))
            if source.changes:
                yield self.patch(source, "restore-state", f"Restore {place or 'the clock'} after {when}")

    def _undo_in_hook(self, source: Text, write: Node, save: str, restore: str) -> None:
        if not (node := _enclosing(write, r"before|it|specify|example|let|subject")):
            return
        node = next((x for x in descendants(node) if x.type == "call"), node)
        if node.parent and re.match(_EXAMPLE, text(node)):  # a group's hooks come before its examples
            node = next(each for each in node.parent.named_children if re.match(_EXAMPLE_OR_GROUP, text(each)))
        if save:
            around = ["around do |example|", f"\t{save}", "\texample.run", "ensure", f"\t{restore}", "end"]
            source.add_before(node, [*around, ""])
        elif text(node).startswith("before"):
            source.add_after(node, [f"after {{ {restore} }}"])
        else:
            source.add_before(node, [f"after {{ {restore} }}", ""])

    def _undo_in_test(self, source: Text, write: Node, save: str, restore: str) -> None:
        """Minitest has no hook that goes around a test."""
        test = _enclosing(write, r"def test_\w+|test|it")
        body = next((x for x in descendants(test) if x.type == "body_statement"), None) if test else None
        if not test or not body or body.start_point.row == test.start_point.row:
            return
        source.add_before(body, [save] if save else [])
        ensured = any(each.type == "ensure" for each in body.children)
        lines = [*([] if ensured else ["ensure"]), source.indent + restore]
        source.insert(body.end_byte, "".join(source.newline + source.margin(test) + line for line in lines))


def _writes(code: str) -> Iterator[tuple[str, int, str, str]]:
    """Each place that the code writes, where it does, and how to save and restore it."""
    for pattern, save, restore in _LEAKS:
        for place, write in list({each[1]: each for each in re.finditer(pattern, code)}.items())[:4]:
            yield place, write.start(), save, restore
    for write in list(_CONFIGURED.finditer(code))[:2]:
        for settings in (".config", ".configuration", ""):  # which of these the block is given, a trial will tell
            yield write[1] + settings + write[3], write.start(), _SAVE, _RESTORE


def _enclosing(node: Node | None, opening: str) -> Node | None:
    while node and not (node.type in ("call", "method") and re.match(rf"({opening})\b", text(node)[:200])):
        node = node.parent
    return node


def _arguments(call: Node) -> list[Node]:
    listed = field(call, "arguments")
    return listed.named_children if listed else []


def _condition(check: Node) -> str:
    """What an expectation or an assertion requires, as an expression."""
    given = [operand(text(each)) for each in _arguments(check)]
    if (template := _ASSERTS.get(text(field(check, "method")))) and len(given) >= template.count("{"):
        return template.format(*given)
    found = _EXPECTATION.fullmatch(text(check))
    for matcher, template in _HOLDS:
        if found and (matched := re.fullmatch(matcher, found[3])):
            holds = template.format(subject=operand(found[1]), value=next(filter(None, matched.groups()), ""))
            return holds if found[2] == "to" else f"!{operand(holds)}"
    return ""
