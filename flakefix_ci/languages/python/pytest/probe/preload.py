"""Session fixtures that a warm process sets up before it forks."""

from __future__ import annotations

from typing import Any

import pytest


def name_of(fixturedef: Any) -> str:
    return f"{fixturedef.baseid}::{fixturedef.argname}"


def _definitions(item: Any) -> list[Any]:
    """Its session fixtures, in the order of their set-up. None if one has parameters."""
    known = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    found = [known[name][-1] for name in getattr(item, "fixturenames", ()) if name in known]
    if item.get_closest_marker("django_db") or getattr(getattr(item, "cls", None), "databases", None):
        # pytest-django asks for it only once the test starts.
        node = item if getattr(pytest, "version_tuple", ()) >= (8, 1) else item.nodeid
        found += (item.session._fixturemanager.getfixturedefs("django_db_setup", node) or ())[-1:]
    wide = [each for each in found if each.scope == "session"]
    given = getattr(getattr(item, "callspec", None), "params", {})
    return [] if any(each.argname in given for each in wide) else wide


def groups(items: list[Any]) -> list[Any]:
    """Each list of session fixtures, with the tests that have it."""
    found: dict[tuple[str, ...], list[str]] = {}
    for item in items:
        found.setdefault(tuple(map(name_of, _definitions(item))), []).append(item.nodeid)
    return [each for each in found.items() if each[0]]


def set_up(item: Any, names: list[str]) -> list[Any]:
    state = item.session._setupstate
    (getattr(state, "setup", None) or state.prepare)(item.session)  # the latter in pytest 6
    for each in _definitions(item):
        if name_of(each) in names:
            item._request.getfixturevalue(each.argname)
    done = [each for each in item._request._fixture_defs.values() if hasattr(each, "_finalizers")]
    item._initrequest()
    return done


def disown(fixturedefs: list[Any]) -> None:
    """In a fork: their teardown is the parent's."""
    for each in fixturedefs:
        each._finalizers.clear()
