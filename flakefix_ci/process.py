"""Child processes, each under a supervisor that leaves nothing running and holds it to the rules in force."""

import atexit
import marshal
import os
import pwd
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from flakefix_ci.domain.confinement import Rules
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.supervisor import family
from flakefix_ci.supervisor.starter import Starter

OUTPUT_LIMIT = 200_000
TEARDOWN_SECONDS = 10.0
"""How long an interrupted command has for its own clean-up, such as dropping its test database."""

_starter = Starter()
atexit.register(_starter.close)
_rules: ContextVar[Rules] = ContextVar("rules", default=Rules())  # noqa: B039 (it is immutable)
_hidden: tuple[str, ...] | None = None


@contextmanager
def confined(rules: Rules) -> Iterator[None]:
    """Each Child that this thread starts in the block obeys the rules for as long as it lives."""
    earlier = _rules.set(rules)
    try:
        yield
    finally:
        _rules.reset(earlier)


@contextmanager
def hiding(paths: Collection[str]) -> Iterator[None]:
    """No Child started in the block can read those paths, or the environment or memory of any process but its own."""
    global _hidden
    earlier, _hidden = _hidden, tuple(map(os.path.realpath, paths))
    try:
        yield
    finally:
        _hidden = earlier


@cache
def can_watch() -> bool:
    """Whether a supervisor can see and decide a command's effects here. Kernels and containers differ, so we try it."""
    with tempfile.TemporaryDirectory(prefix="flakefix-") as name, suppress(InfrastructureError):
        folder = Path(os.path.realpath(name))
        (log := folder / "effects").touch()
        hand_over(folder)
        rules = Rules("record", log=str(log))
        with Child(["/bin/sh", "-c", ": >made"], cwd=folder, env={}, log=folder / "log", probing=rules) as child:
            return child.wait(60) == 0 and "/made" in log.read_text()
    return False


def can_confine() -> bool:
    """Whether files, at least, can be put out of a command's reach."""
    from flakefix_ci.supervisor import landlock  # a run that confines nothing starts faster without it

    return can_watch() or landlock.is_available()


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


def open_fifo(path: Path) -> int:
    """A new named pipe for a child. We hold both ends, so that opening it never blocks."""
    os.mkfifo(path, 0o600)
    hand_over(path)
    return os.open(path, os.O_RDWR)


