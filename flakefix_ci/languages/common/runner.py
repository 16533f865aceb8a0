"""What the adapters of all runners but pytest share: a process for each trial, and results read from files."""

import contextlib
import math
import os
import re
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from flakefix_ci import process
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError, OutOfTime, Stalled
from flakefix_ci.domain.factors import CPU_LOAD
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.suites import OUTSIDE, Inventory
from flakefix_ci.domain.text import one_line
from flakefix_ci.domain.trials import Execution, Limits, Signature, Trial, Watch
from flakefix_ci.junit.logs import plain
from flakefix_ci.process import Child, Finished
from flakefix_ci.workspace.launch import Launcher, split_assignments

FROM_OUTSIDE = frozenset({CPU_LOAD.name})
"""The abilities that need no help from the runner."""
MOST_PLAIN_TESTS = 20
"""A command that names more is too long to paste."""
_POLL = 0.25
_STALLED_SECONDS = 5.0
_POLLING_SHARE = 0.05
# Becomes the command, on one core that it shares with busy processes. The rest of the machine stays usable.
_UNDER_LOAD = """
import os, sys
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
parent = os.getpid()
for _ in range(3):
    if not os.fork():
        while os.getppid() == parent:
            pass
        os._exit(0)
os.execvp(sys.argv[1], sys.argv[1:])
"""


@dataclass(frozen=True)
class Request:
    """One trial, as an adapter sees it."""

    condition: Condition
    """Its order never holds OUTSIDE."""
    tests: tuple[str, ...]
    """The order, or every test if the whole suite runs. Empty if files are only to be loaded."""
    inventory: Inventory
    watch: Watch
    folder: Path
    """Empty at first, and removed after the trial: the place for plans and reports."""
    outside: bool = False
    """OUTSIDE is the target, so even files that share nothing with the tests should load if `imports` names them."""

    @property
    def whole(self) -> bool:
        return bool(self.tests) and not self.condition.order


@dataclass(frozen=True)
class Invocation:
    command: Sequence[str]
    """In the form of `Launcher.command`: it may start with `NAME=value` words."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Set on top of everything else."""


class Running(Protocol):
    """A trial's process: a Child, or a fork."""

    def wait(self, timeout: float) -> int | None: ...

    def stop(self, patience: float) -> None: ...

    def printed(self) -> int: ...

    def output(self) -> str: ...


