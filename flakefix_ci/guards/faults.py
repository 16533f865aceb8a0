"""The repaired test must catch the faults that the old one caught."""

import contextlib
import itertools
import math
import posixpath
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import CLOCK, HASH_SEED, SEED
from flakefix_ci.domain.patches import UNPATCHED, Edit, Patch
from flakefix_ci.domain.rules import Mutant, SourceRules
from flakefix_ci.domain.trials import Execution, Request, Trial
from flakefix_ci.guards import handback
from flakefix_ci.guards.data import checked_data
from flakefix_ci.guards.involved import added_rows
from flakefix_ci.guards.reach import Reach, names_in
from flakefix_ci.guards.static import pins
from flakefix_ci.guards.subject import Subject
from flakefix_ci.languages import rules_for

_AT_LEAST = 2
_SAMPLE = 5
_OTHER_SEEDS = range(101, 131)
_OTHER_CLOCKS = (
    "2019-03-12T03:10:20+00:00",
    "2021-06-15T12:00:00+00:00",
    "2022-01-01T00:00:00+00:00",
    "2023-10-24T21:40:50+00:00",
)
_ENOUGH_VARIATIONS = 12
_VARIATION_SECONDS = 8
_CONTROLS = 10
_MOST_REPEATS = 30
_FALSE_ALARM = 0.001
_UNSEALED = "the test cannot be sealed in its copy, so a fault might steer what it does outside"

_Filter = Callable[[Mutant], bool]


@dataclass(frozen=True)
class Allowance:
    mutants: int
    seconds: float
    values: int
    """Faults in data, which each need a fresh process."""


@dataclass(frozen=True)
class Sweep:
    planted: int = 0
    caught: int = 0
    """By the new test."""
    survivor: Mutant | None = None
    when_failing: bool = False
    """The survivor is missed only under the formerly failing condition."""
    obstacle: str = ""
    """Why nothing was learnt, if so."""
    dropped: str | None = None
    """A product function that the new test no longer runs, where no fault could be planted to see if that matters."""


@dataclass(frozen=True)
class _Code:
    """A version of the code, with or without a fault on top."""

    patch: Patch = UNPATCHED
    fault: Edit | None = None


@dataclass(frozen=True)
class _Fault:
    mutant: Mutant
    old: _Code
    new: _Code


class _NeedsOutside(Exception):
    """The test does not pass while it is sealed in."""


def sweep(subject: Subject, patch: Patch, reach: Reach, allowance: Allowance, failing: Subject | None) -> Sweep:
    """Plant faults one at a time, until one survives or the allowance is spent."""
    if not subject.passes():
        return Sweep(obstacle="the old test did not pass, so what it catches is unknown")
    if subject.bench.can_seal:
        with contextlib.suppress(_NeedsOutside):
            return _sweep(subject, patch, reach, allowance, failing, lambda _: True)
    steady = not (subject.noisy or pins(patch))
    if steady and (dropped := handback.dropped_function(subject.before(), subject.after(patch), patch, reach)):
        return Sweep(dropped=dropped)
    if len(subject.condition.order) > handback.LONGEST_ORDER:
        return Sweep(obstacle=f"{_UNSEALED}, and it passes only after several other tests")
    subject = replace(subject, sealed=False)
    short = failing and len(failing.condition.order) <= handback.LONGEST_ORDER
    failing = replace(failing, sealed=False) if failing and short else None
    is_safe = handback.safety([subject, *filter(None, [failing])], patch, reach)
    found = _sweep(subject, patch, reach, allowance, failing, is_safe)
    if not found.planted:
        return Sweep(obstacle=f"{_UNSEALED}, and no product value goes straight to its assertions")
    return found


