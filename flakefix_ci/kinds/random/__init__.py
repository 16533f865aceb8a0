"""Tests that pass or fail with the random numbers that they draw."""

from collections.abc import Iterable, Iterator

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.edits import Editor
from flakefix_ci.domain.factors import SEED, SHUFFLE
from flakefix_ci.domain.findings import Cause
from flakefix_ci.domain.patches import Patch
from flakefix_ci.lab.kind import Candidate, Challenge, Clues, Explanation, Kind, varied
from flakefix_ci.lab.notebook import Contrast
from flakefix_ci.lab.sweep import Sweep, Turn

RANDOM = Cause("random", "input")
_SEEDS_TO_PIN = 6


class Random(Kind):
    causes = (RANDOM,)
    factors = (SEED,)

    def to_fail(self, clues: Clues) -> Iterable[Sweep]:
        return _sweeps(clues, 200)

    def to_pass(self, clues: Clues) -> Iterable[Sweep]:
        return _sweeps(clues, 50)

    def explain(self, contrast: Contrast, base: Condition) -> Explanation | None:
        # With no other test to shuffle, the runner's seed acts only through the generators that it seeds.
        return Explanation(RANDOM) if contrast.condition.sets(SEED, SHUFFLE) else None

    def challenges(self, candidate: Candidate) -> Iterator[Challenge]:
        found, alone = candidate.reproduction, candidate.alone
        if found.cause == RANDOM:
            yield Challenge([alone], 1, fresh=True)
            yield Challenge(varied(alone, SEED, candidate.new_seeds()), 12, 60)
            yield Challenge(varied(alone, SEED, candidate.new_seeds(3)), 3, fresh=True)
        elif found.uses.generators:
            yield Challenge(varied(found.failing, SEED, candidate.new_seeds(20)), 3, 10)

    def remedies(self, editor: Editor) -> Iterable[Patch]:
        passing = editor.context.reproduction.passing
        known = passing[SEED] if passing else None
        return editor.pin_seed([seed for seed in dict.fromkeys((known, *range(_SEEDS_TO_PIN))) if seed is not None])


def _sweeps(clues: Clues, count: int) -> Iterator[Sweep]:
    draws = clues.uses.generators
    if draws:
        yield Sweep(
            "random seeds", SEED.name, varied(clues.base, SEED, range(count)), Turn.POINTED_AT, own_control=True
        )
    at_import = varied(clues.base, SEED, range(1000, 1020 if draws else 1002))
    yield Sweep("random seeds at import", SEED.name, at_import, Turn.COSTLY, fresh=True, own_control=True)


KIND = Random()
