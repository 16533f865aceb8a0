"""Dataclasses as JSON. What comes back is checked against their annotations, since others can write it too."""

import base64
import json
import math
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from flakefix_ci.config import refuse_newer

_Value = TypeVar("_Value")
_LARGEST = 2**53
_hints = cache(get_type_hints)


def encode(value: object) -> bytes:
    return json.dumps(value, default=_parts, separators=(",", ":")).encode()


def decode(kind: type[_Value], content: bytes, what: str = "It") -> _Value:
    """`kind` has a field `version`, by default the latest. Raises ValueError; for a newer format, UsageError."""
    try:
        data = json.loads(content)
        refuse_newer(data, vars(kind)["version"], what)
        value: _Value = _build(kind, data)
    except (TypeError, KeyError, AttributeError, RecursionError, OverflowError) as error:
        raise ValueError(f"it is not laid out as expected ({type(error).__name__})") from None
    return value


def _parts(value: Any) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return {each.name: getattr(value, each.name) for each in fields(value)}


def _build(kind: Any, data: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if data is None else _build(arguments[0], data)
    if origin in (list, tuple) and isinstance(data, list):
        return origin(_build(arguments[0], each) for each in data)
    if origin is dict:
        return {name: _build(arguments[1], each) for name, each in data.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{name: _build(_hints(kind)[name], each) for name, each in data.items()})
    if kind is bytes:
        return base64.b64decode(data, validate=True)
    if kind in (int, float) and type(data) in (int, kind) and math.isfinite(data) and 0 <= data < _LARGEST:
        return data
    if kind in (str, bool) and type(data) is kind:
        return data
    raise TypeError(kind)
