"""Undoes pieces of state for an experiment, and has them back in place wherever a wider fixture relies on them.

A fixture that points the settings at a test database later drops whichever database they name. With its change
undone, that would be the real one.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from .django_state import Caches, Rows
from .heap import Cache
from .surroundings import Files
from .tables import Change


class Undoing:
    def __init__(self) -> None:
        self._undone: dict[str, Change] = {}

    def undo(self, changes: list[Change], keys: list[str]) -> bool:
        """Whether any of those pieces had changed."""
        wanted = set(keys)
        chosen = [change for change in changes if change.key in wanted]
        for change in chosen:
            with contextlib.suppress(Exception):  # a piece that cannot be undone shows as one that cures nothing
                change.undo()
                if not isinstance(change.table, (Files, Cache, Caches, Rows)):  # what these held is gone
                    self._undone[change.key] = change
        return bool(chosen)

    def redo(self, keys: set[str] | None = None) -> None:
        for key in [each for each in self._undone if keys is None or each in keys]:
            change = self._undone.pop(key)
            with contextlib.suppress(Exception):
                change.table.write(change.entry, change.after)

    def protect(self, fixturedef: Any, request: Any, made: set[str], *, at_teardown: set[str] | None) -> None:
        """`made` is redone whenever a test asks for the fixture, and `at_teardown` (or all) before the fixture ends."""
        if made:
            execute = fixturedef.execute

            def asked_for(*args: Any, **options: Any) -> Any:
                self.redo(made)
                return execute(*args, **options)

            fixturedef.execute = asked_for
        request.addfinalizer(functools.partial(self.redo, at_teardown))
