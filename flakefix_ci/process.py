"""Child processes that leave nothing running."""

import os
import pwd
import signal
import subprocess
import tempfile
import threading
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from flakefix_ci.domain.errors import InfrastructureError, UsageError

OUTPUT_LIMIT = 200_000
_PATIENCE = 5.0
"""Seconds to wait for killed processes to go. One stuck in the kernel may never do so."""


class _Account(NamedTuple):
    name: str
    uid: int
    gid: int


_account: _Account | None = None


@contextmanager
def running_as(user: str) -> Iterator[None]:
    """If we are root, each Child started in the block runs as `user`, and so cannot read our environment."""
    global _account
    if os.geteuid() == 0 and user not in ("root", "0"):
        try:
            entry = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
            _account = _Account(entry.pw_name, entry.pw_uid, entry.pw_gid)
        except KeyError:
            if not user.isdecimal():
                raise UsageError(f"There is no user {user!r}. Set `gitlab.user` to one, or to a number.") from None
            _account = _Account(user, int(user), int(user))
    try:
        yield
    finally:
        _account = None


def runs_as_another_user() -> bool:
    return _account is not None


def hand_over(path: str | Path, mode: int | None = None) -> None:
    """Give a file to the user that children run as, if that is another. With `mode` it stays ours, in their group."""
    if _account:
        os.chown(path, -1 if mode else _account.uid, _account.gid, follow_symlinks=False)
        if mode:
            os.chmod(path, mode)


class Child:
    """A process in a session of its own, with stdin closed and its output in a file."""

    def __init__(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], log: Path) -> None:
        # Descendants inherit the mark, so we know them even after setsid or a double fork.
        self._mark = f"_FLAKEFIX_CHILD_{uuid.uuid4().hex}"
        self._log = log
        self._stopped = False
        if not cwd.is_dir():
            raise InfrastructureError(
                f"Cannot run {argv[0]}: the folder {cwd} does not exist. Check the suite's `folder` setting."
            )
        who, name = _account, _account.name if _account else ""
        with log.open("wb") as output:
            try:
                self._process = subprocess.Popen(
                    argv,
                    cwd=cwd,
                    env={**env, self._mark: "1"} | dict.fromkeys(("USER", "LOGNAME") if who else (), name),
                    user=who.uid if who else None,
                    group=who.gid if who else None,
                    extra_groups=() if who else None,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                raise InfrastructureError(
                    f"Cannot run {argv[0]}: {error.strerror}. "
                    "Install it, or give the path of an executable program in the command."
                ) from error
        self.pid = self._process.pid
        self._ended = threading.Event()
        # Popen.wait polls when it is given a timeout. A blocking wait in a thread wakes at once.
        threading.Thread(target=self._reap, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def wait(self, timeout: float | None) -> int | None:
        """The exit status (minus the signal's number, if one killed it), or None if it still runs."""
        return self._process.returncode if self._ended.wait(timeout) else None

    def stop(self) -> None:
        """Kill the process and all that it started."""
        if self._stopped:
            return
        # List them first: a descendant with a new session and environment is known only by its living parent.
        family = self._family()
        if self._owns_pid():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self._kill(family, spare=())
        self._ended.wait(_PATIENCE)
        self._stopped = True

    def stop_strays(self, spare: Collection[int]) -> None:
        """Kill its descendants, except those in `spare`. The process itself runs on."""
        self._kill(self._family(), spare={self.pid, *spare})

    def output(self, limit: int = OUTPUT_LIMIT) -> str:
        """What it has printed. Past `limit` bytes, the middle is left out."""
        with self._log.open("rb") as log:
            excess = os.fstat(log.fileno()).st_size - limit
            if excess <= 0:
                return log.read(limit).decode(errors="replace")
            head = log.read(limit // 4)
            log.seek(excess, os.SEEK_CUR)
            tail = log.read(limit - len(head))
        return (head + f"\n[{excess} bytes left out]\n".encode() + tail).decode(errors="replace")

    def _reap(self) -> None:
        self._process.wait()
        self._ended.set()

    def _owns_pid(self) -> bool:
        """False once the process has ended and the system has given its number to another."""
        if self._process.returncode is None:
            return True
        try:
            os.getpgid(self.pid)
        except ProcessLookupError:
            return True
        return False

    def _family(self) -> set[int]:
        """The living processes that are in its session, carry its mark, or descend from one that does."""
        session = self.pid if self._owns_pid() else None
        children: dict[int, list[int]] = {}
        pending = []
        for process in _living():
            children.setdefault(process.parent, []).append(process.pid)
            if process.session == session or self._mark.encode() in _proc(process.pid, "environ"):
                pending.append(process.pid)
        family = set()
        while pending:
            family.add(pid := pending.pop())
            pending += children.pop(pid, ())
        return family

    def _kill(self, family: set[int], spare: Collection[int]) -> None:
        deadline = time.monotonic() + _PATIENCE
        # Look again after each round, since one of them may have forked meanwhile.
        while (doomed := family.difference(spare)) and time.monotonic() < deadline:
            for pid in doomed:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.001)
            # A dying process loses its environment, and so its mark, before it lets go of its ports.
            family = self._family() | doomed.intersection(process.pid for process in _living())


class _Process(NamedTuple):
    pid: int
    parent: int
    session: int


def _living() -> Iterator[_Process]:
    """Every process but the zombies. Where there is no /proc, none."""
    with suppress(FileNotFoundError):
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            # The fields follow the program's name, which may itself hold spaces and brackets.
            fields = _proc(pid, "stat").rpartition(b")")[2].split()
            if fields and fields[0] not in b"ZX":
                yield _Process(pid, parent=int(fields[1]), session=int(fields[3]))


def _proc(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


@dataclass(frozen=True)
class Finished:
    status: int | None
    """None if it timed out."""
    output: str
    seconds: float


def run(argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], timeout: float | None) -> Finished:
    """Run a command to its end or its timeout, and kill whatever it leaves running."""
    started = time.monotonic()
    with tempfile.NamedTemporaryFile(prefix="flakefix-", suffix=".log") as log:
        with Child(argv, cwd=cwd, env=env, log=Path(log.name)) as child:
            status = child.wait(timeout)
            seconds = time.monotonic() - started
        return Finished(status, child.output(), seconds)
