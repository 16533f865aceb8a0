"""Tests that expect an order which nothing promises."""

from collections.abc import Iterable, Iterator

from flakefix_ci.domain.edits import Editor
from flakefix_ci.domain.factors import HASH_SEED
from flakefix_ci.domain.findings import Cause
from flakefix_ci.domain.patches import Patch
from flakefix_ci.lab.kind import Candidate, Challenge, Clues, Kind, varied
from flakefix_ci.lab.sweep import Sweep, Turn

HASHED = Cause("hash-seed", "unordered")


class Unordered(Kind):
    causes = (HASHED,)
    factors = (HASH_SEED,)

    def to_fail(self, clues: Clues) -> Iterator[Sweep]:
        for seeds, turn in ((range(1, 4), Turn.COMMON), (range(4, 20), Turn.UNLIKELY)):
            yield Sweep("hash seeds", HASH_SEED.name, varied(clues.base, HASH_SEED, seeds), turn, fresh=True)

    to_pass = to_fail

    def challenges(self, candidate: Candidate) -> Iterator[Challenge]:
        if candidate.reproduction.cause == HASHED:
            yield Challenge(varied(candidate.alone, HASH_SEED, candidate.new_seeds()), 12, 90, fresh=True)

    def remedies(self, editor: Editor) -> Iterable[Patch]:
        return editor.compare_unordered("The order differs with the hash seed, and so from one process to the next.")


KIND = Unordered()
