"""One pytest process with the probe in it."""

import contextlib
import json
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import (
    BUSY_PATHS,
    BUSY_PORTS,
    CLOCK,
    CPU_LOAD,
    FILE_TICK,
    HASH_SEED,
    LISTINGS,
    OVERSLEEP,
    REVERSED_ROWS,
    RIVALS,
    SECURE_SEED,
    SEED,
    SLOW_REMOVAL,
    THREAD_LAG,
    Factor,
)
from flakefix_ci.domain.trials import Limits, Trial, Watch
from flakefix_ci.languages.python.pytest.channel import Channel, Record
from flakefix_ci.process import TEARDOWN_SECONDS, Child, hand_over, open_fifo
from flakefix_ci.workspace.launch import Launcher, split_assignments

FACTORS: tuple[Factor[Any], ...] = (
    HASH_SEED,
    SEED,
    CLOCK,
    OVERSLEEP,
    THREAD_LAG,
    CPU_LOAD,
    BUSY_PORTS,
    BUSY_PATHS,
    SECURE_SEED,
    REVERSED_ROWS,
    LISTINGS,
    FILE_TICK,
    RIVALS,
    SLOW_REMOVAL,
)
_SHARED_FOLDERS = ("/tmp/", "/var/tmp/", "/dev/shm/")
_SESSION_END_SECONDS = 60.0
_THREAD_PATIENCE = 0.5
"""A thread that a test left running may keep the interpreter alive for ever."""


def install_probe(private: Path) -> Path:
    """Copy the probe to a folder that is fit for PYTHONPATH, where it shadows nothing of the project's."""
    boot = private / "boot"
    if not boot.exists():
        shutil.copytree(Path(__file__).with_name("probe"), boot / "flakefix_probe")
        (boot / "sitecustomize.py").write_text(
            "import os, sys\n"
            "if sys.version_info >= (3, 8) and '_FLAKEFIX_PLAN' in os.environ:\n"
            "    __import__('flakefix_probe.boot').boot.boot()\n"
        )
    return boot


def _for_probe(condition: Condition) -> Record:
    return {"order": condition.order} | {factor.name: condition[factor] for factor in FACTORS}


