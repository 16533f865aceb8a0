"""Tests that pass or fail with the random numbers that they draw."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.edits import Editor
from flakefix_ci.domain.factors import SECURE_SEED, SEED, SHUFFLE, TIMES, Factor
from flakefix_ci.domain.findings import Cause, Reproduction
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.trials import Execution
from flakefix_ci.lab.kind import Candidate, Challenge, Clues, Explanation, Kind, varied
from flakefix_ci.lab.notebook import Contrast, Notebook, Verdict
from flakefix_ci.lab.sweep import Sweep, Turn

RANDOM = Cause("random", "input")
_SEEDS_TO_PIN = 6
_MOST_SEEDS = 3000


class Random(Kind):
    causes = (RANDOM,)
    factors = (SEED, SECURE_SEED)

    def to_fail(self, clues: Clues) -> Iterable[Sweep]:
        return _sweeps(clues, 200)

    def to_pass(self, clues: Clues) -> Iterable[Sweep]:
        return _sweeps(clues, 50)

    def amplifiers(self, clues: Clues) -> Iterable[Sweep]:
        return [each for each in _sweeps(clues, 20) if each.turn == Turn.PLAUSIBLE]

    def explain(self, contrast: Contrast, base: Condition, failure: Execution) -> Explanation | None:
        # With no other test to shuffle, the runner's seed acts only through the generators that it seeds.
        return Explanation(RANDOM) if contrast.condition.sets(SEED, SECURE_SEED, SHUFFLE) else None

    def challenges(self, candidate: Candidate) -> Iterator[Challenge]:
        found, alone = candidate.reproduction, candidate.alone
        if found.failing.sets(SECURE_SEED):
            times = min(_MOST_SEEDS, math.ceil(4 / max(candidate.bench.durations.get(found.test, 1), 0.002)))
            yield Challenge(varied(alone.given(TIMES, times), SECURE_SEED, candidate.new_seeds(2)), 1, 5)
        elif found.cause == RANDOM:
            yield Challenge([alone], 1, fresh=True)
            yield Challenge(varied(alone, SEED, candidate.new_seeds()), 12, 60)
            yield Challenge(varied(alone, SEED, candidate.new_seeds(3)), 3, fresh=True)
        elif found.uses.generators:
            yield Challenge(varied(found.failing, SEED, candidate.new_seeds(20)), 3, 10)

    def remedies(self, editor: Editor) -> Iterable[Patch]:
        if editor.context.reproduction.failing.sets(SECURE_SEED):
            return ()
        passing = editor.context.reproduction.passing
        known = passing[SEED] if passing else None
        return editor.pin_seed([seed for seed in dict.fromkeys((known, *range(_SEEDS_TO_PIN))) if seed is not None])

    def advice(self, found: Reproduction) -> str:
        return "The replay draws the values that fail. Handle them in the product, or have the test rule them out."


@dataclass(frozen=True, kw_only=True)
class _Seeds(Sweep):
    """A trial of many runs tries as many seeds."""

    factor: Factor[int | None]

    def look(self, book: Notebook, condition: Condition, sought: Verdict) -> tuple[Condition, Verdict]:
        if not condition.sets(TIMES):
            return super().look(book, condition, sought)
        repeats, single = book.run(condition).repeats, condition.without(TIMES)
        wanted = sought == "fails"
        offset = repeats.index(wanted) if wanted in repeats else 0
        return super().look(book, single.given(self.factor, (condition[self.factor] or 0) + offset), sought)


def _seeds(clues: Clues, name: str, factor: Factor[int | None], count: int) -> Iterator[Sweep]:
    base, bench = clues.base, clues.bench
    turn = Turn.PLAUSIBLE if clues.guessed or factor is SECURE_SEED else Turn.POINTED_AT
    # Only a probe can seed each run of a process anew. A fork for each seed is quick enough.
    can_repeat = clues.passes_alone and factor.name in bench.runner.abilities and not clues.uses.services
    if can_repeat and not (factor is SEED and bench.forker):
        many = (base.given(factor, _MOST_SEEDS * n).given(TIMES, n) for n in clues.book.growing_repeats(_MOST_SEEDS))
        conditions = itertools.chain(varied(base, factor, [0]), many)
        yield _Seeds(name, factor.name, conditions, turn, share=1, own_control=True, factor=factor)
    yield Sweep(name, factor.name, varied(base, factor, range(count)), turn, own_control=True)


def _sweeps(clues: Clues, count: int) -> Iterator[Sweep]:
    draws = clues.uses.generators
    if draws:
        yield from _seeds(clues, "random seeds", SEED, count)
    if clues.uses.entropy and not clues.uses.services:  # a row's UUID would still be there from the last trial
        yield from _seeds(clues, "the system's random bytes", SECURE_SEED, 10)
    if draws or not clues.guessed:
        at_import = varied(clues.base, SEED, range(1000, 1020 if draws else 1002))
        yield Sweep("random seeds at import", SEED.name, at_import, Turn.COSTLY, fresh=True, own_control=True)


KIND = Random()
