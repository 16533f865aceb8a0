"""Turns a flip that an experiment came upon into a reproduction, or shows that it was an accident."""

import time
from collections.abc import Sequence
from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import HASH_SEED
from flakefix_ci.domain.findings import Reproduction, Tally
from flakefix_ci.domain.minimise import halve
from flakefix_ci.domain.trials import Uses, Watch
from flakefix_ci.lab.account import Lead, account
from flakefix_ci.lab.isolate import strip
from flakefix_ci.lab.kind import Kind
from flakefix_ci.lab.notebook import Contrast, Notebook, Verdict, with_hash_seed
from flakefix_ci.lab.statistics import chance_of_contrast

CONFIRMATIONS = 3
_STEADINESS_SECONDS = 0.5
_SLOW_TEST_SECONDS = 0.25
_COINCIDENCE = 0.01
"""Lower than the usual 5%, since the search tries many conditions and looks after every run."""
_RUNS_AGAINST_CHANCE = 30


class StateOutlivesTrials(Exception):
    """The control has stopped passing, because of something that nothing resets."""


class Confirmer:
    def __init__(self, kinds: Sequence[Kind], book: Notebook) -> None:
        self.kinds, self.book, self.bench = kinds, book, book.bench
        self.base = Condition(order=(book.test,))
        self.usual: Verdict = "passes"
        """What the test does under `base`."""
        self.uses = Uses()
        self.lead: Lead | None = None
        """The best evidence so far, which is the result if time runs out."""
        self.unsteady: Contrast | None = None
        """A flip that did not repeat."""
        self.amplifying = False
        """The test is known to fail by chance, and the search is for a condition that makes it fail always."""

    @property
    def flaky_by_itself(self) -> bool:
        return self.unsteady is not None and self.unsteady.failing == self.base

    def is_artefact(self, flipped: Condition) -> bool:
        if flipped.edits and not self.book.hooks_are_harmless(flipped):
            return True
        return self.usual != "fails" and any(kind.is_artefact(self.book, self.base, flipped) for kind in self.kinds)

    def confirm(self, contrast: Contrast, fresh: bool) -> Reproduction | None:
        """Check that the contrast is no accident, strip it, and confirm it in fresh processes."""
        book, swept, earlier = self.book, self.book.current.tally, self.lead
        self.lead = Lead(contrast, swept)
        whole, steady = contrast, False
        book.begin("halving the order")
        contrast = self._halve(contrast, swept, fresh)
        if self._steady(contrast, *self._runs_lacking(contrast, fresh, 2), fresh):
            self._advance(contrast, swept)
            book.begin("stripping the condition")
            contrast = self.strip(contrast, swept, fresh, tries=1)
            steady = self._steady(contrast, *self._runs_lacking(contrast, fresh), fresh)
        if not steady:
            self.lead = earlier or replace(self.lead, causal=False)
            return None
        self._advance(contrast, swept)
        book.begin("confirming in fresh processes")
        contrast, tally, confirmed = self._repeat_afresh(contrast)
        if confirmed and self._chance_is_at_work(contrast) and not self.beats_chance(contrast, fresh):
            self._note_unsteady(contrast)
            self.lead = earlier or Lead(contrast, swept)
            return None
        if confirmed:
            measured = tally if book.only("fails", contrast.failing) else None
            self.lead = Lead(contrast, swept, causal=True, tally=measured, minimal=True)
            return self.reproduction()
        self.lead = earlier
        if book.company and not fresh:  # the files that were loaded beside it may be part of the cause
            book.company = ()
            return self.confirm(whole, fresh)
        if not tally.failures and book.forks and not fresh:
            book.remark("Forked trials disagreed with fresh ones, so the rest of the search used fresh processes.")
            book.forks = self.bench.may_fork = False
        elif tally.failures < tally.runs:
            self._note_unsteady(replace(contrast, failing=contrast.failing.without(HASH_SEED)))
        return None

    def _advance(self, contrast: Contrast, swept: Tally) -> None:
        """The flip has shown again."""
        self.lead = Lead(contrast, swept, causal=self.unsteady is None)

    def _chance_is_at_work(self, contrast: Contrast) -> bool:
        control = set(self.book.logged(contrast.passing)) if contrast.passing else set()
        return self.unsteady is not None or len(control) > 1 or not self.book.only("fails", contrast.failing)

    def beats_chance(self, contrast: Contrast, fresh: bool, runs: int = _RUNS_AGAINST_CHANCE) -> bool:
        """Whether the test fails more often than under the control, in up to so many runs of each."""
        book, failing, control = self.book, contrast.failing, contrast.passing or self.base
        for kind in self.kinds:
            control = kind.fair_control(failing, control)
        book.begin("comparing with the control")
        end = time.monotonic() + self.bench.time_left / 2
        while True:
            varied, usual = book.repeats(failing), book.repeats(control, picked="passes")
            if chance_of_contrast(varied, usual) <= _COINCIDENCE:
                return True
            no_rarer = usual.failures > 5 and usual.failures * varied.runs >= varied.failures * usual.runs
            if no_rarer or min(varied.runs, usual.runs) >= runs or time.monotonic() > end:
                return False
            book.look(failing if varied.runs < usual.runs else control, fresh=fresh)

    def _halve(self, contrast: Contrast, swept: Tally, fresh: bool) -> Contrast:
        """The contrast with one culprit, where one is enough, as it nearly always is."""
        condition = self.book.lean(contrast.condition)
        *before, test = condition.order
        if len(before) < 2:
            return contrast

        def holds(tests: list[str]) -> bool:
            return self._holds(contrast, replace(condition, order=(*tests, test)), swept, fresh, tries=1)

        # Among several polluters, the noise in quick tests' times must not decide which one is named.
        slow = {each: seconds for each, seconds in self.bench.durations.items() if seconds > _SLOW_TEST_SECONDS}
        culprit = halve(before, holds, lambda each: slow.get(each, 0))
        return contrast.having(replace(condition, order=(culprit, test))) if holds([culprit]) else contrast

    def strip(self, contrast: Contrast, swept: Tally, fresh: bool, tries: int) -> Contrast:
        stripped = strip(
            self.kinds, contrast.condition, self.base, lambda each: self._holds(contrast, each, swept, fresh, tries)
        )
        return contrast.having(stripped)

    def _holds(self, contrast: Contrast, condition: Condition, swept: Tally, fresh: bool, tries: int) -> bool:
        """Whether a part of the contrast's condition flips the test too."""
        sought: Verdict = "fails" if contrast.varied == "failing" else "passes"
        look = self.book.recall if tries == 1 else self.book.look
        found = any(look(condition, fresh=fresh) == sought for _ in range(tries))
        if found and self.lead and len(condition.order) < len(self.lead.contrast.condition.order):
            self._advance(contrast.having(condition), swept)
        return found

    def _runs_lacking(self, contrast: Contrast, fresh: bool, most: int = 8) -> tuple[int, int]:
        """How often each side has yet to run. Earlier trials count, and a slow test gets fewer."""
        book = self.book
        wanted = min(most, max(3, int(_STEADINESS_SECONDS / max(book.seconds, 0.01))))
        failures = book.record(contrast.failing, fresh=fresh).count("fails")
        passes = book.record(contrast.passing, fresh=fresh).count("passes") if contrast.passing else wanted
        return wanted - failures, wanted - passes

    def _steady(self, contrast: Contrast, failures: int, passes: int, fresh: bool) -> bool:
        book = self.book
        book.begin("repeating the failure")
        if contrast.failing == contrast.passing or not book.always("fails", contrast.failing, failures, fresh=fresh):
            self._note_unsteady(contrast)
            self._control_holds(contrast, 4 if book.seconds > 0.5 else 12, fresh=fresh)
            return False
        return self._control_holds(contrast, passes, fresh=fresh)

    def _repeat_afresh(self, contrast: Contrast) -> tuple[Contrast, Tally, bool]:
        book = self.book
        if contrast.passing and contrast.failing.sets(HASH_SEED) != contrast.passing.sets(HASH_SEED):
            contrast = Contrast(
                with_hash_seed(contrast.failing, 0), with_hash_seed(contrast.passing, 0), contrast.varied
            )
        # An order's replay command is run as well, and the test alone has been seen in a fresh process already.
        ordered = len(contrast.failing.order) > 1 and contrast.passing == self.base
        if ordered and self._fails_plainly(contrast.failing):
            return contrast, Tally(1, 1), True
        # Where the search could not fork, its repeats count. The first failure does not, as it was picked for failing.
        earlier = book.record(contrast.failing, fresh=True)
        repeats = len(earlier) - 1 if set(earlier) == {"fails"} else 0
        runs = 1 if ordered else max(1, CONFIRMATIONS - repeats)
        tally = book.measure(contrast.failing, runs=runs, enough=CONFIRMATIONS, seconds=0)
        if tally.failures == tally.runs:
            tally = Tally(runs + repeats, runs + repeats)
        hashed = HASH_SEED.name in self.bench.runner.abilities
        if hashed and tally.failures < tally.runs and not contrast.failing.sets(HASH_SEED):
            pinned = replace(contrast, failing=contrast.failing.given(HASH_SEED, 0))
            again = book.measure(pinned.failing, runs=2 * CONFIRMATIONS, enough=CONFIRMATIONS, seconds=10)
            if again.failures:
                contrast, tally = pinned, again
        controlled = ordered or (contrast.passing and book.record(contrast.passing, fresh=True).count("passes") > 1)
        return (
            contrast,
            tally,
            tally.failures == tally.runs and self._control_holds(contrast, 0 if controlled else 1, fresh=True),
        )

    def _fails_plainly(self, condition: Condition) -> bool:
        """One process can serve as the confirmation and as the check of the replay command."""
        book, runner = self.book, self.bench.runner
        if "plain" not in runner.abilities or book.patch.edits or not self.bench.plain_command(condition):
            return False
        trial = book.run(condition, fresh=True, watch=Watch(plain=True))
        return book.verdict(trial) == "fails" and book.judge(trial) == "fails"

    def _control_holds(self, contrast: Contrast, times: int, *, fresh: bool) -> bool:
        """Whether the test never fails under the passing condition. If it does, chance is at work."""
        if contrast.passing is None or self.amplifying:
            return True
        if times > 0:
            self.book.begin("repeating the control")
        if all(self.book.look(contrast.passing, fresh=fresh) != "fails" for _ in range(times)):
            return True
        if self.uses.services and not self.bench.suite.reset and self.book.always("fails", contrast.passing, 4):
            raise StateOutlivesTrials
        self.unsteady = Contrast(self.base, self.base)
        return False

    def _note_unsteady(self, contrast: Contrast) -> None:
        if contrast.varied == "passing" or contrast.failing == self.base:
            self.unsteady = Contrast(self.base, self.base)
        self.unsteady = self.unsteady or contrast

    def reproduction(self) -> Reproduction | None:
        """What can be said of the lead, in the light of every trial so far."""
        return account(self.kinds, self.book, self.lead, self.base, self.uses) if self.lead else None
