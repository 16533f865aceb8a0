"""Runs trials: each from a clean copy of the code, within the time budget."""

import contextlib
import math
import posixpath
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

from flakefix_ci import activity, process
from flakefix_ci.config import Settings, Suite
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.confinement import Effect, Rules
from flakefix_ci.domain.errors import CannotFork, InfrastructureError, OutOfTime
from flakefix_ci.domain.factors import HASH_SEED, TIMES
from flakefix_ci.domain.findings import Check
from flakefix_ci.domain.patches import UNPATCHED, Edit, Patch
from flakefix_ci.domain.protocols import Forking, Runner
from flakefix_ci.domain.suites import Inventory
from flakefix_ci.domain.trials import Limits, Trial, Watch
from flakefix_ci.lab.company import Company
from flakefix_ci.lab.containment import Containment, Controls, Level, refusal, stopped
from flakefix_ci.lab.hooks import Hooks, Instrumenters
from flakefix_ci.lab.instrumentation import lines_of
from flakefix_ci.lab.lanes import Lanes
from flakefix_ci.lab.limits import COMMAND_TIMEOUT, Patience
from flakefix_ci.lab.repeats import spelt_out, summed_up
from flakefix_ci.lab.wording import in_progress
from flakefix_ci.workspace.launch import Launcher
from flakefix_ci.workspace.sandbox import Sandbox

DEFAULT_BUDGET = 300.0
SUITE_RUNS_IN_BUDGET = 10

_Run = Callable[[Sequence[Condition], Patch], list[Trial]]


