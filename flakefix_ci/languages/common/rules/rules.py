"""A dialect's side of the language seam."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from flakefix_ci.domain.findings import Nature
from flakefix_ci.domain.patches import Edit
from flakefix_ci.domain.rules import Definition, Finding, Flow, Guard, Mutant, Setting, Tracked, unknown_flows
from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.common.rules import (
    assertions,
    concurrency,
    definitions,
    flow,
    mutation,
    queries,
    roster,
    sinks,
    waits,
)
from flakefix_ci.languages.common.rules.dialect import Dialect
from flakefix_ci.languages.common.rules.source import Source
from flakefix_ci.syntax.nodes import MAX_DEPTH, TooDeep
from flakefix_ci.syntax.patterns import starts, whole

_NEED_A_TREE: tuple[Guard, ...] = ("syntax", "tests", "hooks", "assertions", "tampering", "waits")
# These languages have no hash seed to impose, so the order of a map shows as a flake by chance.
_UNORDERED: tuple[Nature, ...] = ("unordered", "chance")
_SORTERS = r"(?i:.*(sort|ElementsMatch|match_array|contain_exactly|InAnyOrder).*)"


@dataclass(frozen=True)
class TreeRules:
    dialect: Dialect

    def _sides(self, edit: Edit) -> tuple[Source, Source] | None:
        old, new = (_load(edit.path, side or b"", self.dialect) for side in (edit.before, edit.after))
        return (old, new) if old and new else None

    def inspect(self, edits: Sequence[Edit], setting: Setting) -> Iterator[Finding]:
        files = []
        for edit in edits:
            if not (sides := self._sides(edit)):
                yield Finding("syntax", edit.path, 0, f"is nested over {MAX_DEPTH} deep, too deep to check")
                yield from _unchecked(edit, "is nested too deeply")
                continue
            old, new = sides
            if old.error:
                # The grammar may be behind the language. What it did understand is still compared.
                yield from _unchecked(edit, f"flakefix cannot parse line {old.error} of the file as it was")
            elif new.error:
                yield Finding("syntax", edit.path, new.error, "does not parse")
                yield from _unchecked(edit, "does not parse")
                continue
            files.append(sides)
            is_test = setting.is_test(edit.path)
            yield from roster.markers(old, new, is_test=is_test)
            if is_test:
                yield from roster.compare(old, new)
                yield from concurrency.compare(old, new)
                yield from assertions.compare(old, new, any_order=setting.nature in _UNORDERED)
                yield from flow.second_chances(old, new, setting.nature)
        yield from waits.compare(files)

    def is_cosmetic(self, edit: Edit) -> bool:
        sides = self._sides(edit)
        return sides is not None and _shape(sides[0]) == _shape(sides[1])

    def pins(self, edit: Edit) -> set[str]:
        if not (sides := self._sides(edit)):
            return set()
        before, after = (Counter(_pins(each)) for each in sides)
        found = {pin for pin, _, _ in after - before}
        was, now = (Counter(pin for pin, _, _ in each.elements()) for each in (before, after))
        # A fixed instant pins the clock only where it takes the place of reading it.
        if "instant" in found and was["reading"] > now["reading"]:
            found.add("clock")
        for pin, scope, _ in before - after:
            if pin == "draw" and not any(each[:2] == (pin, scope) for each in after) and "draw" not in found:
                found.add("draws")
        return found - {"instant", "reading", "draw"}

    def ignores_order(self, edit: Edit) -> bool:
        counts = [sum(whole(_SORTERS, call.callee) for call in each.calls) for each in self._sides(edit) or ()]
        return bool(counts) and counts[1] > counts[0]

    def track(self, edit: Edit) -> list[Tracked]:
        if not (sides := self._sides(edit)):
            return []
        old, new = sides
        return [
            Tracked(
                old.show(before.subject),
                before.subject.lines,
                after.shown.lines if after else range(0),
                old.scope(before.node),
                conditional=any(frame.role != "catch" for frame in flow.frames(old, before.node)),
            )
            for before, after in assertions.succession(old, new, any_order=True)
            if before.subject
        ]

    def changed(self, edit: Edit) -> set[tuple[str, ...]]:
        if not (sides := self._sides(edit)):
            return set()
        before, after = ({each.scope(test): test.code for test in each.tests} for each in sides)
        return {names for names in before.keys() & after.keys() if before[names] != after[names]}

    def mutants(self, sources: Mapping[str, bytes], lines: Mapping[str, frozenset[int]]) -> Iterable[Mutant]:
        loaded = (_load(path, sources[path], self.dialect) for path in sorted(sources))
        return mutation.mutants([each for each in loaded if each and not each.error], lines)

    def definitions(self, path: str, source: bytes) -> list[Definition]:
        loaded = _load(path, source, self.dialect)
        return list(definitions.definitions(loaded)) if loaded and not loaded.error else []

    def flows(self, path: str, source: bytes, lines: frozenset[int] | None) -> Iterable[Flow]:
        loaded = _load(path, source, self.dialect)
        return sinks.flows(loaded, lines) if loaded and not loaded.error else unknown_flows(source)

    def queries(self, source: bytes, polluter: Case, victim: Case) -> Sequence[str]:
        loaded = _load(polluter.file, source, self.dialect)
        return queries.queries(loaded, polluter, victim) if loaded else ()

    def plant(self, mutant: Mutant, original: bytes, source: bytes) -> bytes | None:
        planted = mutation.plant(mutant, original, source)
        parsed = _load(mutant.path, planted, self.dialect) if planted else None
        return planted if parsed and not parsed.error else None


@lru_cache(maxsize=16)
def _load(path: str, data: bytes, dialect: Dialect) -> Source | None:
    try:
        return Source(path, data, dialect)
    except TooDeep:
        return None


def _unchecked(edit: Edit, reason: str) -> Iterator[Finding]:
    return (Finding(guard, edit.path, 0, reason, unchecked=True) for guard in _NEED_A_TREE)


def _shape(source: Source) -> tuple[str, list[str]]:
    """The node types count too, since a line break can end a statement."""
    return source.root.code, [each.type for each in source.nodes if each.type != "empty_statement"]


def _pins(source: Source) -> Iterator[tuple[str, tuple[str, ...], str]]:
    for node in source.nodes:
        for pin, labels in source.dialect.pins.items():
            if starts(labels, node.label):
                yield pin, source.scope(node), source.inlined(flow.chain_end(node), data_only=True)
