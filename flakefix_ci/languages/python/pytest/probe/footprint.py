"""The ports and paths that tests take: noticing them, and taking them first."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import stat
import sys
from typing import Any, Callable

from .boot import PLAN

SHARED_FOLDERS = ("/tmp/", "/var/tmp/", "/dev/shm/")
_AREAS = {"$TMPDIR": PLAN["temp"], "$HOME": PLAN["home"], ".": PLAN["root"]}
_EVENTS = frozenset(
    {"open", "os.mkdir", "os.symlink", "sqlite3.connect", "socket.bind", "tempfile.mkdtemp", "tempfile.mkstemp"}
)
_FIRST_EPHEMERAL_PORT = 32768
_lexists, _abspath = os.path.lexists, os.path.abspath


def portable(path: str) -> str:
    """The path in a form that holds in any scratch copy."""
    for name, folder in _AREAS.items():
        if (path + "/").startswith(folder + "/"):
            return name + path[len(folder) :]
    return path


def concrete(path: str) -> str:
    area, _, rest = path.partition("/")
    return os.path.join(_AREAS[area], rest) if area in _AREAS else path


def is_stray(path: str) -> bool:
    """Whether it lies in a folder that all processes share, where no reset of the scratch copy reaches."""
    ours = (*_AREAS.values(), PLAN["origin"], PLAN["private"], sys.prefix)
    return path.startswith(SHARED_FOLDERS) and not any((path + "/").startswith(each + "/") for each in ours)


def open_sockets() -> int:
    found = 0
    for name in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):
            found += stat.S_ISSOCK(os.fstat(int(name)).st_mode)
    return found


class Footprint:
    def __init__(self, report_stray: Callable[[str], None]) -> None:
        self.ports: list[int] = []
        self.calls_out = False
        """It connected to a fixed port."""
        self.created: list[str] = []
        self.strays: list[str] = []
        self.random_names: set[str] = set()
        self._report_stray = report_stray
        self._held: list[Any] = []
        sys.addaudithook(self._audit)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "socket.connect" and isinstance(args[1], tuple):
            self.calls_out |= any(isinstance(port, int) and port < _FIRST_EPHEMERAL_PORT for port in args[1][1:2])
        if event not in _EVENTS or (event == "open" and not args[2] & os.O_CREAT):
            return
        subject = args[1] if event in ("socket.bind", "os.symlink") else args[0]
        if isinstance(subject, tuple):
            self.ports += [port for port in subject[1:2] if port and isinstance(port, int)]
        elif isinstance(subject, (str, os.PathLike)):
            with contextlib.suppress(OSError, ValueError):  # the working directory may be gone
                self._creating(event, _abspath(os.fsdecode(subject)))

    def _creating(self, event: str, path: str) -> None:
        if event.startswith("tempfile."):
            self.random_names.add(path)
        elif not _lexists(path) and "/__pycache__" not in path and not path.endswith(":memory:"):
            self.created.append(path + ("/" if event == "os.mkdir" else ""))
            if is_stray(path):
                self.strays.append(path)
                self._report_stray(path)

    def fixed_paths(self) -> list[str]:
        """The paths created that another process running the same test would choose too."""
        private = (*self.random_names, os.path.join(PLAN["temp"], "pytest-of-"))
        paths = (portable(path) for path in self.created if not path.startswith(private))
        return list(dict.fromkeys(path for path in paths if not path.startswith("/") or is_stray(path)))

    def occupy(self, ports: list[int], paths: list[str]) -> None:
        for port in ports:
            with contextlib.suppress(OSError):  # somebody else holding it is as good
                self._held.append(socket.create_server(("127.0.0.1", port)))
        for path in map(concrete, paths):
            if path.startswith("/") and not _lexists(path) and (portable(path) != path or is_stray(path)):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                if not path.endswith("/"):
                    self._held.append(os.open(path, os.O_CREAT | os.O_RDWR))
                    fcntl.flock(self._held[-1], fcntl.LOCK_EX)
