"""A test that ran work side by side must still do so. These runners cannot show it, so the text must."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from flakefix_ci.domain.rules import Finding
from flakefix_ci.languages.common.rules import flow
from flakefix_ci.languages.common.rules.source import Source
from flakefix_ci.syntax.nodes import NUMBERS, Node
from flakefix_ci.syntax.patterns import starts, whole

_COMBINATORS = r"Promise\.(all|allSettled|race|any)"
_REPEATERS = r"Array\.(from|new) | List | .*\.(map\w*|flatMap|collect|each\w*)"
_BOOKKEEPING = r"append|len|make|(.*\.)?(Done|countDown|R?[uU]nlock|R?[lL]ock|release|Release)"
_COLLECTION = r"\[ | \{ | make\( | (new[ ])?(\w*(List|Map|Set|Queue|Deque)|Array|Hash)\b | mutable\w+Of | Collections\."
_SIGNALS = re.compile(r"ready|start|gate|barrier|begin", re.IGNORECASE)
_WAITING = re.compile(r"wait|sleep|delay|timeout|expect", re.IGNORECASE)


@dataclass(frozen=True)
class _Test:
    source: Source
    node: Node

    @cached_property
    def nodes(self) -> list[Node]:
        """With those of the file's helpers that it calls."""
        called = {each.callee for each in self.node.walk() if each.is_call}
        helpers = [each for name, each in self.source.functions.items() if name in called and not self.node.holds(each)]
        return [each for root in (self.node, *helpers) for each in root.walk() if each.named]

    @cached_property
    def calls(self) -> list[Node]:
        return [each for each in self.nodes if each.is_call]

    def loop(self, node: Node) -> Node | None:
        repeaters = f"{_REPEATERS} | {self.source.dialect.loops}"
        for inner in (node, *node.ancestors()):
            above = inner.parent
            if inner is self.node or above is None:
                break
            if above.type in flow.LOOPS:
                return above
            if inner.is_closure and (call := flow.receiver_of(inner)) and whole(repeaters, call.callee):
                return call
        return None

    @cached_property
    def spawns(self) -> list[Node]:
        """What starts a thread, a goroutine, or a promise that is awaited along with others."""
        if self.source.dialect.awaits:
            combined = [each for each in self.calls if self._is_combined(each)]
            return [each for each in combined if not any(x is not each and x.holds(each) for x in combined)]
        spawners = self.source.dialect.spawners
        return [x for x in self.nodes if x.type == "go_statement" or (x.is_call and whole(spawners, x.callee))]

    def _is_combined(self, call: Node) -> bool:
        if whole(f"{_COMBINATORS} | {_REPEATERS} | Array | .*\\.(push|fill|then|keys)", call.callee):
            return False
        if _WAITING.search(call.callee) or self._is_awaited_in_turn(call):
            return False
        combinators = [each for each in self.calls if whole(_COMBINATORS, each.callee)]
        given = (node for each in combinators for x in each.arguments for node in x.walk(lambda y: not y.is_call))
        kept = {each.code for each in given if each.is_variable}
        return any(
            above in combinators
            or (above.assignment and above.assignment[0].code in kept)
            or (above.is_call and above.name == "push" and above.callee.partition(".")[0] in kept)
            for above in call.ancestors()
        )

    def _is_awaited_in_turn(self, call: Node) -> bool:
        """By the test itself, and not by one of the functions that it sets going."""
        for above in call.ancestors():
            if above.type == "await_expression":
                owner = next((each for each in above.ancestors() if each.is_function), None)
                return not any(whole(_COMBINATORS, each.callee) and each.holds(call) for each in above.walk()) and (
                    owner is None or owner in self.node.arguments
                )
        return False

    @cached_property
    def width(self) -> int:
        """How many start, if a loop counts as two."""
        return sum(2 if self.loop(each) or whole("parallel.*|invokeAll", each.name) else 1 for each in self.spawns)

    @cached_property
    def rounds(self) -> int | None:
        """The numbers in the headers of the loops that start them, summed."""
        loops = {loop for each in self.spawns if (loop := self.loop(each))}
        headers = [part for loop in loops for part in _header(loop)]
        numbers = [
            int(x) for part in headers for x in re.findall(r"\b\d+\b", self.source.inlined(part, data_only=True))
        ]
        return sum(numbers) if numbers else None

    @cached_property
    def pools(self) -> list[tuple[Node, int]]:
        found = []
        for call in (each for each in self.calls if whole(self.source.dialect.pools, each.callee)):
            given = [self.source.value(each) or each for each in call.arguments[:1]]
            if "Single" in call.callee or (given and given[0].type in NUMBERS and given[0].code.isdigit()):
                found.append((call, 1 if "Single" in call.callee else int(given[0].code)))
        return found

    def _inside_worker(self, node: Node) -> bool:
        owner = next((each for each in node.ancestors() if each.is_function), None)
        loop = self.loop(node)
        return bool(owner and owner is not self.node and owner not in self.node.arguments) and not (
            loop and owner in loop.arguments
        )

    @cached_property
    def early_joins(self) -> list[Node]:
        """The test's waits that come before another worker starts."""
        joiners = self.source.dialect.joiners
        joins = [x for x in self.nodes if starts(joiners, x.label) or x.type == "await_expression"]
        return [x for x in joins if not _SIGNALS.search(x.code[-40:].rpartition("}")[2]) and self.is_early(x)]

    def is_early(self, node: Node) -> bool:
        loop = self.loop(node)
        if self._inside_worker(node):
            return False
        if any(loop and self.loop(each) is loop for each in self.spawns):
            return True
        return any(x.start <= node.end for x in self.spawns) and any(x.start >= node.end for x in self.spawns)

    def locked(self) -> Iterator[tuple[Node, Node]]:
        """Each lock of the test's, with each call under it that is no bookkeeping of the test's own."""
        for lock in self.nodes:
            if lock.type == "synchronized_statement" or (
                lock.is_call and whole(self.source.dialect.locks, lock.callee)
            ):
                yield from ((lock, call) for call in self._under(lock) if self._is_work(call))

    def _under(self, lock: Node) -> list[Node]:
        if lock.type == "synchronized_statement" or any(each.is_closure for each in lock.arguments):
            return [each for each in self.calls if lock.holds(each) and each is not lock]
        owner = next(each for each in lock.ancestors() if each.is_function or each.parent is None)
        later = [each for each in self.calls if owner.holds(each) and each.start >= lock.end]
        releases = (x for x in later if re.search("nlock|elease", x.name) and x.parent and "defer" not in x.parent.type)
        end = next((each.start for each in releases), owner.end)
        return [each for each in later if each.start < end]

    def _is_work(self, call: Node) -> bool:
        dialect = self.source.dialect
        if whole(f"{_BOOKKEEPING} | {dialect.inert} | {dialect.failures} | {dialect.assertions}", call.callee):
            return False
        bound = self.source.bindings(call.callee.partition(".")[0], call)
        return not (bound and starts(_COLLECTION, bound[-1].value.code))