class CommandRunner(ABC):
    """An adapter says how to start a trial and how to read it. Time limits, crashes and load are handled here."""

    abilities: frozenset[str] = FROM_OUTSIDE

    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher
        self._stuck_on: str | None = None
        """The file that was loading when the latest command was last looked at."""

    @abstractmethod
    def collect(self, limits: Limits) -> Inventory: ...

    @abstractmethod
    def invocation(self, request: Request) -> Invocation: ...

    @abstractmethod
    def read(self, request: Request, finished: Finished) -> Trial:
        """The executions that ended, in order, and in `errors` the failures that belong to no test.

        An execution of OUTSIDE may describe the first of those better than its text does.
        """

    @abstractmethod
    def identify(self, entry: Entry, inventory: Inventory) -> str | None: ...

    def running(self, request: Request) -> str | None:
        """The test that has started and not ended, if the runner can tell. It is asked during the run and after."""
        return None

    def loading(self, folder: Path) -> str | None:
        """The file that has begun to load and not ended, if the runner can tell from that run's folder."""
        return None

    def load(self, invocation: Invocation, limits: Limits, seconds: float, folder: Path) -> Finished:
        """Run a command that loads the tests to list them. A file that hangs ends the run, as it would any other."""
        finished = self.execute(invocation, limits, seconds, folder=folder)
        if finished.status is None and self._stuck_on:
            raise InfrastructureError(
                f"Loading {self._stuck_on} hung: it did not end in {limits.loading:.0f} s. Mend that, or leave it out "
                "of the test command. If it is only slow, raise `budget`. "
                f"The output:\n{finished.output[-3000:].strip()}"
            )
        return finished

    def plain_command(self, condition: Condition, inventory: Inventory) -> list[str] | None:
        return None

    def run_plain(self, command: list[str], timeout: float) -> bool:
        launcher = self.launcher
        env = launcher.environment(Condition(), command) | self.caches()
        finished = process.run(launcher.argv(command), cwd=launcher.cwd, env=env, timeout=timeout)
        return bool(finished.status) and self.shows_failure(plain(finished.output))

    def shows_failure(self, output: str) -> bool:
        """Whether a test failed in a plain run. A bad option or a coverage threshold gives a failing status too."""
        return False

    def caches(self) -> dict[str, str]:
        """Variables that put the runner's caches where no reset reaches. Only for caches that are keyed by content."""
        return {}

    def close(self) -> None:  # noqa: B027 (most adapters keep nothing running)
        pass

    def run(
        self, condition: Condition, inventory: Inventory, watch: Watch, limits: Limits, warm: Hashable | None
    ) -> Trial:
        order = tuple(test for test in condition.order if test != OUTSIDE)
        if condition.order and not order and not condition.imports:
            return Trial(condition, (Execution(OUTSIDE, "passed"),))
        with self.scratch() as folder:
            tests = order if condition.order else inventory.ids
            request = Request(
                replace(condition, order=order), tests, inventory, watch, folder, OUTSIDE in condition.order
            )
            seconds = limits.start_up + sum(map(limits.per_test, tests))
            finished, forked = self.perform(request, limits, seconds, warm)
            trial = self._account(request, self.read(request, finished), finished)
        output = trial.output or finished.output
        return replace(trial, condition=condition, seconds=finished.seconds, output=output, forked=forked)

    def perform(self, request: Request, limits: Limits, seconds: float, warm: Hashable | None) -> tuple[Finished, bool]:
        """How the trial's process ended, and whether it was a fork."""
        return self.execute(self.invocation(request), limits, seconds, request), False

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.launcher.site.private, ignore_cleanup_errors=True) as folder:
            process.hand_over(folder, mode=0o1770)
            yield Path(folder)

    def execute(
        self,
        invocation: Invocation,
        limits: Limits,
        seconds: float,
        request: Request | None = None,
        *,
        folder: Path | None = None,
        silence: float = math.inf,
    ) -> Finished:
        """Run a command in the copy, until it ends, `seconds` pass, or a test or file overstays. Raises OutOfTime.

        `folder` is where `loading` looks, if there is no request. `silence` is the longest time without output.
        """
        with self.scratch() as own:
            child = self.start(invocation, request.condition if request else Condition(), own / "log")
            return self.follow(child, limits, seconds, request, folder=folder, silence=silence)

    def start(self, invocation: Invocation, condition: Condition, log: Path) -> Child:
        launcher = self.launcher
        argv = launcher.argv(invocation.command)
        env = launcher.environment(condition, invocation.command) | self.caches() | dict(invocation.env)
        if self.needs_load(condition):
            argv = [sys.executable, "-I", "-S", "-c", _UNDER_LOAD, *argv]
        return Child(argv, cwd=launcher.cwd, env=env, log=log)

    def follow(
        self,
        child: Running,
        limits: Limits,
        seconds: float,
        request: Request | None,
        *,
        folder: Path | None = None,
        silence: float = math.inf,
    ) -> Finished:
        """The part of `execute` that comes after the start."""
        loading = limits.loading
        if request and self.needs_load(request.condition):
            seconds, loading = 4 * seconds, 4 * loading
        started = since = heard = time.monotonic()
        printed = 0
        current, pause, self._stuck_on = None, _POLL, None
        folder = request.folder if request else folder
        with _allowed_to_finish(child, limits):
            while (status := child.wait(pause)) is None and (now := time.monotonic()) < started + seconds:
                test = self.running(request) if request else None
                file = self.loading(folder) if folder and not test else None
                if (test, file) != (current, self._stuck_on):
                    current, self._stuck_on, since = test, file, now
                if now > limits.deadline:
                    if file and now > since + _STALLED_SECONDS:
                        raise Stalled(f"Loading {file} hung, or is slow: it had not ended in {now - since:.0f} s.")
                    raise OutOfTime("The time budget is spent. Raise `budget` to go further.")
                if (test and now > since + limits.per_test(test)) or (file and now > since + loading):
                    break
                if (size := child.printed()) != printed:
                    printed, heard = size, now
                if now > heard + silence:
                    break
                # `running` reads all the records so far, which takes a while in a large suite.
                pause = max(_POLL, (time.monotonic() - now) / _POLLING_SHARE)
        return Finished(status, plain(child.output()), time.monotonic() - started)

    def needs_load(self, condition: Condition) -> bool:
        return condition[CPU_LOAD]

    def from_root(self, path: str) -> str:
        """A path that the runner printed, from the repository's root. Empty if it lies elsewhere."""
        relative = os.path.relpath(self.launcher.cwd / path, self.launcher.site.root)
        return "" if relative.split("/")[0] == ".." else relative

    def _account(self, request: Request, trial: Trial, finished: Finished) -> Trial:
        """Blame a time-out or crash on a test, and say so if tests did not run: an empty selection may exit 0."""
        outside = next((each for each in trial.executions if each.test == OUTSIDE), None)
        executions = [each for each in trial.executions if each.test != OUTSIDE]
        errors, ran, tail = list(trial.errors), {each.test for each in executions}, finished.output[-4000:]
        missing = [test for test in request.tests if test not in ran]
        # A run of the whole suite may differ from the inventory, but not by having no test at all.
        complete = bool(ran) if request.whole else not missing
        hung = finished.status is None
        unexplained = finished.status != 0 and not errors and all(each.status != "failed" for each in executions)
        ending = f"hung: no result after {finished.seconds:.0f} s" if hung else f"ended with status {finished.status}"
        if hung and self._stuck_on:
            ending = f"hung while it loaded {self._stuck_on}"
        culprit = self.running(request) or (missing[0] if missing and hung else None)
        if culprit:
            signature = Signature("hang" if hung else "crash")
            executions.append(Execution(culprit, "failed", 0, signature, f"The process {ending}.", tail))
        elif hung or unexplained:
            errors.append(f"The test command {ending}, though no test failed.\n{tail}")
        if request.inventory.outside:
            if errors and not outside:
                outside = Execution(OUTSIDE, "failed", 0, Signature("error"), one_line(errors[0]), "\n".join(errors))
            # Without an error, it has passed only if the tests that might have caused one really ran.
            if outside or complete:
                executions.insert(0, outside or Execution(OUTSIDE, "passed"))
        if not (complete or culprit or errors):
            errors.append(f"The command did not run {missing[0]}.")
        return replace(trial, executions=tuple(executions), errors=tuple(errors))


@contextlib.contextmanager
def _allowed_to_finish(child: Running, limits: Limits) -> Iterator[None]:
    """Go, Jest and JUnit skip their teardown on Ctrl-C. So when the run ends, a trial first gets time to end too."""
    patience = limits.teardown
    try:
        yield
    except (OutOfTime, KeyboardInterrupt):
        patience = 0  # for a second Ctrl-C
        child.wait(limits.teardown / 2)
        patience = limits.teardown / 2
        raise
    finally:
        child.stop(patience)


def with_variables(condition: Condition, command: Sequence[str]) -> list[str]:
    """The command, with the condition's variables among its leading ones."""
    assignments, words = split_assignments(command)
    assignments |= condition.variables
    return [*(f"{name}={value}" for name, value in assignments.items()), *words]


def escape(text: str) -> str:
    """For a regular expression in any common dialect. JavaScript and Go refuse some of `re.escape`'s escapes."""
    return re.sub(r"[\\^$.*+?()[\]{}|/]", r"\\\g<0>", text).replace("\n", r"\n")
