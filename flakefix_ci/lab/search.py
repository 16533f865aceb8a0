"""Finds the condition that flips a test."""

import itertools
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from flakefix_ci.domain.errors import InfrastructureError, OutOfTime
from flakefix_ci.domain.findings import Experiment, Failure, Outcome, Reproduction, Tally
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.protocols import Forking, Recorder
from flakefix_ci.domain.trials import Condition, Watch
from flakefix_ci.lab import sweeps
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.notebook import Contrast, Notebook, Verdict
from flakefix_ci.lab.plan import Planner, Sweep
from flakefix_ci.lab.settling import Settler, StateOutlivesTrials
from flakefix_ci.lab.stretches import Scout

_CONTROL_RUNS = 30
_TURNS = (0.25, 1, 3)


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
        except OutOfTime:
            self.notes.append(
                f"The search stopped at its budget of {self.bench.budget:.0f} s. Raise `budget` to go on."
            )
            return self._conclude(self.settler.lead)
        except StateOutlivesTrials:
            summary = (
                "It passed alone, then kept failing after other tests had run: they leave something in a database or "
                "service that outlives the process. Set the suite's `reset` command, so that each trial starts clean."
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
        book, settler = self.book, self.settler
        book.end()
        runs = sum(each.tally.runs for each in book.experiments)
        if found:
            self.notes += filter(None, [found.failure.caution])
            return Findings("reproduced", found.summary, found, book.experiments, tuple(self.notes))
        outcome: Outcome = "not-reproduced"
        if settler.usual == "fails" and book.failure:
            outcome, summary = "broken", f"It failed under every condition, in {runs} trials: {book.failure.message}"
        elif settler.usual == "other" and not any(each.note for each in book.experiments):
            outcome, summary = "nothing-to-do", "It is skipped here, so there is nothing to reproduce."
        else:
            how = "in the reported way" if self.reported.message else "under any condition tried"
            summary = f"It did not fail {how}, in {runs} trials."
        return Findings(outcome, summary, None, book.experiments, tuple(self.notes))

    def _search(self) -> Reproduction | None:
        book, settler = self.book, self.settler
        book.begin("alone")
        first = book.run(settler.base, fresh=True, watch=Watch(uses=True))
        if first.of(self.test) is None:  # its file loads only in company
            settler.base = replace(settler.base, imports=self.bench.every_file)
            first = book.run(settler.base, fresh=True, watch=Watch(uses=True))
        settler.uses = first.uses
        if not first.passed(self.test):  # it may be the watching that it minds
            first = book.run(settler.base, fresh=True)
        if first.of(self.test) is None:
            raise InfrastructureError(f"The test did not run. {' '.join(first.errors)}\n{first.output[-2000:]}")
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
        if not all(self.book.run(each).failed(self.test) for each in near):
            return False
        self.book.remark("It fails whenever the clock is moved, so it probably compares it with file or server times.")
        return True

    def _probable(self) -> Reproduction | None:
        """The test fails only sometimes. Look for a condition that makes that certain, or else measure the rate."""
        book, settler = self.book, self.settler
        if (contrast := settler.unsteady) is None or (failure := book.failure) is None:
            return None
        book.signature = failure.signature
        settler.lead = settler.reproduction(contrast, Tally(1, 2), Tally(), minimal=False)
        if contrast.failing != settler.base and settler.lead.kind != "timing":
            book.begin("plain repetition")  # the condition may have had nothing to do with it
            if any(book.look(settler.base) == "fails" for _ in range(_CONTROL_RUNS)):
                contrast = settler.unsteady = Contrast(settler.base, settler.base)
        if contrast.failing == settler.base:
            settler.usual, settler.amplifying = "passes", True
            planner = Planner(self.bench, settler.base, settler.uses)
            amplifier = planner.delays("slow sleeps and threads", (*sweeps.MILD_DELAYS, 1.0))
            if found := self._sweep(amplifier):
                return found
        book.begin("measuring the rate")
        tally = book.measure(contrast.failing, runs=200, enough=6, seconds=self.bench.time_left / 3)
        if not tally.failures:  # all that we have is the failure that brought us here
            tally = tally.plus(True)
        settler.lead = settler.reproduction(contrast, tally, Tally(), minimal=False)
        if contrast.failing != settler.base:
            book.begin("stripping the condition")
            whole, tries = contrast, min(50, 4 * tally.runs // tally.failures)
            contrast = settler.strip(contrast, Tally(), False, tries)
            if contrast.failing != whole.failing:
                book.begin("measuring the rate again")
                tally = book.measure(contrast.failing, runs=200, enough=6, seconds=self.bench.time_left / 2)
        return settler.reproduction(contrast, tally, Tally()) if tally.failures else settler.lead
