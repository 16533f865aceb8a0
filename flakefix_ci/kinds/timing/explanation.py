"""What a pause that fails the test says: how much slack there is, who is at fault, and the order of events."""

import contextlib
import math
import re
import time
from dataclasses import replace

from flakefix_ci.config.test_paths import is_test_path
from flakefix_ci.domain.comparisons import is_reordering
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import OutOfTime
from flakefix_ci.domain.factors import SLOW_REMOVAL
from flakefix_ci.domain.findings import Pattern, Reproduction, Step, Timing
from flakefix_ci.domain.interruptions import Event, Interruption, Statement
from flakefix_ci.domain.rules import excerpt
from flakefix_ci.domain.trials import Execution, Watch
from flakefix_ci.lab.notebook import Notebook
from flakefix_ci.lab.recording import Recording, Visit, steps_of
from flakefix_ci.lab.wording import describe

_BISECTIONS = 5
_SLACK_SECONDS = 6.0
_INSTANT = 0.002
_MOST_STEPS = 8
_CATCHING_UP = 1.0
SLEEP = re.compile(r"\b([sS]leep|delay|setTimeout)\b|^<-time\.After\(")
_NO_ERROR = re.compile(r"DID NOT RAISE|\bnot raised\b|nothing was (raised|thrown)|resolved instead of rejected")
_REMOVAL = re.compile(r"\b(rm\w*|remove\w*|rimraf|cleanup)\b")
_FAILS_OUTRIGHT = re.compile(r"^(raise|throw)\b|\b(Errorf?|Fatalf?|fail)\(")


def explained(book: Notebook, found: Reproduction, passing: Recording | None) -> Reproduction:
    """As far as time allows. The order of events comes first, since the remedies depend on it."""
    timing, why = Timing(max(each.seconds for each in found.failing.edits)), ""
    with contextlib.suppress(OutOfTime):
        timing, why = _recorded(book, found, passing, timing.slack)
        book.begin("finding the least pause")
        timing = replace(timing, slack=_least_pause(book, found.failing, passing, found.failure))
    summary = f"Fails {describe(_shortened(found.failing, timing.slack))}: {why}" if why else found.summary
    return replace(found, summary=summary, timing=timing)


def _recorded(book: Notebook, found: Reproduction, passing: Recording | None, slack: float) -> tuple[Timing, str]:
    """What the events of a failing run show, and the same in words."""
    pause, failure = found.failing.edits[0], found.failure
    book.begin("recording the failure")
    trial = book.run(found.failing, watch=Watch(events=True))
    failing = Recording(trial.events, book.bench.inventory.by_id[book.test].file)
    if book.judge(trial) != "fails" or not (account := _account(failing, found.failing, failure)):
        return Timing(slack), ""
    pattern, why = account
    if pattern == "race" and _only_needs_time(book, failing, found):
        pattern, why = _early_check(failing, failure)
    check = _early_statement(failing, pattern, failure)
    good, bad = (_steps(each, pause, failure) if each else () for each in (passing, failing))
    return Timing(slack, pattern, check, good, bad, _caller(failing, failure), _worker(failing, pause)), why


def _shortened(condition: Condition, seconds: float) -> Condition:
    scale = seconds / max(each.seconds for each in condition.edits)
    return replace(condition, edits=tuple(replace(x, seconds=round(scale * x.seconds, 3)) for x in condition.edits))


def _least_pause(book: Notebook, failing: Condition, passing: Recording | None, failure: Execution) -> float:
    """The passing run suggests where to look first: the time between the statement and the one that fails."""
    low, high, end = 0.0, max(each.seconds for each in failing.edits), time.monotonic() + _SLACK_SECONDS
    late = passing and next((each for each in passing.events if each.statement == failing.edits[0].before), None)
    check = passing and _failing_event(passing, failure)
    gap = max(0.0, check.seconds - late.seconds) if late and check else 0.0
    guesses = [_INSTANT + 1.1 * gap, 0.85 * gap]
    for _ in range(_BISECTIONS):
        if high - low <= max(_INSTANT, 0.25 * high) or time.monotonic() > end:
            break
        middle = math.sqrt(max(low, _INSTANT) * high)
        seconds = round(next((each for each in guesses if low + 0.0005 < each < high - 0.0005), middle), 3)
        low, high = (low, seconds) if book.look(_shortened(failing, seconds)) == "fails" else (seconds, high)
    return high


