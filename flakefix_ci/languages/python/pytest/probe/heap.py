"""The objects that outlive a test: a walk from modules, fixtures and parameters, with a table for each."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import itertools
import logging
import operator
import os
import sys
import threading
import types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from .tables import ABSENT, ATOMS, Change, Table, brief, literal, same_items

_MOST_OBJECTS = 200_000
_MOST_CHILDREN = 1000
_CACHE = type(functools.lru_cache()(len))
_CONTAINERS = (dict, list, set, collections.deque)
_ITERATORS: tuple[type, ...] = (itertools.count, type(iter([])), type(iter(())), type(iter(range(0))), type(iter("")))
_FOREIGN = ("_pytest", "pluggy", "flakefix_probe")
_IMPORT_MARKS = ("__spec__", "__loader__", "__package__", "__path__")
_KEPT_DUNDERS = ("__wrapped__", "__defaults__", "__instance__")


class Place(NamedTuple):
    root: str
    name: str
    steps: tuple[str, ...] = ()
    file: str = ""

    def then(self, step: str) -> Place:
        return Place(self.root, self.name, (*self.steps, step), self.file)

    def __str__(self) -> str:
        return self.name + "".join(self.steps)


def _is(value: Any, kinds: Any) -> bool:
    return issubclass(type(value), kinds)  # isinstance would wake a lazy proxy


def _attributes(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    with contextlib.suppress(AttributeError, TypeError):
        plain = _is(value, (type, threading.local))
        found.update(vars(value) if plain else object.__getattribute__(value, "__dict__"))
    for kind in type(value).__mro__[:-1]:
        if "__slots__" in vars(kind):
            for name, slot in vars(kind).items():
                if type(slot) is types.MemberDescriptorType:
                    with contextlib.suppress(AttributeError):
                        found[name] = slot.__get__(value)
    return found


class Placed(Table):
    kind = ""

    def __init__(self, subject: Any, place: Place) -> None:
        self.subject, self.place = subject, place
        super().__init__(f"{self.kind}:{place.root}:{place}:")

    def describe(self, change: Change) -> dict[str, Any]:
        return {"kind": self.kind, "label": str(self.place), "place": self.place._asdict()}


class Attributes(Placed):
    kind = "attribute"

    def read(self) -> dict[str, Any]:
        return _attributes(self.subject)

    def changes(self) -> Iterator[Change]:
        found = [change for change in super().changes() if self._matters(change)]
        if _is(self.subject, types.ModuleType) and any(each.entry == "__spec__" and each.before for each in found):
            return iter([Change(self, "", dict(self.saved), self.read())])
        return (change for change in found if change.entry not in _IMPORT_MARKS)

    def _matters(self, change: Change) -> bool:
        if not isinstance(change.entry, str) or change.entry in ("__warningregistry__", "__slotnames__"):
            return False
        # Importing a submodule binds it in its package; the table of imports covers that.
        return self.place.steps != () or sys.modules.get(f"{self.place.name}.{change.entry}") is not change.after

    def write(self, entry: str, value: Any) -> None:
        if not entry:
            vars(self.subject).update(value)
            return
        base: Any = next((kind for kind in (type, threading.local) if _is(self.subject, kind)), object)
        if value is ABSENT:
            base.__delattr__(self.subject, entry)
        else:
            base.__setattr__(self.subject, entry, value)

    def describe(self, change: Change) -> dict[str, Any]:
        if not change.entry:
            return {**super().describe(change), "kind": "reload", "before": "loaded", "after": "reloaded"}
        place = self.place.then("." + change.entry)
        owner = "class" if _is(self.subject, type) else "instance" if self.place.steps else self.place.root
        return {"kind": self.kind, "label": str(place), "place": place._asdict(), "part": owner}


class Contents(Placed):
    kind = "contents"
    equal = staticmethod(same_items)

    def __init__(self, subject: Any, place: Place) -> None:
        # The base type's own methods, since a subclass may have changed what reading or clearing means.
        self.base: Any = next(kind for kind in (collections.OrderedDict, *_CONTAINERS) if _is(subject, kind))
        super().__init__(subject, place)

    def read(self) -> dict[str, Any]:
        if issubclass(self.base, dict):
            return {"": dict(self.base.items(self.subject))}
        items = list(self.base.__iter__(self.subject))
        return {"": sorted(items, key=id) if self.base is set else items}

    def write(self, entry: str, value: Any) -> None:
        self.base.clear(self.subject)
        (self.base.update if hasattr(self.base, "update") else self.base.extend)(self.subject, value)

    def describe(self, change: Change) -> dict[str, Any]:
        before, after = change.before, change.after
        found = {**super().describe(change), "name": "dict" if type(before) is dict else self.base.__name__}
        if type(before) is not dict:
            return {**found, "before": brief(before), "after": brief(after)}
        keys = [key for key in {**before, **after} if before.get(key, ABSENT) is not after.get(key, ABSENT)]
        old, new = (brief({key: side[key] for key in keys if key in side}) for side in (before, after))
        if "{}" in (old, new) and before and after:  # or it would seem to have been empty
            old, new = ("{...}" if each == "{}" else "{..., " + each[1:] for each in (old, new))
        return {**found, "before": old, "after": new}


class Cache(Placed):
    kind = "cache"

    def read(self) -> dict[str, Any]:
        return {"": "{0.hits} hits, {0.currsize} entries".format(self.subject.cache_info())}

    def write(self, entry: str, value: Any) -> None:
        self.subject.cache_clear()

    def describe(self, change: Change) -> dict[str, Any]:
        return {**super().describe(change), "before": change.before, "after": change.after}


class Calls(Cache):
    kind = "mock"

    def read(self) -> dict[str, Any]:
        return {"": f"{len(self.subject.mock_calls)} calls"}

    def write(self, entry: str, value: Any) -> None:
        self.subject.reset_mock()


class Position(Cache):
    kind = "iterator"

    def __init__(self, subject: Any, place: Place, rebind: Any) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.spare, self.rebind = copy.copy(subject), rebind
        super().__init__(subject, place)

    def read(self) -> dict[str, Any]:
        counting = type(self.subject) is itertools.count
        return {"": repr(self.subject) if counting else f"{operator.length_hint(self.subject)} items left"}

    def write(self, entry: str, value: Any) -> None:
        self.rebind(self.spare)


class Heap:
    def __init__(self) -> None:
        self.tables: list[Table] = []
        self.folders: dict[str, Place] = {}
        """Variables that hold an absolute path, by that path."""
        self._seen: dict[int, Any] = {}

    def holds(self, value: Any) -> bool:
        return id(value) in self._seen

    def walk(self, roots: list[tuple[Any, Place, Any]], depth: int) -> None:
        """Breadth first, so that each object is known by its shortest path. A root comes with a way to rebind it."""
        level = roots
        for remaining in range(depth, -1, -1):
            following: list[tuple[Any, Place, Any]] = []
            for value, place, rebind in level:
                if id(value) not in self._seen and len(self._seen) < _MOST_OBJECTS:
                    with contextlib.suppress(Exception):  # an object that resists inspection is left unwatched
                        children = self._visit(value, place, rebind)
                        following += (
                            itertools.islice(children, _MOST_CHILDREN if place.steps else None) if remaining else ()
                        )
            level = following

    def _visit(self, value: Any, place: Place, rebind: Any) -> Iterator[tuple[Any, Place, Any]]:
        if type(value) is str or _is(value, os.PathLike):
            if os.fspath(value).startswith("/") and place.steps[-1:] != (".__file__",):
                self.folders.setdefault(os.fspath(value), place)
            return iter(())
        if type(value) in ATOMS or self._belongs_elsewhere(value, place):
            return iter(())
        self._seen[id(value)] = value
        if type(value) in _ITERATORS and rebind:
            self.tables.append(Position(value, place, rebind))
        elif any(kind.__name__ == "NonCallableMock" for kind in type(value).__mro__):
            self.tables.append(Calls(value, place))
            return iter(())
        elif type(value) is _CACHE:
            self.tables.append(Cache(value, place))
        elif _is(value, _CONTAINERS):
            self.tables.append(Contents(value, place))
        table = Attributes(value, place)
        if table.saved or (type(value).__dictoffset__ and type(value) is not types.FunctionType):
            self.tables.append(table)
        return self._children(table)

    @staticmethod
    def _belongs_elsewhere(value: Any, place: Place) -> bool:
        if _is(value, types.ModuleType):
            return bool(place.steps) and sys.modules.get(_attributes(value).get("__name__", "")) is value
        if value is os.environ or value is sys.modules or _is(value, (logging.Logger, logging.Manager)):
            return True
        if type(value).__module__.startswith(_FOREIGN):
            return True
        if _is(value, (type, types.FunctionType, _CACHE)) and len(place.steps) == 1:
            home = sys.modules.get(value.__module__)
            return value.__module__ != place.name and _attributes(home).get(value.__name__) is value
        return False

    @staticmethod
    def _children(table: Attributes) -> Iterator[tuple[Any, Place, Any]]:
        value, place = table.subject, table.place
        for name, child in table.saved.items():
            if type(child) in (staticmethod, classmethod):
                child = child.__func__
            dunder = not isinstance(name, str) or (name[:2] == name[-2:] == "__" and name not in _KEPT_DUNDERS)
            if not dunder or type(child) is _CACHE:
                yield child, place.then(f".{name}"), functools.partial(table.write, name)
        if _is(value, dict):
            for index, (key, child) in enumerate(dict.items(value)):
                yield child, place.then(f"[{literal(key) or f'?{index}'}]"), None
        elif _is(value, (list, tuple)):
            for index, child in enumerate(value):
                yield child, place.then(f"[{index}]"), None
        elif type(value) is property:
            yield value.fget, place.then(".fget"), None
        elif type(value) is types.FunctionType and place.file:
            yield value.__defaults__, place.then(".__defaults__"), None
            for index, cell in enumerate(value.__closure__ or ()):
                yield cell.cell_contents, place.then(f".__closure__[{index}].cell_contents"), None
