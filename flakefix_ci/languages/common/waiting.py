"""Turns a test's check into a wait for the same thing, in any language."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from tree_sitter import Node

from flakefix_ci.domain.interruptions import Statement
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.common.editing import Text, operand
from flakefix_ci.languages.common.helpers import HelperReader
from flakefix_ci.syntax.parsing import text

DEADLINE = 10
"""Seconds. Generous, since a wait that is over ends at once."""
_WIDEST_CONDITION = 80
_DEEPEST_HELPER = 3
_MOST_HELPER_WAITS = 6
_IDLE = r"\w+\.Helper\(\)|[\"'].*"
"""Statements of a helper that change nothing."""


class WaitingEditor(HelperReader):
    sleep: ClassVar[str]
    """A regex for a statement that only lets time pass."""
    binding: ClassVar[str]
    """A regex for one that gives a variable a value, with those two as its groups."""
    polled: ClassVar[str] = ""
    """A regex for the head of a loop that waits, with what it waits to end as its group."""
    either: ClassVar[str] = " || "
    opposites: ClassVar[Sequence[tuple[str, str]]] = ()
    """Regexes for checks, each with the replacement that checks the opposite."""

    def sleep_before(self, node: Node) -> tuple[Node | None, list[Node]]:
        """The nearest sleep in its block, and the statements between the two."""
        between: list[Node] = []
        while earlier := (between[0] if between else node).prev_named_sibling:
            if re.fullmatch(self.sleep, text(earlier), re.DOTALL):
                return earlier, between
            between.insert(0, earlier)
        return None, []

    def put_before(self, source: Text, node: Node, lines: Sequence[str], *, in_place_of: Node | None) -> None:
        if in_place_of:
            source.replace_lines(in_place_of, lines)
        else:
            source.add_before(node, lines)

    def waits(self, source: Text, check: Node, between: Sequence[Node]) -> Iterable[Sequence[str]]:
        """The ways to wait until the check holds, each as lines that go before `between`."""
        return ()

    def allow_waiting(self, source: Text, function: Node) -> None:
        """Whatever a function must declare before it may wait."""

    def inlined(self, code: str, between: Sequence[Node]) -> str:
        """A wait must read anew what the test reads once."""
        for statement in reversed(between):
            if found := re.fullmatch(self.binding, text(statement), re.DOTALL):
                code = re.sub(rf"(?<![\w.'\"]){found[1]}\b", lambda _, value=found[2]: operand(value), code)  # type: ignore[misc]
        return code

    def wait_until(self, check: Statement) -> Iterator[Patch]:
        if not (node := self.statement_at(original := self.open(check.path), check.line)):
            return
        sleep, between = self.sleep_before(node)
        if not sleep:  # what is read just before the check is a part of it
            while (earlier := (between[0] if between else node).prev_named_sibling) and self._feeds(earlier, node):
                between.insert(0, earlier)
        own, later = list(self.waits(original, node, between)), list(self._later_waits(original, node, between))
        earlier_ways = [way for each in between if not each.is_extra for way in self.waits(original, each, between)]
        every = [*earlier_ways, *own, *(way for ways in later for way in ways)]
        # Another check may need another result.
        direct = [*self._joined(own, every), *own, *(later[-1] if later else ())]
        indirect = itertools.islice(self._waits_for_helpers(original, node, between), _MOST_HELPER_WAITS)

        def waiting(lines: Sequence[str]) -> Text:
            source = self.open(check.path)
            self.put_before(source, (*between, node)[0], lines, in_place_of=sleep)
            self.allow_waiting(source, self.function_around(node))
            return source

        title = f"Wait for the result in {self.test_name}"
        for lines in (*direct, *indirect):
            yield self.patch(waiting(lines), "wait-until", title)
        # A bug that makes the check true from the start would end the wait at once, where the sleep saw it turn false.
        start = self._start_of_work(self.inlined(text(node), between), sleep or (*between, node)[0])
        if start and (not_yet := self.opposite(node, between)):
            for lines in own:
                self.put_before(source := waiting(lines), start, not_yet, in_place_of=None)
                yield self.patch(source, "wait-until", title)

    def opposite(self, check: Node, between: Sequence[Node]) -> Sequence[str]:
        """The lines of a check that this one does not hold yet."""
        code = self.inlined(text(check), between)
        for pattern, replacement in self.opposites:
            if found := re.fullmatch(pattern, code):
                return [found.expand(replacement)]
        return ()

    def _start_of_work(self, check: str, wait: Node) -> Node | None:
        """The first statement before the wait at which all that the check reads has been made."""
        start, earlier = None, wait.prev_named_sibling
        while earlier and self.bound_by(earlier).isdisjoint(_names(check)):
            if not (earlier.is_extra or re.fullmatch(_IDLE, text(earlier), re.DOTALL)):
                start = earlier
            earlier = earlier.prev_named_sibling
        return start

    def bound_by(self, statement: Node) -> set[str]:
        """The variables that it makes."""
        found = re.fullmatch(self.binding, text(statement), re.DOTALL)
        return {found[1]} if found else set()

    def _waits_for_helpers(self, source: Text, check: Node, between: Sequence[Node]) -> Iterator[Sequence[str]]:
        """For what the helpers check that are called here and just after. The last is the likeliest to cover all."""
        found: list[Sequence[str]] = []
        node: Node | None = check
        uses = Counter(name for each in between for name in _names(text(each)))
        # What the test goes on to fill or change is more than its first value, so no wait can spell it out.
        built = {name for each in between for name in self.bound_by(each) if uses[name] > 1}
        while node:
            ways = list(self._waits_inside(source, node, between, _DEEPEST_HELPER))
            if not (ways or node is check or node.is_extra or any(self.waits(source, node, between))):
                break
            found += ways if built.isdisjoint(_names(text(node))) else ()
            node = node.next_named_sibling
        return reversed(found)

    def _waits_inside(self, source: Text, call: Node, between: Sequence[Node], depth: int) -> Iterator[Sequence[str]]:
        """As far as the helper only reads and checks. What it does beyond that may not bear repeating."""
        if not depth or not (expansion := self.expanded(source, call)):
            return
        expanded, statements = expansion
        readings = list(between)
        for statement in statements:
            if self.bound_by(statement):
                readings.append(statement)
            elif not re.fullmatch(_IDLE, text(statement), re.DOTALL):
                ways = list(self.waits(expanded, statement, readings))[::-1]
                ways = ways or list(self._waits_inside(expanded, statement, readings, depth - 1))
                if not ways:
                    return
                yield from ways

    def _later_waits(self, source: Text, check: Node, between: Sequence[Node]) -> Iterator[list[Sequence[str]]]:
        """The ways to wait for each of the checks that directly follow this one."""
        node = check
        while following := node.next_named_sibling:
            node = following
            if node.is_extra:
                continue
            if not (ways := list(self.waits(source, node, between))):
                return
            yield ways

    def _joined(self, own: Sequence[Sequence[str]], every: Sequence[Sequence[str]]) -> Iterator[list[str]]:
        """One loop for the check and for its neighbours that read alike, as the checks of two results do."""

        def loops(ways: Sequence[Sequence[str]]) -> list[re.Match[str]]:
            return [found for way in ways if self.polled and (found := re.search(self.polled, "\n".join(way)))]

        for loop in loops(own)[:1]:
            shape = re.sub(r"\w+", "", loop[1])
            alike = list(dict.fromkeys(each[1] for each in loops(every) if re.sub(r"\w+", "", each[1]) == shape))
            if len(alike) > 1 and len(joined := self.either.join(alike)) <= _WIDEST_CONDITION:
                yield loop.string.replace(loop[1], f"({joined})", 1).split("\n")

    def _feeds(self, statement: Node, check: Node) -> bool:
        found = re.fullmatch(self.binding, text(statement), re.DOTALL)
        is_reading = found is not None and re.search(r"\.\w+(\(\))?!?$", found[2]) is not None
        return bool(found and is_reading and re.search(rf"\b{found[1]}\b", text(check)))


def _names(code: str) -> set[str]:
    return set(re.findall(r"(?<![\w.])\w+", code))
