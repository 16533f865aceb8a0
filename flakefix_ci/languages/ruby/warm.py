"""A process that has loaded the tests, and serves each trial as a fork. flakefix_forks.rb is the other end."""

import os
import select
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from flakefix_ci import process
from flakefix_ci.domain.errors import CannotFork
from flakefix_ci.domain.protocols import Site
from flakefix_ci.languages.ruby.leavings import Leavings
from flakefix_ci.process import Child
from flakefix_ci.supervisor import family

_POLL = 0.05


class WarmProcess:
    """To its caller it is the current trial's process: `wait`, `stop` and `output` are about that trial."""

    def __init__(self, site: Site, start: Callable[[Path], Child]) -> None:
        """`start` gets the folder in which the probe finds the pipes, and leaves its records of the load."""
        with ExitStack() as stack:
            name = stack.enter_context(tempfile.TemporaryDirectory(dir=site.private, ignore_cleanup_errors=True))
            self._folder = Path(name)
            process.hand_over(self._folder, mode=0o1770)
            self._requests, self._answers = (self._pipe(each, stack) for each in ("requests", "answers"))
            self._leavings = Leavings(site, self._folder / "leavings")
            self._child = stack.enter_context(start(self._folder))
            self._cleanup = stack.pop_all()
        self._own: list[int] = []
        """The process that forks, and those that it runs under. Empty until the tests have loaded."""
        self._trial = self._folder
        self._status: int | None = None
        self._printed = 0

    def _pipe(self, name: str, stack: ExitStack) -> int:
        pipe = process.open_fifo(self._folder / name)
        stack.callback(os.close, pipe)
        return pipe

    @property
    def has_forked(self) -> bool:
        return bool(self._own)

    @property
    def is_alive(self) -> bool:
        return self._child.wait(0) is None

    def begin(self, trial: Path) -> None:
        """Run the plan in that folder, as soon as the tests have loaded. The copy must have been reset."""
        self._trial, self._status = trial, None
        if self.has_forked:
            self._printed = self._child.printed()
            self._leavings.restore()
            self._fork()
        else:
            (trial / "records").symlink_to(self._folder / "records")

    def _fork(self) -> None:
        records = self._trial / "records"
        records.unlink(missing_ok=True)
        shutil.copyfile(self._folder / "records", records)  # a file that did not load is an error of every trial
        process.hand_over(records)
        os.write(self._requests, os.fsencode(self._trial / "plan") + b"\n")

    def wait(self, timeout: float) -> int | None:
        """Raises CannotFork if loading has left something that forks would share."""
        end = time.monotonic() + timeout
        while self._status is None:
            ended = self._child.wait(0)
            if select.select([self._answers], [], [], _POLL if ended is None else 0)[0]:
                self._hear(os.read(self._answers, 100).split())
            elif ended is not None or time.monotonic() > end:
                return ended
        return self._status

    def _hear(self, answer: list[bytes]) -> None:
        match answer:
            case [b"ended", status]:
                self._child.stop_strays(spare=self._own)
                self._status = int(status)
            case [b"ready", pid] if self._child.has_only(own := [int(pid), *family.ancestors(int(pid))]):
                self._leavings.keep()
                self._own = own
                self._fork()
            case _:
                self._status = 1
                raise CannotFork

    def stop(self, patience: float) -> None:
        """A trial that has not ended takes the warm process with it."""
        if self._status is None:
            self._child.stop(patience)

    def printed(self) -> int:
        return self._child.printed()

    def output(self) -> str:
        return self._child.output(start=self._printed)

    def close(self) -> None:
        self._cleanup.close()
