"""What a Django project keeps behind its framework: entries of caches in memory, and committed rows."""

from __future__ import annotations

import sys
from typing import Any

from .tables import ABSENT, Change, Table


class Caches(Table):
    """Only those in this process. A cache server's entries may be somebody else's."""

    def read(self) -> dict[str, Any]:
        stores = getattr(sys.modules.get("django.core.cache.backends.locmem"), "_caches", {})
        return {alias: hash(tuple(stores[place].items())) for alias, place in _locations().items() if stores.get(place)}

    def write(self, entry: str, value: Any) -> None:
        sys.modules["django.core.cache"].caches[entry].clear()

    def describe(self, change: Change) -> dict[str, Any]:
        label = "Django's cache" if change.entry == "default" else f"Django's cache {change.entry!r}"
        before, after = ("empty" if each is ABSENT else "filled" for each in change[2:])
        return {"kind": "django-cache", "label": label, "before": before, "after": after, **_NO_SOURCE}


_NO_SOURCE = {"before_source": None, "after_source": None}


def _locations() -> dict[str, str]:
    if "django.core.cache.backends.locmem" not in sys.modules:
        return {}
    caches = sys.modules["django.conf"].settings.CACHES
    return {alias: each.get("LOCATION", "") for alias, each in caches.items() if "LocMemCache" in each["BACKEND"]}


class Rows(Table):
    """Rows that models saved outside any transaction. Undoing deletes those very rows, and no others."""

    def __init__(self, key: str) -> None:
        self._saved_rows: list[tuple[str, str, str, int]] = []
        signals = sys.modules.get("django.db.models.signals")
        if signals:
            signals.post_save.connect(self._on_save, weak=False)
        super().__init__(key)

    def _on_save(self, instance: Any, created: bool, using: str, **_: Any) -> None:
        if created and type(instance.pk) is int and not sys.modules["django.db"].connections[using].in_atomic_block:
            self._saved_rows.append((instance._meta.db_table, using, instance._meta.pk.column, instance.pk))

    def read(self) -> dict[str, Any]:
        tables = [row[0] for row in self._saved_rows]
        return {table: tables.count(table) for table in set(tables)}

    def write(self, entry: str, value: Any) -> None:
        rows = [row for row in self._saved_rows if row[0] == entry][0 if value is ABSENT else value :]
        for row in reversed(rows):
            connection = sys.modules["django.db"].connections[row[1]]
            table, column = map(connection.ops.quote_name, (row[0], row[2]))
            # On the driver's own connection, since pytest-django blocks Django's between tests.
            connection.connection.cursor().execute(f"DELETE FROM {table} WHERE {column} = {row[3]}")
            self._saved_rows.remove(row)

    def describe(self, change: Change) -> dict[str, Any]:
        return {"kind": "rows", "label": f"rows in the table {change.entry}", "change": "added", **_NO_SOURCE}
