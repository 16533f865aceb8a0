"""How a check reads and compares its two values."""

import json
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from .site import StepError

ABSENT = "(absent)"
_NUMBER = re.compile(
    r"(?P<sign>(?<!\w)[-\u2212]\s?[$€£¥]?)?"
    r"(?P<whole>[1-9]\d{0,2}(?P<mark>[,'\s]|\.(?=\d{3}[.,]\d))\d{3}(?:(?P=mark)\d{3})*(?!\d)|\d+)"
    r"(?:[.,](?P<fraction>\d+))?(?P<exponent>e[-+]\d{1,3}(?!\d))?"
)


@dataclass(frozen=True)
class Outcome:
    holds: bool
    actual: str
    expected: str


def as_text(value: object) -> str:
    return " ".join(value.split()) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def pointed(document: Any, pointer: str) -> str:
    """What a JSON pointer leads to. In a list, `-1` is the last item and `length` the count."""
    for part in pointer.removeprefix("/").split("/") if pointer else ():
        part = part.replace("~1", "/").replace("~0", "~")
        try:
            if isinstance(document, list):
                document = len(document) if part == "length" else document[int(part)]
            else:
                document = document[part]
        except (LookupError, TypeError, ValueError):
            return ABSENT
    return as_text(document)


def number(text: str) -> Decimal:
    """The one number in a text such as `Total: $1,234.50` or `1.234,50 €`."""
    found = list(_NUMBER.finditer(text)) if len(text) <= 500 else []
    if len(found) != 1:
        raise StepError(f"{text[:200]!r} does not hold exactly one number. Pick a smaller element, or use `contains`.")
    parts = found[0].groupdict("")
    whole = re.sub(r"\D", "", parts["whole"])
    return Decimal(f"{'-' if parts['sign'] else ''}{whole}.{parts['fraction']}".rstrip(".") + parts["exponent"])


def agree(actual: str, comparison: str, expected: str) -> bool:
    if comparison == "equals":
        return actual == expected
    if comparison == "same-number":
        first, second = number(actual), number(expected)
        # A page may round 3.333 to 3.33, but not to 3.
        places = max(2, min(-int(each.as_tuple().exponent) for each in (first, second)))
        return abs(first - second) <= Decimal(5).scaleb(-places - 1)
    if not expected:
        raise StepError("Every text contains the empty one, so this check would say nothing. Use `equals`.")
    return (expected in actual) == (comparison == "contains")
