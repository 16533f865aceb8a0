"""Runs trials: each from a clean copy of the code, within the time budget."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Self, TypeVar

from flakefix_ci import activity, process
from flakefix_ci.config import Settings, Suite
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.confinement import Effect, Rules
from flakefix_ci.domain.errors import CannotFork, InfrastructureError
from flakefix_ci.domain.factors import HASH_SEED, TIMES
from flakefix_ci.domain.patches import UNPATCHED, Edit, Patch
from flakefix_ci.domain.protocols import Forking, Runner
from flakefix_ci.domain.suites import Inventory
from flakefix_ci.domain.trials import Limits, Request, Trial, Watch
from flakefix_ci.lab.commands import Commands
from flakefix_ci.lab.company import Company
from flakefix_ci.lab.containment import Containment, Controls, Level, level_of, refusal, stopped
from flakefix_ci.lab.execution import Executor
from flakefix_ci.lab.hooks import Hooks, Instrumenters
from flakefix_ci.lab.lanes import Lanes
from flakefix_ci.lab.limits import COMMAND_TIMEOUT, Patience
from flakefix_ci.lab.repeats import spelt_out
from flakefix_ci.lab.whole_suite import WholeSuite
from flakefix_ci.lab.wording import in_progress
from flakefix_ci.workspace.launch import Launcher
from flakefix_ci.workspace.sandbox import Sandbox

DEFAULT_BUDGET = 300.0
SUITE_RUNS_IN_BUDGET = 10

_MOST_RECALLED_TESTS = 4

T = TypeVar("T")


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
        self.commands = Commands(sandbox, launcher, self._containment)
        # A warm process may hold on to things that the `reset` command takes away.
        self.may_fork = settings.fork and not suite.reset
        self.trials = 0
        self._patience = Patience(settings.test_timeout)
        self.durations = self._patience.durations
        self.lanes = Lanes(sandbox, launcher)
        self.whole = WholeSuite(self)
        self.naming_imports: tuple[str, ...] | None = None
        """If the state behind a flip will be named, the files that its forks will load."""
        self._company = Company()
        self._recent: dict[Request, Trial] = {}
        self._executor = Executor(self, self._containment)
        self.deadline = math.inf
        self._inventory: Inventory | None = None
        self._suite_seconds: float | None = None
        self._plain_failures: dict[Condition, bool] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.lanes.release()
            self.runner.close()
        finally:
            self.lanes.close()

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
    def can_fork(self) -> bool:
        return bool(self.forker and self.forker.forkable)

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

    def expect(self, file: str, *, only: bool) -> None:
        """Say which file's test comes first. Its process can then start while the suite is collected."""
        if self._inventory is None and self.forker:
            self.forker.expect(file, only=only)

    def collect(self, patch: Patch) -> Inventory:
        forker = self.forker if patch.edits else None
        if forker and (known := forker.collected((patch.edits, self._containment.rules("changed")))):
            return known
        controls: Controls = {"collect": partial(self._collect, UNPATCHED)}
        with activity.doing(lambda seconds: f"loading the tests, {seconds:.0f} s"):
            inventory, refused = self._containment.run(level_of(patch), partial(self._collect, patch), controls)
        if refused and patch.edits:
            raise InfrastructureError(f"The patched tests cannot be loaded. {refusal(refused)}")
        return inventory

    def _collect(self, patch: Patch, rules: Rules) -> Inventory:
        self._executor.reset(patch)
        try:
            return self.runner.collect(self.limits(Condition(), None))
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
        asked = Request(condition, patch, watch or Watch(), fresh, timeout, fault)
        trial = self._run(self._as_run(asked), sealed)
        if asked == Request(condition, patch, fresh=False) and 0 < len(condition.order) <= _MOST_RECALLED_TESTS:
            self._recent[asked] = replace(trial, output="")
        return trial

    def recall(self, condition: Condition, patch: Patch) -> Trial:
        """A fork's trial of a short order, for a question that needs no second one."""
        return self._recent.get(Request(condition, patch, fresh=False)) or self.run(condition, patch, fresh=False)

    def _as_run(self, request: Request) -> Request:
        condition, watch = request.condition, request.watch
        if HASH_SEED.name not in self.runner.abilities:  # repeats vary it, whatever the runner
            condition = condition.without(HASH_SEED)
        fresh = request.fresh or not self.may_fork
        # The guards come late, when a process that has loaded the whole suite is warm anyway.
        guarding = request.fault or watch.calls or watch.lines
        cheap = request.patch.edits and not self._company.is_dear(self._patience.loading or 0)
        if not fresh and self.can_fork and (guarding or cheap):
            condition = self._company.widened(condition, self.every_file, partial(self.run, fresh=False))
        return replace(request, condition=condition, fresh=fresh)

    def _run(self, request: Request, sealed: bool | None) -> Trial:
        condition, patch, watch, fault = request.condition, request.patch, request.watch, request.fault
        level = self._level(request, sealed)
        refused: tuple[Effect, ...] = ()
        with activity.doing(partial(self._progress, condition, patch, fault)):
            trial = self.lanes.take(request, self.deadline)
            if trial is None:
                trial, refused = self._executor.confined(request, level)
        self._count(trial, disturbed=bool(patch.edits or fault))
        self.lanes.observe(request, replace(trial, refused=refused))
        if level == "untouched":
            self._company.observe(trial)
        if watch.plain:
            self._plain_failures[condition] = trial.failed(condition.order[-1])
        return stopped(trial, refused) if refused and level == "changed" else replace(trial, refused=refused)

    def _level(self, request: Request, sealed: bool | None) -> Level:
        if sealed or (request.fault and sealed is None):
            return "sealed"
        watch = request.watch
        # Undoing state, or pausing, changes a test as a patch does. A diff of the state shares the undoing's process.
        undoes = watch.restore or watch.writers or (watch.state and self.warms_for_naming)
        changed = request.fault or undoes or self._executor.needs_hooks(request.condition, watch)
        return "changed" if changed else level_of(request.patch)

    @property
    def can_run_ahead(self) -> bool:
        return self.can_fork and self.can_seal and self.lanes.width > 0

    @property
    def warms_for_naming(self) -> bool:
        return self.naming_imports is not None and self.can_run_ahead

    def ahead(self, request: Request) -> None:
        if self.forker and self.can_run_ahead and request.condition.needs <= self.runner.abilities:
            limits = self.limits(request.condition, request.timeout)
            self.lanes.start(self.forker, self.inventory, self._as_run(request), limits)

    def side_by_side(self, items: Iterable[T], request: Callable[[T], Request]) -> Iterator[T]:
        def start(asked: Request) -> None:
            usual = self._usual_seconds(asked.condition)
            if asked not in self._recent and self.lanes.would_pay(asked, usual, self._patience.loading or 0):
                self.ahead(asked)

        return self.lanes.soonest_first(items, lambda item: self._as_run(request(item)), start)

    def _usual_seconds(self, condition: Condition) -> float:
        return sum(self.durations.get(test, 0) for test in condition.order or self.inventory.ids)

    def _progress(self, condition: Condition, patch: Patch, fault: Edit | None, seconds: float) -> str:
        usual = self._usual_seconds(condition)
        return f"trial {self.trials + 1} {in_progress(condition, patch, fault, seconds, usual, self.time_left)}"

    def run_together(self, conditions: Sequence[Condition], patch: Patch = UNPATCHED) -> list[Trial] | None:
        """Forks at the same time, if the suite allows. They share one copy, so their outcomes are only hints."""
        if not (forker := self.forker):
            return None
        together = partial(self._executor.together, forker, conditions, patch)
        try:
            with activity.doing(partial(self._progress, conditions[0], patch, None)):
                level = "changed" if conditions[0].edits else level_of(patch)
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

    @property
    def baseline(self) -> Trial:
        return self.whole.baseline

    @property
    def fatal(self) -> frozenset[str]:
        return self.whole.fatal

    @cached_property
    def every_file(self) -> tuple[str, ...]:
        """One test of each file, as a Condition's `imports`."""
        return tuple({case.file: case.id for case in self.inventory.cases}.values())

    def fails_plainly(self, condition: Condition, command: list[str]) -> bool:
        """Whether `command`, the runner's plain one for the condition, shows the failure."""
        if condition in self._plain_failures:
            return self._plain_failures[condition]

        def run(_: Rules) -> bool:
            self._executor.reset(UNPATCHED)
            seconds = self._patience.start_up + sum(self.durations.values())
            return self.runner.run_plain(command, min(seconds, COMMAND_TIMEOUT))

        return self._containment.run("untouched", run, {})[0]

    def limits(self, condition: Condition, timeout: float | None) -> Limits:
        return self._patience.limits(condition, timeout, self.deadline, self.budget)
