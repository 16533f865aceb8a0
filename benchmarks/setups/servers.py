"""Throwaway database servers on loopback. Each gives its address as DB_* variables."""

import getpass
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.support.postgres import postgres


@contextmanager
def postgresql() -> Iterator[dict[str, str]]:
    with postgres() as url:
        parts = urlsplit(url)
        yield {"DB_ENGINE": "postgresql", "DB_NAME": parts.path[1:], "DB_PORT": str(parts.port)} | {
            "DB_USER": parts.username,
            "DB_PASSWORD": parts.password,
        }


@contextmanager
def mariadb() -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory(prefix="mariadb-") as folder:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        own = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        making = ["mariadb-install-db", *own, "--auth-root-authentication-method=normal", "--force"]
        subprocess.run(making, check=True, capture_output=True)
        address = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        with subprocess.Popen(["/usr/sbin/mariadbd", *own, *address], stderr=subprocess.DEVNULL) as server:
            try:
                while server.poll() is None and not _listens(port):
                    time.sleep(0.2)
                yield {"DB_ENGINE": "mysql", "DB_NAME": "test", "DB_PORT": str(port), "DB_USER": "root"}
            finally:
                server.terminate()


def _listens(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


SERVERS = {"postgresql": postgresql, "mariadb": mariadb}
