"""A table is any piece of state seen as named entries that can be read, compared and put back."""

from __future__ import annotations

import inspect
import operator
import reprlib
from collections.abc import Iterator
from types import FrameType
from typing import Any, Callable, NamedTuple

ABSENT: Any = object()
ATOMS = (str, bytes, int, float, complex, bool, type(None))
_LONGEST_LITERAL = 80


class _Brief(reprlib.Repr):
    """Never calls the project's own __repr__, which may have effects."""

    def repr_instance(self, x: Any, level: int) -> str:
        if type(x) in ATOMS:
            return repr(x)[:_LONGEST_LITERAL]
        return f"<{x.__name__}>" if issubclass(type(x), type) else f"<{type(x).__name__}>"


_brief = _Brief()
_brief.maxstring, _brief.maxlevel = 60, 2


def brief(value: Any) -> str:
    return "absent" if value is ABSENT else _brief.repr(value)


def arguments(frame: FrameType) -> list[str]:
    """Those of a running function, without `self`."""
    names, rest, named, values = inspect.getargvalues(frame)
    found = [brief(values.get(name, ABSENT)) for name in names if name not in ("self", "cls")]
    if type(values.get(rest or "")) is tuple:
        found += map(brief, values[rest or ""])
    if type(values.get(named or "")) is dict:
        found += (f"{name}={brief(value)}" for name, value in values[named or ""].items())
    return found


def literal(value: Any) -> str | None:
    def simple(each: Any) -> bool:
        if type(each) is dict:
            return len(each) < 10 and all(type(part) in ATOMS for pair in each.items() for part in pair)
        if type(each) in (list, tuple):
            return len(each) < 10 and all(type(part) in ATOMS for part in each)
        return type(each) in ATOMS or (type(each) is set and not each)

    text = repr(value) if simple(value) else None
    return text if text and len(text) <= _LONGEST_LITERAL else None


def same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and type(one) in ATOMS and bool(one == other))


def same_items(one: Any, other: Any) -> bool:
    if len(one) != len(other):
        return False
    if type(one) is dict:
        return all(map(same, one, other)) and all(map(same, one.values(), other.values()))
    return all(map(same, one, other))


class Change(NamedTuple):
    table: Table
    entry: str
    before: Any
    after: Any

    @property
    def key(self) -> str:
        return self.table.key + self.table.stable_name(self.entry)

    def undo(self) -> None:
        self.table.write(self.entry, self.before)

    def accept(self) -> None:
        """Take the new value as the clean one."""
        self.table.saved[self.entry] = self.after

    def leak(self) -> dict[str, Any]:
        return {
            "key": self.key,
            "change": "added" if self.before is ABSENT else "removed" if self.after is ABSENT else "changed",
            "name": self.entry,
            "before": brief(self.before),
            "after": brief(self.after),
            "before_source": literal(self.before),
            "after_source": literal(self.after),
            **self.table.describe(self),
        }


class Table:
    equal: Callable[[Any, Any], bool] = staticmethod(same)

    def __init__(self, key: str) -> None:
        self.key = key
        self.saved = self.read()

    def read(self) -> dict[str, Any]:
        raise NotImplementedError

    def write(self, entry: str, value: Any) -> None:
        """Set the entry, or remove it if the value is ABSENT."""
        raise NotImplementedError

    def describe(self, change: Change) -> dict[str, Any]:
        """The fields of a Leak that depend on the kind of table."""
        raise NotImplementedError

    def stable_name(self, entry: str) -> str:
        return entry

    def initial(self, entry: str) -> Any:
        return self.saved.get(entry, ABSENT)

    def changes(self) -> Iterator[Change]:
        now = self.read()
        if now.keys() == self.saved.keys() and all(map(operator.is_, now.values(), self.saved.values())):
            return
        for entry in {**self.saved, **now}:
            before, after = self.initial(entry), now.get(entry, ABSENT)
            if before is not after and (before is ABSENT or after is ABSENT or not self.equal(before, after)):
                yield Change(self, entry, before, after)
