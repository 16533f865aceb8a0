"""Landlock, by which a process gives up access to files, and to the memory of processes that it did not start."""

import contextlib
import os
import struct
from collections.abc import Iterator

from flakefix_ci.domain.confinement import is_within
from flakefix_ci.supervisor.kernel import syscall

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH = 1
_WRITE_FILE, _READ_FILE, _MOVE, _TRUNCATE = 1 << 1, 1 << 2, 1 << 13, 1 << 14
_MAKE_OR_REMOVE = 0b1_1111_1111 << 4


def is_available() -> bool:
    """Its first version, of Linux 5.13 to 5.18, would forbid every move between two folders."""
    return _version() >= 2


def _version() -> int:
    try:
        return syscall(_CREATE_RULESET, None, 0, 1) if os.uname().sysname == "Linux" else 0
    except OSError:
        return 0


def restrict(writable: tuple[str, ...] | None, hidden: tuple[str, ...]) -> None:
    """From now on this thread writes only in `writable`, unless that is None, and reads nothing in `hidden`."""
    writing = 0 if writable is None else _WRITE_FILE | _MAKE_OR_REMOVE | (_TRUNCATE if _version() >= 3 else 0)
    ruleset = syscall(_CREATE_RULESET, struct.pack("Q", writing | _READ_FILE | _MOVE), 8, 0)
    try:
        _allow(ruleset, "/", _MOVE)
        for path in _all_but(hidden, "/"):
            _allow(ruleset, path, _READ_FILE)
        for path in () if writable is None else (*writable, "/dev"):
            _allow(ruleset, path, writing)
        syscall(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _all_but(hidden: tuple[str, ...], path: str) -> Iterator[str]:
    """Landlock can only allow. So all that lies beside the way to a hidden path is named, piece by piece."""
    if not any(each.startswith(path.rstrip("/") + "/") for each in hidden):
        yield from () if is_within(path, hidden) or os.path.islink(path) else (path,)
        return
    with contextlib.suppress(OSError):
        for name in os.listdir(path):
            yield from _all_but(hidden, os.path.join(path, name))


def _allow(ruleset: int, path: str, rights: int) -> None:
    with contextlib.suppress(OSError):  # what cannot be allowed stays forbidden
        descriptor = os.open(path, os.O_PATH)
        try:
            syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        finally:
            os.close(descriptor)
