"""Looks for flaky tests that nobody has named, by comparing whole runs with the suite's own, test by test."""

import contextlib
import functools
import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError, OutOfTime
from flakefix_ci.domain.factors import HASH_SEED, SEED, SHUFFLE
from flakefix_ci.domain.findings import INTERMITTENT, Reproduction, Tally
from flakefix_ci.domain.minimise import halve
from flakefix_ci.domain.trials import Execution, Trial
from flakefix_ci.kinds import KINDS
from flakefix_ci.kinds.order import BRITTLE
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.isolate import strip
from flakefix_ci.lab.kind import Explanation, explain
from flakefix_ci.lab.notebook import Contrast
from flakefix_ci.lab.orders import after
from flakefix_ci.lab.wording import with_cause
from flakefix_ci.nightly.rounds import Round, Rounds

REPEATS = 2
"""Further runs in which a suspect must flip again. The first is in a fresh process."""
_CONTROLS = 2
_CONTROL_SEEDS = 4
_SEARCH_SHARE = 0.75
_MOST_DOUBTS = 3
_NARROWING_TRIALS = 40


@dataclass(frozen=True)
class Catch:
    finds: tuple[Reproduction, ...] = ()
    tests: int = 0
    trials: dict[str, int] = field(default_factory=dict)
    """Those that were finished, by round."""
    unconfirmed: tuple[str, ...] = ()
    """Tests that flipped, and did not do so again."""
    complete: bool = False
    notes: tuple[str, ...] = ()


def hunt(bench: Bench, first: Sequence[str] = (), salt: int = 0, say: Callable[[str], None] = lambda _: None) -> Catch:
    """Within the bench's budget, starting with the tests `first`. Another `salt` gives other orders and seeds."""
    if not bench.inventory.ids:
        errors = " ".join(bench.inventory.errors)[-2000:]
        raise InfrastructureError(f"The test command collects no tests. Check its paths. {errors}")
    bench.whole.keep_order()  # every other order is compared with it
    with bench.within(bench.budget):
        try:
            bench.baseline  # noqa: B018 (the default budget grows with it)
        except OutOfTime:
            note = "One run of the suite takes longer than the budget, so nothing was hunted. Raise the budget."
            return Catch(tests=len(bench.inventory.ids), notes=(note,))
        return _Hunt(bench, say).run(first, salt)


def _outcomes(trial: Trial) -> dict[str, bool]:
    """Whether each test that ran failed."""
    return {each.test: each.status == "failed" for each in trial.executions if each.status != "skipped"}


