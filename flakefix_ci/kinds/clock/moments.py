"""The dates, hours and zones at which code goes wrong. Each family gives its likeliest members first."""

import itertools
import random
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import CLOCK, TIMEZONE
from flakefix_ci.lab.kind import varied

# The two ends of the date line, daylight saving on each hemisphere, and an offset that is no whole hour.
ZONES = (
    "Pacific/Kiritimati",
    "Pacific/Pago_Pago",
    "America/New_York",
    "Australia/Sydney",
    "Asia/Kolkata",
    "Europe/Berlin",
    "UTC",
)


def at(base: Condition, instant: datetime, zone: str | None = None) -> Condition:
    return base.given(CLOCK, instant.isoformat()).given(TIMEZONE, zone or base[TIMEZONE])


def _weekday(year: int, month: int, first_day: int, weekday: int) -> datetime:
    start = datetime(year, month, first_day, 12, tzinfo=UTC)
    return start + timedelta(days=(weekday - start.weekday()) % 7)


def calendar(base: Condition, year: int) -> Iterator[Condition]:
    """The days and hours on which date arithmetic goes wrong, in the given year or the next leap year."""
    leap = next(each for each in itertools.count(year) if each % 4 == 0)
    last = {"hour": 23, "minute": 59, "second": 59, "microsecond": 999_999, "tzinfo": UTC}
    for instant in (
        datetime(year, 12, 31, 23, 30, tzinfo=UTC),
        datetime(year, 1, 1, 0, 10, tzinfo=UTC),
        _weekday(year, 6, 10, 2),
        datetime(year, 1, 31, 9, tzinfo=UTC),
        datetime(year, 3, 31, 17, 45, tzinfo=UTC),
        datetime(leap, 2, 29, 12, tzinfo=UTC),
        _weekday(leap - 1, 6, 10, 1),  # the year ahead holds a leap day
        _weekday(leap, 6, 10, 1),  # and here, the year behind
        datetime(year, 2, 28, 6, tzinfo=UTC),
        *(_weekday(year, 9, 10, weekday) for weekday in (5, 6, 4, 0)),
        datetime(year, 6, 10, **last),  # type: ignore[arg-type]
        datetime(year, 12, 31, **last),  # type: ignore[arg-type]
    ):
        yield at(base, instant)


def daylight_saving(base: Condition, year: int) -> Iterator[Condition]:
    """The day before each change of the clocks in New York, and the half hour before it."""
    for change in (_weekday(year, 3, 8, 6).replace(hour=7), _weekday(year, 11, 1, 6).replace(hour=6)):
        for offset in (timedelta(hours=-12), timedelta(minutes=-30), timedelta(hours=12)):
            yield at(base, change + offset, "America/New_York")


def years(base: Condition, now: datetime, offsets: Iterable[int]) -> Iterator[Condition]:
    return (at(base, _weekday(now.year + offset, 6, 10, 2)) for offset in offsets)


def zones(base: Condition) -> Iterator[Condition]:
    return varied(base, TIMEZONE, ZONES)


def zones_and_hours(base: Condition, day: datetime) -> Iterator[Condition]:
    """Hours at which the local date is ahead of UTC's, or behind it, on both sides of noon."""
    for zone, hours in zip(ZONES, ((11, 13, 23), (1, 10, 13), (2, 22), (15, 3), (20,), (23,)), strict=False):
        for hour in hours:
            yield at(base, day.replace(hour=hour, minute=20, second=0, microsecond=0), zone)


def random_moments(base: Condition, now: datetime, dice: random.Random) -> Iterator[Condition]:
    while True:
        yield at(base, now.replace(microsecond=0) + timedelta(seconds=dice.randrange(4 * 365 * 86400)))
