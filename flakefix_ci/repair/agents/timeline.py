"""A recorded run as text for an agent: who ran what, and when."""

import itertools
from collections import defaultdict

from flakefix_ci.domain.interruptions import Event
from flakefix_ci.lab.recording import Recording

_BEFORE, _AFTER, _AT_THE_END, _MOST_VALUES = 15, 45, 12, 10
_MARKS = {"interrupted": "PAUSED before", "continued": "RESUMED at", "reached": "runs"}


def timeline(run: Recording) -> str:
    """Every event around the first pause or value, and at the end. Of the rest, the first and last values."""
    events = [x for x in run.events if x.mark != "suspended" and not (x.mark == "reached" and x.statement.yields)]
    events.sort(key=lambda each: each.seconds)
    first = next((index for index, each in enumerate(events) if each.mark != "reached"), 0)
    resumed = next((index for index, each in enumerate(events) if each.mark == "continued"), first)
    chosen = {*range(first - _BEFORE, first + _AFTER), *range(resumed, resumed + _AT_THE_END)}
    chosen.update(range(len(events) - _AT_THE_END, len(events)))
    values = defaultdict(list)
    for index, each in enumerate(events):
        if each.mark == "logged":
            values[each.statement, each.value.partition(" = ")[0]].append(index)
    chosen.update(index for found in values.values() for index in (*found[:_MOST_VALUES], found[-1]))
    lines = []
    for shown, group in itertools.groupby(enumerate(events), key=lambda pair: pair[0] in chosen):
        part = [each for _, each in group]
        lines += [_line(run, each) for each in part] if shown else [f"... {len(part)} events are left out"]
    return "\n".join(lines) or "It reached no statement that can be recorded."


def _line(run: Recording, event: Event) -> str:
    what = f"LOGGED {event.value}" if event.mark == "logged" else f"{_MARKS[event.mark]} {event.statement.text[:100]}"
    ms = 1000 * (event.seconds - run.events[0].seconds)
    return f"{ms:8.1f} ms  {run.name_of(event.actor)}  {event.statement}  {what}"