def _failing_event(recording: Recording, failure: Execution) -> Event | None:
    """The last pass of the statement that holds the failing line."""
    file = failure.signature.file if failure.signature else ""
    events = [x.event for x in recording.visits if x.statement.path == file and not x.statement.yields]
    line = max((each.statement.line for each in events if each.statement.line <= failure.line), default=None)
    return next((each for each in reversed(events) if each.statement.line == line), None)


def _account(run: Recording, failing: Condition, failure: Execution) -> tuple[Pattern, str] | None:
    pause = failing.edits[0]
    began, ended = (
        next((each for each in run.events if each.statement == pause.before and each.mark == mark), None)
        for mark in ("interrupted", "continued")
    )
    if began is None:
        return None
    if failing.sets(SLOW_REMOVAL):
        return "early removal", "the test removes a folder without waiting for that, which still writes into it."
    check = _failing_event(run, failure)
    where = _where(run, failure)
    if is_reordering(f"{failure.message}\n{failure.details}"):
        return "arrival order", f"the results then come in another order, and {where} expects just one."
    readings = [each.event for each in run.visits if each.statement.reads_clock]
    before = [each for each in readings if each.seconds < began.seconds and each.statement != pause.before]
    later = [each for each in readings if each.statement == pause.before or each.seconds > began.seconds]
    if before and later and not run.is_beside(began):
        first, second = before[-1].statement, later[0].statement
        in_test = run.file in (first.path, second.path, pause.before.path) or first.path != second.path
        return (
            "two readings" if in_test else "race",
            f"the clock moves on between its readings at {first} and {second}.",
        )
    if check and _misses_its_error(run, check, began, failure):
        return "hurry", f"the test counts on an error before its own slow work ends, and {where} fails if none comes."
    if not run.is_beside(began) and (pause.before.top or pause.before.path == run.file):
        return "hurry", f"the test counts on getting past that line in time, and {where} fails if it does not."
    if run.is_beside(began) and _overtakes(run, check, began, ended):
        return _early_check(run, failure)
    if not run.is_beside(began) and all(each.actor in run.own for each in run.events):
        return "hurry", f"the test counts on that code being quick, and {where} fails if it is not."
    if check is None:
        return None
    if pause.before.path != run.file and is_test_path(pause.before.path):
        return "hurry", f"the test counts on that helper being quick, and {where} fails if it is not."
    return "race", f"the test waits for that, and still {where} fails. This points to a race in the product."


def _misses_its_error(run: Recording, check: Event, began: Event, failure: Execution) -> bool:
    """Whether the test expects a timeout, say, of work that is only a sleep in a function of its own."""
    stand_ins = (x.statement for x in run.visits if x.statement.path == run.file and not x.statement.top)
    within_check = check.seconds < began.seconds or not run.is_beside(began)
    return bool(_NO_ERROR.search(failure.message)) and within_check and any(SLEEP.search(x.text) for x in stand_ins)


def _where(run: Recording, failure: Execution) -> str:
    check = _failing_event(run, failure)
    shown = _condition_of(run, check) if check else None
    return f"{excerpt(shown.text.removesuffix(' {'), 80)} at {shown}" if shown else "its end"


def _early_check(run: Recording, failure: Execution) -> tuple[Pattern, str]:
    return "early check", f"the test gets to {_where(run, failure)} without waiting for that."


def _only_needs_time(book: Notebook, run: Recording, found: Reproduction) -> bool:
    """Whether the test passes if it sleeps longer before its check, as when the pause has left a backlog of work.

    Only a sleep that outlasted the pause counts. To lengthen another might keep apart the two sides of a real race.
    """
    check = _failing_event(run, found.failure)
    ended = next((each for each in run.events if each.mark == "continued"), None)
    if not (check and ended):
        return False
    sleep = _last_sleep(run, check)
    if sleep is None:
        return False
    later = (x.event for x in run.visits if x.statement.top and x.event.seconds > sleep.event.seconds)
    if next(later, check).seconds < ended.seconds:
        return False
    longer = Interruption(sleep.statement, _CATCHING_UP + found.failing.delay, range(sleep.number, sleep.number + 1))
    return book.look(replace(found.failing, edits=(*found.failing.edits, longer))) == "passes"


def _last_sleep(run: Recording, check: Event) -> Visit | None:
    """Before the check: the test's own statement if that sleeps, or else a statement of a helper that it calls."""
    found, in_sleep = None, False
    for visit in (each for each in run.visits if each.event.seconds < check.seconds):
        sleeps = SLEEP.search(visit.statement.text) is not None
        if visit.statement.top:
            in_sleep = sleeps
        elif in_sleep or visit.event.actor not in run.own or not is_test_path(visit.statement.path):
            continue
        if sleeps:
            found = visit
    return found


