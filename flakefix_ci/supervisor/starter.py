"""Forks each supervisor from one process. To start Python anew for each would add a sixth to a short trial."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from pathlib import Path
from typing import BinaryIO

_PROGRAM = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import serve; serve()"
_EXIT_SECONDS = 1.0


class Starter:
    """Our end. The process starts when it is first needed, and again if something has killed it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def start(self, orders: socket.socket, output: BinaryIO) -> None:
        """A supervisor, with that socket as its standard input."""
        with self._lock:
            if self._running is None or self._running[0].poll() is not None:
                self.close()
                self._running = _launch(output)
            socket.send_fds(self._running[1], [b"s"], [orders.fileno(), output.fileno()])

    def close(self) -> None:
        """To wait for it adds the time and memory of every trial to ours, as `time` reports them."""
        if self._running:
            (process, requests), self._running = self._running, None
            requests.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_SECONDS)


def _launch(errors: BinaryIO) -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _PROGRAM, str(Path(__file__).parents[2])],
            cwd="/",
            env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
            stdin=theirs.fileno(),
            stdout=errors,
            stderr=errors,
            start_new_session=True,
        )
    return process, ours


def serve() -> None:
    from flakefix_ci.supervisor.main import main  # only this end needs it

    signal.signal(signal.SIGCHLD, lambda *_: _reap(os.WNOHANG))
    requests = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        orders, output = descriptors
        if not os.fork():
            try:
                os.setsid()
                for target, source in enumerate((orders, output, output)):
                    os.dup2(source, target)
                os.closerange(3, max(*descriptors, requests.fileno()) + 1)
                main()
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        os.close(orders)
        os.close(output)
    _reap(0)
    os._exit(0)  # flakefix waits for this, and Python's own clean-up is slow


def _reap(options: int) -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass
