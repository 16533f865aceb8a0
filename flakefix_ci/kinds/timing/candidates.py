"""Which statements to pause, for how long, and in what order."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from flakefix_ci.domain.findings import Failure
from flakefix_ci.domain.interruptions import Interruption, Statement
from flakefix_ci.lab.recording import Recording, Visit

TIGHT = 0.5
"""Seconds. A test that bears a longer pause has a generous deadline, and outlasting that shows nothing."""
_TICK = 1.05
"""Enough for a clock of whole seconds to move on."""
_LONGEST = 30.0
_MOST_PASSES = 40
_MOST_READINGS = 4
_MIXTURES = 40
_FEW = 16
_ASLEEP = 0.005


class Candidates:
    """Each method gives lists of pauses. The pauses of one list may share a trial, and the likeliest come first."""

    def __init__(self, recording: Recording, statements: Sequence[Statement], reported: Failure) -> None:
        self.recording, self.reported = recording, reported
        self._visits: dict[Statement, list[Visit]] = defaultdict(list)
        for visit in recording.visits:
            if not visit.statement.yields or visit.statement in recording.suspending:
                self._visits[visit.statement].append(visit)
        self.short = round(0.05 + 1.5 * recording.longest_wait, 2)
        self.bearable = max(TIGHT, round(0.05 + 1.5 * recording.seconds, 2), self.short)
        """The longest delay that counts, if no report says how the test fails."""
        # The work that ends last has the least slack.
        beside = [
            each for each in recording.visits if each.statement in self._visits and recording.is_beside(each.event)
        ]
        self._first = self._likeliest([*{each.statement: each for each in reversed(beside)}.values()])
        self._last = self._likeliest([*{each.statement: each for each in beside}.values()][::-1])
        self._last = [each for each in self._last if each not in self._first]
        # A thread's last statements may come too late for the record.
        functions = {(each.statement.path, each.statement.function) for each in beside}
        seen = {each.statement for each in recording.visits}
        self._unseen = [x for x in statements if (x.path, x.function) in functions and x not in seen and not x.yields]
        self._leading = self._burst_starts(beside) if len(self._first) > _FEW else []
        alongside = {each.statement for each in beside}
        self._own = sorted((x for x in self._visits if x not in alongside), key=lambda x: x.path != recording.file)

    def _burst_starts(self, beside: list[Visit]) -> list[Visit]:
        """A pause where an actor wakes delays all that it then does. The test's own callbacks come first."""
        starts, latest = [], dict[str, float]()
        for visit in beside:
            if visit.event.seconds - latest.get(visit.event.actor, -math.inf) > _ASLEEP:
                starts.append(visit)
            latest[visit.event.actor] = visit.event.seconds
        callbacks = [each for each in self._first if each.statement.path == self.recording.file]
        return list(dict.fromkeys((*callbacks[:_FEW], *starts[: 4 * _FEW])))

    def _likeliest(self, visits: list[Visit]) -> list[Visit]:
        """Those that the report's stack names come first, then the latest."""
        named = set(re.findall(r"([\w.-]+\.\w+)(?::|\", line )(\d+)", self.reported.details[:20_000]))

        def is_named(visit: Visit) -> bool:
            return (visit.statement.path.rpartition("/")[2], str(visit.statement.line)) in named

        return sorted(visits, key=lambda each: (not is_named(each), -each.event.seconds))

    @property
    def is_concurrent(self) -> bool:
        return bool(self._first or self.recording.suspending)

    def likely(self) -> Iterator[list[Interruption]]:
        """Work that overlaps the test; two readings of a clock; then the test's own thread, while other work runs."""
        readings = [each for each in self.recording.visits if each.statement.reads_clock][1:]
        readings = [each for each in readings if each.event.actor in self.recording.own]
        readings = list({each.statement: each for each in reversed(readings)}.values())[:_MOST_READINGS]
        yield _at(self._leading, self.short)
        yield from self.beside(self.short)
        yield _at(readings, self.short)
        if self.is_concurrent:
            yield [self.every_pass(each, self.short) for each in self._own]
            yield [Interruption(each, self.short) for each in self._unseen]
        yield from ([each] for each in _at(readings, _TICK))
        for seconds in self._longer():
            yield from self.beside(seconds)

    def beside(self, seconds: float) -> Iterator[list[Interruption]]:
        """The work that overlaps the test, by actor. Pauses in one actor add up, and those in two may cancel out."""
        for visits in (self._first, self._last):
            for actor in dict.fromkeys(each.event.actor for each in visits):
                yield _at((each for each in visits if each.event.actor == actor), seconds)

    def _longer(self) -> list[float]:
        """With a report, the failure may well be that of a deadline, and its duration says how long that was."""
        wanted = [self.bearable]
        if self.reported.message or self.reported.details:
            wanted += [1.3, round(min(_LONGEST, 0.2 + 1.2 * self.reported.seconds), 1)]
        found = [self.short]
        for seconds in sorted(wanted):
            if seconds > 1.3 * found[-1]:
                found.append(seconds)
        return found[1:]

    def unlikely(self, dice: random.Random) -> Iterator[list[Interruption]]:
        """The rest; then each alone, since two pauses can cancel out; then mixtures, since some flakes take two."""
        own = [visits[0] for statement in self._own for visits in [self._visits[statement]]]
        yield _at(own, self.short)
        yield from ([each] for each in _at([*self._first, *self._last], self.short))
        yield [self.every_pass(each.statement, self.short) for each in self._first if self.count(each.statement) > 1]
        yield _at(own, self.bearable)
        pool = [visit for visits in self._visits.values() for visit in visits[:3]]
        for _ in range(min(_MIXTURES, len(pool)) if self.is_concurrent else 0):
            visits = dice.sample(pool, min(len(pool), 3))
            yield [x for each in visits for x in _at([each], round(self.short * dice.uniform(0.02, 1), 3))]

    def count(self, statement: Statement) -> int:
        return max((each.number for each in self._visits.get(statement, ())), default=1)

    def every_pass(self, statement: Statement, seconds: float) -> Interruption:
        """Where the outcome is a coin toss each time, only many tosses make the failure certain."""
        passes = min(self.count(statement), _MOST_PASSES)
        seconds = seconds if passes == 1 else max(0.002, math.floor(1000 * min(seconds, TIGHT / passes)) / 1000)
        return Interruption(statement, seconds, range(1, passes + 1))

    def caller_of(self, pause: Interruption) -> Interruption | None:
        """If the pause is at a function's start, the same one before the statement that calls it."""
        own = pause.before
        visits = self.recording.visits
        index = next((n for n, x in enumerate(visits) if x.statement == own and x.number == pause.passes[0]), 0)
        earlier = (x for x in reversed(visits[:index]) if x.event.actor == visits[index].event.actor)
        caller = next((each for each in earlier if not each.statement.yields), None)
        name = own.function.rpartition(".")[2]
        if own.yields or len(pause.passes) > 1 or not (caller and name and f"{name}(" in caller.statement.text):
            return None
        return None if caller.statement.function == own.function else _at([caller], pause.seconds)[0]


def _at(visits: Iterable[Visit], seconds: float) -> list[Interruption]:
    return [Interruption(each.statement, seconds, range(each.number, each.number + 1)) for each in visits]
