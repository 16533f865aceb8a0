"""A process's descendants, as /proc shows them."""

import contextlib
import os
import signal
import time

PATIENCE = 5.0
"""Seconds to wait for killed processes to go. One stuck in the kernel may never do so."""


def descendants(ancestor: int) -> set[int]:
    """Those that live. Where there is no /proc, none."""
    children: dict[int, list[int]] = {}
    dead = set()
    for pid in _pids():
        if fields := _status(pid):
            children.setdefault(int(fields[1]), []).append(pid)
            # A process whose first thread has ended shows as a zombie, while its other threads run on.
            if fields[0] in b"ZX" and fields[17] == b"1":
                dead.add(pid)
    found, pending = set(), children.pop(ancestor, [])
    while pending:
        found.add(pid := pending.pop())
        pending += children.pop(pid, ())
    return found - dead


def has_only(ancestor: int, known: frozenset[int]) -> bool:
    """Whether it surely has no other descendant, while the known ones are at rest. It reads little of /proc."""
    pending = [ancestor]
    try:
        for pid in pending:
            for thread in os.listdir(f"/proc/{pid}/task"):
                with open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as file:
                    children = set(map(int, file.readall().split()))
                if not children <= known:
                    return False
                pending += children
    except OSError:
        return False
    return True


def ancestors(pid: int) -> list[int]:
    """Nearest first."""
    found = []
    while (fields := _status(pid)) and (pid := int(fields[1])):
        found.append(pid)
    return found


def is_stranger(pid: int, ancestor: int) -> bool:
    """Whether the process or thread exists, and does not descend from `ancestor`."""
    return ancestor not in ancestors(pid) and bool(_status(pid))


def command_line(pid: int) -> str:
    return os.fsdecode(_read(pid, "cmdline").replace(b"\0", b" "))


def is_cleaning_up(group: int) -> bool:
    """Whether a process of the group lives that has a handler for Ctrl-C. A wrapper may end before what it wraps."""
    members = (fields for fields in map(_status, _pids()) if fields and int(fields[2]) == group)
    return any(fields[0] not in b"ZX" and int(fields[31]) & 1 << signal.SIGINT - 1 for fields in members)


def kill_descendants(ancestor: int, spare: frozenset[int] = frozenset()) -> None:
    deadline = time.monotonic() + PATIENCE
    # Look again after each round, since one of them may have forked meanwhile.
    while (doomed := descendants(ancestor) - spare) and time.monotonic() < deadline:
        for pid in doomed:
            send_signal(pid, signal.SIGKILL)
        time.sleep(0.001)


def send_signal(pid: int, number: int) -> None:
    """To a process, or with a negative `pid` to a group, that may have ended."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()] if os.path.isdir("/proc") else []


def _status(pid: int) -> list[bytes]:
    """The fields that follow the program's name, which may itself hold spaces and brackets."""
    return _read(pid, "stat").rpartition(b")")[2].split()


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
