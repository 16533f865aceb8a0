"""A recorded run as text for an agent: who ran what, and when."""

from collections import Counter

from flakefix_ci.domain.interruptions import Event
from flakefix_ci.lab.recording import Recording

_MOST_LINES, _MOST_PASSES, _MOST_VALUES = 80, 2, 8
_MARKS = {"interrupted": "PAUSED before", "continued": "RESUMED at", "reached": "runs"}


def timeline(run: Recording) -> str:
    """Pauses and values first; then as many statements as fit, each for its first passes in each actor."""
    seen, marked, plain = Counter[object](), list[Event](), list[Event]()
    last_values = {(each.statement, each.value.partition(" = ")[0]): each for each in run.events if each.value}
    for each in run.events:
        seen[key := (each.mark, each.statement, each.actor, each.value.partition(" = ")[0])] += 1
        if each.mark == "reached" and seen[key] <= _MOST_PASSES and not each.statement.yields:
            plain.append(each)
        elif each.mark not in ("reached", "suspended") and (seen[key] <= _MOST_VALUES or each in last_values.values()):
            marked.append(each)
    marked = marked[:_MOST_LINES]
    anchors = [each.seconds for each in (*marked, *run.events[-1:])]
    plain.sort(key=lambda each: (not each.statement.top, min(abs(each.seconds - anchor) for anchor in anchors)))
    chosen = set(map(id, [*marked, *plain][:_MOST_LINES]))
    lines = [_line(run, each) for each in run.events if id(each) in chosen]
    if left_out := len(run.visits) - sum(id(each.event) in chosen for each in run.visits):
        lines.append(f"({left_out} further passes are left out)")
    return "\n".join(lines) or "It reached no statement that can be recorded."


def _line(run: Recording, event: Event) -> str:
    what = f"LOGGED {event.value}" if event.mark == "logged" else f"{_MARKS[event.mark]} {event.statement.text[:100]}"
    ms = 1000 * (event.seconds - run.events[0].seconds)
    return f"{ms:8.1f} ms  {run.name_of(event.actor)}  {event.statement}  {what}"
