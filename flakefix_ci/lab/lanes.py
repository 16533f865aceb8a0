"""Runs trials ahead of need, side by side, each lane in a scratch copy of its own.

They are sealed, so they can disturb nothing. Once any trial is seen to need something that all processes share, the
lanes close, and the bench runs each trial itself when it is asked for.
"""

import contextlib
import itertools
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from queue import SimpleQueue
from typing import TypeVar

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.confinement import Rules
from flakefix_ci.domain.errors import FlakefixError, OutOfTime
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.protocols import Forking, Runner
from flakefix_ci.domain.suites import Inventory
from flakefix_ci.domain.trials import Limits, Request, Trial
from flakefix_ci.lab import machine
from flakefix_ci.lab.containment import Containment
from flakefix_ci.workspace.launch import Launcher
from flakefix_ci.workspace.sandbox import Sandbox

_MOST_LANES = 8
_PROCESSES_IN_A_LANE = 3
"""A warm one and a trial, with room to spare."""
_AHEAD_PER_LANE = 4
_PAYBACK = 5
_LONG_TRIAL = 3.0
_MOSTLY_WAITING = 0.25
"""The share of a core below which several trials fit on one."""

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class _Job:
    request: Request
    inventory: Inventory
    limits: Limits
    future: Future[Trial | None] = field(default_factory=Future)
    """None if the trial needs more than a lane has."""
    abandoned: threading.Event = field(default_factory=threading.Event)

    @property
    def rank(self) -> int:
        """One that has not started can be run by the bench, which beats waiting for another."""
        return 0 if self.future.done() else 2 if self.future.running() else 1


@dataclass(frozen=True)
class _Lane:
    sandbox: Sandbox
    runner: Runner
    containment: Containment

    def run(self, job: _Job) -> Trial | None:
        asked = job.request.planted("swap" in self.runner.abilities)
        limits = replace(job.limits, deadline=math.inf, abandoned=job.abandoned.is_set)

        def run(rules: Rules) -> Trial:
            warm = None if asked.fresh else (asked.patch.edits, rules)
            return self.runner.run(asked.condition, job.inventory, asked.watch, limits, warm)

        self.sandbox.reset(asked.patch)
        trial, refused = self.containment.run("sealed", run, {})
        # An id may hold the copy's path.
        ran = {each.test for each in trial.executions}
        whole = ran.issuperset(asked.condition.order or job.inventory.ids) or any(x.fatal for x in trial.executions)
        return trial if whole and not (refused or trial.needs.shared) else None