class Bench:
    def __init__(
        self,
        sandbox: Sandbox,
        suite: Suite,
        settings: Settings,
        launcher: Launcher,
        runner: Runner,
        instrumenters: Instrumenters,
    ) -> None:
        self._instrumenters = instrumenters
        self.sandbox, self.suite, self.settings, self.launcher, self.runner = sandbox, suite, settings, launcher, runner
        env = self.launcher.environment(Condition())
        self._containment = Containment(sandbox, env, enabled=settings.confine, on_copy=self.runner.close)
        # A warm process may hold on to things that the `reset` command takes away.
        self.may_fork = settings.fork and not suite.reset
        self.trials = 0
        self._patience = Patience(settings.test_timeout)
        self.durations = self._patience.durations
        self.lanes = Lanes(sandbox, launcher)
        self.green_runs: dict[tuple[Edit, ...], list[Trial]] = {}
        """Of each patch that has passed them, for its proof against another flake."""
        self._company = Company()
        self.deadline = math.inf
        self._inventory: Inventory | None = None
        self._baseline: Trial | None = None
        self._suite_seconds: float | None = None
        self._plain_failures: dict[Condition, bool] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.lanes.close()
        finally:
            self.runner.close()

    @property
    def budget(self) -> float:
        """Seconds for the search."""
        return self.settings.budget or self.ample

    @property
    def ample(self) -> float:
        """Seconds for a proof. A short `budget` hurries the search, but must not rule out every patch."""
        suite = max(self._suite_seconds or 0, sum(self.durations.values()))
        return max(DEFAULT_BUDGET, SUITE_RUNS_IN_BUDGET * suite, self.settings.budget or 0)

    @property
    def forker(self) -> Forking | None:
        """The runner, if it can fork and the settings let it."""
        return self.runner if self.may_fork and isinstance(self.runner, Forking) else None

    @property
    def time_left(self) -> float:
        return self.deadline - time.monotonic()

    @contextlib.contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Trials in the block raise OutOfTime after that long. If the budget grows meanwhile, every deadline moves."""
        outer, allowed, self.deadline = self.deadline, self.budget, time.monotonic() + seconds
        try:
            yield
        finally:
            self.deadline = outer + self.budget - allowed

    @property
    def inventory(self) -> Inventory:
        if self._inventory is None:
            started = time.monotonic()
            self._inventory = self.collect(UNPATCHED)
            if self.forker:
                self.forker.keep_warm((UNPATCHED.edits, self._containment.rules("untouched")))
            self._patience.loading = time.monotonic() - started
        return self._inventory

    def expect(self, name: str, *, only: bool) -> None:
        """Say which test comes first, as the user names it. Its process can then start while the suite is collected."""
        file = posixpath.normpath(posixpath.join(self.suite.folder, name.strip().partition("::")[0]))
        if self._inventory is None and self.forker and self.read(file):
            self.forker.expect(file, only=only)

    def collect(self, patch: Patch) -> Inventory:
        controls: Controls = {"collect": partial(self._collect, UNPATCHED)}
        with activity.doing(lambda seconds: f"loading the tests, {seconds:.0f} s"):
            inventory, refused = self._containment.run(_level(patch), partial(self._collect, patch), controls)
        if refused and patch.edits:
            raise InfrastructureError(f"The patched tests cannot be loaded. {refusal(refused)}")
        return inventory

    def _collect(self, patch: Patch, rules: Rules) -> Inventory:
        self._reset(patch)
        try:
            return self.runner.collect(self._limits(Condition(), None))
        except CannotFork:
            return self._collect(patch, rules)

    @property
    def can_seal(self) -> bool:
        return self._containment.can_seal

    @cached_property
    def hooks(self) -> Hooks:
        return Hooks(self.sandbox, self.inventory, self._instrumenters)

    @property
    def abilities(self) -> frozenset[str]:
        """The runner's, and those of hooks in the sources. Hooks change the code, so they need confinement."""
        found = self.runner.abilities
        if "twice" not in found:  # it has no probe in the tests' process
            return found
        instrumenter = self.hooks.instrumenter if process.can_confine() or not self.settings.confine else None
        return found | {TIMES.name} | (instrumenter.abilities if instrumenter else frozenset())

    def can(self, condition: Condition) -> bool:
        return condition.needs <= self.abilities

    def plain_command(self, condition: Condition) -> list[str] | None:
        """The project's own command for the condition, if there is one."""
        asked = spelt_out(condition)
        return self.runner.plain_command(asked, self.inventory) if asked.needs <= self.runner.abilities else None

    @property
    def files(self) -> list[str]:
        return self.sandbox.files

    def read(self, path: str) -> bytes | None:
        return self.sandbox.read(path)

    def run(
        self,
        condition: Condition,
        patch: Patch = UNPATCHED,
        *,
        watch: Watch | None = None,
        fresh: bool = True,
        timeout: float | None = None,
        fault: Edit | None = None,
        sealed: bool | None = None,
    ) -> Trial:
        inventory = self.inventory
        if self._suite_seconds is None and len(condition.order or inventory.ids) >= len(inventory.ids):
            # The default budget grows with the suite's length, so it cannot cut short the run that measures it.
            self._suite_seconds = 0.0
            with contextlib.nullcontext() if self.settings.budget else self.within(math.inf):
                whole = self.run(
                    condition, patch, watch=watch, fresh=fresh, timeout=timeout, fault=fault, sealed=sealed
                )
                self._suite_seconds = whole.seconds
            return whole
        if HASH_SEED.name not in self.runner.abilities:  # repeats vary it, whatever the runner
            condition = condition.without(HASH_SEED)
        level, watch = _level(patch), watch or Watch()
        if sealed or (fault and sealed is None):
            level = "sealed"
        elif fault or watch.restore or watch.writers or self._needs_hooks(condition, watch):
            # Undoing state, or pausing, changes a test as a patch does.
            level = "changed"
        if not fresh and (patch.edits or fault or watch.calls) and self.forker and self.forker.forkable:
            loading, fork = self._patience.loading or 0, partial(self.run, fresh=False)
            condition = self._company.widened(condition, self.every_file, loading, fork)
        action = partial(self._trial, condition, patch, watch, fresh, timeout, fault)
        refused: tuple[Effect, ...] = ()
        with activity.doing(partial(self._progress, condition, patch, fault)):
            ordinary = fresh and not (fault or timeout or sealed)
            trial = self.lanes.take(condition, patch, watch, self.deadline) if ordinary else None
            if trial is None:
                trial, refused = self._containment.run(level, action, {} if fault else self._controls(condition))
        self._count(trial, disturbed=bool(patch.edits or fault))
        if not fault:
            self.lanes.observe(replace(trial, refused=refused))
        if level == "untouched":
            self._company.observe(trial)
        if watch.plain:
            self._plain_failures[condition] = trial.failed(condition.order[-1])
        return stopped(trial, refused) if refused and level == "changed" else replace(trial, refused=refused)

    @property
    def can_run_ahead(self) -> bool:
        return bool(self.forker and self.forker.forkable and self.can_seal and self.lanes.width)

    def ahead(self, condition: Condition, patch: Patch = UNPATCHED, watch: Watch | None = None) -> None:
        if self.forker and self.can_run_ahead and condition.needs <= self.runner.abilities:
            limits = self._limits(condition, None)
            self.lanes.start(self.forker, self.inventory, condition, patch, watch or Watch(), limits)

    def _progress(self, condition: Condition, patch: Patch, fault: Edit | None, seconds: float) -> str:
        usual = sum(self.durations.get(test, 0) for test in condition.order or self.inventory.ids)
        return f"trial {self.trials + 1} {in_progress(condition, patch, fault, seconds, usual, self.time_left)}"

    def _needs_hooks(self, condition: Condition, watch: Watch) -> bool:
        asked = {*condition.needs, *(["lines"] if watch.lines else []), *(["pause"] if watch.events else [])}
        supplied = (asked - self.runner.abilities - {TIMES.name}) & self.abilities
        return bool(supplied and condition.order)

    def _trial(
        self,
        condition: Condition,
        patch: Patch,
        watch: Watch,
        fresh: bool,
        timeout: float | None,
        fault: Edit | None,
        rules: Rules,
    ) -> Trial:
        code, watched, hooked = patch, replace(watch, logpoints=()), self._needs_hooks(condition, watch)
        warm = self.may_fork and not fresh
        if fault and fault.after and warm and not hooked and "swap" in self.runner.abilities:
            watched = replace(watched, swap=(fault.path, fault.after.decode("latin-1")))
        elif fault:
            code, warm = patch.then(Patch((fault,))), False

        def run(asked: Sequence[Condition], code: Patch) -> list[Trial]:
            limits = self._limits(condition, timeout)
            return [self.runner.run(asked[0], self.inventory, watched, limits, (code.edits, rules) if warm else None)]

        try:
            return self._impose([condition], code, watch, run)[0]
        except CannotFork:
            return self._trial(condition, patch, watch, True, timeout, fault, rules)

    def _impose(self, conditions: Sequence[Condition], patch: Patch, watch: Watch, run: _Run) -> list[Trial]:
        """Reset the copy, and run the conditions with whatever the runner cannot do itself laid into the sources."""
        asked = [replace(spelt_out(each), edits=()) for each in conditions]
        if not self._needs_hooks(conditions[0], watch):
            self._reset(patch)
            trials = run(asked, patch)
        else:
            hooks = self.hooks.around(conditions[0].order[-1], patch)
            hooks = replace(hooks, logpoints=watch.logpoints) if watch.logpoints else hooks
            counts_lines = watch.lines and "lines" not in self.runner.abilities
            self._reset(code := patch.then(hooks.patch))
            with hooks.planned(conditions, record=watch.events or counts_lines):
                trials = [hooks.read(trial, lane) for lane, trial in enumerate(run(asked, code))]
            trials = [replace(each, lines=lines_of(each.events)) for each in trials] if counts_lines else trials
        return [summed_up(trial, condition) for trial, condition in zip(trials, conditions, strict=True)]

    def _controls(self, condition: Condition) -> Controls:
        """Under the same condition, the untouched test may fail before it gets to all its effects."""
        same = [] if self._needs_hooks(condition, Watch()) else [condition]
        conditions = (*same, Condition(order=condition.order[-1:]), Condition())
        return {each: partial(self._trial, each, UNPATCHED, Watch(), True, None, None) for each in conditions}

    def run_together(self, conditions: Sequence[Condition], patch: Patch = UNPATCHED) -> list[Trial] | None:
        """Forks at the same time, if the suite allows. They share one copy, so their outcomes are only hints."""
        if not (forker := self.forker):
            return None
        inventory, limits = self.inventory, self._limits(max(conditions, key=lambda each: each.delay), None)

        def together(rules: Rules) -> list[Trial]:
            def run(asked: Sequence[Condition], code: Patch) -> list[Trial]:
                return forker.run_together(asked, inventory, limits, (code.edits, rules))

            return self._impose(conditions, patch, Watch(), run)

        try:
            with activity.doing(partial(self._progress, conditions[0], patch, None)):
                level = "changed" if conditions[0].edits else _level(patch)
                trials, refused = self._containment.run(level, together, {})
        except CannotFork:
            return None
        for trial in trials:
            self._count(trial, disturbed=bool(patch.edits))
        return None if refused else trials

    def _count(self, trial: Trial, *, disturbed: bool) -> None:
        self.trials += 1
        condition, allowed = trial.condition, self.budget
        if not (disturbed or trial.events or condition.edits or condition.delay or condition.loaded):
            for each in trial.executions:
                if each.status == "passed":
                    self.durations[each.test] = max(each.seconds, self.durations.get(each.test, 0))
        self.deadline += self.budget - allowed  # until the suite has run whole, its length is known only in part

    def run_suite(self, patch: Patch = UNPATCHED, without: frozenset[str] = frozenset()) -> Trial:
        """Every test in the suite's own order. After one that hangs or crashes, a new process takes the rest."""
        waiting = [test for test in self.inventory.ids if test not in without]
        whole = trial = self.run(
            Condition(order=tuple(waiting), imports=self.every_file) if without else Condition(), patch
        )
        while trial.executions and trial.executions[-1].fatal:
            ran = {each.test for each in trial.executions}
            waiting = [test for test in waiting if test not in ran]
            if not waiting:
                break
            trial = self.run(Condition(order=tuple(waiting), imports=self.every_file), patch)
            whole = replace(
                whole, executions=whole.executions + trial.executions, seconds=whole.seconds + trial.seconds
            )
        return whole

    @property
    def baseline(self) -> Trial:
        """One run of the unpatched suite."""
        if self._baseline is None:
            self._baseline = self.run_suite()
        return self._baseline

    @property
    def fatal(self) -> frozenset[str]:
        """Tests that hang or crash in the suite's own run, and so would cut short any order they are in."""
        return frozenset(each.test for each in self.baseline.executions if each.fatal)

    @cached_property
    def every_file(self) -> tuple[str, ...]:
        """One test of each file, as a Condition's `imports`."""
        return tuple({case.file: case.id for case in self.inventory.cases}.values())

    def fails_plainly(self, condition: Condition, command: list[str]) -> bool:
        """Whether `command`, the runner's plain one for the condition, shows the failure."""
        if condition in self._plain_failures:
            return self._plain_failures[condition]

        def run(_: Rules) -> bool:
            self._reset(UNPATCHED)
            seconds = self._patience.start_up + sum(self.durations.values())
            return self.runner.run_plain(command, min(seconds, COMMAND_TIMEOUT))

        return self._containment.run("untouched", run, {})[0]

    def shell(self, line: str, patch: Patch = UNPATCHED) -> process.Finished:
        """Run one of the project's own commands, such as a linter, on the patched code."""
        controls: Controls = {line: partial(self._shell, line, UNPATCHED)}
        with activity.doing(lambda seconds: f"running {line}, {seconds:.0f} s"):
            finished, refused = self._containment.run(_level(patch), partial(self._shell, line, patch), controls)
        if refused and patch.edits:
            return replace(finished, status=finished.status or 1, output=f"{finished.output}\n{refusal(refused)}")
        return finished

    def _shell(self, line: str, patch: Patch, _: Rules) -> process.Finished:
        self.sandbox.reset(patch)
        env = self.launcher.environment(Condition())
        return process.run(["sh", "-c", line], cwd=self.launcher.cwd, env=env, timeout=COMMAND_TIMEOUT)

    def check(self, line: str, patch: Patch) -> Check:
        """One of the suite's `checks`. One that fails on the untouched code says nothing about the patch."""
        finished = self.shell(line, patch)
        if finished.status == 0:
            return Check(f"check: {line}", "passed")
        if (untouched := self.shell(line)).status != 0:
            return Check(
                f"check: {line}", "not-run", f"It fails on the untouched code too:\n{untouched.output[-1000:]}"
            )
        return Check(f"check: {line}", "failed", finished.output[-4000:])

    def _reset(self, patch: Patch) -> None:
        if self.time_left <= 0:
            raise OutOfTime("The time budget is spent. Raise `budget` to go further.")
        if not self.suite.reset:
            self.sandbox.reset(patch)
            return
        # It has every right over the database and may run the project's code, so it gets that code untouched.
        with process.confined(rules := self._containment.rules("untouched")):
            finished = self._shell(self.suite.reset, UNPATCHED, rules)
        if finished.status != 0:
            raise InfrastructureError(
                f"The suite's `reset` command {shlex.quote(self.suite.reset)} failed. "
                f"Check that its services are running. Its output:\n{finished.output[-2000:]}"
            )
        self.sandbox.overlay(patch)

    def _limits(self, condition: Condition, timeout: float | None) -> Limits:
        return self._patience.limits(condition, timeout, self.deadline, self.budget)


def _level(patch: Patch) -> Level:
    return "changed" if patch.edits else "untouched"
