"""Runs trials: each from a clean copy of the code, within the time budget."""

import contextlib
import math
import posixpath
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

from flakefix_ci import process, secrets
from flakefix_ci.config import Settings, Suite
from flakefix_ci.domain.errors import CannotFork, InfrastructureError, OutOfTime
from flakefix_ci.domain.findings import Check
from flakefix_ci.domain.patches import UNPATCHED, Edit, Patch
from flakefix_ci.domain.protocols import Forking, Runner
from flakefix_ci.domain.suites import Inventory
from flakefix_ci.domain.trials import Condition, Execution, Limits, Trial, Watch
from flakefix_ci.runners.detect import detect_command, runner_for
from flakefix_ci.runners.launch import Launcher
from flakefix_ci.workspace.sandbox import Sandbox

DEFAULT_BUDGET = 300.0
SUITE_RUNS_IN_BUDGET = 10
_UNKNOWN_TEST_TIMEOUT = 60.0
_LEAST_TEST_TIMEOUT = 10.0
_COMMAND_TIMEOUT = 600.0


class Bench:
    def __init__(self, sandbox: Sandbox, suite: Suite, settings: Settings) -> None:
        self.sandbox, self.suite, self.settings = sandbox, suite, settings
        command = suite.command or detect_command(sandbox.origin / suite.folder)
        self.launcher = Launcher.of(sandbox, suite.folder, command, secrets.untrusted_environment(settings.pass_env))
        self.runner: Runner = runner_for(self.launcher, suite.runner, suite.junit, suite.select)
        # A warm process may hold on to things that the `reset` command takes away.
        self.may_fork = settings.fork and not suite.reset
        self.trials = 0
        self.durations: dict[str, float] = {}
        """The longest time in which each test has passed undisturbed."""
        self.deadline = math.inf
        self._inventory: Inventory | None = None
        self._baseline: Trial | None = None
        self._suite_seconds: float | None = None
        self._start_up = _COMMAND_TIMEOUT
        self._plain_failures: dict[Condition, bool] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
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
                self.forker.keep_warm(UNPATCHED.edits)
            self._start_up = 60 + 10 * (time.monotonic() - started)
        return self._inventory

    def expect(self, name: str, *, only: bool) -> None:
        """Say which test comes first, as the user names it. Its process can then start while the suite is collected."""
        file = posixpath.normpath(posixpath.join(self.suite.folder, name.strip().partition("::")[0]))
        if self._inventory is None and self.forker and self.read(file):
            self.forker.expect(file, only=only)

    def collect(self, patch: Patch) -> Inventory:
        self._reset(patch)
        try:
            return self.runner.collect(self._limits(Condition(), None))
        except CannotFork:
            return self.collect(patch)

    def can(self, condition: Condition) -> bool:
        return condition.factors <= self.runner.factors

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
    ) -> Trial:
        inventory, watched = self.inventory, watch or Watch()
        if self._suite_seconds is None and len(condition.order or inventory.ids) >= len(inventory.ids):
            # The default budget grows with the suite's length, so it cannot cut short the run that measures it.
            self._suite_seconds = 0.0
            with contextlib.nullcontext() if self.settings.budget else self.within(math.inf):
                trial = self.run(condition, patch, watch=watch, fresh=fresh, timeout=timeout, fault=fault)
                self._suite_seconds = trial.seconds
            return trial
        if "hash_seed" not in self.runner.factors:  # repeats vary it, whatever the runner
            condition = replace(condition, hash_seed=None)
        warm = patch.edits if self.may_fork and not fresh else None
        if fault and fault.after and warm is not None and "swap" in self.runner.factors:
            watched = replace(watched, swap=(fault.path, fault.after.decode("latin-1")))
        elif fault:
            patch, warm = patch.then(Patch((fault,))), None
        self._reset(patch)
        try:
            trial = self.runner.run(condition, inventory, watched, self._limits(condition, timeout), warm)
        except CannotFork:
            return self.run(condition, patch, watch=watch, timeout=timeout, fault=fault)
        self._count(trial, disturbed=bool(patch.edits or fault))
        if watched.plain:
            self._plain_failures[condition] = trial.failed(condition.order[-1])
        return trial

    def run_together(self, conditions: Sequence[Condition], patch: Patch = UNPATCHED) -> list[Trial] | None:
        """Forks at the same time, if the suite allows. They share one copy, so their outcomes are only hints."""
        if not self.forker:
            return None
        self._reset(patch)
        try:
            trials = self.forker.run_together(
                conditions, self.inventory, self._limits(conditions[0], None), patch.edits
            )
        except CannotFork:
            return None
        for trial in trials:
            self._count(trial, disturbed=bool(patch.edits))
        return trials

    def _count(self, trial: Trial, *, disturbed: bool) -> None:
        self.trials += 1
        condition, allowed = trial.condition, self.budget
        if not (disturbed or condition.oversleep or condition.thread_lag or condition.cpu_load):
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
        while trial.executions and is_fatal(trial.executions[-1]):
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
        return frozenset(each.test for each in self.baseline.executions if is_fatal(each))

    @cached_property
    def every_file(self) -> tuple[str, ...]:
        """One test of each file, as a Condition's `imports`."""
        return tuple({case.file: case.id for case in self.inventory.cases}.values())

    def fails_plainly(self, condition: Condition, command: list[str]) -> bool:
        """Whether `command`, the runner's plain one for the condition, shows the failure."""
        if condition in self._plain_failures:
            return self._plain_failures[condition]
        self._reset(UNPATCHED)
        return self.runner.run_plain(command, min(self._start_up + sum(self.durations.values()), _COMMAND_TIMEOUT))

    def shell(self, line: str, patch: Patch = UNPATCHED) -> process.Finished:
        """Run one of the project's own commands, such as a linter, on the patched code."""
        self.sandbox.reset(patch)
        env = self.launcher.environment(Condition())
        return process.run(["sh", "-c", line], cwd=self.launcher.cwd, env=env, timeout=_COMMAND_TIMEOUT)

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
        elif (finished := self.shell(self.suite.reset, patch)).status != 0:
            raise InfrastructureError(
                f"The suite's `reset` command {shlex.quote(self.suite.reset)} failed. "
                f"Check that its services are running. Its output:\n{finished.output[-2000:]}"
            )

    def _limits(self, condition: Condition, timeout: float | None) -> Limits:
        def per_test(test: str) -> float:
            if timeout:
                return timeout
            known = self.durations.get(test)
            usual = _UNKNOWN_TEST_TIMEOUT if known is None else max(_LEAST_TEST_TIMEOUT, 5 * known)
            delayed = 20 * (condition.oversleep + condition.thread_lag)
            return (self.settings.test_timeout or usual) * (4 if condition.cpu_load else 1) + delayed

        start_up = min(self._start_up, timeout + (self._start_up - 60) / 2) if timeout else self._start_up
        return Limits(per_test, start_up, self.deadline)


def is_fatal(execution: Execution) -> bool:
    return execution.signature is not None and execution.signature.error in ("hang", "crash")
