"""Finds the condition that flips a test."""

import contextlib
import itertools
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from flakefix_ci.domain.errors import InfrastructureError, OutOfTime, Stalled
from flakefix_ci.domain.findings import Experiment, Failure, Outcome, Reproduction, Tally
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.protocols import Forking, Recorder
from flakefix_ci.domain.text import many
from flakefix_ci.domain.trials import Condition, Signature, Trial, Watch
from flakefix_ci.lab import sweeps
from flakefix_ci.lab.account import Lead
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.isolate import classify
from flakefix_ci.lab.notebook import Contrast, Notebook, Verdict
from flakefix_ci.lab.plan import Planner, Sweep
from flakefix_ci.lab.settling import Settler, StateOutlivesTrials
from flakefix_ci.lab.stretches import Scout

_CONTROL_RUNS = 30
_TURNS = (0.25, 1, 3)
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
    def __init__(self, bench: Bench, failure: Failure, recorder: Recorder, patch: Patch = UNPATCHED) -> None:
        self.bench, self.reported, self.test = bench, failure, failure.test
        self.book = Notebook(bench, failure, recorder, patch)
        self.settler = Settler(self.book)
        self.scout = Scout(self.book)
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
            return self._conclude(self.settler.reproduction())
        except StateOutlivesTrials:
            summary = (
                "It passed, then kept failing under the same condition, and it uses a database or service that "
                "outlives the process. Set the suite's `reset` command, so that each trial starts clean."
            )
            return replace(self._conclude(None), outcome="infrastructure", summary=summary)

    def trigger(self, condition: Condition, name: str) -> Reproduction | None:
        """Try one condition that somebody predicts will make the test fail, and strip it if it does."""
        try:
            return self._sweep(Sweep(name, "", itertools.repeat(condition, 2), share=1)) or self._probable()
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
        book, usual = self.book, self.settler.usual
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
        book, settler, bench = self.book, self.settler, self.bench
        hurried = bench.budget < _SHORT_BUDGET and not bench.settings.test_timeout
        timeout = max(_LEAST_PATIENCE, bench.budget / 2) if hurried else None
        first = book.run(settler.base, fresh=True, watch=Watch(uses=True), timeout=timeout)
        if first.of(self.test) is None:  # its file loads only in company
            settler.base = replace(settler.base, imports=bench.every_file)
            first = book.run(settler.base, fresh=True, watch=Watch(uses=True), timeout=timeout)
        settler.uses = first.uses
        if not first.passed(self.test):  # it may be the watching that it minds
            with contextlib.suppress(OutOfTime):
                first = book.run(settler.base, fresh=True)
        if first.of(self.test) is None:
            raise InfrastructureError(f"The test did not run. {' '.join(first.errors)}\n{first.output[-2000:]}")
        return first

    def _search(self) -> Reproduction | None:
        book, settler = self.book, self.settler
        book.begin("alone")
        first = self._first_trial()
        settler.usual = book.judge(first)
        if settler.usual == "other" and not first.failed(self.test):
            return None
        if isinstance(self.bench.runner, Forking):
            book.try_every_file(settler.base, settler.usual)
        if settler.uses.services or settler.uses.ports or settler.uses.paths:
            self.scout.lanes = 1
        planner = Planner(self.bench, settler.base, settler.uses)
        plan = planner.to_pass() if settler.usual == "fails" else planner.to_fail(self.reported)
        if self.bench.forker and not self.bench.forker.forkable:
            self.notes.append(
                "Each trial started anew, which is slower than a fork, because loading the tests starts a thread or "
                "a process, opens a socket, or creates or locks a file, or a conftest.py acts at the session's end."
            )
        if unable := sorted({sweep.name for sweep in plan if sweep.factor not in {"", *self.bench.runner.factors}}):
            self.notes.append(f"This test runner cannot try: {'; '.join(unable)}.")
        # Every sweep gets a short turn before any gets a long one, so that a slow test still meets them all.
        for sweep in [replace(sweep, share=sweep.share * length) for length in _TURNS for sweep in plan]:
            if found := self._second_run(sweep, planner) if sweep.factor == "twice" else self._sweep(sweep):
                return found
            if settler.flaky_by_itself:
                break
        return self._probable()

    def _second_run(self, sweep: Sweep, planner: Planner) -> Reproduction | None:
        """Pipelines rarely run a test twice, so another test that does the same harm is the better account."""
        book, settler = self.book, self.settler
        for condition in filter(self.bench.can, sweep.conditions):
            book.begin(sweep.name)
            if book.look(condition) == "fails" and book.failure:
                earlier = book.signature, settler.lead
                book.signature = book.failure.signature
                if found := self._polluter(planner):
                    return found
                book.signature, settler.lead = earlier
                book.begin(sweep.name)
                return settler.settle(Contrast(condition, settler.base), fresh=False)
        return None

    def _polluter(self, planner: Planner) -> Reproduction | None:
        try:
            with self.bench.within(min(self.bench.time_left, self.bench.budget / 4)):
                steady = itertools.takewhile(
                    lambda _: not self.settler.flaky_by_itself, [*planner.first_orders(), planner.pairs(0.02)]
                )
                found = next(filter(None, map(self._sweep, steady)), None)
        except OutOfTime:
            found = None
        # Another case of the same function is the same code run twice.
        cases = self.bench.inventory.by_id
        own = cases[self.test]
        if found and any((cases[each].file, cases[each].names) != (own.file, own.names) for each in found.culprits):
            return found
        return None

    def _sweep(self, sweep: Sweep) -> Reproduction | None:
        if sweep.factor not in {"", *self.bench.runner.factors}:
            return None
        book, settler, started = self.book, self.settler, time.monotonic()
        sought: Verdict = "passes" if settler.usual == "fails" else "fails"
        control = None
        for condition in filter(self.bench.can, sweep.conditions):
            book.begin(sweep.name)
            if sweep.in_stretches and (stretch := self.scout.find(condition, sought)):
                condition, verdict = stretch, sought
            else:
                verdict = book.look(condition, fresh=sweep.fresh)
            if verdict == settler.usual and sweep.own_control:
                control = condition
            if verdict == sought and not self._clock_artefact(condition):
                if sweep.own_control and not control:
                    rest = itertools.islice(sweep.conditions, 12)
                    control = next((each for each in rest if book.look(each, fresh=sweep.fresh) == settler.usual), None)
                contrast = Contrast(condition, control or settler.base)
                if sought == "passes":
                    contrast = Contrast(control or settler.base, condition, "passing")
                if found := settler.settle(contrast, sweep.fresh):
                    return found
                if settler.flaky_by_itself and not settler.amplifying:
                    return None
            if time.monotonic() - started > sweep.share * self.bench.budget:
                break
        return None

    def _clock_artefact(self, condition: Condition) -> bool:
        """A moved clock disagrees with file times and servers. A test that notices fails at any distance from now."""
        settler = self.settler
        if not condition.clock or settler.usual == "fails" or condition.timezone:
            return False
        now = datetime.now(UTC).replace(microsecond=0)
        week = timedelta(days=7 if datetime.fromisoformat(condition.clock) > now else -7)
        near = (replace(settler.base, clock=(now + week * count).isoformat()) for count in (1, 2))
        for each in near:
            self.book.judge(trial := self.book.run(each))
            if not trial.failed(self.test):
                return False
        self.book.remark(
            "It also fails with the clock moved by one week and by two, so no date is to blame. "
            "It may compare the clock with file or server times."
        )
        return True

    def _probable(self) -> Reproduction | None:
        """The test fails only sometimes. Look for a condition that makes that certain, or else measure the rate."""
        book, settler = self.book, self.settler
        if (contrast := settler.unsteady) is None or (failure := book.failure) is None:
            return None
        book.signature = failure.signature
        settler.lead = Lead(self._seen_to_fail(contrast))
        if contrast.failing != settler.base and classify(contrast.failing, settler.base, True)[0] != "timing":
            book.begin("plain repetition")  # the condition may have had nothing to do with it
            if any(book.look(settler.base) == "fails" for _ in range(_CONTROL_RUNS)):
                contrast = settler.unsteady = Contrast(settler.base, settler.base)
                settler.lead = Lead(contrast)
        if contrast.failing == settler.base:
            settler.usual, settler.amplifying = "passes", True
            planner = Planner(self.bench, settler.base, settler.uses)
            amplifier = planner.delays("slow sleeps and threads", (*sweeps.MILD_DELAYS, 1.0))
            if found := self._sweep(amplifier):
                return found
        return self._measure(contrast)

    def _seen_to_fail(self, contrast: Contrast) -> Contrast:
        """A control may fail by chance though the test never has alone. Then the likeliest condition stands in."""
        book = self.book
        if "fails" in book.logged(contrast.failing):
            return contrast
        return Contrast(max(book.conditions, key=lambda each: book.logged(each).count("fails")), self.settler.base)

    def _measure(self, contrast: Contrast) -> Reproduction | None:
        book, settler = self.book, self.settler
        book.begin("measuring the rate")
        tally = book.measure(contrast.failing, runs=200, enough=6, seconds=self.bench.time_left / 3)
        if (seen := self._seen_to_fail(contrast)) != contrast and "fails" in book.logged(seen.failing):
            return self._measure(seen)
        if tally.failures and contrast.failing != settler.base:
            settler.lead = Lead(contrast, tally=tally)
            book.begin("stripping the condition")
            stripped = settler.strip(contrast, Tally(), False, min(50, 4 * tally.runs // tally.failures))
            if stripped.failing != contrast.failing:
                book.begin("measuring the rate again")
                again = book.measure(stripped.failing, runs=200, enough=6, seconds=self.bench.time_left / 2)
                if again.failures:
                    contrast, tally = stripped, again
        settler.lead = lead = Lead(contrast, tally=tally, minimal=True)
        if tally.failures and contrast.failing != settler.base:
            settler.lead = replace(lead, causal=settler.beats_chance(contrast, False, max(30, 2 * tally.runs)))
        return settler.reproduction()
