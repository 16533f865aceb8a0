"""Steps in words, for a person to follow by hand."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urljoin

from flakefix_ci.config import Qa
from flakefix_ci.qa.findings import Step

_VERBS = {"equals": "is", "same-number": "is the same number as", "contains": "contains", "lacks": "does not contain"}
_ROLES = {"textbox": "field", "searchbox": "field", "spinbutton": "field", "combobox": "list", "status": "status line"}
_PLACES = {0: "first", 1: "second", 2: "third", -1: "last", -2: "last but one"}


def instructions(steps: Iterable[Step], qa: Qa, *, signed_in: bool) -> list[str]:
    """From the app's start."""
    first = [_start(qa)] if qa.start else []
    first += [f"Restore its data with: {qa.reset}"] if qa.reset else []
    home = qa.url or "http://127.0.0.1:8000/"
    if signed_in and qa.login.path:
        user = f" as {qa.login.user}" if qa.login.user else ""
        first += [f"Open {urljoin(home, qa.login.path)} in a private window, and sign in{user}"]
    else:
        first += [f"Open {home} in a private window"]
    return [*first, *map(describe, steps)]


def _start(qa: Qa) -> str:
    line = f": {qa.start}" if qa.url else f" on port 8000 of this machine: export PORT=8000; {qa.start}"
    password = " (with QA_PASSWORD set to the account's password)" if qa.login.path else ""
    return f"Start the app{line}{password}"


def by_hand(text: str) -> str:
    """With a word in place of each session's own, and a blank for each value that was noted."""
    return re.sub(r"\{\{(\w+)\}\}", lambda found: "qatest" if found[1] == "unique" else f"<{found[1]}>", text)


def describe(step: Step) -> str:
    return by_hand(_words(step))


def _words(step: Step) -> str:
    match step:
        case {"do": "open", "path": path}:
            return f"Go to {path}"
        case {"do": "fill", "target": target, "text": text}:
            return f"Type {_quoted(text)} into {_target(target)}" if text else f"Empty {_target(target)}"
        case {"do": "select", "target": target, "options": options}:
            return f"Choose {', '.join(map(_quoted, options))} in {_target(target)}"
        case {"do": "press", "key": key}:
            return f"Press {key}" + (f" in {_target(step['target'])}" if step.get("target") else "")
        case {"do": "api_request", "method": method, "path": path}:
            body = (
                f" with the {'form' if step.get('form') else 'JSON'} {_quoted(step['body'])}" if "body" in step else ""
            )
            return f"Send {method} {path}{body}, {'without signing in' if step.get('anonymous') else 'as that visitor'}"
        case {"do": "remember", "name": name, "reading": value}:
            return f"Note {_reading(value)}, and use it for <{name}> below"
        case {"do": "check", "actual": {"from": "errors"}, "comparison": "lacks", "expected": {"value": error}}:
            return f"Check that the browser's console does not show this error: {error}"
        case {"do": "check", "actual": actual, "comparison": comparison, "expected": expected}:
            return f"Check that {_reading(actual)} {_VERBS[comparison]} {_reading(expected)}"
    return f"{'Click' if step['do'] == 'click' else 'Point at'} {_target(step['target'])}"


def _reading(spec: Mapping[str, Any]) -> str:
    part, target = _part(spec.get("pointer", "")), spec.get("target", {})
    words = {
        "literal": _quoted(spec.get("value")),
        "text": f"the text of {_target(target)}",
        "count": f"the number of times that the page shows {_target(target)}",
        "url": f"the {_place(spec['segment'] - (spec['segment'] > 0))} part of the path"
        if "segment" in spec
        else "the path",
        "api": f"{part}the reply to GET {spec.get('path')}",
        "reply": f"{part}that reply",
        "status": "the status of that reply",
        "errors": "the browser's console",
    }[spec["from"]]
    return words + (f" divided by {10 ** spec['decimals']:g}" if "decimals" in spec else "")


def _part(pointer: str) -> str:
    def named(key: str) -> str:
        if re.fullmatch(r"-?\d{1,9}", key):
            return f"the {_place(int(key))} item"
        return "the length" if key == "length" else _quoted(key.replace("~1", "/").replace("~0", "~"))

    return "".join(f"{named(key)} of " for key in reversed(pointer.split("/")) if key)


def _place(index: int) -> str:
    number = index + 1 if index >= 0 else -index
    ending = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return _PLACES.get(index, f"{number}{ending}{' last' * (index < 0)}")


def _target(target: Mapping[str, Any]) -> str:
    match target:
        case {"role": role}:
            thing = f"{_quoted(target['name'])} " if "name" in target else ""
            thing += _ROLES.get(role, role)
        case {"label": name} | {"placeholder": name}:
            thing = f"{_quoted(name)} field"
        case {"text": text}:
            thing = f"text {_quoted(text)}"
        case {"test_id": name}:
            thing = f"element whose data-testid is {_quoted(name)}"
        case _:
            thing = f"element that the CSS selector {_quoted(target.get('css', ''))} finds"
    words = ["the", _place(target["nth"]) if "nth" in target else "", thing]
    words += [f"that shows {_quoted(target['has_text'])}"] if "has_text" in target else []
    words += [f"in {_target(target['inside'])}"] if "inside" in target else []
    return " ".join(filter(None, words))


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
