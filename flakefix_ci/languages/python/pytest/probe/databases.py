"""The test databases that Django has made in this process, under its own runner or under pytest."""

from __future__ import annotations

import sys
from typing import Any

from .on_import import around, on_import

_CLIENTS = {"postgresql": ("psycopg", "psycopg2"), "mysql": ("MySQLdb", "pymysql", "mysql")}
_made: list[tuple[Any, bool]] = []
"""Each one's connection, and whether it is kept between runs."""


def install() -> None:
    def follow(module: Any) -> None:
        @around(module.BaseDatabaseCreation, "create_test_db")
        def create(real: Any, creation: Any, *args: Any, **options: Any) -> Any:
            _made.append((creation.connection, options.get("keepdb", False)))
            return real(creation, *args, **options)

    on_import("django.db.backends.base.creation", follow)


def all_in_memory() -> bool:
    return all(each.vendor == "sqlite" and each.is_in_memory_db() for each, _ in _made)


def are_all_new(drivers: tuple[str, ...]) -> bool:
    """Whether each of those clients that is loaded serves a database which this run made from nothing."""
    served = {name for each, _ in _made for name in _CLIENTS.get(each.vendor, ())}
    return bool(_made) and not any(kept for _, kept in _made) and served >= sys.modules.keys() & set(drivers)
