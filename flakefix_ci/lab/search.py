"""Finds the condition that flips a test."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError, OutOfTime, Stalled
from flakefix_ci.domain.factors import CLOCK, SEED
from flakefix_ci.domain.findings import Experiment, Failure, Outcome, Reproduction, Tally
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.protocols import Forking, Recorder
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.domain.text import many
from flakefix_ci.domain.trials import Signature, Trial, Uses, Watch
from flakefix_ci.lab.account import Lead
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.confirmation import Confirmer, StateOutlivesTrials
from flakefix_ci.lab.kind import Clues, Kind
from flakefix_ci.lab.notebook import Contrast, Notebook
from flakefix_ci.lab.plan import plan
from flakefix_ci.lab.sweep import Sweep

_CONTROL_RUNS = 30
_ROUNDS = (0.25, 1, 3)
_SHORT_BUDGET = 120.0
"""Below it, the usual limit for a test that has not passed yet would leave no time to see that it hangs."""
_LEAST_PATIENCE = 10.0


@dataclass(frozen=True)
class Findings:
    outcome: Outcome
    summary: str
    reproduction: Reproduction | None = None
    experiments: tuple[Experiment, ...] = ()
    notes: tuple[str, ...] = ()


class Search:
    def __init__(
        self, kinds: Sequence[Kind], bench: Bench, failure: Failure, recorder: Recorder, patch: Patch = UNPATCHED
    ) -> None:
        self.kinds, self.bench, self.reported, self.test = kinds, bench, failure, failure.test
        self.book = Notebook(bench, failure, recorder, patch)
        self.confirmer = Confirmer(kinds, self.book)
        self.notes: list[str] = []

    def run(self) -> Findings:
        """Search within the bench's present deadline."""
        try:
            return self._conclude(self._search())
        except OutOfTime as error:
            self.notes.append(
                f"The search stopped at its budget of {self.bench.budget:.0f} s. Raise `budget` to go on."
            )
            if isinstance(error, Stalled):
                self.notes.append(str(error))
            return self._conclude(self.confirmer.reproduction())
        except StateOutlivesTrials:
            summary = (
                "It passed, then kept failing under the same condition, so a trial has changed something that outlives "
                "the process: a database, a service, or a file outside the checkout. Set the suite's `reset` command "
                "to put that back, so that each trial starts clean."
            )
            return replace(self._conclude(None), outcome="infrastructure", summary=summary)

    def trigger(self, condition: Condition, name: str) -> Reproduction | None:
        """Try one condition that somebody predicts will make the test fail, and strip it if it does."""
        try:
            own = (kind.predicted(self._clues(), name, condition) for kind in self.kinds)
            sweep = next(filter(None, own), Sweep(name, "", itertools.repeat(condition, 2), share=1))
            return sweep.run(self.confirmer) or self._probable()
        except (OutOfTime, StateOutlivesTrials):
            return None
        finally:
            self.book.end()

    def _conclude(self, found: Reproduction | None) -> Findings:
        self.book.end()
        if found:
            self.notes += filter(None, [found.failure.caution])
            return Findings("reproduced", found.summary, found, self.book.experiments, tuple(self.notes))
        return Findings(*self._without_reproduction(), None, self.book.experiments, tuple(self.notes))

    def _without_reproduction(self) -> tuple[Outcome, str]:
        book, usual = self.book, self.confirmer.usual
        tallies = [each.tally for each in book.experiments]
        runs, failures = sum(each.runs for each in tallies), sum(each.failures for each in tallies)
        trials, remarked = many(runs, "trial"), any(each.note for each in book.experiments)
        if not runs:
            return "not-reproduced", "Its first run did not end within the budget: it hangs, or needs more time."
        if book.failure and usual == "fails" and not any("passes" in book.logged(each) for each in book.conditions):
            message = book.failure.message
            if failures < runs:
                return "broken", f"It never passed, and failed in {failures} of {trials}: {message}"
            how = "hangs" if book.failure.signature == Signature("hang") else "failed"
            return "broken", f"It {how} under every condition tried, in {trials}: {message}"
        if failures:
            return "not-reproduced", f"It failed in {failures} of {trials}, but no cause held up when it was checked."
        if usual == "other" and not remarked:
            return "nothing-to-do", "It is skipped here, so there is nothing to reproduce."
        if self.reported.message or self.reported.details:
            return "not-reproduced", f"It did not fail in the reported way, in {trials}."
        if remarked:
            return "not-reproduced", f"It had no failure that counts, in {trials}. The experiments' notes say why."
        return "not-reproduced", f"It did not fail under any condition tried, in {trials}."

    def _first_trial(self) -> Trial:
        book, confirmer, bench = self.book, self.confirmer, self.bench
        hurried = bench.budget < _SHORT_BUDGET and not bench.settings.test_timeout
        timeout = max(_LEAST_PATIENCE, bench.budget / 2) if hurried else None
        first = book.run(confirmer.base, fresh=True, watch=Watch(uses=True), timeout=timeout)
        if first.of(self.test) is None:  # its file loads only in company
            confirmer.base = replace(confirmer.base, imports=bench.every_file)
            first = book.run(confirmer.base, fresh=True, watch=Watch(uses=True), timeout=timeout)
        confirmer.uses = first.uses
        if not first.passed(self.test):  # it may be the watching that it minds
            with contextlib.suppress(OutOfTime):
                first = book.run(confirmer.base, fresh=True)
        if first.of(self.test) is None:
            raise InfrastructureError(f"The test did not run. {' '.join(first.errors)}\n{first.output[-2000:]}")
        return first

    def _search(self) -> Reproduction | None:
        book, confirmer = self.book, self.confirmer
        book.begin("alone")
        first = self._first_trial()
        confirmer.usual = book.judge(first)
        if confirmer.usual == "other" and not first.failed(self.test):
            return None
        if isinstance(self.bench.runner, Forking) or {"fork", "imports"} <= self.bench.runner.abilities:
            book.try_every_file(confirmer.base, confirmer.usual)
        sweeps = plan(self.kinds, self._clues())
        if self.bench.forker and not self.bench.forker.forkable:
            self.notes.append(
                "Each trial started anew, which is slower than a fork, because loading the tests starts a thread or "
                "a process, opens a socket, or creates or locks a file, or a conftest.py acts at the session's end."
            )
        if unable := sorted({sweep.name for sweep in sweeps if not self._can_run(sweep)}):
            self.notes.append(f"This test runner cannot try: {'; '.join(unable)}.")
        # Every sweep gets a short round before any gets a long one, so that a slow test still meets them all.
        for length, sweep in itertools.product(_ROUNDS, filter(self._can_run, sweeps)):
            if found := sweep.run(confirmer, length):
                return found
            if confirmer.flaky_by_itself:
                break
        return self._probable()

    def _clues(self) -> Clues:
        confirmer = self.confirmer
        if "uses" in self.bench.abilities and self.test != OUTSIDE:
            return Clues(self.book, confirmer.base, confirmer.uses, confirmer.usual != "fails")
        # A factor that takes hooks takes a build, so it is tried only where the sources give a reason.
        idle = self.bench.abilities - self.bench.runner.abilities - self.bench.hooks.mentions(self.test)
        uses = Uses(
            clock=CLOCK.name not in idle, sleeps=1, threads=True, generators=() if SEED.name in idle else ("any",)
        )
        return Clues(self.book, confirmer.base, uses, confirmer.usual != "fails", guessed=True)

    def _can_run(self, sweep: Sweep) -> bool:
        return not sweep.needs or sweep.needs in self.bench.abilities

    def _probable(self) -> Reproduction | None:
        """The test fails only sometimes. Look for a condition that makes that certain, or else measure the rate."""
        book, confirmer = self.book, self.confirmer
        if (contrast := confirmer.unsteady) is None or (failure := book.failure) is None:
            return None
        book.signature = failure.signature
        confirmer.lead = Lead(self._seen_to_fail(contrast))
        if self._has_turned():
            raise StateOutlivesTrials
        if contrast.failing != confirmer.base and not (contrast.failing.delay or contrast.failing.loaded):
            book.begin("plain repetition")  # the condition may have had nothing to do with it
            if any(book.look(confirmer.base) == "fails" for _ in range(_CONTROL_RUNS)):
                contrast = confirmer.unsteady = Contrast(confirmer.base, confirmer.base)
                confirmer.lead = Lead(contrast)
        if contrast.failing == confirmer.base:
            confirmer.usual, confirmer.amplifying = "passes", True
            for sweep in (each for kind in self.kinds for each in kind.amplifiers(self._clues())):
                if self._can_run(sweep) and (found := sweep.run(confirmer)):
                    return found
        return self._measure(contrast)

    def _has_turned(self) -> bool:
        """Whether it passed alone at first, and now never does."""
        book, base = self.book, self.confirmer.base
        verdicts = book.logged(base)
        if verdicts[:1] != ["passes"] or "fails" not in verdicts or "passes" in verdicts[verdicts.index("fails") :]:
            return False
        book.begin("plain repetition")
        return book.always("fails", base, _CONTROL_RUNS)

    def _seen_to_fail(self, contrast: Contrast) -> Contrast:
        """A control may fail by chance though the test never has alone. Then the likeliest condition stands in."""
        book = self.book
        if "fails" in book.logged(contrast.failing):
            return contrast
        return Contrast(max(book.conditions, key=lambda each: book.logged(each).count("fails")), self.confirmer.base)

    def _measure(self, contrast: Contrast) -> Reproduction | None:
        book, confirmer = self.book, self.confirmer
        book.begin("measuring the rate")
        tally = book.measure(contrast.failing, runs=200, enough=6, seconds=self.bench.time_left / 3)
        if (seen := self._seen_to_fail(contrast)) != contrast and "fails" in book.logged(seen.failing):
            return self._measure(seen)
        if tally.failures and contrast.failing != confirmer.base:
            confirmer.lead = Lead(contrast, tally=tally)
            book.begin("stripping the condition")
            stripped = confirmer.strip(contrast, Tally(), False, min(50, 4 * tally.runs // tally.failures))
            if stripped.failing != contrast.failing:
                book.begin("measuring the rate again")
                again = book.measure(stripped.failing, runs=200, enough=6, seconds=self.bench.time_left / 2)
                if again.failures:
                    contrast, tally = stripped, again
        confirmer.lead = lead = Lead(contrast, tally=tally, minimal=True)
        if tally.failures and contrast.failing != confirmer.base:
            confirmer.lead = replace(lead, causal=confirmer.beats_chance(contrast, False, max(30, 2 * tally.runs)))
        return confirmer.reproduction()
