"""Tests that fail when something runs late: a missing wait, a race, a slow start, two readings of a clock."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.edits import Editor
from flakefix_ci.domain.factors import CPU_LOAD, LATENCY, OVERSLEEP, SLOW_REMOVAL, THREAD_LAG
from flakefix_ci.domain.findings import Cause, Failure, Pattern, Reproduction
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.domain.trials import Execution
from flakefix_ci.kinds.timing.candidates import TIGHT
from flakefix_ci.kinds.timing.delays import HARSH, MILD, milder, other_delays, slow_sleeps
from flakefix_ci.kinds.timing.explanation import SLEEP, explained
from flakefix_ci.kinds.timing.pauses import PauseSearch, is_slow
from flakefix_ci.lab.confirmation import Confirmer
from flakefix_ci.lab.kind import Candidate, Challenge, Clues, Explanation, Kind, varied
from flakefix_ci.lab.notebook import Contrast, Notebook
from flakefix_ci.lab.sweep import Sweep, Turn

TIMING = Cause("timing", "race")
_LATE = re.compile(r"time[d ]?out|deadline|refused|not (yet|ready)|never|still|waiting|\brace\b", re.IGNORECASE)
_REFUSED = re.compile(r"ECONNREFUSED|[Cc]onnection ?[Rr]efused")
_ADVICE: dict[Pattern | None, str] = {
    "early removal": "Stop or await the writer before the folder is removed.",
    "two readings": "Freeze the clock, read it once, or compare with readings taken before and after.",
    "hurry": "Drive the test with a fake clock, so that no real delay can change what it sees.",
    "race": "This is a bug in the product, which a change to the test would only hide. Make the steps around the "
    "paused line one step, as with a lock, or let them cope with either order.",
}
_FAR_LONGER = 0.8
"""Seconds: far past any slack that a sleep gives by chance, and within the second that waiting assertions allow."""
_FRESH_SEARCH_SECONDS = 25


@dataclass(frozen=True, kw_only=True)
class _Pauses(Sweep):
    search: PauseSearch
    last: bool = False

    def run(self, confirmer: Confirmer, length: float = 1) -> Reproduction | None:
        book, search = confirmer.book, self.search
        while confirmer.amplifying or not confirmer.flaky_by_itself:
            book.begin(self.name)
            condition = search.find(self.conditions, max(length, 1) * self.share * book.bench.budget)
            if condition is None and self.last:
                condition, search.weak = search.weak, None
            if condition is None or not search.hooks_are_harmless(condition):
                return None
            found = confirmer.confirm(Contrast(condition, confirmer.base), fresh=False)
            if found:
                return explained(book, found, search.passing) if found.failing.edits else found
        return None


def _pauses(clues: Clues, turn: Turn) -> list[Sweep]:
    if clues.book.test == OUTSIDE:
        return []
    search = PauseSearch(clues.book, clues.base, clues.uses)
    likely, rest = search.conditions(likely=True), search.conditions(likely=False)
    return [
        _Pauses("a pause before one statement", "pause", likely, turn, share=0.4, search=search),
        _Pauses("further pauses", "pause", rest, Turn.COSTLY, share=0.1, search=search, last=True),
    ]


def _keeps_time(clues: Clues) -> bool:
    """Whether the test's own text sleeps or reads a clock."""
    statements = clues.bench.hooks.own_statements(clues.book.test) if "pause" in clues.bench.abilities else ()
    return any(each.reads_clock or SLEEP.search(each.text) for each in statements)


