"""Keeps Playwright from reusing a web server, which would run other code than the copy's."""

import ipaddress
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from flakefix_ci.domain.errors import InfrastructureError


def refuse_running(urls: Iterable[str]) -> None:
    """`urls`: those of the `webServer` entries that have `reuseExistingServer`."""
    for url in map(urlsplit, dict.fromkeys(urls)):
        port = url.port or (443 if url.scheme == "https" else 80)
        if any(_listens(address, port) for address in _own_addresses(url.hostname or "")):
            raise InfrastructureError(
                f"A server is already running at {url.hostname}:{port}, and with `reuseExistingServer` Playwright "
                "would test it in place of the scratch copy's code. Stop that server, and run this again."
            )


def _own_addresses(host: str) -> list[str]:
    """Another machine's server is none that the copy could have started."""
    if host == "localhost" or host.endswith(".localhost"):
        return ["127.0.0.1", "::1"]
    try:
        found = (ipaddress.ip_address(each[4][0]) for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    except OSError:
        return []
    return [str(each) for each in found if each.is_loopback or each.is_unspecified]


def _listens(address: str, port: int) -> bool:
    try:
        socket.create_connection((address, port), timeout=2).close()
    except OSError:
        return False
    return True
