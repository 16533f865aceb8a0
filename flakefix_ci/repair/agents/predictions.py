"""Puts an investigator's predicted trigger to the test. The prediction is untrusted, so it is bounded first."""

import os
import zoneinfo
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import OutOfTime, UsageError
from flakefix_ci.domain.factors import (
    BUSY_PATHS,
    BUSY_PORTS,
    CLOCK,
    CPU_LOAD,
    HASH_SEED,
    LATENCY,
    OVERSLEEP,
    SEED,
    THREAD_LAG,
    TIMEZONE,
)
from flakefix_ci.domain.findings import INTERMITTENT, Reproduction, Result
from flakefix_ci.domain.suites import Inventory
from flakefix_ci.domain.trials import Uses, Watch
from flakefix_ci.kinds import KINDS, diagnose
from flakefix_ci.lab.replay import replay_command
from flakefix_ci.lab.search import Search
from flakefix_ci.lab.wording import describe
from flakefix_ci.repair.job import Job
from flakefix_ci.repair.targets import resolve

MAX_DELAY = 2.0
_MOST_TESTS, _MOST_RESOURCES = 20, 4
_SHARE = 0.25
"""Of the time for a proof, which one prediction may take."""


def condition_of(trigger: Mapping[str, Any], test: str, inventory: Inventory, root: Path, uses: Uses) -> Condition:
    """`trigger` meets the hypothesis schema. Raises ValueError, saying what the lab will not impose."""

    def within(key: str, most: float, least: float = 0) -> Any:
        value = trigger.get(key)
        if not all(each is None or least <= each <= most for each in (value if isinstance(value, list) else [value])):
            raise ValueError(f"`{key}` must lie between {least} and {most}")
        return value

    def whole(key: str) -> int | None:
        return None if (value := within(key, 2**32 - 1)) is None else int(value)

    for key, most in (("after", _MOST_TESTS), ("busy_ports", _MOST_RESOURCES), ("busy_paths", _MOST_RESOURCES)):
        if len(trigger.get(key, ())) > most:
            raise ValueError(f"`{key}` takes at most {most} items")
    try:
        before = [resolve(name, inventory) for name in trigger.get("after", ())]
    except UsageError as error:
        raise ValueError(str(error)) from None
    if (zone := trigger.get("timezone")) and zone not in zoneinfo.available_timezones():
        raise ValueError(f"{zone!r} is not an IANA time zone")
    clock = None
    if trigger.get("clock"):
        moment = datetime.fromisoformat(trigger["clock"])
        if not 1971 <= moment.year <= 2100:
            raise ValueError("`clock` must lie between 1971 and 2100")
        clock = moment.replace(tzinfo=moment.tzinfo or UTC).isoformat()
    for path in trigger.get("busy_paths", ()):
        # The lab creates these. Outside the scratch copy, it takes only what the test was seen to create itself.
        plain = path.isprintable() and not path.startswith(("/", "~", "$")) and ".." not in path.split("/")
        if path not in uses.paths and not (plain and root in Path(os.path.realpath(root / path)).parents):
            raise ValueError(f"{path!r} is not a path inside the project")
    return (
        Condition(order=(*before, test))
        .given(HASH_SEED, whole("hash_seed"))
        .given(SEED, whole("seed"))
        .given(CLOCK, clock)
        .given(TIMEZONE, zone or None)
        .given(OVERSLEEP, within("oversleep", MAX_DELAY) or 0.0)
        .given(THREAD_LAG, within("thread_lag", MAX_DELAY) or 0.0)
        .given(LATENCY, within("latency", MAX_DELAY) or 0.0)
        .given(CPU_LOAD, bool(trigger.get("cpu_load")))
        .given(BUSY_PORTS, tuple(map(int, within("busy_ports", 65535, least=1024) or ())))
        .given(BUSY_PATHS, tuple(trigger.get("busy_paths", ())))
    )


@dataclass(frozen=True)
class Tried:
    remark: str
    confirmed: bool = False


class Predictions:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._tried: dict[Condition, Tried] = {}

    def put_to_test(self, trigger: Mapping[str, Any], focus: str, result: Result) -> tuple[Tried, Result]:
        """What came of it, and the result with the experiment added. A surer reproduction replaces the known one."""
        job, bench, test = self.job, self.job.bench, self.job.failure.test
        if job.obstacle:
            return Tried("Its trigger was not tried, since the tests cannot run here."), result
        known = result.diagnosis.reproduction if result.diagnosis else None
        try:
            folder = bench.sandbox.root / bench.suite.folder
            condition = condition_of(trigger, test, bench.inventory, folder, known.uses if known else Uses())
        except ValueError as error:
            return Tried(f"Its trigger was refused: {error}"), result
        if condition in self._tried:
            return self._tried[condition], result
        if not (condition.factors or condition.needs):
            return Tried("It predicted no trigger."), result
        if not bench.can(condition):
            return Tried(f"This test runner cannot run the test {describe(condition)}."), result
        if known and known.certain and _repeats(condition, known):
            return Tried("Its trigger only repeats what the lab had found, so it confirms nothing."), result

        name = f"predicted by the {focus} investigator"
        search = Search(KINDS, bench, job.failure, job.journal)
        search.book.signature = known.failure.signature if known else None
        try:
            with bench.within(_SHARE * bench.ample):
                # The proof needs to know whether the trials share a database.
                search.confirmer.uses = (
                    known.uses if known else bench.run(search.confirmer.base, watch=Watch(uses=True)).uses
                )
                found = search.trigger(condition, name)
        except OutOfTime:
            found = None
        tallies = (
            replace(each, note=each.note or f"Run {describe(condition)}.")
            for each in search.book.experiments
            if each.name == name
        )
        result = replace(result, experiments=(*result.experiments, *tallies))
        # A test that fails by chance anyway confirms nothing by failing once more.
        confirmed = found is not None and found.cause != INTERMITTENT
        outcome = "made the test fail" if confirmed else "did not make the test fail at will"
        self._tried[condition] = Tried(f"Running it {describe(condition)} {outcome}.", confirmed)
        if found and (known is None or (found.certain and not known.certain)):
            result = self._adopt(found, result)
        return self._tried[condition], result

    def _adopt(self, found: Reproduction, result: Result) -> Result:
        bench, journal = self.job.bench, self.job.journal
        found = replace(found, replay=replay_command(bench, found))
        journal.emit("reproduced", kind=found.kind, summary=found.summary, replay=found.replay)
        with bench.within(_SHARE * bench.ample):
            diagnosis = diagnose(bench, found)
        journal.emit("diagnosed", state=[leak.label for leak in diagnosis.leaks], writers=diagnosis.writers)
        return replace(result, outcome="reproduced", summary=found.summary, diagnosis=diagnosis)


def _repeats(condition: Condition, known: Reproduction) -> bool:
    failing = known.failing
    covers = condition.needs >= failing.needs and condition.variables.keys() >= failing.variables.keys()
    return covers and set(condition.order) >= set(failing.order)
