"""One run of a test, statement by statement."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.interruptions import Event, Statement
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.trials import Watch
from flakefix_ci.lab.bench import Bench


@dataclass(frozen=True)
class Visit:
    """One pass of a statement."""

    event: Event
    number: int
    """Among the statement's passes in its process, from 1."""

    @property
    def statement(self) -> Statement:
        return self.event.statement


class Recording:
    def __init__(self, events: Sequence[Event], file: str) -> None:
        """`file` is the test's own."""
        start = next((index for index, each in enumerate(events) if each.statement.top), 0)
        self.file, self.events = file, events[start:]
        tops = [each for each in self.events if each.statement.top]
        self.own = {each.actor for each in [x for x in tops if x.statement.path == file] or tops or self.events[:1]}
        """The actors that run the test and its fixtures."""
        self._processes = {actor.split()[0] for actor in self.own}
        counts = Counter[tuple[str, Statement]]()
        self.visits: list[Visit] = []
        """Those since the test or its set-up began."""
        for index, event in enumerate(events):
            if event.mark == "reached":
                counts[key := (event.actor.split()[0], event.statement)] += 1
                if index >= start:
                    self.visits.append(Visit(event, counts[key]))

    @cached_property
    def suspending(self) -> set[Statement]:
        """The awaited operations and callbacks that really waited for the event loop."""
        return {each.statement for each in self.events if each.mark == "suspended"}

    def is_beside(self, event: Event) -> bool:
        """Whether a pause here lets the test go on."""
        if event.statement.yields:
            return not event.statement.top
        process, kind, _ = event.actor.split(maxsplit=2)
        return event.actor not in self.own and (kind != "task" or process not in self._processes)

    def name_of(self, actor: str) -> str:
        if actor in self.own:
            return "test"
        process, kind, _ = actor.split(maxsplit=2)
        others = list(dict.fromkeys(each.actor for each in self.events if each.actor not in self.own))
        return f"{kind if process in self._processes else 'child'} {others.index(actor) + 1}"

    @cached_property
    def longest_wait(self) -> float:
        """Between two statements of the test's own actors, in seconds."""
        times = [each.seconds for each in self.events if each.actor in self.own]
        return max((later - earlier for earlier, later in itertools.pairwise(times)), default=0)

    @property
    def seconds(self) -> float:
        return self.events[-1].seconds - self.events[0].seconds if self.events else 0


def record(bench: Bench, condition: Condition, patch: Patch = UNPATCHED) -> Recording:
    trial = bench.run(condition, patch, watch=Watch(events=True), fresh=False)
    return Recording(trial.events, bench.inventory.by_id[condition.order[-1]].file)


def steps_of(recording: Recording) -> list[Statement]:
    """The statements of the test and its fixtures, in the order in which they ran."""
    statements = (each.statement for each in recording.visits)
    return list(dict.fromkeys(each for each in statements if each.top and not each.yields))
