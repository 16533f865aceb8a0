"""The system calls that Python does not wrap."""

import ctypes
import os

_SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 36, 38
_LIBC = ctypes.CDLL(None, use_errno=True)


def syscall(number: int, *arguments: int | bytes | None) -> int:
    values = (ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments))
    if (result := _LIBC.syscall(*values)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


def adopt_orphans() -> None:
    """A descendant whose parent ends becomes this process's child, whatever its session and environment."""
    _switch_on(_SET_CHILD_SUBREAPER)


def forgo_privileges() -> None:
    """Only a thread that can gain no privileges may confine itself."""
    _switch_on(_SET_NO_NEW_PRIVS)


def _switch_on(option: int) -> None:
    if hasattr(_LIBC, "prctl"):
        _LIBC.prctl(option, *map(ctypes.c_ulong, (1, 0, 0, 0)))
