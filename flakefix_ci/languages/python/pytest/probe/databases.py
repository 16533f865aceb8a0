"""The test databases that Django has made in this process, under its own runner or under pytest."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .on_import import around, on_import

_CLIENTS = {"postgresql": ("psycopg", "psycopg2"), "mysql": ("MySQLdb", "pymysql", "mysql")}
_made: list[tuple[Any, bool]] = []
"""Each one's connection, and whether it is kept between runs."""
_files: dict[Path, bytes] = {}


def install() -> None:
    def follow(module: Any) -> None:
        @around(module.BaseDatabaseCreation, "create_test_db")
        def create(real: Any, creation: Any, *args: Any, **options: Any) -> Any:
            _made.append((creation.connection, options.get("keepdb", False)))
            return real(creation, *args, **options)

    on_import("django.db.backends.base.creation", follow)


def can_be_copied() -> bool:
    """Whether each fork can have them as they are now, whatever the one before it did."""
    return all(each.vendor == "sqlite" and (each.is_in_memory_db() or not kept) for each, kept in _made)


@contextlib.contextmanager
def set_aside() -> Iterator[None]:
    """Holds SQLite's files in memory, since the scratch copy is reset between forks."""
    for connection, kept in _made:
        if connection.vendor == "sqlite" and not (kept or connection.is_in_memory_db()):
            connection.close()
            path = Path(connection.settings_dict["NAME"]).absolute()
            _files[path] = path.read_bytes()
            path.unlink()
    try:
        yield
    finally:
        put_back()


def put_back() -> None:
    for path, content in _files.items():
        path.write_bytes(content)


def has_files() -> bool:
    return bool(_files)


def are_all_new(drivers: tuple[str, ...]) -> bool:
    """Whether each of those clients that is loaded serves a database which this run made from nothing."""
    served = {name for each, _ in _made for name in _CLIENTS.get(each.vendor, ())}
    return bool(_made) and not any(kept for _, kept in _made) and served >= sys.modules.keys() & set(drivers)
