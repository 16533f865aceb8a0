"""Values that one run leaves for another, as versioned JSON. Others can write them too, so each is checked."""

import json
from typing import Any, TypeVar

import msgspec

from flakefix_ci.domain.errors import refuse_newer

_Value = TypeVar("_Value")
_LARGEST = 2**53


def encode(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def decode(kind: type[_Value], content: bytes, what: object = "It") -> _Value:
    """`kind` has a field `version`, by default the latest. Raises ValueError; for a newer format, UsageError."""
    try:
        data = json.loads(content, parse_int=_amount, parse_float=_amount, parse_constant=_amount)
        refuse_newer(data, vars(kind)["version"], what)
        value = msgspec.convert(data, kind)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ValueError(f"it is not laid out as expected ({type(error).__name__})") from None
    if unknown := data.keys() - vars(kind)["__dataclass_fields__"].keys():
        raise ValueError(f"it has the unknown field {min(unknown):.40}")
    return value


def _amount(text: str) -> Any:
    """Every number that we store is a count, a time or a cost."""
    if not 0 <= (number := int(text) if text.isdecimal() else float(text)) < _LARGEST:
        raise ValueError(f"it holds the number {text:.20}")
    return number