class Timing(Kind):
    causes = (TIMING,)
    factors = (OVERSLEEP, THREAD_LAG, LATENCY, SLOW_REMOVAL, CPU_LOAD)

    def to_fail(self, clues: Clues) -> Iterator[Sweep]:
        base, uses = clues.base, clues.uses
        if LATENCY.name in clues.bench.abilities:
            yield Sweep("slow responses", LATENCY.name, varied(base, LATENCY, (0.3, 1.5, 3.0)), Turn.POINTED_AT, 1)
        waits = not clues.guessed and (uses.sleeps or uses.threads)
        pointed_at = clues.report and (waits or _LATE.search(clues.book.reported.message))
        # A slow test is mostly one that waits, and the other experiments would use up its budget.
        pointed_at = pointed_at or (is_slow(clues.book) and (waits or clues.guessed))
        pointed_at = pointed_at or (clues.guessed and _keeps_time(clues))
        yield from _pauses(clues, Turn.POINTED_AT if pointed_at else Turn.PROMISING)
        yield slow_sleeps(clues, "slow sleeps and threads", MILD, Turn.PLAUSIBLE)
        # Without a report, only what outlasts the test's own sleeps counts, and not what outlasts a generous deadline.
        bearable = max(TIGHT, round(1.5 * clues.bench.durations.get(clues.book.test, 0), 2))
        yield slow_sleeps(clues, "very slow sleeps and threads", HARSH if clues.report else [bearable], Turn.COSTLY)
        times = 20 if uses.threads or uses.clock or uses.sleeps else 4
        yield Sweep("CPU load", CPU_LOAD.name, itertools.repeat(base.given(CPU_LOAD, True), times), Turn.COSTLY)

    def amplifiers(self, clues: Clues) -> Iterable[Sweep]:
        delays = slow_sleeps(clues, "slow sleeps and threads", (*MILD, 1.0), Turn.PLAUSIBLE)
        return [*_pauses(clues, Turn.PLAUSIBLE)[:1], delays]

    def predicted(self, clues: Clues, name: str, condition: Condition) -> Sweep | None:
        if not condition.edits:
            return Sweep(name, "", iter([*milder(condition), condition]), share=1) if condition.delay else None
        search = PauseSearch(clues.book, replace(condition, edits=()), clues.uses)
        # To yield where the code never waits would make a race that cannot happen.
        waiting = search.candidates.recording.suspending
        possible = all(each.before in waiting for each in condition.edits if each.before.yields)
        return _Pauses(name, "pause", iter(milder(condition) if possible else ()), share=1, search=search, last=True)

    def explain(self, contrast: Contrast, base: Condition, failure: Execution) -> Explanation | None:
        return Explanation(TIMING) if contrast.condition.delay or contrast.condition.loaded else None

    def challenges(self, candidate: Candidate) -> Iterator[Challenge]:
        failing = candidate.reproduction.failing
        if not (failing.delay or failing.loaded):
            return
        yield from other_delays(candidate)
        if failing.edits:
            longer = (replace(x, seconds=max(1.5 * x.seconds, _FAR_LONGER / len(x.passes))) for x in failing.edits)
            yield Challenge([replace(failing, edits=tuple(longer))], 1)
        yield Challenge(itertools.repeat(candidate.alone, 5), 1, 5)
        if "pause" in candidate.bench.abilities and candidate.reproduction.test != OUTSIDE:
            yield Challenge(filter(None, [_fresh_search(candidate)]), 1, fresh=True)

    def remedies(self, editor: Editor) -> Iterator[Patch]:
        """A race in the product is mended there, or not at all."""
        found = editor.context.reproduction
        if found.failing.sets(LATENCY):
            yield from editor.wait_for_page()
        if not (timing := found.timing):
            return
        if timing.pattern == "race":
            if not editor.context.is_test((late := found.failing.edits[0].before).path):
                yield from editor.serialise(late)
        elif timing.pattern == "two readings":
            yield from editor.freeze_clock()
        elif timing.pattern == "hurry":
            yield from editor.use_fake_timers()
            if timing.check:
                yield from editor.hold_work(timing.check)
        elif timing.check and timing.pattern in ("early check", "early removal"):
            removal = timing.pattern == "early removal"
            checks = [timing.caller, timing.check] if timing.caller and not removal else [timing.check]
            for work in filter(None, (found.failing.edits[0].before, timing.worker)):
                yield from editor.finish_work(checks[0], work, for_good=removal)
            if _REFUSED.search(found.failure.message):
                yield from editor.wait_for_server()
            elif not removal:
                for check in checks:
                    yield from editor.wait_until(check)

    def advice(self, found: Reproduction) -> str:
        pattern = found.timing.pattern if found.timing else None
        return _ADVICE.get(pattern, "Wait for the event itself, with a deadline, and not for a length of time.")


def _fresh_search(candidate: Candidate) -> Condition | None:
    """The patch may have moved the race, or only made it rarer."""
    found = candidate.reproduction
    book = Notebook(candidate.bench, Failure(found.test), candidate.recorder, candidate.patch)
    base = replace(found.failing, edits=(), factors=tuple(x for x in found.failing.factors if not x[0].slows))
    book.begin("proof")
    book.look(base)
    search = PauseSearch(book, base, found.uses)
    condition = search.find(search.conditions(likely=True), _FRESH_SEARCH_SECONDS)
    return condition if condition and search.hooks_are_harmless(condition) else None


KIND = Timing()
