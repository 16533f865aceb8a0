"""Tests that fail if garbage is collected while they run, as when a file that another test left open warns."""

import re
from collections.abc import Iterator
from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.findings import Cause, Reproduction
from flakefix_ci.domain.interruptions import Interruption
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.domain.trials import Execution
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.kind import Candidate, Challenge, Clues, Explanation, Kind
from flakefix_ci.lab.notebook import Contrast
from flakefix_ci.lab.recording import record, steps_of
from flakefix_ci.lab.sweep import Sweep, Turn

GARBAGE = Cause("garbage", "race")
_FINALISED = re.compile(
    r"ResourceWarning|unraisable|unclosed|never awaited|weak_?ref|__del__|finali[sz]", re.IGNORECASE
)
_MOST_PLACES = 12


class Garbage(Kind):
    causes = (GARBAGE,)

    def to_fail(self, clues: Clues) -> Iterator[Sweep]:
        bench, test, pointed_at = clues.bench, clues.book.test, _FINALISED.search(clues.report)
        if (pointed_at or bench.forker) and test != OUTSIDE:
            cases = bench.inventory.by_id
            neighbours = [each for each in bench.inventory.ids if each != test and cases[each].file == cases[test].file]
            order = replace(clues.base, order=(*neighbours, test))
            conditions = _collections(bench, order, clues.book.patch)
            yield Sweep(
                "garbage collection", "collect", conditions, Turn.POINTED_AT if pointed_at else Turn.COSTLY, 0.2
            )

    def explain(self, contrast: Contrast, base: Condition, failure: Execution) -> Explanation | None:
        collects = any(each.action == "collect" for each in contrast.condition.edits)
        return Explanation(GARBAGE, contrast.condition.order[:-1]) if collects else None

    def challenges(self, candidate: Candidate) -> Iterator[Challenge]:
        if candidate.reproduction.cause == GARBAGE:
            yield Challenge(
                _collections(candidate.bench, candidate.reproduction.failing, candidate.patch), _MOST_PLACES
            )

    def advice(self, found: Reproduction) -> str:
        return "Close what is left open, so that nothing is left for the collector to finalise."


def _collections(bench: Bench, condition: Condition, patch: Patch) -> Iterator[Condition]:
    alone = replace(condition, order=condition.order[-1:], edits=())
    for statement in steps_of(record(bench, alone, patch))[-_MOST_PLACES:]:
        yield replace(condition, edits=(Interruption(statement, 0, action="collect"),))


KIND = Garbage()
