"""Tests that need a fixed port or path to be free."""

from collections.abc import Iterable, Iterator

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import BUSY_PATHS, BUSY_PORTS
from flakefix_ci.domain.findings import Cause
from flakefix_ci.domain.trials import Uses
from flakefix_ci.lab.kind import Candidate, Challenge, Clues, Kind, varied
from flakefix_ci.lab.sweep import Sweep

RESOURCE = Cause("resource", "race")


class Resource(Kind):
    causes = (RESOURCE,)
    factors = (BUSY_PORTS, BUSY_PATHS)

    def to_fail(self, clues: Clues) -> Iterable[Sweep]:
        return [Sweep("ports and paths in use", BUSY_PORTS.name, _taken(clues.base, clues.uses))]

    def challenges(self, candidate: Candidate) -> Iterator[Challenge]:
        if candidate.reproduction.cause == RESOURCE:
            yield Challenge(_taken(candidate.alone, candidate.uses), 10)


def _taken(base: Condition, uses: Uses) -> Iterator[Condition]:
    yield from varied(base, BUSY_PORTS, ((port,) for port in uses.ports[:5]))
    yield from varied(base, BUSY_PATHS, ((path,) for path in uses.paths[:5]))


KIND = Resource()
