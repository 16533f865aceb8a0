"""Tests that pass or fail with the date, the time of day, the time zone or the ticks of file times."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.edits import Editor
from flakefix_ci.domain.factors import CLOCK, FILE_TICK, TIMEZONE, Factor
from flakefix_ci.domain.findings import Cause, Reproduction
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.trials import Execution
from flakefix_ci.kinds.clock import moments
from flakefix_ci.lab.kind import Candidate, Challenge, Clues, Explanation, Kind, varied
from flakefix_ci.lab.notebook import Contrast, Notebook
from flakefix_ci.lab.sweep import Sweep, Turn

DATE, ZONE, FILE_TIMES = Cause("clock", "input"), Cause("timezone", "input"), Cause("file-times", "input")


class Clock(Kind):
    causes = (DATE, ZONE, FILE_TIMES)
    factors = (CLOCK, TIMEZONE, FILE_TICK)

    def to_fail(self, clues: Clues) -> Iterable[Sweep]:
        if not clues.uses.clock:
            return [*_file_ticks(clues), replace(_zones(clues), turn=Turn.COSTLY)]
        return [*_file_ticks(clues), _calendar(clues), _zones(clues), _years(clues, "other years", (1, 2, -1, 4))]

    def to_pass(self, clues: Clues) -> Iterable[Sweep]:
        dates = [_years(clues, "earlier years", range(-1, -16, -1)), _calendar(clues)] if clues.uses.clock else []
        return [*dates, _zones(clues)]

    def amplifiers(self, clues: Clues) -> Iterable[Sweep]:
        return _file_ticks(clues)

    def is_artefact(self, book: Notebook, base: Condition, failing: Condition) -> bool:
        """A moved clock disagrees with file times and servers. A test that notices fails at any distance from now."""
        if not (clock := failing[CLOCK]) or failing[TIMEZONE]:
            return False
        week = timedelta(days=7 if datetime.fromisoformat(clock) > _now() else -7)
        for count in (1, 2):
            book.judge(trial := book.run(moments.at(base, _now() + week * count)))
            if not trial.failed(book.test):
                return False
        book.remark(
            "It also fails with the clock moved by one week and by two, so no date is to blame. "
            "It may compare the clock with file or server times."
        )
        return True

    def fair_control(self, failing: Condition, control: Condition) -> Condition:
        """Moving the clock has effects of its own, whatever the date."""
        return moments.at(control, _now() + timedelta(7)) if failing[CLOCK] and not control[CLOCK] else control

    def stand_ins(self, condition: Condition, factor: Factor[Any]) -> Iterable[Condition]:
        """Without its clock, a zone might fail only at this hour of the day."""
        hours = (6, 12, 18, 4380) if factor is CLOCK and condition[TIMEZONE] else ()
        return [moments.at(condition, _now() + timedelta(hours=each)) for each in hours]

    def explain(self, contrast: Contrast, base: Condition, failure: Execution) -> Explanation | None:
        if contrast.condition[FILE_TICK]:
            return Explanation(FILE_TIMES)
        if contrast.condition[TIMEZONE]:
            return Explanation(ZONE)
        if not contrast.condition[CLOCK]:
            return None
        return Explanation(DATE, failing=None if contrast.failing[CLOCK] else moments.at(contrast.failing, _now()))

    def challenges(self, candidate: Candidate) -> Iterator[Challenge]:
        found, alone, dice = candidate.reproduction, candidate.alone, candidate.dice
        instants = moments.random_moments(alone, _now(), dice)
        if found.cause == FILE_TIMES:
            yield Challenge([alone, alone.given(FILE_TICK, 1.0)], 2)
        elif found.cause == ZONE:
            day = datetime.fromisoformat(str(next(instants)[CLOCK]))
            yield Challenge(moments.zones_and_hours(alone, day) if found.failing[CLOCK] else moments.zones(alone), 12)
            yield Challenge((next(instants).given(TIMEZONE, zone) for zone in dice.sample(moments.ZONES, 3)), 3)
        elif found.cause == DATE:
            yield Challenge(moments.calendar(alone, _now().year + dice.randint(1, 4)), 15)
            yield Challenge(itertools.islice(instants, 4), 4)

    def remedies(self, editor: Editor) -> Iterable[Patch]:
        found = editor.context.reproduction
        passing = found.passing or Condition()
        if found.cause == FILE_TIMES:
            return editor.set_file_time()
        if found.cause == ZONE:
            return editor.pin_zone(passing[TIMEZONE] or "UTC")
        if clock := passing[CLOCK]:
            return editor.pin_clock(datetime.fromisoformat(clock).replace(microsecond=0, tzinfo=None))
        return ()

    def advice(self, found: Reproduction) -> str:
        if found.cause == FILE_TIMES:
            return "Set the file's time, and do not count on the clock having ticked."
        return "Correct the date arithmetic, in the product or the test, for the moment and zone that fail."


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _file_ticks(clues: Clues) -> list[Sweep]:
    """Linux ticks every few milliseconds. Some file systems tick each second, but only a report makes that a lead."""
    ticks = varied(clues.base, FILE_TICK, [1.0 if clues.report else 0.01])
    can = FILE_TICK.name in clues.bench.abilities
    return [Sweep("file times in one tick", FILE_TICK.name, ticks, Turn.PROMISING)] if can else []


def _calendar(clues: Clues) -> Sweep:
    year = _now().year
    days = itertools.chain(moments.calendar(clues.base, year), moments.daylight_saving(clues.base, year))
    return Sweep("days of the calendar", CLOCK.name, days, share=0.1, own_control=True)


def _years(clues: Clues, name: str, offsets: Iterable[int]) -> Sweep:
    return Sweep(name, CLOCK.name, moments.years(clues.base, _now(), offsets), share=0.1)


def _zones(clues: Clues) -> Sweep:
    if not clues.uses.clock:
        return Sweep("time zones", "", moments.zones(clues.base))
    crossed = itertools.chain(moments.zones_and_hours(clues.base, _now()), moments.zones(clues.base))
    return Sweep("time zones and hours", "", crossed, share=0.1)


KIND = Clock()
