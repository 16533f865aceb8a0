"""Tests that depend on what ran before them."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.edits import Editor
from flakefix_ci.domain.factors import SHUFFLE
from flakefix_ci.domain.findings import Cause, Diagnosis, Reproduction
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.trials import Execution
from flakefix_ci.kinds.order import orders
from flakefix_ci.kinds.order.naming import name_state
from flakefix_ci.kinds.order.sweeps import OrderSweeps
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.kind import Candidate, Challenge, Clues, Explanation, Kind, varied
from flakefix_ci.lab.notebook import Contrast
from flakefix_ci.lab.orders import others
from flakefix_ci.lab.sweep import Sweep, Turn

VICTIM, SECOND_RUN, BRITTLE = Cause("victim", "leak"), Cause("second-run", "leak"), Cause("brittle", "borrowed")
_NEIGHBOUR_SECONDS = 30


class Order(Kind):
    causes = (VICTIM, SECOND_RUN, BRITTLE)
    factors = (SHUFFLE,)

    def to_fail(self, clues: Clues) -> Iterable[Sweep]:
        sweeps, uses = OrderSweeps(clues), clues.uses
        other_leads = uses.clock or uses.threads or uses.sleeps
        return [
            *sweeps.recorded(),
            sweeps.second_run(),
            *sweeps.whole_orders(),
            *sweeps.suspects(Turn.UNLIKELY if other_leads else Turn.BROAD),
            *sweeps.further_orders(),
        ]

    def to_pass(self, clues: Clues) -> Iterable[Sweep]:
        sweeps = OrderSweeps(clues)
        return [*sweeps.whole_orders(), *sweeps.suspects(Turn.BROAD), *sweeps.further_orders()]

    def explain(self, contrast: Contrast, base: Condition, failure: Execution) -> Explanation | None:
        flipped = contrast.condition
        *before, test = flipped.order
        if before == [test]:
            return Explanation(SECOND_RUN, (test,))
        if not (culprits := tuple(before) or (flipped.imports if flipped.imports != base.imports else ())):
            return None
        if contrast.varied == "passing":
            return Explanation(BRITTLE, culprits)
        harmless = contrast.passing.order[:-1] if contrast.passing else ()
        return Explanation(VICTIM, tuple(each for each in culprits if each not in harmless))

    def diagnose(self, bench: Bench, found: Reproduction, patch: Patch, *, thorough: bool) -> Diagnosis:
        return name_state(bench, found, patch, writers=thorough)

    def challenges(self, candidate: Candidate) -> Iterator[Challenge]:
        found = candidate.reproduction
        if found.cause in self.causes:
            yield from _other_orders(candidate)
        if found.failing.sets(SHUFFLE):
            yield Challenge(varied(found.failing, SHUFFLE, candidate.new_seeds(20)), 6, 20)

    def remedies(self, editor: Editor) -> Iterator[Patch]:
        if editor.context.reproduction.cause == BRITTLE:
            yield from editor.set_up()
        else:
            yield from editor.unshare()
            yield from editor.restore()
            yield from editor.unshare_any()

    def advice(self, found: Reproduction) -> str:
        if found.cause == BRITTLE:
            return "Give the test its own set-up, in place of what it borrows."
        return "Undo, in a teardown, what the earlier test leaves behind."


def _other_orders(candidate: Candidate) -> Iterator[Challenge]:
    bench, diagnosis, dice, test = candidate.bench, candidate.diagnosis, candidate.dice, candidate.reproduction.test
    base, tests = replace(diagnosis.reproduction.failing, order=(test,)), others(bench, test)
    yield Challenge([replace(base, imports=bench.every_file)], 1)
    if diagnosis.reproduction.cause == SECOND_RUN:
        yield Challenge([replace(base, order=(test,) * 4)], 1)
    suspects = [each for each in diagnosis.polluters if each != test]
    rest = orders.by_nearness(test, dice.sample(tests, len(tests)), bench.inventory)
    # A polluter that the suite's own order hides behind a cleaner is most often a neighbour.
    cases = bench.inventory.by_id
    neighbours = [each for each in rest if cases[each].file == cases[test].file]
    likely = dict.fromkeys(each for each in (*suspects, *diagnosis.writers, *neighbours) if each != test)
    yield Challenge(orders.pairs(bench, base, likely), len(suspects) + 1, _NEIGHBOUR_SECONDS)
    yield Challenge(orders.pairs(bench, base, [each for each in rest if each not in likely]), 1, 5)
    shuffles = itertools.islice(orders.shuffles(bench, base, tests, dice), 5)
    yield Challenge(itertools.chain(shuffles, orders.forward_and_back(bench, base, tests)), 1, 6)


KIND = Order()