def _sweep(
    subject: Subject, patch: Patch, reach: Reach, allowance: Allowance, failing: Subject | None, is_safe: _Filter
) -> Sweep:
    after = subject.after(patch)
    deadline = time.monotonic() + allowance.seconds
    planted, caught = 0, []
    faults = itertools.islice((x for x in _faults(subject, patch, reach) if is_safe(x.mutant)), allowance.mutants)
    for fault in subject.bench.side_by_side(faults, lambda each: _request(subject, each.new, _timeout(after), False)):
        if planted >= _AT_LEAST and time.monotonic() > deadline:
            break
        planted += 1
        # What the old test does matters only where the new one sees nothing.
        trial = _run(subject, fault.new, _timeout(after), fresh=False)
        if trial.failed(subject.test):
            caught.append(fault)
        elif trial.passed(subject.test) and _old_failure(subject, fault) and _really_survives(subject, fault, after):
            return Sweep(planted, len(caught), fault.mutant)
    in_data = _sweep_data(subject, patch, reach, allowance, caught, is_safe)
    planted += in_data.planted
    if in_data.survivor:
        return replace(in_data, planted=planted)
    if not planted:
        return Sweep(obstacle="the test runs no product line into which a fault can be put")
    if not in_data.caught and not any(_old_failure(subject, each) for each in caught):
        return Sweep(planted, obstacle=f"the old test reliably caught none of {planted} faults")
    missed = _missed_when_failing(failing, patch, caught) if failing else None
    return Sweep(planted, len(caught) + in_data.caught, missed, when_failing=missed is not None)


def _sweep_data(
    subject: Subject, patch: Patch, reach: Reach, allowance: Allowance, in_code: list[_Fault], is_safe: _Filter
) -> Sweep:
    """`in_code` holds the faults in code that the new test catches."""
    after, caught = subject.after(patch), 0
    data = [x for x in checked_data(reach, names_in(added_rows(patch))) if is_safe(x.value.mutant)][: allowance.values]
    faults = [(datum, fault) for datum in data if (fault := _planted(subject, patch, datum.value.mutant))]
    timeout = _timeout(subject.before())
    for datum, fault in subject.bench.side_by_side(faults, lambda each: _request(subject, each[1].old, timeout, True)):
        if not (failure := _old_failure(subject, fault)):
            continue
        if not _run(subject, fault.new, _timeout(after)).passed(subject.test):
            caught += 1
            continue
        by_code = (_statement(each) for each in map(partial(_old_failure, subject), in_code) if each)
        is_checked = datum.is_checked(failure.message, through_code=_statement(failure) in by_code)
        if is_checked and _really_survives(subject, fault, after):
            return Sweep(len(faults), caught, fault.mutant)
    return Sweep(len(faults), caught)


def _statement(failure: Execution) -> str:
    return failure.signature.statement if failure.signature else ""


def _missed_when_failing(failing: Subject, patch: Patch, caught: list[_Fault]) -> Mutant | None:
    """Expose a patch that fakes the result only when the test would fail.

    Under another condition a fault may be harmless, so one miss proves nothing: a whole sample must be missed.
    """
    before, after = failing.before(passing=False), failing.after(patch)
    edited = {edit.path for edit in patch.edits}
    dodged = [
        each
        for each in caught
        if each.mutant.path not in edited and _reaches(before, each.mutant) and not _reaches(after, each.mutant)
    ]
    for sample in (dodged[:_SAMPLE], caught[:_SAMPLE]):
        # Forks are quicker, and nearly always end the matter. Only fresh trials can show a miss.
        trials = (_run(failing, x.new, _timeout(after), fresh=fresh) for fresh in (False, True) for x in sample)
        if len(sample) >= _AT_LEAST and all(each.passed(failing.test) for each in trials):
            return sample[0].mutant
    return None


def _reaches(trial: Trial, mutant: Mutant) -> bool:
    return mutant.lines[0] in trial.lines.get(mutant.path, ())


def _faults(subject: Subject, patch: Patch, reach: Reach) -> Iterator[_Fault]:
    sources: dict[SourceRules, dict[str, bytes]] = defaultdict(dict)
    for path in reach.lines:
        if not reach.is_test(path) and (found := rules_for(path)) and (source := subject.bench.read(path)):
            sources[found][path] = source
    for rules, files in sources.items():
        yield from filter(None, (_planted(subject, patch, each) for each in rules.mutants(files, reach.lines)))


def _planted(subject: Subject, patch: Patch, mutant: Mutant) -> _Fault | None:
    path, rules, original = mutant.path, rules_for(mutant.path), subject.bench.read(mutant.path)
    assert rules and original
    current = next((edit.after or b"" for edit in patch.edits if edit.path == path), original)
    old = rules.plant(mutant, original, original)
    new = old if current is original else rules.plant(mutant, original, current)
    if not (old and new):
        return None
    return _Fault(mutant, _Code(fault=Edit(path, original, old)), _Code(patch, Edit(path, current, new)))


def _timeout(healthy: Trial) -> float:
    """Tight, because many faults make a loop endless."""
    return 1 + 2 * max((each.seconds for each in healthy.executions), default=0)


