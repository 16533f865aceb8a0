"""Diffs everything that tests can leave behind, and undoes chosen pieces of it."""

from __future__ import annotations

import builtins
import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

from .django_state import Caches, Rows
from .footprint import Footprint, concrete
from .heap import Attributes, Cache, Heap, Place
from .observers import project_path
from .surroundings import Environment, Files, Imports, Loggers, Settings, loggers
from .tables import Change, Table
from .undoing import Undoing

_OWN_DEPTH, _LIBRARY_DEPTH = 7, 2
_MOST_LEAKS = 2000
_MOST_TABLES_PER_TEST = 10_000
# The test runner's own state, and caches that no test can tell from empty ones.
_UNWATCHED = frozenset(
    [
        "_pytest",
        "pytest",
        "pluggy",
        "py",
        "xdist",
        "flakefix_probe",
        "sitecustomize",
        "__main__",
        "importlib",
        "_frozen_importlib",
        "_frozen_importlib_external",
        "linecache",
        "re",
        "encodings",
        "typing",
        "abc",
        "weakref",
        "_weakrefset",
        "fnmatch",
        "copyreg",
    ]
)
_UNWATCHED_KEYS = (
    "attribute:module:sys:last_",
    "contents:module:sys.path_importer_cache",
    "contents:module:logging._handler",
)