class Child:
    """A process in a session of its own, with stdin closed and its output in a file."""

    def __init__(
        self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], log: Path, probing: Rules | None = None
    ) -> None:
        if not cwd.is_dir():
            raise InfrastructureError(
                f"Cannot run {argv[0]}: the folder {cwd} does not exist. Check the suite's `folder` setting."
            )
        self._log, self._rules = log, probing or _rules_in_force()
        self._status: int | None = None
        self._ended = threading.Event()
        orders = _orders(argv, cwd, env, self._rules, watch=probing is not None)
        self._socket, theirs = socket.socketpair()
        with theirs, log.open("wb") as output:
            _starter.start(theirs, output)
        self._answers = self._socket.makefile("rb")
        self._listener = threading.Thread(target=self._await_end, daemon=True)
        try:
            self.pid, self._supervisor = self._start(argv[0], orders)
        except BaseException:
            self._dismiss_supervisor()
            raise
        self._listener.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def wait(self, timeout: float | None) -> int | None:
        """The exit status (minus the signal's number, if one killed it), or None if it still runs."""
        return self._status if self._ended.wait(timeout) else None

    def stop(self, patience: float = TEARDOWN_SECONDS) -> None:
        """End the process and all that it started. If it still runs, it first gets Ctrl-C and time to clean up."""
        try:
            if patience and not self._rules.sealed and self.wait(0) is None:  # a sealed one has nothing to undo
                self._interrupt(patience)
        finally:
            self._dismiss_supervisor()

    def _interrupt(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        family.send_signal(-self.pid, signal.SIGINT)
        self.wait(patience)
        while family.is_cleaning_up(self.pid) and time.monotonic() < deadline:
            time.sleep(0.02)

    def stop_strays(self, spare: Collection[int]) -> None:
        """Kill its descendants, except those in `spare`. The process itself runs on."""
        if not self._ended.is_set() and not self.has_only(spare):
            family.kill_descendants(self._supervisor, spare=frozenset({self.pid, *spare}))

    def has_only(self, known: Collection[int]) -> bool:
        """Whether it surely has no descendant but those."""
        return family.has_only(self._supervisor, frozenset({self.pid, *known}))

    def printed(self) -> int:
        """The bytes of output so far."""
        return self._log.stat().st_size

    def output(self, limit: int = OUTPUT_LIMIT, start: int = 0) -> str:
        """What it has printed, from that byte on. Past `limit` bytes, the middle is left out."""
        with self._log.open("rb") as log:
            excess = os.fstat(log.fileno()).st_size - log.seek(start) - limit
            if excess <= 0:
                return log.read(limit).decode(errors="replace")
            head = log.read(limit // 4)
            log.seek(excess, os.SEEK_CUR)
            tail = log.read(limit - len(head))
        return (head + f"\n[{excess} bytes left out]\n".encode() + tail).decode(errors="replace")

    def _start(self, program: str, orders: bytes) -> tuple[int, int]:
        """The process ids of the command and its supervisor."""
        answer = b""
        with suppress(ConnectionError):
            self._socket.sendall(orders)
            answer = self._answers.readline()
        match answer.split():
            case [b"started", pid, supervisor]:
                return int(pid), int(supervisor)
            case [b"failed", number]:
                raise InfrastructureError(
                    f"Cannot run {program}: {os.strerror(int(number))}. "
                    "Install it, or give the path of an executable program in the command."
                )
        raise InfrastructureError(f"Cannot start the supervisor of {program}. Its output:\n{self.output()[-2000:]}")

    def _await_end(self) -> None:
        answer = b""
        with suppress(OSError):
            answer = self._answers.readline()
        if not answer:  # something has killed the supervisor
            family.send_signal(-self.pid, signal.SIGKILL)
        self._status = int(answer.split()[1]) if answer else -signal.SIGKILL
        self._ended.set()

    def _dismiss_supervisor(self) -> None:
        with suppress(OSError):
            self._socket.send(b"k")
            self._socket.shutdown(socket.SHUT_WR)
        if self._listener.is_alive():
            self._listener.join()
        if not self._answers.closed:
            with suppress(OSError), self._socket, self._answers:
                self._answers.read()  # until the supervisor has ended


def _rules_in_force() -> Rules:
    rules = _rules.get()
    if _hidden is None:
        return rules
    if not can_confine():
        raise InfrastructureError(
            "The project's code could read this job's secrets, and this kernel has neither Landlock nor seccomp "
            "notifications to keep it from them. Use a runner with Linux 5.5 or newer, outside gVisor; "
            "or, if you trust all that the tests run, set `confine = false`."
        )
    return rules._replace(hide_processes=True, hidden=_hidden)


def _orders(argv: Sequence[str], cwd: Path, env: Mapping[str, str], rules: Rules, *, watch: bool) -> bytes:
    if any("\0" in text for text in (*argv, *env, *env.values())):
        raise UsageError(f"The command {argv[0]!r} or one of its variables holds a NUL character. Remove it.")
    variables = {"PGSSLMODE": "allow", **env} if rules.plain_logins else dict(env)
    if _account:
        variables |= dict.fromkeys(("USER", "LOGNAME"), _account.name)
    restricted = rules.mode != "free" or bool(rules.read_only) or rules.hides
    return marshal.dumps(
        {
            "argv": list(map(os.fsencode, argv)),
            "cwd": os.fsencode(cwd.absolute()),
            "env": {os.fsencode(name): os.fsencode(value) for name, value in variables.items()},
            "user": _account and (_account.uid, _account.gid),
            "rules": restricted and rules._replace(allowed=frozenset())._asdict(),
            "allowed": [tuple(effect) for effect in rules.allowed],
            "watch": restricted and (watch or can_watch()),
        }
    )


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
