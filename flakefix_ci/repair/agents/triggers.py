"""Turns the condition that an agent asks for into the lab's own. The request is untrusted, so it is bounded first."""

import os
import zoneinfo
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flakefix_ci.domain import factors
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.interruptions import Interruption, Statement
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.trials import Uses
from flakefix_ci.lab.bench import Bench
from flakefix_ci.repair.targets import resolve

MAX_DELAY, _MAX_PAUSE, _MAX_TIMES = 2.0, 10.0, 1000
_MOST_ITEMS = {"after": 20, "busy_ports": 4, "busy_paths": 4, "pauses": 4}


def condition_of(
    trigger: Mapping[str, Any], test: str, bench: Bench, uses: Uses, patch: Patch = UNPATCHED
) -> Condition:
    """`trigger` meets the hypothesis schema. Raises ValueError, saying what the lab will not impose."""

    def within(key: str, most: float, least: float = 0) -> Any:
        value = trigger.get(key)
        if not all(each is None or least <= each <= most for each in (value if isinstance(value, list) else [value])):
            raise ValueError(f"`{key}` must lie between {least} and {most}")
        return value

    def whole(key: str) -> int | None:
        return None if (value := within(key, 2**32 - 1)) is None else int(value)

    for key, most in _MOST_ITEMS.items():
        if len(trigger.get(key, ())) > most:
            raise ValueError(f"`{key}` takes at most {most} items")
    try:
        before = [resolve(name, bench.inventory) for name in trigger.get("after", ())]
    except UsageError as error:
        raise ValueError(str(error)) from None
    if (zone := trigger.get("timezone")) and zone not in zoneinfo.available_timezones():
        raise ValueError(f"{zone!r} is not an IANA time zone")
    root = bench.sandbox.root / bench.suite.folder
    for path in trigger.get("busy_paths", ()):
        # The lab creates these. Outside the scratch copy, it takes only what the test was seen to create itself.
        plain = path.isprintable() and not path.startswith(("/", "~", "$")) and ".." not in path.split("/")
        if path not in uses.paths and not (plain and root in Path(os.path.realpath(root / path)).parents):
            raise ValueError(f"{path!r} is not a path inside the project")
    condition = (
        Condition(order=(*before, test))
        .given(factors.HASH_SEED, whole("hash_seed"))
        .given(factors.SEED, whole("seed"))
        .given(factors.CLOCK, _instant(trigger["clock"]) if trigger.get("clock") else None)
        .given(factors.TIMEZONE, zone or None)
        .given(factors.CPU_LOAD, bool(trigger.get("cpu_load")))
        .given(factors.REVERSED_ROWS, bool(trigger.get("reversed_rows")))
        .given(factors.LISTINGS, int(within("listings", 1, least=-1) or 0))
        .given(factors.TIMES, int(within("times", _MAX_TIMES, least=1) or 1))
        .given(factors.BUSY_PORTS, tuple(map(int, within("busy_ports", 65535, least=1024) or ())))
        .given(factors.BUSY_PATHS, tuple(trigger.get("busy_paths", ())))
    )
    for factor in (factors.OVERSLEEP, factors.THREAD_LAG, factors.LATENCY, factors.FILE_TICK):
        condition = condition.given(factor, within(factor.name, MAX_DELAY) or 0.0)
    return replace(condition, edits=tuple(_pause(each, test, bench, patch) for each in trigger.get("pauses", ())))


def _instant(text: str) -> str:
    moment = datetime.fromisoformat(text)
    if not 1971 <= moment.year <= 2100:
        raise ValueError("`clock` must lie between 1971 and 2100")
    return moment.replace(tzinfo=moment.tzinfo or UTC).isoformat()


def _pause(asked: Mapping[str, Any], test: str, bench: Bench, patch: Patch) -> Interruption:
    first = int(asked.get("first_pass", 1))
    passes = range(first, int(asked.get("last_pass", first)) + 1)
    if not (first > 0 and 0 < asked["seconds"] * len(passes) <= _MAX_PAUSE):
        raise ValueError(f"a pause takes passes from 1, and at most {_MAX_PAUSE:g} seconds over all of them")
    return Interruption(statement_at(asked, test, bench, patch), float(asked["seconds"]), passes)


def statement_at(place: Mapping[str, Any], test: str, bench: Bench, patch: Patch) -> Statement:
    if "pause" not in bench.abilities:
        raise ValueError("no statement can be paused or logged with this test runner, on this machine")
    hooks, file, line, yields = bench.hooks.around(test, patch), place["file"], place["line"], place.get("await", False)
    if found := next((each for each in hooks.on_line(file, line) if each.yields == yields), None):
        return found
    others = {each.line for each in hooks.statements if each.path == file and each.yields == yields}
    if not others:
        raise ValueError(f"{file} has no such place that the test can reach. Give the path from the repository's root")
    nearest = sorted(sorted(others, key=lambda each: abs(each - line))[:4])
    what = "await or callback" if yields else "statement inside a function"
    raise ValueError(f"no {what} starts at {file}:{line}. The nearest start at lines {', '.join(map(str, nearest))}")