class State:
    def __init__(
        self, items: list[Any], footprint: Footprint, restore: list[str], watched: list[str], libraries: bool
    ) -> None:
        self.last, self.restore, self.watched, self.libraries = items[-1], restore, watched, libraries
        self.heap = Heap()
        self.undoing = Undoing()
        self._undid_chosen = False
        self._known: set[str] = set()
        self._importing = False
        self._follow_imports()
        self._walk_new_modules()
        for item in items[-1:] if watched else items:
            values = getattr(getattr(item, "callspec", None), "params", {})
            roots = [
                (value, Place("parameter", name), functools.partial(values.__setitem__, name))
                for name, value in values.items()
            ]
            self.heap.walk(roots, _OWN_DEPTH)
        for name, logger in loggers().items():
            base = Place("module", "logging", (f".getLogger({name!r})", ".handlers"))
            self.heap.walk([(each, base.then(f"[{index}]"), None) for index, each in enumerate(logger.handlers)], 1)
        self.files = Files("file:", footprint, self.heap.folders, restore + watched)
        self.fixed: list[Table] = [
            Settings("setting:"),
            Environment("environment:"),
            Loggers("logger:"),
            Caches("django-cache:"),
            Rows("rows:"),
            self.files,
            Imports("import:"),
        ]

    def _walk_new_modules(self) -> None:
        new = {name: module for name, module in list(sys.modules.items()) if name not in self._known}
        self._known.update(new)
        product: list[Any] = []
        tests: list[Any] = []
        libraries = []
        # Product code first, and short names first, so that a shared object is known by its public name.
        for name in sorted(new, key=lambda name: (name.count("."), name.startswith("_"), name)):
            file = project_path(getattr(new[name], "__dict__", {}).get("__file__"))
            root = (new[name], Place("module", name, (), file), None)
            if file:
                (tests if "test" in file.rpartition("/")[2] else product).append(root)
            elif name.partition(".")[0] not in _UNWATCHED:
                libraries.append(root)
        self.heap.walk(product, _OWN_DEPTH)
        self.heap.walk(tests, _OWN_DEPTH)
        # Libraries are most of the work, and matter to a chosen piece only if it lies in one.
        chosen = {key.split(":")[2].partition(".")[0] for key in self.restore + self.watched if ":module:" in key}
        if self.libraries or any(place.name.partition(".")[0] in chosen for _, place, _ in libraries):
            self.heap.walk(libraries, _LIBRARY_DEPTH)

    def _follow_imports(self) -> None:
        """A module that a test imports itself is clean just after that import."""
        plain_import = builtins.__import__

        def watched_import(*args: Any, **options: Any) -> Any:
            if self._importing:
                return plain_import(*args, **options)
            self._importing, count = True, len(sys.modules)
            try:
                module = plain_import(*args, **options)
                if len(sys.modules) > count:
                    self._walk_new_modules()
                return module
            finally:
                self._importing = False

        builtins.__import__ = watched_import

    def _changes(self, among: list[str] | None = None) -> list[Change]:
        found: list[Change] = []
        wanted = among and {key[: index + 1] for key in among for index, mark in enumerate(key) if mark == ":"}
        for table in (*self.heap.tables, *self.fixed):
            if not wanted or table.key in wanted:
                with contextlib.suppress(Exception):  # a thread may be changing it
                    found += [change for change in table.changes() if not change.key.startswith(_UNWATCHED_KEYS)]
        return found

    def inherit(self, fixturedefs: list[Any]) -> None:
        self.heap.walk([root for each in fixturedefs for root in _value_of(each)], _OWN_DEPTH)

    @contextlib.contextmanager
    def wide_fixture(self, fixturedef: Any, request: Any) -> Iterator[None]:
        """What a wider fixture sets up for the last test as well is no leak, but it can hold one."""
        shared = request.node in self.last.listchain() and fixturedef.argname in self.last.fixturenames
        earlier = {change.key for change in self._changes()} if shared else set()
        with self._protecting(fixturedef, request):
            yield
        if not shared:
            return
        roots = _value_of(fixturedef)
        for change in self._changes():
            if change.key not in earlier:
                change.accept()
                if isinstance(change.table, Attributes):
                    roots.append((change.after, change.table.place.then("." + change.entry), None))
        self.heap.walk(roots, _OWN_DEPTH)
        self.files.keep_contents()

    @contextlib.contextmanager
    def _protecting(self, fixturedef: Any, request: Any) -> Iterator[None]:
        pieces = [] if self._undid_chosen else self.restore + self.watched
        earlier = {change.key: change for change in self._changes(pieces)} if pieces else {}
        yield
        if pieces:
            made = {
                change.key
                for change in self._changes(pieces)
                if change.key not in earlier or not change.table.equal(earlier[change.key].after, change.after)
            }
            self.undoing.protect(fixturedef, request, made, at_teardown=None if self.restore else made)

    def undo_chosen(self) -> list[dict[str, Any]]:
        """Undo the pieces that the lab chose. If it chose none, describe every piece."""
        changes = self._changes(self.restore)
        self._undid_chosen = True
        self.undoing.undo(changes, self.restore)
        return [] if self.restore else [change.leak() for change in changes[:_MOST_LEAKS]]

    def accept_changes(self) -> bool:
        """Whether anything has changed since the last call. It looks less deep, as it runs after every test."""
        footprint = self.files.footprint
        changed = any(os.path.lexists(concrete(path)) for path in footprint.fixed_paths())
        footprint.created.clear()
        for table in (*self.heap.tables[:_MOST_TABLES_PER_TEST], *self.fixed):
            with contextlib.suppress(Exception):  # a thread may be changing it
                if table is not self.files and any(table.changes()):
                    table.saved, changed = table.read(), True
        return changed

    def take_changes(self) -> list[str]:
        """The keys of what has changed in memory since the last call."""
        keys = []
        for table in (*self.heap.tables, *self.fixed):
            with contextlib.suppress(Exception):  # a thread may be changing it
                changes = [] if table is self.files else list(table.changes())
                if changes:
                    table.saved = table.read()
                    keys += [change.key for change in changes]
        return keys

    def undo_watched(self) -> bool:
        """Whether a watched piece has changed. It is put back, so that the next test to change it shows too."""
        changes = [change for change in self._changes(self.watched) if change.key in self.watched]
        self.undoing.undo(changes, self.watched)
        for change in changes:  # what cannot be put back exactly must not count against the next test
            if isinstance(change.table, Cache):
                change.table.saved = change.table.read()
        return bool(changes)


def _value_of(fixturedef: Any) -> list[tuple[Any, Place, Any]]:
    file = project_path(getattr(getattr(fixturedef.func, "__code__", None), "co_filename", ""))
    place = Place("fixture", fixturedef.argname, (), file)
    return [(value, place, None) for value in (fixturedef.cached_result or ())[:1]]