class Lanes:
    def __init__(self, sandbox: Sandbox, launcher: Launcher) -> None:
        self._sandbox, self._launcher = sandbox, launcher
        self._closed = False
        self._waits = False
        self._memory = 1
        self._longest = 0.0
        self._workers: list[threading.Thread] = []
        self._queue: SimpleQueue[_Job | None] = SimpleQueue()
        self._jobs: dict[Request, list[_Job]] = defaultdict(list)
        self._patches: set[Patch] = set()
        """Those with a trial that was started ahead, unless they are abandoned."""
        self._forking: dict[Patch, float] = defaultdict(float)
        """The seconds that each patch's forks have taken."""
        self._fixture_seconds = 0.0
        self.width = self._room()
        """How many trials may run at once beside the bench's own."""

    def _room(self) -> int:
        wanted = 4 * machine.cores() if self._waits else machine.cores() - 1
        return min(_MOST_LANES, wanted, machine.free_memory() // (_PROCESSES_IN_A_LANE * self._memory))

    def observe(self, request: Request, trial: Trial) -> None:
        """Learn from one of the bench's trials."""
        self._forking[request.patch] += trial.seconds if trial.forked else 0
        if trial.slow_fixtures:
            self._fixture_seconds = max([self._fixture_seconds, *(each.seconds for each in trial.executions)])
        if request.fault:
            return
        if trial.needs.shared or trial.refused:
            self.close()
        elif trial.needs.memory and not (trial.forked or self._closed):
            self._memory = max(self._memory, trial.needs.memory)
            if trial.seconds > self._longest:
                self._longest = trial.seconds
                self._waits = trial.seconds > _LONG_TRIAL and trial.needs.cpu < _MOSTLY_WAITING * trial.seconds
            self.width = self._room()

    def would_pay(self, request: Request, seconds: float, loading: float) -> bool:
        """Before its first fork, a lane must load the tests and set up their slow fixtures."""
        pays = request.fresh or self._forking[request.patch] + seconds > loading + _PAYBACK * self._fixture_seconds
        return pays and request.patch in self._patches and request not in self._jobs

    def soonest_first(
        self, items: Iterable[T], request: Callable[[T], Request], start: Callable[[Request], None]
    ) -> Iterator[T]:
        """See `Bench.side_by_side`. Unless some trial has been started ahead, the items keep their order."""
        waiting, pending = iter(items), list[tuple[T, Request]]()
        try:
            while True:
                wanted = 1 + _AHEAD_PER_LANE * self.width if self._patches else 1
                for item in itertools.islice(waiting, max(0, wanted - len(pending))):
                    pending.append((item, request(item)))
                    if len(pending) > 1:
                        start(pending[-1][1])
                if not pending:
                    return
                yield pending.pop(min(range(len(pending)), key=lambda index: self._rank(pending[index][1])))[0]
        finally:
            for _, unwanted in pending:
                self._drop(unwanted)

    def start(self, forker: Forking, inventory: Inventory, request: Request, limits: Limits) -> None:
        if not (self.width and (self._workers or self._sandbox.can_twin)):
            return
        self._patches.add(request.patch)
        self._jobs[request].append(job := _Job(request, inventory, limits))
        self._queue.put(job)
        if len(self._workers) < self.width:
            self._workers.append(threading.Thread(target=self._work, args=(forker,), daemon=True))
            self._workers[-1].start()

    def _work(self, forker: Forking) -> None:
        with contextlib.ExitStack() as cleanup:
            lane = None
            while job := self._queue.get():
                if job.future.set_running_or_notify_cancel():
                    try:
                        lane = lane or cleanup.enter_context(self._lane(forker))
                        job.future.set_result(lane.run(job))
                    except Exception as error:
                        job.future.set_exception(error)

    @contextlib.contextmanager
    def _lane(self, forker: Forking) -> Iterator[_Lane]:
        with self._sandbox.twin() as sandbox, contextlib.closing(forker.beside(sandbox)) as runner:
            env = replace(self._launcher, site=sandbox).environment(Condition())
            yield _Lane(sandbox, runner, Containment(sandbox, env, enabled=True, on_copy=lambda: None))

    def _rank(self, request: Request) -> int:
        """The lower, the sooner its trial can be had."""
        return min((job.rank for job in self._jobs.get(request, ())), default=1)

    def take(self, request: Request, deadline: float) -> Trial | None:
        """The trial that was started for this, if any. Its outcome has no say in whether it is used."""
        if not (jobs := self._jobs.get(request)):
            return None
        job = min(jobs, key=lambda each: each.rank)
        while not (job.future.cancel() or wait([job.future], timeout=0.5).done):
            if time.monotonic() > deadline:
                raise OutOfTime("The time budget is spent. Raise `budget` to go further.")
        jobs.remove(job)
        if not jobs:
            del self._jobs[request]
        if job.future.cancelled():
            return None
        with contextlib.suppress(FlakefixError, OSError):
            if trial := job.future.result():
                return trial
        if not request.fault:  # which may be what kept the tests from running, or sent them outside
            self.close()
        return None

    def _drop(self, request: Request) -> None:
        for job in self._jobs.pop(request, ()):
            job.future.cancel()
            job.abandoned.set()

    def abandon(self, patch: Patch | None = None) -> None:
        """Those of that patch; by default, all."""
        self._patches = self._patches - {patch} if patch else set()
        for request in [each for each in self._jobs if each.patch not in self._patches]:
            self._drop(request)

    def release(self) -> None:
        """Have the lanes end, without waiting for them."""
        self._closed, self.width = True, 0
        self.abandon()
        for _ in self._workers:
            self._queue.put(None)

    def close(self) -> None:
        self.release()
        while self._workers:
            self._workers[-1].join()
            self._workers.pop()
