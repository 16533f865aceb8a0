"""Faults for a test that needs a database, a server or a file outside the copy, and so cannot be sealed in.

Such a fault must be unable to steer any effect. So it goes only into a value that the code hands back to the test's
assertions, and that decides no call on its way there. Values are followed by name, which errs towards no fault.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.rules import ANYWHERE, NOWHERE, Flow, Mutant, Sink
from flakefix_ci.domain.trials import Trial
from flakefix_ci.guards.reach import Reach
from flakefix_ci.guards.subject import Subject
from flakefix_ci.languages import rules_for

LONGEST_ORDER = 4
"""A fault is in place for the earlier tests of an order too, and the lines of each take a trial to record."""


def safety(subjects: Sequence[Subject], patch: Patch, reach: Reach) -> Callable[[Mutant], bool]:
    """Says whether a fault is safe in all that those subjects run, with the patch and without it."""
    flows = {flow for subject in subjects for version in (UNPATCHED, patch) for flow in _flows(subject, version, reach)}
    is_safe = cache(partial(ends_in_checks, flows=flows))
    return lambda mutant: is_safe(mutant.sink)


def ends_in_checks(start: Sink, flows: Iterable[Flow]) -> bool:
    sinks = defaultdict(set)
    for flow in flows:
        sinks[flow.name].add(flow.sink)
    seen, waiting = {NOWHERE, start}, [start]
    while waiting:
        if (sink := waiting.pop()) == ANYWHERE or (sink.must_be_named and sink.name not in sinks):
            return False
        further = sinks.get(sink.name, set()) - seen
        seen |= further
        waiting += further
    return True


def _flows(subject: Subject, patch: Patch, reach: Reach) -> Iterator[Flow]:
    bench, order = subject.bench, subject.condition.order
    ran: dict[str, frozenset[int]] = defaultdict(frozenset)
    for count in range(1, len(order) + 1):
        for path, lines in _watched(subject, count, patch).lines.items():
            ran[path] |= lines
    edited = {edit.path: edit.after for edit in patch.edits}
    own = {bench.inventory.by_id[test].file for test in order}
    if own.isdisjoint(ran):  # Go records no line of a test, and its helpers lie beside it
        folders = set(map(posixpath.dirname, own))
        own |= {path for path in bench.files if posixpath.dirname(path) in folders and reach.is_test(path)}
    for path in {*reach.paths, *ran, *edited, *own}:
        if (rules := rules_for(path)) and (source := edited.get(path) or bench.read(path)):
            # Where the runner recorded nothing, any function may have run.
            unrecorded = path not in ran and (not ran or path in own or path in edited)
            yield from rules.flows(path, source, None if unrecorded else ran.get(path, frozenset()))


def _watched(subject: Subject, count: int, patch: Patch) -> Trial:
    order = subject.condition.order[:count]
    part = replace(subject, test=order[-1], condition=replace(subject.condition, order=order))
    return part.after(patch) if patch.edits else part.before(passing=False)


def dropped_function(before: Trial, after: Trial, patch: Patch, reach: Reach) -> str | None:
    """A product function that only the old test runs. No fault can show what the new one misses there."""
    edited = {edit.path for edit in patch.edits}
    for path, function in (each for group in reach.definitions.values() for each in group):
        body = function.lines[1:] or function.lines  # its first line may run when its file loads
        if function.scope and not reach.is_test(path) and path not in edited and after.lines:
            was, now = (not trial.lines.get(path, frozenset()).isdisjoint(body) for trial in (before, after))
            if was and not now:
                return f"{path}:{function.lines[0]}: `{function.name}`"
    return None
