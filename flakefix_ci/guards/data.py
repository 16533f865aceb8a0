"""Faults in the data that a test checks: constants, containers and defaults.

A test may arrange its own input, and then rightly stops noticing a wrong default. It may not supply the very value
that it checks. So a fault goes only where a test reads the value itself, or expects the product to hand it over.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from flakefix_ci.domain.rules import Definition, Value
from flakefix_ci.guards.reach import Reach, names_in

_VALUES_PER_NAME = 3
_FLAGS = ("true", "false", "none")
_ARITHMETIC = re.compile(r"[\w)\]]\s*(\*\*?|//?|[-+%])\s*[\w(]")
_STRING = re.compile(r""""([^"]*)"|'([^']*)'""")
_GROWS = r"(\s*([-+|]=|\+\+|--|<<)|\.(append|extend|add|push|increment\w*|getAndIncrement)\b)"
_STORES = r"(\s*(\|\|)?=(?![=>])|\.(set\w*|put\w*|update|pop\w*|clear|remove|delete|shift|insert|discard)\b)"
_HANDS_OVER = re.compile(r"""(.*(\breturn\b|=>)|\s*(def\s.*=)?)\s*(?!if\b|unless\b)[\w.:@$\[\]"'(), ]+[;}\s]*""")
# A fault in one of these would send traffic or files elsewhere.
_ADDRESSES = re.compile(r"host|\bport|_port|url|uri\b|dsn|addr|path|dir|folder|file|database|\bdb|_db|/", re.IGNORECASE)
_COMPARES = re.compile(r"\s*(assert|expect|self\.assert|require\.|if\b.*!=)")


@dataclass(frozen=True)
class Datum:
    name: str
    value: Value
    read: bool
    """By product code that the test runs. If not, the test reads it itself."""

    def is_checked(self, message: str, *, through_code: bool) -> bool:
        """Whether the failure that the fault causes shows a check of this very value.

        `through_code`: a fault in product code fails the same statement, so the value may only be an input to it.
        """
        compared = message.partition("\n +")[0]  # pytest goes on to explain each argument
        shown = bool(self.value.wrong) and _has_word(self.value.wrong, compared)
        return shown or not (self.read or through_code)


def checked_data(reach: Reach, touched: set[str]) -> list[Datum]:
    """The likeliest to be checked come first. `touched` holds the names that the patch adds."""
    own = names_in(reach.own)
    tests = [row for path in reach.paths if reach.is_test(path) for row in reach.rows(path)]
    near, far = literals_in(reach.own), literals_in(tests)

    def likelihood(datum: Datum) -> tuple[bool, ...]:
        value = datum.value
        return datum.name in touched, value.key in own | near, value.literal in near, not datum.read

    found: dict[str, list[Datum]] = {}
    for datum in _data(reach, own):
        if not datum.read or datum.value.literal in far or datum.value.literal.lower() in _FLAGS:
            found.setdefault(datum.name, []).append(datum)
    best = (sorted(group, key=likelihood, reverse=True)[:_VALUES_PER_NAME] for group in found.values())
    ranked = sorted((datum for group in best for datum in group), key=likelihood, reverse=True)
    unique: dict[object, Datum] = {}
    for datum in ranked:
        unique.setdefault(datum.value.mutant, datum)
    return list(unique.values())


def _data(reach: Reach, own: set[str]) -> Iterator[Datum]:
    used = names_in(reach.product)
    for name, path, definition in reach.data(sorted(own | used)):
        if reach.is_test(path):
            continue
        declared = reach.text(path, definition.lines)
        readers = [row for row in reach.product if row not in declared and {name, definition.name} & names_in([row])]
        if not readers and name not in own:
            continue
        if readers and _is_input(definition.name, readers):
            continue
        inert = not readers and _is_only_compared(reach, name, definition)
        for value in definition.values:
            if _ADDRESSES.search(f"{name} {definition.name} {value.key} {value.literal}") and not inert:
                continue
            # A flag that the product acts on steers it, and a container may be a clean slate for it.
            steers = value.literal.lower() in _FLAGS and not all(map(_HANDS_OVER.fullmatch, readers))
            counts = value.literal.isdigit() and _is_changed(definition.name, _GROWS, reach.rows(path))
            if not (readers and (steers or counts or value.whole)):
                yield Datum(name, value, bool(readers))


def _is_only_compared(reach: Reach, name: str, definition: Definition) -> bool:
    """By the test, while no other data is made from it as its file loads."""
    others = (
        reach.text(path, each.lines)
        for group in reach.definitions.values()
        for path, each in group
        if not each.scope and each.name != definition.name
    )
    compared = all(_COMPARES.match(row) for row in reach.own if name in names_in([row]))
    return compared and not any(definition.name in names_in(rows) for rows in others)


def _is_input(name: str, readers: list[str]) -> bool:
    """Whether the product computes with it, or keeps its working state there, as in a counter or a cache."""
    computes = all(_ARITHMETIC.search(_STRING.sub("", row)) for row in readers)
    return computes or _is_changed(name, f"{_STORES}|{_GROWS}", readers)


def _is_changed(name: str, how: str, rows: list[str]) -> bool:
    return any(re.search(rf"\b{re.escape(name)}(\[[^\]]*\])*({how})", row) for row in rows)


def literals_in(rows: list[str]) -> set[str]:
    strings = {double or single for row in rows for double, single in _STRING.findall(row)}
    bare = (each for row in rows for each in re.findall(r"\b\d+(?:\.\d+)?|(?<![\w:]):\w+", _STRING.sub("", row)))
    return strings | {each.lstrip(":") for each in bare}


def _has_word(word: str, text: str) -> bool:
    return re.search(rf"(?<![\w.]){re.escape(word)}(?!\w|\.\d*[1-9])", text) is not None
