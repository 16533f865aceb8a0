"""A real PostgreSQL for tests. `python -m tests.support.postgres COMMAND...` runs COMMAND beside one shared server."""

import os
import pwd
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.support.tools import require


@contextmanager
def postgres(server: str | None = None) -> Iterator[str]:
    """The URL of a new, empty database: on the `server`, the one in TEST_POSTGRES_DSN, or else a throwaway one."""
    shared = server or os.environ.get("TEST_POSTGRES_DSN")
    name = f"test_{uuid.uuid4().hex}"
    with nullcontext(shared) if shared else _server() as url, psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(url)._replace(path=f"/{name}").geturl()
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def _server() -> Iterator[str]:
    # Debian keeps the server's programs off the path.
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
    programs = Path(require(initdb, "The PostgreSQL server")).resolve().parent
    # PostgreSQL refuses to run as root.
    nobody = pwd.getpwnam("nobody")
    identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
    password = uuid.uuid4().hex

    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:

        def run(program, *args):
            command = [programs / program, "--pgdata=data", *args]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **identity)
            log = Path(folder, "log")
            assert done.returncode == 0, done.stderr + (log.read_text() if log.exists() else "")

        Path(folder, "password").write_text(password)
        if identity:
            for path in (folder, Path(folder, "password")):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        run("initdb", "--no-sync", "--no-locale", "-EUTF8", "-Upostgres", "--auth=password", "--pwfile=password")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        run("pg_ctl", "start", "--wait", "--log=log", "-o", f"-F -h 127.0.0.1 -p {port} -k ''")
        try:
            yield f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


if __name__ == "__main__":
    with _server() as dsn:
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | {"TEST_POSTGRES_DSN": dsn}).returncode)
