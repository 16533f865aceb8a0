"""Edits of RSpec examples."""

import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.common.editing import DEADLINE, Text, TreeEditor, operand
from flakefix_ci.languages.common.hooks import field
from flakefix_ci.languages.ruby.hooks import RubyHooks
from flakefix_ci.syntax.parsing import descendants, text

_EXPECTATION = re.compile(r"expect\((.+?)\)\.(to|not_to|to_not) (.+)", re.DOTALL)
_HOLDS = (
    (r"(?:eq|eql)\((.+)\)|(?:eq|eql) (.+)", "{subject} == {value}"),
    (r"be(?:_truthy|\(true\)| true)()", "{subject}"),
    (r"be(?:_fals[e]?y|\(false\)| false)()", "!{subject}"),
    (r"include\((.+)\)", "{subject}.include?({value})"),
    (r"be_(\w+)", "{subject}.{value}?"),
)
# What an example may leave behind, and the hook that undoes it.
_LEAKS = (
    (r"Timecop\.(?:freeze|travel|scale)\b(?![^\n]*(?:\bdo\b|\) *\{))()", ["after {{ Timecop.return }}"]),
    (r"\b(?:travel_to|freeze_time)\b(?![^\n]*(?:\bdo\b|\) *\{))()", ["after {{ travel_back }}"]),
    (
        r"(ENV\[[^\]\n]+\]|\$\w+|\b[A-Z][\w:]*(?:\.\w+)+) =(?![=~])",
        ["around do |example|", "\toriginal = {0}", "\texample.run", "ensure", "\t{0} = original", "end"],
    ),
    (
        r"(\b[A-Z][\w:]*(?:\.\w+)*)(?: <<|\[[^\]\n]+\] =(?![=~])|\.(?:push|merge!|delete|clear)\b)",
        ["around do |example|", "\toriginal = {0}.dup", "\texample.run", "ensure", "\t{0}.replace(original)", "end"],
    ),
)


class RubyEditor(TreeEditor):
    syntax = RubyHooks()
    sleep = r"sleep[ (][\w.]+\)?"
    binding = r"(\w+) = (.+)"

    @property
    def test_name(self) -> str:
        return f"“{super().test_name}”"

    def waits(self, source: Text, check: Node, between: Sequence[Node]) -> Iterator[Sequence[str]]:
        if not (found := _EXPECTATION.fullmatch(text(check))) or "\n" in found[0]:
            return
        for matcher, template in _HOLDS:
            if matched := re.fullmatch(matcher, found[3]):
                value = next(filter(None, matched.groups()), "")
                holds = self.inlined(template.format(subject=operand(found[1]), value=value), between)
                holds = holds if found[2] == "to" else f"!{operand(holds)}"
                yield [f"deadline = Time.now + {DEADLINE}", f"sleep 0.01 until {holds} || Time.now > deadline"]
                return

    def compare_unordered(self, why: str) -> Iterator[Patch]:
        for source, node in self.failing_statement():
            changed = re.sub(r"\.to eql?\(\[(.*)\]\)$", r".to contain_exactly(\1)", text(node), flags=re.DOTALL)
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
        for pattern, hook in _LEAKS:
            for place, write in list({each[1]: each for each in re.finditer(pattern, code)}.items())[:4]:
                source = self.open(path)
                node = self.statement_at(source, code.count("\n", 0, write.start()) + 1)
                while node and not re.match(r"(before|it|specify|example|let|subject)\b", text(node)[:10]):
                    node = node.parent
                if node is None:
                    continue
                node = next((x for x in descendants(node) if x.type == "call"), node)
                lines = [line.format(place) for line in hook]
                if text(node).startswith("before"):
                    source.add_after(node, lines if len(lines) == 1 else [])
                    source.add_before(node, [] if len(lines) == 1 else [*lines, ""])
                else:
                    source.add_before(node, [*lines, ""])
                yield self.patch(source, "restore-state", f"Restore {place or 'the clock'} after each example")
