"""Runs fresh trials ahead of need, side by side, each in a scratch copy of its own.

They are sealed, so they can disturb nothing. Once any trial is seen to need something that all processes share, the
lanes close, and the bench runs each trial itself when it is asked for.
"""

import contextlib
import math
import threading
import time
from collections import defaultdict, deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import NamedTuple

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import FlakefixError, OutOfTime
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.domain.protocols import Forking, Runner
from flakefix_ci.domain.suites import Inventory
from flakefix_ci.domain.trials import Limits, Trial, Watch
from flakefix_ci.lab import machine
from flakefix_ci.lab.containment import Containment
from flakefix_ci.workspace.launch import Launcher
from flakefix_ci.workspace.sandbox import Sandbox

_MOST_LANES = 8
_LONG_TRIAL = 3.0
_MOSTLY_WAITING = 0.25
"""The share of a core below which several trials fit on one."""

_Key = tuple[Condition, tuple[Edit, ...], Watch]


class _Lane(NamedTuple):
    sandbox: Sandbox
    runner: Runner
    containment: Containment


class _Job(NamedTuple):
    future: Future[Trial | None]
    abandoned: threading.Event


class Lanes:
    def __init__(self, sandbox: Sandbox, launcher: Launcher) -> None:
        self._sandbox, self._launcher = sandbox, launcher
        self._closed = False
        self._waits = False
        self._memory = 1
        self._pool: ThreadPoolExecutor | None = None
        self._jobs: dict[_Key, deque[_Job]] = defaultdict(deque)
        self._own = threading.local()
        self._cleanup = contextlib.ExitStack()

    @property
    def width(self) -> int:
        """How many trials may run at once beside the bench's own."""
        if self._closed:
            return 0
        cores = machine.cores()
        wanted = 4 * cores if self._waits else cores if cores > 1 else 0
        return min(_MOST_LANES, wanted, machine.free_memory() // (2 * self._memory))

    def observe(self, trial: Trial) -> None:
        """Learn from one of the bench's own trials."""
        if trial.needs.shared or trial.refused:
            self.close()
        elif not trial.forked and trial.needs.memory:
            self._memory = max(self._memory, trial.needs.memory)
            self._waits = trial.seconds > _LONG_TRIAL and trial.needs.cpu < _MOSTLY_WAITING * trial.seconds

    def start(
        self, forker: Forking, inventory: Inventory, condition: Condition, patch: Patch, watch: Watch, limits: Limits
    ) -> None:
        if self._pool is None and (width := self.width) and self._sandbox.can_twin:
            self._pool = ThreadPoolExecutor(width)
        if self._pool is None:
            return
        abandoned = threading.Event()
        limits = replace(limits, deadline=math.inf, abandoned=abandoned.is_set)

        def run() -> Trial | None:
            lane = self._lane(forker)
            lane.sandbox.reset(patch)
            trial, refused = lane.containment.run(
                "sealed", lambda _: lane.runner.run(condition, inventory, watch, limits, None), {}
            )
            # An id may hold the copy's path.
            ran = {each.test for each in trial.executions}
            whole = ran.issuperset(condition.order or inventory.ids) or any(each.fatal for each in trial.executions)
            return trial if whole and not (refused or trial.needs.shared) else None

        self._jobs[condition, patch.edits, watch].append(_Job(self._pool.submit(run), abandoned))

    def _lane(self, forker: Forking) -> _Lane:
        if not hasattr(self._own, "lane"):
            sandbox = self._cleanup.enter_context(self._sandbox.twin())
            env = replace(self._launcher, site=sandbox).environment(Condition())
            containment = Containment(sandbox, env, enabled=True, on_copy=lambda: None)
            self._own.lane = _Lane(sandbox, forker.beside(sandbox), containment)
        lane: _Lane = self._own.lane
        return lane

    def take(self, condition: Condition, patch: Patch, watch: Watch, deadline: float) -> Trial | None:
        """The trial that was started for this, if any. Its outcome has no say in whether it is used."""
        jobs = self._jobs.get((condition, patch.edits, watch))
        if not jobs or jobs[0].future.cancel():
            if jobs:
                jobs.popleft()
            return None
        while not wait([jobs[0].future], timeout=0.5).done:
            if time.monotonic() > deadline:
                raise OutOfTime("The time budget is spent. Raise `budget` to go further.")
        with contextlib.suppress(FlakefixError, OSError):
            if trial := jobs.popleft().future.result():
                return trial
        self.close()
        return None

    def abandon(self, patch: Patch | None = None) -> None:
        """Those of that patch; by default, all."""
        for key in list(self._jobs):
            if patch is None or key[1] == patch.edits:
                for job in self._jobs.pop(key):
                    job.future.cancel()
                    job.abandoned.set()

    def close(self) -> None:
        self._closed = True
        self.abandon()
        if self._pool:
            self._pool.shutdown()
            self._pool = None
        self._cleanup.close()