class Session:
    """With a `plain` command, the probe only observes. If `explained` names files, others may keep bare assertions.

    With `serve` it collects, then forks for each request; or, if it watches uses, runs a single request itself.
    `preload` names a test, and those of its session fixtures that are set up before the forks.
    """

    def __init__(
        self,
        launcher: Launcher,
        condition: Condition,
        watch: Watch,
        files: tuple[str, ...] = (),
        *,
        collect: bool = False,
        serve: bool = False,
        plain: Sequence[str] | None = None,
        explained: tuple[str, ...] = (),
        preload: Record | None = None,
    ) -> None:
        site = launcher.site
        self.folder = Path(tempfile.mkdtemp(dir=site.private))
        hand_over(self.folder, mode=0o750)
        self._kept = (site.origin, site.private.parent)
        records = open_fifo(self.folder / "records0")
        self._requests = open_fifo(self.folder / "requests") if serve else None
        plan = {
            **{name: str(getattr(site, name)) for name in ("origin", "root", "home", "temp", "private")},
            "keeps_home": site.home == Path.home(),
            "folder": launcher.folder,
            "records": str(self.folder / "records"),
            "requests": serve and str(self.folder / "requests"),
            "collect": collect,
            "files": files,
            "explained": explained,
            "preload": preload,
            "condition": _for_probe(condition),
            "watch": vars(watch),
        }
        (self.folder / "plan.json").write_text(json.dumps(plan))
        env = launcher.environment(condition, plain)
        if plain and "PYTHONHASHSEED" not in split_assignments(plain)[0]:
            del env["PYTHONHASHSEED"]
        env["_FLAKEFIX_PLAN"] = str(self.folder / "plan.json")
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(install_probe(site.private)), env.get("PYTHONPATH"))))
        env["PYTEST_ADDOPTS"] = f"-p flakefix_probe.plugin {env.get('PYTEST_ADDOPTS', '')}"
        self.child = Child(launcher.argv(plain), cwd=launcher.cwd, env=env, log=self.folder / "output")
        self.channel = Channel(records, self.child)
        self._patience = TEARDOWN_SECONDS
        self._ending = False
        self._lanes = [self.channel]
        """One channel for each fork that runs at the same time."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def release(self) -> None:
        """Let a process that serves forks end by itself, so that the project's own clean-up runs."""
        if self._requests is not None:
            os.close(self._requests)
            self._requests, self._ending = None, True

    def dismiss(self) -> None:
        self.release()
        if self._ending:
            self._ending = False
            self._await_exit()

    def _await_exit(self) -> None:
        record = self.channel.until("finished", seconds=_SESSION_END_SECONDS)
        if record["record"] == "finished":
            self.child.wait(_THREAD_PATIENCE if record["threads"] else self._patience)

    def close(self) -> None:
        try:
            if self.channel.latest in ("ready", "unforkable", "exit"):
                self.dismiss()
        finally:
            self.child.stop(self._patience)
        self._remove_strays()
        for descriptor in filter(None, (self._requests, *(lane.descriptor for lane in self._lanes))):
            os.close(descriptor)
        shutil.rmtree(self.folder, ignore_errors=True)

    def request(self, conditions: Sequence[Condition], watch: Watch) -> None:
        assert self._requests is not None
        with open(self._requests, "w", closefd=False) as requests:
            requests.write(
                json.dumps([{"condition": _for_probe(each), "watch": vars(watch)} for each in conditions]) + "\n"
            )

    def follow(self, condition: Condition, limits: Limits) -> Trial:
        """The trial that the process was started for."""
        started, self._patience = time.monotonic(), limits.teardown
        trial, last = self.channel.trial(condition, limits)
        if last["record"] == "done":
            self._await_exit()
        return replace(trial, seconds=time.monotonic() - started, output=self.child.output())

    def fork(self, conditions: Sequence[Condition], watch: Watch, limits: Limits) -> list[Trial]:
        """One trial for each condition, all at the same time."""
        started, self._patience = time.monotonic(), limits.teardown
        for number in range(len(self._lanes), len(conditions)):
            self._lanes.append(Channel(open_fifo(self.folder / f"records{number}"), self.child))
        self.request(conditions, watch)

        def follow(lane: Channel, condition: Condition) -> tuple[Trial, Record]:
            trial, last = lane.trial(condition, limits)
            if last["record"] == "done":
                last = lane.until(seconds=self._patience)
            return replace(trial, seconds=time.monotonic() - started, forked=True), last

        with ThreadPoolExecutor() as threads:
            try:
                others = threads.map(follow, self._lanes[1:], conditions[1:])
                followed = [follow(self.channel, conditions[0]), *others]
            except BaseException:
                self.child.stop(self._patience)  # or the threads would wait for their tests
                raise
        if any(last["record"] == "timeout" for _, last in followed):
            self.child.stop(self._patience)
        self.child.stop_strays(self.channel.facts["ready"]["family"])
        self._remove_strays()
        return [trial for trial, _ in followed]

    def _remove_strays(self) -> None:
        """Remove what the tests created in the folders that all processes share."""
        for lane in self._lanes:
            while lane.strays:
                self._remove_stray(Path(lane.strays.pop()))

    def _remove_stray(self, given: Path) -> None:
        # The record comes from the test's process, so it gets us to remove nothing that the test could not.
        path = Path(os.path.realpath(given.parent), given.name)
        kept = given.name == ".." or any(path.is_relative_to(x) or x.is_relative_to(path) for x in self._kept)
        with contextlib.suppress(OSError):
            status = path.lstat()
            owned = status.st_uid == os.fstat(self.channel.descriptor).st_uid
            if str(path).startswith(_SHARED_FOLDERS) and not kept and owned:
                (shutil.rmtree if stat.S_ISDIR(status.st_mode) else os.unlink)(path)