def _header(loop: Node) -> list[Node]:
    if loop.is_call:
        return [each for each in (*loop.parts[:1], *loop.arguments) if not each.is_closure]
    return [each for each in loop.parts if each is not (loop.child("body") or loop.parts[-1])]


def compare(old: Source, new: Source) -> Iterator[Finding]:
    successors = {new.scope(each): each for each in new.tests}
    groups = {old.scope(each)[:-1] for each in old.tests}
    for test in old.tests:
        names = old.scope(test)
        if names in successors and names not in groups and (before := _Test(old, test)).width > 1:
            for node, seen in _serialisations(before, _Test(new, successors[names])):
                yield new.finding("tests", node, f"{seen}, so the test is no longer as concurrent as it was")
                break


def _serialisations(old: _Test, new: _Test) -> Iterator[tuple[Node, str]]:
    show = new.source.show
    if new.width < old.width:
        yield new.node, f"{old.source.show(old.spawns[0])} no longer starts as many at once"
    if old.rounds and new.rounds is not None and new.rounds < old.rounds:
        yield new.spawns[0], f"{show(new.spawns[0])} starts fewer times"
    widest = max((size for _, size in old.pools), default=None)
    for pool, size in new.pools:
        known = any(pool.label == each.label and size == was for each, was in old.pools)
        if not known and (size < widest if widest else size == 1):
            yield pool, f"{show(pool)} lets only {size} run at a time"
    if len(new.early_joins) > len(old.early_joins) + _staged(old):
        yield new.early_joins[-1], f"{show(new.early_joins[-1])} waits before the next one starts"
    free = Counter(call.label for call in old.calls) - Counter(call.label for _, call in old.locked())
    for lock, call in new.locked():
        if call.label in free:
            yield lock, f"{show(call)} now runs under the test's own lock"


def _staged(test: _Test) -> int:
    """The sleeps that put different pieces of work in order. A wait may replace each."""
    work = [test.source.inlined(flow.chain_end(each)) for each in test.spawns]
    if len(set(work)) < len(work) or any(map(test.loop, test.spawns)):
        return 0
    return sum(starts(test.source.dialect.sleeps, call.label) and test.is_early(call) for call in test.calls)
