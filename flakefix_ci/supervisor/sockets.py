"""Tells a server outside the trial from one that the trial started itself."""

import contextlib
import ipaddress
import itertools
import os
import socket
import sys
from collections.abc import Iterator
from typing import NamedTuple

from flakefix_ci.supervisor import family

_NAME_SERVICE = 53
_LISTENING = "0A"
# Name lookups, the system's log and a display hold no data of a project's.
_SYSTEM_SOCKETS = ("/run/nscd/", "/run/systemd/", "/run/dbus/", "/dev/log", "/tmp/.X11-unix/", "@/tmp/.X11-unix/")


class Endpoint(NamedTuple):
    host: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int

    def __str__(self) -> str:
        """`localhost` resolves to two addresses, and a client may try them in either order."""
        if self.host.is_loopback and str(self.host) in ("127.0.0.1", "::1"):
            return f"localhost:{self.port}"
        return f"[{self.host}]:{self.port}" if self.host.version == 6 else f"{self.host}:{self.port}"


def parse(address: bytes) -> Endpoint | str | None:
    """A `sockaddr` as an endpoint, a path, or an abstract name after `@`. None if it is of another family."""
    kind, port = int.from_bytes(address[:2], sys.byteorder), int.from_bytes(address[2:4], "big")
    if kind == socket.AF_INET and len(address) >= 8:
        return Endpoint(ipaddress.IPv4Address(address[4:8]), port)
    if kind == socket.AF_INET6 and len(address) >= 24:
        host = ipaddress.IPv6Address(address[8:24])
        return Endpoint(host.ipv4_mapped or host, port)
    if kind == socket.AF_UNIX and len(address) > 2:
        path = address[2:]
        return os.fsdecode(path.partition(b"\0")[0] if path[0] else path.replace(b"\0", b"@"))
    return None


class Listeners:
    def __init__(self) -> None:
        self._ours: set[str] = set()
        """The inodes of sockets that the trial was seen to hold."""

    def is_remote(self, peer: Endpoint, *, datagram: bool) -> bool:
        """Whether it is another host, or a server on this one that the trial did not start."""
        if peer.port in (0, _NAME_SERVICE):  # port 0 only asks for the route
            return False
        if not _is_local(peer):
            return True
        return not self._all_ours(set(_listening(peer.port, datagram)))

    def is_outside(self, name: str) -> bool:
        """The same for a Unix socket, other than one in the trial's own folders."""
        if name.startswith(_SYSTEM_SOCKETS):
            return False
        if not name.startswith("@"):
            return os.path.exists(name)
        return not self._all_ours({row[6] for row in _rows("unix") if row[7:] == [name]})

    def _all_ours(self, inodes: set[str]) -> bool:
        if not inodes <= self._ours:
            for pid in family.descendants(os.getpid()):
                self._ours.update(_sockets_of(pid))
        return inodes <= self._ours


def _is_local(peer: Endpoint) -> bool:
    if peer.host.is_loopback or peer.host.is_unspecified:
        return True
    kind = socket.AF_INET6 if peer.host.version == 6 else socket.AF_INET
    try:
        with socket.socket(kind, socket.SOCK_DGRAM) as trial:
            trial.connect((str(peer.host), peer.port))  # sends nothing, and picks our address on the route there
            return ipaddress.ip_address(trial.getsockname()[0]) == peer.host
    except OSError:
        return False


def _listening(port: int, datagram: bool) -> Iterator[str]:
    for table in ("udp", "udp6") if datagram else ("tcp", "tcp6"):
        # The kernel lists the TCP sockets that listen first, and takes long over the rest.
        for row in itertools.takewhile(lambda row: datagram or row[3] == _LISTENING, _rows(table)):
            if int(row[1].rpartition(":")[2], 16) == port:
                yield row[9]


def _rows(table: str) -> Iterator[list[str]]:
    with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}", errors="surrogateescape") as lines:
        yield from map(str.split, itertools.islice(lines, 1, None))


def _sockets_of(pid: int) -> Iterator[str]:
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if (target := os.readlink(f"/proc/{pid}/fd/{name}")).startswith("socket:["):
                    yield target[8:-1]