class _Hunt:
    def __init__(self, bench: Bench, say: Callable[[str], None]) -> None:
        self._bench, self._say = bench, say
        self._usual = _outcomes(bench.baseline)
        self._failures = {each.test: each for each in bench.baseline.executions if each.status == "failed"}
        self._flips: dict[str, Condition] = {}
        """The confirmed suspects, each with a condition that ends in its unusual outcome."""
        self._doubts: dict[str, int] = {}
        self._trials: dict[str, int] = {}
        self._culprits: list[str] = []

    def run(self, first: Sequence[str], salt: int) -> Catch:
        bench = self._bench
        tests = [test for test in bench.inventory.ids if test in self._usual and test not in bench.fatal]
        rounds, complete = Rounds(bench, tests, random.Random(salt)), False
        seconds = min(bench.time_left * _SEARCH_SHARE, bench.time_left - _CONTROLS * bench.baseline.seconds)
        with contextlib.suppress(OutOfTime), bench.within(seconds):
            self._take_turns(rounds.focused(first), until=time.monotonic() + seconds / 2)
            self._take_turns(rounds.general(first))
            complete = True
        notes = [f"This did not load: {error[:500]}" for error in bench.inventory.errors[:3]]
        notes += bench.inventory.notes
        if unable := rounds.unable():
            notes.append(f"This test runner cannot try: {', '.join(unable)}.")
        finds = tuple(self._conclude(notes))
        found = {each.test for each in finds}
        if steady := sum(failed and test not in found for test, failed in self._usual.items()):
            notes.append(
                f"{steady} of {len(self._usual)} tests failed in the suite's own run, and were not seen to flip."
            )
        unconfirmed = tuple(test for test in {**self._doubts, **self._flips} if test not in found)
        return Catch(finds, len(bench.inventory.ids), self._trials, unconfirmed, complete, tuple(notes))

    def _take_turns(self, rounds: list[Round], until: float = float("inf")) -> None:
        """The round that has had the least time goes next, so a short budget still meets them all."""
        spent = dict.fromkeys(rounds, 0.0)
        while spent and (started := time.monotonic()) < until:
            turn = min(spent, key=spent.__getitem__)
            if (condition := next(filter(self._bench.can, turn.conditions), None)) is None:
                del spent[turn]
                continue
            if turn.name not in self._trials:
                self._say(f"Trying {turn.name}")
            self._try(condition, fresh=turn.fresh)
            self._trials[turn.name] = self._trials.get(turn.name, 0) + 1
            spent[turn] += time.monotonic() - started

    def _flipped(self, condition: Condition, *, fresh: bool) -> dict[str, int]:
        """Each test with an unusual outcome, and how many ran up to it."""
        flipped: dict[str, int] = {}
        for count, each in enumerate(self._bench.run(condition, fresh=fresh).executions, 1):
            if each.status != "skipped" and self._usual.get(each.test) is (each.status == "passed"):
                flipped.setdefault(each.test, count)
                if each.status == "failed" and each.test not in self._flips:
                    self._failures[each.test] = each
        return flipped

    def _try(self, condition: Condition, *, fresh: bool) -> None:
        """All the suspects of one trial are confirmed together, so their number costs nothing."""
        flipped = self._flipped(condition, fresh=fresh)
        new = {test for test in flipped if test not in self._flips and self._doubts.get(test, 0) < _MOST_DOUBTS}
        suspects = set(new)
        for test in new:
            self._doubts[test] = self._doubts.get(test, 0) + 1
        for repeat in range(REPEATS):
            if suspects:
                suspects &= self._flipped(condition, fresh=fresh or not repeat).keys()
        if (seed := condition[SEED]) is not None:
            # Seeding makes tests draw alike, which may itself fail them. So some other seed must not.
            always = set(suspects)
            for step in range(1, _CONTROL_SEEDS + 1):
                if always:
                    always &= self._flipped(condition.given(SEED, seed + step), fresh=False).keys()
            suspects -= always
        for test in sorted(suspects, key=flipped.__getitem__):
            self._flips[test] = _up_to(condition, test, flipped[test], self._bench)
            self._say(f"Flipped {test}")

    def _conclude(self, notes: list[str]) -> Iterator[Reproduction]:
        bench = self._bench
        if not self._doubts:
            return
        try:
            # Without these nothing can be reported, so they may overrun the budget.
            with bench.within(max(bench.time_left, 3 * _CONTROLS * bench.baseline.seconds + 10)):
                controls = [self._usual, *(_outcomes(bench.whole.run()) for _ in range(_CONTROLS))]
        except OutOfTime:
            notes.append("Time ran out before the suspects were confirmed. Raise the budget.")
            return
        lasting = 0
        for test in self._doubts:
            seen = [each[test] for each in controls if test in each]
            if len(list(itertools.groupby(seen))) > 2:
                yield self._find(
                    test, Explanation(INTERMITTENT), Contrast(Condition(), None), Tally(sum(seen), len(seen))
                )
            elif len(set(seen)) > 1:
                lasting += 1
            elif test in self._flips:
                yield self._explain(test)
        if lasting:
            notes.append(
                f"{lasting} of the tests changed their outcome for good during the hunt. If they use a database, "
                "set the suite's `reset` command."
            )

    def _explain(self, test: str) -> Reproduction:
        """Name the cause, and strip the failing condition as far as time allows."""
        bench, flip, tally = self._bench, self._flips[test], Tally(1 + REPEATS, 1 + REPEATS)
        own = Condition(order=(*bench.inventory.before(test), test), imports=bench.every_file)
        failing, passing = (own, flip) if self._usual[test] else (flip, own)
        alone = Condition(order=(test,), imports=failing.imports)
        stripped = self._strip(failing, alone)
        if flip.sets(SEED, HASH_SEED):
            found = explain(KINDS, Contrast(replace(flip, order=(test,)), None), flip, self._failure(test))
            contrast = Contrast(stripped or failing, None)
        elif len((stripped or failing).order) == 1:
            found, contrast = Explanation(BRITTLE), Contrast(stripped or failing, passing)
        else:
            contrast = Contrast(stripped, alone) if stripped else Contrast(failing, passing)
            self._culprits += stripped.order[:-1] if stripped else ()
            found = explain(KINDS, contrast, alone, self._failure(test))
            others = dict.fromkeys(each for each in found.culprits if stripped and each != test)
            found = Explanation(found.cause, tuple(others))
        return replace(self._find(test, found, contrast, tally), minimal=stripped is not None)

    def _strip(self, failing: Condition, alone: Condition) -> Condition | None:
        bench, test, allowed = self._bench, alone.order[0], self._bench.trials + _NARROWING_TRIALS

        @functools.cache
        def fails(condition: Condition) -> bool:
            if bench.trials > allowed:
                raise OutOfTime
            return bench.can(condition) and bench.run(condition, fresh=False).failed(test)

        # The shortest orders cost least, and are the likeliest.
        short = [replace(failing, order=(test,) * times) for times in range(1, min(2, failing.order.count(test)) + 1)]
        short += (replace(failing, order=(each, test)) for each in dict.fromkeys(self._culprits[::-1][:5]))
        # "It fails after 897 other tests" helps nobody, so naming the culprit may overrun the budget a little.
        seconds = max(bench.time_left, min(3 * bench.baseline.seconds + 5, bench.time_left + bench.budget))
        with contextlib.suppress(OutOfTime), bench.within(seconds):
            if found := next(filter(fails, short), None):
                return found
            if not failing.factors and fails(failing):
                # One culprit is the rule, and halving finds it in the time of one run.
                culprit = halve(failing.order[:-1], lambda tests: fails(after(bench, failing, tests)), lambda _: 0)
                if fails(pair := after(bench, failing, [culprit])):
                    return pair
                return strip(KINDS, failing, alone, fails)
        return None

    def _failure(self, test: str) -> Execution:
        return self._failures.get(test) or Execution(test, "failed")

    def _find(self, test: str, found: Explanation, contrast: Contrast, tally: Tally) -> Reproduction:
        failing, passing = contrast.failing, contrast.passing
        # All the files are loaded only so that one warm process serves every trial, which is not worth a mention.
        summary = with_cause(replace(failing, imports=()), tally, passing and replace(passing, imports=()))
        failure = self._failure(test)
        return Reproduction(test, found.cause, failing, passing, failure, tally, found.culprits, summary, minimal=False)


def _up_to(condition: Condition, test: str, count: int, bench: Bench) -> Condition:
    """The part of a condition that ends with the test's execution, which was the trial's `count`th."""
    order = condition.order or bench.inventory.ids
    if condition.sets(SHUFFLE):
        return replace(condition, order=(*(each for each in order if each != test), test))
    end = count if order[count - 1 : count] == (test,) else order.index(test) + 1 if test in order else 0
    return replace(
        condition, order=order[:end] or (test,), imports=condition.imports if condition.order else bench.every_file
    )
