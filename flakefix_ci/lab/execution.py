"""Carries out a trial in the bench's own copy, with whatever the runner cannot do itself laid into the sources."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from flakefix_ci import process
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.confinement import Effect, Rules
from flakefix_ci.domain.errors import CannotFork, OutOfTime
from flakefix_ci.domain.factors import TIMES
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.protocols import Forking
from flakefix_ci.domain.trials import Request, Trial, Watch
from flakefix_ci.lab.containment import Containment, Controls, Level
from flakefix_ci.lab.instrumentation import lines_of
from flakefix_ci.lab.repeats import spelt_out, summed_up

if TYPE_CHECKING:
    from flakefix_ci.lab.bench import Bench

_Run = Callable[[Sequence[Condition], Patch], list[Trial]]


class Executor:
    def __init__(self, bench: "Bench", containment: Containment) -> None:
        self._bench, self._containment = bench, containment

    def confined(self, request: Request, level: Level) -> tuple[Trial, tuple[Effect, ...]]:
        """The trial, and what it was refused."""
        action = self._trial_beside_warming if request.watch.plain else self._trial
        trial, refused = self._containment.run(level, partial(action, request), self._controls(request))
        if request.watch.plain and refused:  # the warm process may lack something
            self._bench.runner.close()
        return trial, refused

    def together(self, forker: Forking, conditions: Sequence[Condition], patch: Patch, rules: Rules) -> list[Trial]:
        inventory = self._bench.inventory
        limits = self._bench.limits(max(conditions, key=lambda each: each.delay), None)

        def run(asked: Sequence[Condition], code: Patch) -> list[Trial]:
            return forker.run_together(asked, inventory, limits, (code.edits, rules))

        return self._impose(conditions, patch, Watch(), run)

    def needs_hooks(self, condition: Condition, watch: Watch) -> bool:
        asked = {*condition.needs, *(["lines"] if watch.lines else []), *(["pause"] if watch.events else [])}
        supplied = (asked - self._bench.runner.abilities - {TIMES.name}) & self._bench.abilities
        return bool(supplied and condition.order)

    def reset(self, patch: Patch) -> None:
        bench = self._bench
        if bench.time_left <= 0:
            raise OutOfTime("The time budget is spent. Raise `budget` to go further.")
        if bench.suite.reset:
            bench.commands.reset(bench.suite.reset)
            bench.sandbox.overlay(patch)
        else:
            bench.sandbox.reset(patch)

    def _trial(self, request: Request, rules: Rules) -> Trial:
        bench, condition, watch = self._bench, request.condition, request.watch
        laid = request.planted("swap" in bench.runner.abilities and not self.needs_hooks(condition, watch))

        def run(asked: Sequence[Condition], code: Patch) -> list[Trial]:
            limits, warm = bench.limits(condition, request.timeout), None if laid.fresh else (code.edits, rules)
            return [bench.runner.run(asked[0], bench.inventory, replace(laid.watch, logpoints=()), limits, warm)]

        try:
            return self._impose([condition], laid.patch, watch, run)[0]
        except CannotFork:
            return self._trial(replace(request, fresh=True), rules)

    def _trial_beside_warming(self, request: Request, rules: Rules) -> Trial:
        """To name the state comes next, which takes a confined process."""
        bench = self._bench
        with contextlib.ExitStack() as stack:
            if bench.forker and bench.warms_for_naming:
                self.reset(UNPATCHED)
                condition = replace(request.condition, imports=bench.naming_imports or ())
                with process.confined(confined := self._containment.rules("changed")):
                    limits, warm = bench.limits(condition, None), (UNPATCHED.edits, confined)
                    stack.enter_context(bench.forker.warming(condition, bench.inventory, limits, warm))
            return self._trial(request, rules)

    def _impose(self, conditions: Sequence[Condition], patch: Patch, watch: Watch, run: _Run) -> list[Trial]:
        asked = [replace(spelt_out(each), edits=()) for each in conditions]
        if not self.needs_hooks(conditions[0], watch):
            self.reset(patch)
            trials = run(asked, patch)
        else:
            hooks = self._bench.hooks.around(conditions[0].order[-1], patch)
            hooks = replace(hooks, logpoints=watch.logpoints) if watch.logpoints else hooks
            counts_lines = watch.lines and "lines" not in self._bench.runner.abilities
            self.reset(code := patch.then(hooks.patch))
            with hooks.planned(conditions, record=watch.events or counts_lines):
                trials = [hooks.read(trial, lane) for lane, trial in enumerate(run(asked, code))]
            trials = [replace(each, lines=lines_of(each.events)) for each in trials] if counts_lines else trials
        return [summed_up(trial, condition) for trial, condition in zip(trials, conditions, strict=True)]

    def _controls(self, request: Request) -> Controls:
        """Under the same condition, the untouched test may fail before it gets to all its effects."""
        if request.fault:
            return {}
        condition, watch = request.condition, Watch(spread=request.watch.spread)
        same = [] if self.needs_hooks(condition, watch) else [Request(condition, watch=watch)]
        requests = (*same, Request(Condition(order=condition.order[-1:])), Request(Condition()))
        return {each: partial(self._trial, each) for each in requests}
