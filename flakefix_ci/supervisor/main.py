"""Starts one command, reports its end, and leaves none of its descendants running, even if flakefix is killed.

It reads its orders from the socket that is its standard input, and answers there: `started PID OWN_PID` or
`failed ERRNO`, then `ended STATUS`. A further byte means to kill everything. The socket's end means that flakefix
has died.
"""

import contextlib
import marshal
import os
import select
import signal
import time
from typing import Any

from flakefix_ci.supervisor import family, kernel
from flakefix_ci.supervisor.confine import Confinement

_SOCKET = 0
_PATIENCE_OF_AN_ORPHAN = 3.0
"""Seconds for the command's own clean-up, once nobody waits for its result."""


def main() -> None:
    with open(_SOCKET, "rb", closefd=False) as source:
        orders = marshal.load(source)
    os.chdir(orders["cwd"])
    confinement = None
    if orders["rules"]:
        confinement = Confinement(orders["rules"], orders["allowed"], watch=orders["watch"])
    if orders["user"]:
        _become(*orders["user"])
    kernel.adopt_orphans()
    supervisor = _Supervisor(confinement)
    try:
        supervisor.start(orders)
    except OSError as error:
        _say("failed", error.errno or 0)
        return
    try:
        supervisor.serve()
    finally:
        supervisor.kill_all()


def _become(uid: int, gid: int) -> None:
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)


def _say(word: str, *numbers: int) -> None:
    with contextlib.suppress(OSError):
        os.write(_SOCKET, f"{word} {' '.join(map(str, numbers))}\n".encode())


class _Supervisor:
    def __init__(self, confinement: Confinement | None) -> None:
        self._confinement = confinement
        self._command = 0
        """Its process id, while it runs."""
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, lambda *_: None)  # flakefix hears these too, and says when to end

    def start(self, orders: dict[str, Any]) -> None:
        argv, env = orders["argv"], orders["env"]
        os.environb[b"PATH"] = env.get(b"PATH", os.fsencode(os.defpath))

        def spawn() -> int:
            return os.posix_spawnp(
                argv[0],
                argv,
                env,
                file_actions=[(os.POSIX_SPAWN_DUP2, nothing.fileno(), 0)],
                setsid=True,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # which Python ignores
            )

        with open(os.devnull, "rb") as nothing:
            self._command = self._confinement.start(spawn) if self._confinement else spawn()
        _say("started", self._command, os.getpid())

    def serve(self) -> None:
        watcher = self._confinement.watcher if self._confinement else None
        events = select.poll()
        for descriptor in (_SOCKET, self._signals, *([watcher.descriptor] if watcher else [])):
            events.register(descriptor, select.POLLIN)
        group, deadline = self._command, None
        while deadline is None or (time.monotonic() < deadline and (self._command or family.is_cleaning_up(group))):
            for descriptor, flags in events.poll(None if deadline is None else 100):
                if descriptor == self._signals:
                    os.read(descriptor, 4096)
                    self._reap()
                elif descriptor != _SOCKET and watcher and flags & select.POLLIN:
                    watcher.answer()
                else:
                    events.unregister(descriptor)
                    if descriptor == _SOCKET:
                        deadline = self._last_moment()

    def _last_moment(self) -> float:
        try:
            ordered = os.read(_SOCKET, 1)
        except OSError:
            ordered = b""
        if ordered or not self._command:
            return 0
        family.send_signal(-self._command, signal.SIGINT)
        return time.monotonic() + _PATIENCE_OF_AN_ORPHAN

    def kill_all(self) -> None:
        if self._command:
            family.send_signal(-self._command, signal.SIGKILL)
        deadline = time.monotonic() + family.PATIENCE
        while self._reap() and time.monotonic() < deadline:
            family.kill_descendants(os.getpid())
        if self._confinement:
            self._confinement.clean_up()

    def _reap(self) -> bool:
        """Whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._command:
                    self._command = 0
                    _say("ended", os.waitstatus_to_exitcode(ended[1]))
        except ChildProcessError:
            return False
        return True
