"""Names the state behind an order-dependent failure, and every test that writes to it."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import OutOfTime
from flakefix_ci.domain.findings import Diagnosis, Reproduction
from flakefix_ci.domain.minimise import minimise
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.protocols import Forking
from flakefix_ci.domain.state import Leak
from flakefix_ci.domain.trials import Watch
from flakefix_ci.kinds.order.orders import by_nearness
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.orders import after, after_all

_MOST_SINGLES = 30
_PAIR_SECONDS = 30.0


def name_state(bench: Bench, reproduction: Reproduction, patch: Patch, *, writers: bool) -> Diagnosis:
    """As much of the diagnosis as the bench's deadline allows. Finding the other `writers` costs a run of the suite."""
    diagnosis = Diagnosis(reproduction)
    condition = reproduction.passing if reproduction.cause.nature == "borrowed" else reproduction.failing
    if not reproduction.certain or not condition or len(condition.order) < 2:
        return diagnosis
    with contextlib.suppress(OutOfTime):
        # To find the writers takes a process with every file loaded. But there, a leaked import may be loaded anyway.
        warm = [replace(condition, imports=bench.every_file)] if bench.can_fork and writers else []
        for each in dict.fromkeys((*warm, condition)):
            if leaks := _decisive_leaks(bench, reproduction, each, patch):
                break
        culprits = reproduction.culprits if leaks and reproduction.cause.nature == "leak" else ()
        diagnosis = Diagnosis(reproduction, leaks, culprits, culprits)
        if culprits and writers:
            diagnosis = replace(diagnosis, writers=_writers(bench, diagnosis, patch))
            diagnosis = replace(diagnosis, polluters=_polluters(bench, diagnosis, patch))
    return diagnosis


def _decisive_leaks(bench: Bench, reproduction: Reproduction, condition: Condition, patch: Patch) -> tuple[Leak, ...]:
    test = reproduction.test

    @functools.cache
    def undoing_flips(keys: frozenset[str]) -> bool:
        execution = bench.run(condition, patch, watch=Watch(state=True, restore=tuple(keys)), fresh=False).of(test)
        if reproduction.cause.nature == "borrowed":
            return execution is not None and execution.signature == reproduction.failure.signature
        return execution is not None and execution.status == "passed"

    def flips(leaks: Sequence[Leak]) -> bool:
        return bool(leaks) and undoing_flips(frozenset(leak.key for leak in leaks))

    def diff(libraries: bool) -> list[Leak]:
        trial = bench.run(condition, patch, watch=Watch(state=True, libraries=libraries), fresh=False)
        if trial.failed(test) == (reproduction.cause.nature == "borrowed"):
            return []  # watching changed the outcome, so no undoing can be believed
        return list({leak.key: leak for leak in trial.leaks}.values())

    if isinstance(bench.runner, Forking) and flips(own := [leak for leak in diff(False) if _awkwardness(leak)[0] < 2]):
        return narrow(own, flips)
    leaks = diff(True)
    # Rows in a database have no name, and to learn that piece by piece would take dozens of trials.
    return narrow(leaks, flips, thorough=not reproduction.uses.services)


def narrow(leaks: list[Leak], flips: Callable[[Sequence[Leak]], bool], *, thorough: bool = True) -> tuple[Leak, ...]:
    """The fewest leaks whose undoing flips the test, preferring those that a patch can best express."""
    ranked = sorted(leaks, key=_awkwardness)
    for group in _groups(ranked, thorough):
        if flips(group):
            fewest = tuple(reversed(minimise(group[::-1], flips)))
            # Modules that were reloaded together hold each other's classes. To put back just one would split them.
            reloads = [leak for leak in ranked if leak.kind == "reload"]
            whole = tuple(dict.fromkeys((*fewest, *reloads))) if set(reloads) & set(fewest) else fewest
            return whole if whole != fewest and flips(whole) else fewest
    return ()


def _groups(ranked: list[Leak], thorough: bool) -> Iterator[list[Leak]]:
    """Undoing too much can break the test in a new way, so smaller groups get their turn as well."""
    candidates = [
        [leak for leak in ranked if _awkwardness(leak)[0] < 2],
        [leak for leak in ranked if _awkwardness(leak)[0] < 3],
        [leak for leak in ranked if _awkwardness(leak)[0] != 2],  # a trial that undoes a library's state is slow
        ranked,
    ]
    if thorough:
        kinds = dict.fromkeys(leak.kind for leak in ranked)
        candidates += ([leak for leak in ranked if leak.kind == kind] for kind in kinds)
        candidates += ([leak] for leak in ranked[:_MOST_SINGLES])
    return map(list, dict.fromkeys(tuple(group) for group in candidates if group))


def _awkwardness(leak: Leak) -> tuple[int, int]:
    if leak.kind == "import":
        return 3 if leak.change == "added" else 1, 0
    if leak.place is None or leak.kind == "file":
        return 1, 0
    foreign = leak.place.root == "module" and not leak.place.file
    return 2 * foreign, len(leak.place.steps)


def _writers(bench: Bench, diagnosis: Diagnosis, patch: Patch) -> tuple[str, ...]:
    reproduction = diagnosis.reproduction
    everything = after_all(bench, Condition(order=(reproduction.test,)))
    watch = Watch(writers=tuple(leak.key for leak in diagnosis.leaks))
    seen = bench.run(everything, patch, watch=watch, fresh=False).writers
    return tuple(dict.fromkeys((*reproduction.culprits, *seen)))


def _polluters(bench: Bench, diagnosis: Diagnosis, patch: Patch) -> tuple[str, ...]:
    reproduction = diagnosis.reproduction
    found, end = list(reproduction.culprits), time.monotonic() + _PAIR_SECONDS
    for writer in by_nearness(reproduction.test, diagnosis.writers, bench.inventory):
        pair = after(bench, reproduction.failing, [writer])
        if (
            writer not in found
            and time.monotonic() < end
            and bench.run(pair, patch, fresh=False).failed(reproduction.test)
        ):
            found.append(writer)
    return tuple(found)
