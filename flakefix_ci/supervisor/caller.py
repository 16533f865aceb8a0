"""Reads the arguments of a held system call out of the process that made it."""

import ctypes
import os
import struct

_AT_FDCWD = -100
_LONGEST_PATH = 4096
_OWN_FILES = (("/proc/self/", ""), ("/proc/thread-self/", ""), ("/dev/fd/", "fd/"))
"""These would lead to our own files. Each comes with its place under the caller's folder in /proc."""


def signed(argument: int) -> int:
    return ctypes.c_int(argument).value


class Caller:
    """Every method raises OSError if the thread is gone, or is closed to us."""

    def __init__(self, thread: int) -> None:
        self.folder = f"/proc/{thread}"

    def read(self, address: int, size: int) -> bytes:
        descriptor = os.open(f"{self.folder}/mem", os.O_RDONLY)
        try:
            return os.pread(descriptor, size, address)
        finally:
            os.close(descriptor)

    def pair(self, address: int) -> tuple[int, int]:
        """A pointer and the size that follows it."""
        pointer, size = struct.unpack("QQ", self.read(address, 16).ljust(16, b"\0"))
        return pointer, size

    def path(self, address: int, folder: int = _AT_FDCWD, *, follow: bool) -> str:
        """The real path of an argument that may be relative to an open `folder`. `follow` is for a final link."""
        text = os.fsdecode(self.read(address, _LONGEST_PATH).partition(b"\0")[0]) if address else ""
        return self.resolve(text, folder, follow=follow)

    def resolve(self, text: str, folder: int = _AT_FDCWD, *, follow: bool) -> str:
        if text in ("/dev/stdin", "/dev/stdout", "/dev/stderr"):
            return text
        for prefix, place in _OWN_FILES:
            if text.startswith(prefix):
                text = f"{self.folder}/{place}{text.removeprefix(prefix)}"
        start = f"{self.folder}/cwd" if signed(folder) == _AT_FDCWD else f"{self.folder}/fd/{signed(folder)}"
        full = os.path.join(start, text) if text else start
        parent, name = os.path.split(full.rstrip("/"))
        if follow or not text or name in ("", ".", ".."):
            return _real(full)
        return os.path.join(_real(parent or "/"), name)

    def socket(self, descriptor: int) -> str:
        """What the descriptor is open on. For a socket, a name that is unique while it lives."""
        return os.readlink(f"{self.folder}/fd/{signed(descriptor)}")

    def is_datagram(self, descriptor: int) -> bool:
        return not os.getxattr(f"{self.folder}/fd/{signed(descriptor)}", "system.sockprotoname").startswith(b"TCP")

    def program(self) -> str:
        with open(f"{self.folder}/comm", errors="replace") as name:
            return name.read().strip()


def _real(path: str) -> str:
    """As `os.path.realpath`, which is ten times slower than the kernel at a path that exists."""
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        return os.path.realpath(path)
    try:
        found = os.readlink(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)
    return found if found.startswith("/") else os.path.realpath(path)
