"""Reasons to think that the flake is the product's fault, so that a patch to the tests only hides it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from flakefix_ci.domain.findings import Diagnosis, Reproduction
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.protocols import Bench
from flakefix_ci.domain.rules import COMMAND, SETTER, excerpt
from flakefix_ci.domain.state import Leak
from flakefix_ci.domain.text import one_line
from flakefix_ci.domain.trials import Call
from flakefix_ci.guards.calls import calls_under
from flakefix_ci.guards.reach import Reach
from flakefix_ci.lab.wording import describe
from flakefix_ci.languages import rules_for

_SHOWN = 3
_LINES_UP = re.compile(
    r"""\b(list|tuple|set|frozenset|append|Array\.from|(Array|Linked)List(<\w*>)?)\( | \[(\*|\.\.\.) | \[.*\bfor\b
    | \.(to_a|toArray|toList|keySet|[kK]eys|[vV]alues)\b""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Suspicion:
    """One flake's evidence, gathered on the old code when a patch first calls for it."""

    bench: Bench
    diagnosis: Diagnosis
    is_test: Callable[[str], bool]

    def questions(self, patch: Patch) -> list[str]:
        """What a person must answer before the patch is ready."""
        if not all(self.is_test(edit.path) for edit in patch.edits):
            return []
        nature = self._found.cause.nature
        if nature == "leak":
            return list(filter(None, [self._ordinary_calls]))
        sorts = any(rules.ignores_order(edit) for edit in patch.edits if (rules := rules_for(edit.path)))
        if sorts and nature in ("unordered", "input", "chance"):
            return list(filter(None, [self._products_order]))
        return []

    @cached_property
    def drew_one_value_twice(self) -> bool:
        """Whether that is what sets the failing run apart, so that fixed, distinct values are what the test meant."""

        def repeats(calls: Iterable[Call]) -> bool:
            drawn = [each.result for each in calls if each.kind == "draw"]
            return len(set(drawn)) < len(drawn)

        return bool(self._passing) and repeats(self._failing) and not repeats(self._passing)

    @property
    def _found(self) -> Reproduction:
        return self.diagnosis.reproduction

    @property
    def _is_python(self) -> bool:
        return self.bench.inventory.by_id[self._found.test].file.endswith(".py")

    @cached_property
    def _failing(self) -> tuple[Call, ...]:
        return calls_under(self.bench, self._found.failing, self.is_test)

    @cached_property
    def _passing(self) -> tuple[Call, ...]:
        return calls_under(self.bench, self._found.passing, self.is_test) if self._found.passing else ()

    @property
    def _wrong_answer(self) -> str:
        failure = self._found.failure
        # Jest and RSpec give the values on later lines. There pytest only explains them.
        message = failure.message.partition("\n")[0] if self._is_python else " ".join(failure.message.split())
        statement = failure.signature.statement if failure.signature else ""
        return (
            f"{excerpt(statement, 200)} fails with {excerpt(message, 200)}"
            if statement
            else f"it fails: {one_line(message)}"
        )

    @cached_property
    def _ordinary_calls(self) -> str:
        found = self._found
        if found.uses.services or not self.bench.inventory.by_id[found.test].names:
            return ""
        calls = list(dict.fromkeys(self._recorded_calls() if self._is_python else self._written_calls()))
        if not calls:
            return ""
        who = found.culprits[0] if len(found.culprits) == 1 else "the earlier tests"
        return (
            f"This patch may hide a bug in the product. The failure follows ordinary calls, by {who}: "
            f"{'; '.join(calls[:_SHOWN])}. After them, {self._wrong_answer}. "
            "A real caller can make the same calls. Is that answer intended?"
        )

    def _recorded_calls(self) -> Iterator[str]:
        """The calls that wrote the product's state, unless a test set that state, or mocked what went into it."""
        test, culprits = self._found.test, self._found.culprits or (self._found.test,)
        later = [each for each in self._failing if each.test == test and each.kind == "call"]
        if all(leak.kind == "file" for leak in self.diagnosis.leaks):
            yield from self._answers_reused(culprits, later)
        decorators = _setting_decorators(self._failing)
        for leak in filter(self._is_products, self.diagnosis.leaks):
            writers = [each for each in self._failing if each.test in culprits and leak.key in each.wrote]
            if not writers or any(
                each.kind == "write" or each in decorators or _is_setter(each, leak) for each in writers
            ):
                continue
            confused = [each for each in later if any(_same_answer(each, writer) for writer in writers)]
            arranged = (_arrangements(self._failing, each) for each in culprits)
            if confused or all(each == _arrangements(self._failing, test) for each in arranged):
                yield from map(_shown, writers)

    def _answers_reused(self, culprits: Sequence[str], later: Sequence[Call]) -> Iterator[str]:
        """Where no state in memory is named: the calls whose answer the test then got to another question."""
        earlier = [each for each in self._failing if each.test in culprits and each.kind == "call"]
        if any(SETTER.match(each.name) or each.result == "None" for each in earlier):
            return
        right = {str(each): each.result for each in self._passing}
        wrong = [each for each in later if right.get(str(each), each.result) != each.result]
        yield from (_shown(each) for each in earlier if any(_same_answer(each, other) for other in wrong))

    def _is_products(self, leak: Leak) -> bool:
        """Files and imports are what calls are expected to leave behind."""
        if leak.place and leak.kind != "file":
            return leak.place.root == "module" and bool(leak.place.file) and not self.is_test(leak.place.file)
        return leak.kind in ("environment", "setting") and leak.name != "random state"

    def _written_calls(self) -> list[str]:
        """The same from the polluters' text, for runners that record no calls."""
        if self.diagnosis.leaks:  # these runners name only mocks, timers, variables and globals
            return []
        cases, calls = self.bench.inventory.by_id, list[str]()
        for culprit in (cases[each] for each in self._found.culprits or (self._found.test,)):
            rules, source = rules_for(culprit.file), self.bench.read(culprit.file)
            queries = rules.queries(source, culprit, cases[self._found.test]) if rules and source else ()
            if not queries:
                return []
            calls += queries
        return calls

    @cached_property
    def _products_order(self) -> str:
        """Nothing if it was the test that gave an order to something that has none."""
        usual = {str(each): each for each in self._passing if each.kind == "call"}
        varied = [
            (each, twin)
            for each in self._failing
            if (twin := usual.get(str(each))) and each.order != twin.order and sorted(each.order) == sorted(twin.order)
        ]
        if not varied and _LINES_UP.search("\n".join(Reach.by_name(self.bench, self._found.test, self.is_test).own)):
            return ""
        where = "In some runs" if self._found.cause.nature == "chance" else f"When run {describe(self._found.failing)}"
        shown = "".join(
            f" {excerpt(str(each))} gives the order {excerpt(each.order)} there, and {excerpt(twin.order)} otherwise."
            for each, twin in varied[:1]
        )
        return (
            f"This patch stops checking the order of a result, which may hide a bug in the product. {where}, "
            f"{self._wrong_answer}.{shown} Is it intended that this order varies?"
        )


def _is_setter(call: Call, leak: Leak) -> bool:
    """Whether changing that state is what the call is for, as in `set_tax("DE", 0)`."""
    if call.on_own_object or (leak.place and ".__defaults__" in leak.place.steps):
        return False
    stored = any(each in leak.after for each in call.arguments)
    return bool(SETTER.match(call.name)) or (call.result == "None" and (stored or bool(COMMAND.match(call.name))))


def _setting_decorators(calls: Sequence[Call]) -> list[Call]:
    """The second call of each pair such as `@register("tsv")`."""
    return [
        now for before, now in pairwise(calls) if SETTER.match(before.name) and before.result.startswith("<function")
    ]


def _shown(call: Call) -> str:
    return f"{excerpt(str(call))} gave {excerpt(call.result)}"


def _same_answer(one: Call, other: Call) -> bool:
    return (one.name, one.result) == (other.name, other.result) and one.arguments != other.arguments


def _arrangements(calls: Sequence[Call], test: str) -> set[str]:
    own = [each for each in calls if each.test == test]
    written = (key for each in own if each.kind == "write" for key in each.wrote)
    mocked = {str(each) for each in own if each.kind == "mock"}
    return mocked | {key for key in written if key.startswith(("attribute:module", "contents:module", "environment:"))}