def _caller(run: Recording, failure: Execution) -> Statement | None:
    """The test's own statement that was under way, if the check failed in a helper."""
    check = _failing_event(run, failure)
    if check is None or check.statement.top or check.actor not in run.own:
        return None
    earlier = (x.statement for x in reversed(run.visits) if x.event.seconds < check.seconds)
    return next((each for each in earlier if each.top and not each.yields), None)


def _worker(run: Recording, pause: Interruption) -> Statement | None:
    """If the pause is in a callback of the test's, the product's last statement before it: in that thread, if any."""
    began = next((each for each in run.events if each.mark == "interrupted"), None)
    if began is None or not is_test_path(pause.before.path):
        return None
    earlier = [x for x in run.events if x.seconds < began.seconds and not is_test_path(x.statement.path)]
    earlier = [each for each in earlier if each.actor == began.actor] or earlier
    return earlier[-1].statement if earlier else None


def _early_statement(run: Recording, pattern: Pattern, failure: Execution) -> Statement | None:
    if pattern == "early removal":
        return next((each for each in reversed(steps_of(run)) if _REMOVAL.search(each.text)), None)
    check = _failing_event(run, failure)
    return _condition_of(run, check) if check else None


def _condition_of(run: Recording, check: Event) -> Statement:
    """Where a test fails outright under a condition, that condition is the check."""
    earlier = (x.statement for x in reversed(run.visits) if x.event.seconds < check.seconds and x.statement.top)
    previous = next(earlier, check.statement)
    guards_it = previous.text.startswith("if ") and 0 < check.statement.line - previous.line <= 2
    return previous if guards_it and _FAILS_OUTRIGHT.search(check.statement.text) else check.statement


def _overtakes(run: Recording, check: Event | None, began: Event, ended: Event | None) -> bool:
    """Whether the test failed while the pause lasted. A statement that starts the work may also wait for it."""
    if ended is None or check is None:
        return ended is None
    starts_it = check.seconds < next(each.seconds for each in run.events if each.actor == began.actor)
    moved_on = any(
        x.statement.top and check.seconds < x.seconds < ended.seconds for x in run.events if x.mark == "reached"
    )
    return check.seconds < ended.seconds and (moved_on or not starts_it or not _runs_between(run, check, began))


def _runs_between(run: Recording, check: Event, began: Event) -> bool:
    """Whether the failing statement called product code before the pause began."""
    return any(
        x.actor in run.own and check.seconds < x.seconds < began.seconds and not x.statement.top for x in run.events
    )


def _steps(run: Recording, pause: Interruption, failure: Execution) -> tuple[Step, ...]:
    """The late statement, the failing one, and what led up to each."""
    visits = run.visits
    late = next((x.event for x in visits if x.statement == pause.before and x.number == pause.passes[0]), None)
    check = _failing_event(run, failure)
    ended = next((each for each in run.events if each.mark == "continued"), None)
    interrupted = any(each.mark == "interrupted" for each in run.events)
    chosen = [each for each in (late, check) if each]
    for anchor in tuple(chosen):
        earlier = [x.event for x in visits if x.event.actor == anchor.actor and x.event.seconds < anchor.seconds]
        earlier = [x for x in earlier if not x.statement.yields and str(x.statement) != str(anchor.statement)]
        chosen += earlier[-2 if anchor is check else -1 :]
    if late:  # the first that others do there meanwhile, or else the last that they do anywhere
        others = [x.event for x in visits if x.event.actor != late.actor and x.event.seconds > late.seconds]
        there = [each for each in others if each.statement.function == late.statement.function]
        during = [each for each in others if ended and each.seconds < ended.seconds and each.actor not in run.own]
        chosen += there[:2] or during[-2:]
    steps = [
        Step(
            round(1000 * (each.seconds - run.events[0].seconds), 1),
            run.name_of(each.actor),
            str(each.statement),
            each.statement.text[:120],
            paused=interrupted and each is late,
        )
        for each in sorted({id(each): each for each in chosen}.values(), key=lambda each: each.seconds)[:_MOST_STEPS]
    ]
    if ended:
        ms = round(1000 * (ended.seconds - run.events[0].seconds), 1)
        steps.append(Step(ms, run.name_of(ended.actor), str(ended.statement), "(goes on)"))
    return tuple(sorted(steps, key=lambda each: each.ms))
