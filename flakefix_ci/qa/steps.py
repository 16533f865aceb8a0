"""The steps that a flow is made of: their form, which is also that of the agent's tools."""

import json
from collections.abc import Mapping
from typing import Any

from flakefix_ci.qa.findings import Step

_TEXT = {"type": "string", "maxLength": 5000}


def fields(required: str, **properties: object) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required.split(), "additionalProperties": False}


_FINDERS: dict[str, object] = {
    **dict.fromkeys(("role", "name", "label", "placeholder", "text", "test_id", "css", "has_text"), _TEXT),
    "nth": {"type": "integer"},
}
TARGET = fields("", **_FINDERS, inside=fields("", **_FINDERS))
_READING = fields(
    "from",
    **{"from": {"enum": ["literal", "text", "count", "url", "api", "reply", "status", "errors"]}},
    value={"type": ["string", "number", "boolean", "null"]},
    target=TARGET,
    path=_TEXT,
    pointer=_TEXT,
    segment={"type": "integer"},
    decimals={"type": "integer", "minimum": -9, "maximum": 9},
)
ACTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "open": ("Go to a path of the app.", fields("path", path=_TEXT)),
    "click": ("Click an element.", fields("target", target=TARGET)),
    "hover": ("Move the pointer over an element.", fields("target", target=TARGET)),
    "fill": ("Replace the text of a field.", fields("target text", target=TARGET, text=_TEXT)),
    "select": (
        "Choose a <select>'s options, by label or value.",
        fields("target options", target=TARGET, options={"type": "array", "items": _TEXT}),
    ),
    "press": ("Press a key, such as Enter or Control+a.", fields("key", key=_TEXT, target=TARGET)),
    "api_request": (
        "Call the app's API from inside the page, as the signed-in user unless `anonymous`. The body is sent as JSON, "
        "or URL-encoded with `form`.",
        fields(
            "method path",
            method={"enum": ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]},
            path=_TEXT,
            body={"type": ["object", "array"]},
            form={"type": "boolean"},
            anonymous={"type": "boolean"},
        ),
    ),
    "remember": (
        "Keep a value, such as a new record's id, for use as {{name}} in later steps.",
        fields("name reading", name={"type": "string", "pattern": r"^(?!unique$)[a-z_]{1,30}$"}, reading=_READING),
    ),
    "check": (
        "Have code compare two readings. One that does not hold is a finding. `claim` says what should be true.",
        fields(
            "claim actual comparison expected",
            claim={"type": "string", "minLength": 1, "maxLength": 200},
            actual=_READING,
            comparison={"enum": ["equals", "same-number", "contains", "lacks"]},
            expected=_READING,
        ),
    ),
}


def arguments(step: Step) -> dict[str, Any]:
    """Those of the driver's method. `held` and `failed` are our own notes on how it went."""
    return {name: value for name, value in step.items() if name not in ("do", "held", "failed")}


def reading(spec: Mapping[str, Any]) -> str:
    """A finding's key is made from these words, so a change to them would file each bug again."""
    part = spec.get("pointer") or "the body"
    words = {
        "literal": _quoted(spec.get("value")),
        "text": f"the text of {_target(spec.get('target', {}))}",
        "count": f"the count of {_target(spec.get('target', {}))}",
        "url": f"part {spec['segment']} of the address" if "segment" in spec else "the address",
        "api": f"{part} of GET {spec.get('path')}",
        "reply": f"{part} of the reply",
        "status": "the reply's status",
        "errors": "the list of errors",
    }[spec["from"]]
    return words + (f" divided by {10 ** spec['decimals']:g}" if "decimals" in spec else "")


def _target(target: Mapping[str, Any]) -> str:
    words = [target["role"]] if "role" in target else []
    labels = {"name": "", "has_text": "with ", "label": "field ", "placeholder": "field ", "test_id": "test id "}
    for key in ("name", "label", "placeholder", "text", "test_id", "css", "has_text"):
        if key in target:
            words.append(labels.get(key, f"{key} ") + _quoted(target[key]))
    if "nth" in target:
        words.append(f"[{target['nth']}]")
    if "inside" in target:
        words.append(f"in {_target(target['inside'])}")
    return " ".join(words)


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
