"""Holds chosen system calls of a process and its descendants, until we have allowed or refused each.

This is seccomp's user notification, of Linux 5.5. It needs no privileges, and works in an ordinary container.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from flakefix_ci.supervisor.kernel import syscall

# Each call's number on x86-64 and on 64-bit Arm, which lacks the oldest calls.
_NUMBERS = {
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "truncate": (76, 45),
    "unlink": (87, None),
    "rmdir": (84, None),
    "unlinkat": (263, 35),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "link": (86, None),
    "linkat": (265, 37),
    "chmod": (90, None),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utimensat": (280, 88),
    "bind": (49, 200),
    "connect": (42, 203),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "write": (1, 64),
    "writev": (20, 66),
    "kill": (62, 129),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "prctl": (157, 167),
    "io_uring_setup": (425, 425),
    "seccomp": (317, 277),
}
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
"""The column in that table, and the kernel's name for the architecture."""

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _HOLD, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_FILTER, _NEW_LISTENER, _IGNORE_SIGNALS_WHILE_HELD = 1, 1 << 3, 1 << 5
_RECEIVE, _SEND, _SET_FLAGS, _WAKE_ON_THIS_CORE, _CONTINUE = 0xC0502100, 0xC0182101, 0x40082104, 1, 1
_ADD_DESCRIPTOR, _AT_THIS_NUMBER = 0x40182103, 1
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")


class Trap(NamedTuple):
    """A call to hold: always, or if the low half of one argument has any of `bits`, or `equals` a number."""

    call: str
    argument: int | None = None
    bits: int = 0
    equals: int = 0
    answer: int | None = None
    """An errno, or 0 for success, with which the kernel answers in place of making the call."""


class Call(NamedTuple):
    name: str
    thread: int
    arguments: tuple[int, ...]
    hang_up: Callable[[int], None]
    """Puts a closed connection in the place of one of the caller's descriptors."""


class Watcher:
    def __init__(self, traps: Iterable[Trap], permits: Callable[[Call], bool]) -> None:
        """Applies to the calling thread and all that it starts. Another thread must `answer`."""
        system = os.uname()
        if system.sysname != "Linux" or system.machine not in _MACHINES or struct.calcsize("P") != 8:
            raise OSError(errno.ENOSYS, "unknown architecture")
        column, architecture = _MACHINES[system.machine]
        numbers = {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}
        self._names = {number: name for name, number in numbers.items()}
        self._permits = permits
        code = _compile(architecture, [(numbers[trap.call], trap) for trap in traps if trap.call in numbers])
        buffer = ctypes.create_string_buffer(code)
        program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
        try:
            flags = _NEW_LISTENER | _IGNORE_SIGNALS_WHILE_HELD
            self.descriptor = syscall(numbers["seccomp"], _SET_FILTER, flags, program)
        except OSError:  # before Linux 5.19
            self.descriptor = syscall(numbers["seccomp"], _SET_FILTER, _NEW_LISTENER, program)
        with contextlib.suppress(OSError):  # before Linux 6.6
            fcntl.ioctl(self.descriptor, _SET_FLAGS, _WAKE_ON_THIS_CORE)

    def answer(self) -> None:
        """Decide one held call. A refused one fails with "permission denied"."""
        request = bytearray(_REQUEST.size)
        with contextlib.suppress(FileNotFoundError, InterruptedError):  # the caller was killed or interrupted meanwhile
            fcntl.ioctl(self.descriptor, _RECEIVE, request)
            ticket, thread, _, number, _, _, *arguments = _REQUEST.unpack(request)
            allowed = self._permits(Call(self._names[number], thread, tuple(arguments), partial(self._hang_up, ticket)))
            response = _RESPONSE.pack(ticket, 0, *((0, _CONTINUE) if allowed else (-errno.EACCES, 0)))
            self._send(response)

    def _hang_up(self, ticket: int, descriptor: int) -> None:
        with socket.socketpair()[0] as closed, contextlib.suppress(OSError):  # before Linux 5.9
            order = struct.pack("QIIII", ticket, _AT_THIS_NUMBER, closed.fileno(), descriptor, os.O_CLOEXEC)
            fcntl.ioctl(self.descriptor, _ADD_DESCRIPTOR, order)

    def _send(self, response: bytes) -> None:
        while True:
            with contextlib.suppress(InterruptedError):
                fcntl.ioctl(self.descriptor, _SEND, bytearray(response))
                return


def _compile(architecture: int, traps: list[tuple[int, Trap]]) -> bytes:
    """A classic BPF program. Each step is an operation, the steps to skip if true and if false, and an operand."""
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), (_RETURN, 0, 0, _FAIL | errno.ENOSYS), (_LOAD, 0, 0, 0)]
    for number, trap in traps:
        body = [(_RETURN, 0, 0, _HOLD if trap.answer is None else _FAIL | trap.answer)]
        if trap.argument is not None:
            test = (_IF_ANY_BIT, 0, 1, trap.bits) if trap.bits else (_IF_EQUAL, 0, 1, trap.equals)
            body = [(_LOAD, 0, 0, 16 + 8 * trap.argument), test, *body, (_RETURN, 0, 0, _ALLOW)]
        steps += [(_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, (_RETURN, 0, 0, _ALLOW)))