def _request(subject: Subject, code: _Code, timeout: float, fresh: bool) -> Request:
    return Request(subject.condition, code.patch, fresh=fresh, timeout=timeout, fault=code.fault)


def _run(subject: Subject, code: _Code, timeout: float, *, fresh: bool = True) -> Trial:
    """A fault that is stopped on its way out of the copy shows nothing, so its trial counts as not run."""
    sealed = subject.sealed and code.fault is not None
    trial = subject.bench.run(
        subject.condition, code.patch, fresh=fresh, timeout=timeout, fault=code.fault, sealed=sealed
    )
    if trial.refused and code.fault and not (sealed and _places(trial) <= _refused_anyway(subject, code.patch)):
        return replace(trial, executions=())
    return trial


def _refused_anyway(subject: Subject, patch: Patch) -> set[tuple[str, str]]:
    """What the test tries without any fault, and can do without, such as to write a log."""
    control = subject.remember(
        ("sealed", patch.edits), lambda: subject.bench.run(subject.condition, patch, sealed=True)
    )
    if control.refused and not control.passed(subject.test):
        raise _NeedsOutside
    return _places(control)


def _places(trial: Trial) -> set[tuple[str, str]]:
    return {(kind, posixpath.dirname(target) if kind == "create" else target) for kind, target in trial.refused}


def _old_failure(subject: Subject, fault: _Fault) -> Execution | None:
    """How the old test fails with the fault in place, if it does."""

    def run() -> Execution | None:
        execution = _run(subject, fault.old, _timeout(subject.before()), fresh=fault.mutant.at_import).of(subject.test)
        return execution if execution and execution.status == "failed" else None

    return subject.remember((fault.mutant, subject.sealed), run)


def _really_survives(subject: Subject, fault: _Fault, after: Trial) -> bool:
    """Rule out every innocent reason for which the old test failed and the new one passed."""
    trial = _run(subject, fault.new, 3 * _timeout(after))
    if not trial.passed(subject.test):
        return False
    if fault.mutant.at_import or _reaches(after, fault.mutant):
        # The old test may have failed only because the fault broke a test that it leant on, or shuffled a result.
        leant = any(each.status == "failed" for each in trial.executions)
        failure = _old_failure(subject, fault)
        if leant or (failure and failure.signature == subject.excused):
            return False
    return subject.remember(("sure", fault.mutant, subject.sealed), lambda: _surely_caught(subject, fault))


def _surely_caught(subject: Subject, fault: _Fault) -> bool:
    timeout = 3 * _timeout(subject.before())

    def caught(under: Subject) -> bool:
        return _run(under, fault.old, timeout).failed(subject.test)

    if not caught(subject):
        return False
    repeats = subject.remember("repeats", lambda: _repeats(subject, timeout))
    if repeats > _MOST_REPEATS or not all(caught(subject) for _ in range(repeats)):
        return False
    others = subject.remember("variations", lambda: list(_passing_variations(subject, timeout)))
    return all(caught(replace(subject, condition=each)) for each in others)


def _repeats(subject: Subject, timeout: float) -> int:
    """How many failures in a row the old test's own flakiness cannot explain."""
    uses = subject.uses
    if not (subject.noisy or uses.sleeps or uses.threads) and _run(subject, _Code(), timeout).passed(subject.test):
        return 1
    failures = sum(not _run(subject, _Code(), timeout, fresh=False).passed(subject.test) for _ in range(_CONTROLS))
    return math.ceil(math.log(_FALSE_ALARM) / math.log((failures + 1) / (_CONTROLS + 2)))


def _passing_variations(subject: Subject, timeout: float) -> Iterator[Condition]:
    """Other seeds and times under which the old test passes. A catch that fails under one of them was luck."""
    base, uses = subject.condition, subject.uses
    families = []
    if uses.generators or base.sets(SEED):
        families.append([base.given(SEED, seed) for seed in _OTHER_SEEDS])
    if subject.hashed:
        families.append([base.given(HASH_SEED, seed) for seed in _OTHER_SEEDS])
    if uses.clock:
        families.append([base.given(CLOCK, clock) for clock in _OTHER_CLOCKS])
    for family in families:
        found, deadline = 0, time.monotonic() + _VARIATION_SECONDS
        for condition in family:
            if subject.bench.run(condition, fresh=False, timeout=timeout).passed(subject.test):
                yield condition
                found += 1
                if found == _ENOUGH_VARIATIONS:
                    break
            if found >= _AT_LEAST and time.monotonic() > deadline:
                break
