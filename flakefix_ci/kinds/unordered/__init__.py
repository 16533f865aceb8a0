"""Tests that expect an order which nothing promises."""

from collections.abc import Iterable, Iterator

from flakefix_ci.domain.comparisons import is_reordering
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.edits import Editor
from flakefix_ci.domain.factors import HASH_SEED, LISTINGS, REVERSED_ROWS, TIMES
from flakefix_ci.domain.findings import Cause, Reproduction
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.trials import Execution
from flakefix_ci.lab.kind import Candidate, Challenge, Clues, Explanation, Kind, varied
from flakefix_ci.lab.notebook import Contrast
from flakefix_ci.lab.sweep import Sweep, Turn

HASHED, UNORDERED = Cause("hash-seed", "unordered"), Cause("unordered", "unordered")


class Unordered(Kind):
    causes = (HASHED, UNORDERED)
    factors = (HASH_SEED, REVERSED_ROWS, LISTINGS)

    def to_fail(self, clues: Clues) -> Iterator[Sweep]:
        for seeds, turn in ((range(1, 4), Turn.COMMON), (range(4, 20), Turn.UNLIKELY)):
            yield Sweep("hash seeds", HASH_SEED.name, varied(clues.base, HASH_SEED, seeds), turn, fresh=True)
        yield from self.amplifiers(clues)

    def to_pass(self, clues: Clues) -> Iterator[Sweep]:
        return self.to_fail(clues)

    def amplifiers(self, clues: Clues) -> Iterator[Sweep]:
        if LISTINGS.name in clues.bench.abilities:
            turn = Turn.POINTED_AT if is_reordering(clues.report) else Turn.PROMISING
            yield Sweep("rows in reverse", REVERSED_ROWS.name, varied(clues.base, REVERSED_ROWS, [True]), turn)
            listings = varied(clues.base, LISTINGS, (1, -1))
            yield Sweep("folders in other orders", LISTINGS.name, listings, turn, own_control=True)

    def explain(self, contrast: Contrast, base: Condition, failure: Execution) -> Explanation | None:
        flipped = contrast.condition
        stirred = flipped.edits or flipped.sets(TIMES)
        if flipped.sets(REVERSED_ROWS, LISTINGS) or (
            stirred and is_reordering(f"{failure.message}\n{failure.details}")
        ):
            return Explanation(UNORDERED)
        return Explanation(HASHED) if [factor for factor, _ in flipped.factors] == [HASH_SEED] and not stirred else None

    def challenges(self, candidate: Candidate) -> Iterator[Challenge]:
        found, alone = candidate.reproduction, candidate.alone
        if found.cause == HASHED:
            yield Challenge(varied(alone, HASH_SEED, candidate.new_seeds()), 12, 90, fresh=True)
        elif found.cause == UNORDERED:  # a patch might merely expect the other order
            yield Challenge([alone, alone.given(REVERSED_ROWS, True), *varied(alone, LISTINGS, (1, -1))], 4)

    def remedies(self, editor: Editor) -> Iterable[Patch]:
        if editor.context.reproduction.cause == UNORDERED:
            return editor.compare_unordered("Nothing promises the order of these results.")
        return editor.compare_unordered("The order differs with the hash seed, and so from one process to the next.")

    def advice(self, found: Reproduction) -> str:
        return "Compare without order, or have the product promise one."


KIND = Unordered()
