"""Tests that need a fixed port or path to themselves."""

from collections.abc import Iterator
from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.edits import Editor
from flakefix_ci.domain.factors import BUSY_PATHS, BUSY_PORTS, RIVALS
from flakefix_ci.domain.findings import Cause, Reproduction
from flakefix_ci.domain.interruptions import Interruption
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.trials import Execution, Uses
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.kind import Candidate, Challenge, Clues, Explanation, Kind, varied
from flakefix_ci.lab.notebook import Contrast
from flakefix_ci.lab.recording import record, steps_of
from flakefix_ci.lab.sweep import Sweep, Turn

RESOURCE = Cause("resource", "race")
_MOST_RIVALS = 20
_MOST_PLACES = 12
_RIVALS_SECONDS = 5.0


class Resource(Kind):
    causes = (RESOURCE,)
    factors = (BUSY_PORTS, BUSY_PATHS, RIVALS)

    def to_fail(self, clues: Clues) -> Iterator[Sweep]:
        bench, uses = clues.bench, clues.uses
        if bench.inventory.parallel and uses.paths and not uses.services:  # each worker may have its own database
            beside = clues.base.given(RIVALS, _rivals(bench, clues.book.test, uses))
            yield Sweep("other tests side by side", RIVALS.name, _meanwhile(bench, beside), Turn.PROMISING, 0.4)
        yield Sweep("ports and paths in use", BUSY_PORTS.name, _taken(clues.base, uses))

    def explain(self, contrast: Contrast, base: Condition, failure: Execution) -> Explanation | None:
        return Explanation(RESOURCE, contrast.condition[RIVALS]) if contrast.condition.sets(*self.factors) else None

    def challenges(self, candidate: Candidate) -> Iterator[Challenge]:
        failing = candidate.reproduction.failing
        if failing.sets(RIVALS):
            yield Challenge(_meanwhile(candidate.bench, failing, candidate.patch), _MOST_PLACES)
        elif candidate.reproduction.cause == RESOURCE:
            yield Challenge(_taken(candidate.alone, candidate.uses), 10)

    def remedies(self, editor: Editor) -> Iterator[Patch]:
        found = editor.context.reproduction
        for port in found.failing[BUSY_PORTS]:
            yield from editor.use_any_port(port)
        for path in found.failing[BUSY_PATHS] or (found.uses.paths if found.failing.sets(RIVALS) else ()):
            yield from editor.use_own_path(path.rstrip("/").rpartition("/")[2])

    def advice(self, found: Reproduction) -> str:
        return "Give the test a temporary folder of its own, or let the system choose its port."


def _taken(base: Condition, uses: Uses) -> Iterator[Condition]:
    yield from varied(base, BUSY_PORTS, ((port,) for port in uses.ports[:5]))
    yield from varied(base, BUSY_PATHS, ((path,) for path in uses.paths[:5]))


def _rivals(bench: Bench, test: str, uses: Uses) -> tuple[str, ...]:
    """The tests of its own file, and of those that name one of its paths."""
    inventory, names = bench.inventory, [path.rstrip("/").rpartition("/")[2].encode() for path in uses.paths]
    own = inventory.by_id[test].file
    files = {file for file in inventory.files if file == own or any(x in (bench.read(file) or b"") for x in names)}
    tests = (case for case in inventory.cases if case.file in files and case.id != test)
    return tuple(case.id for case in sorted(tests, key=lambda case: case.file == own)[-_MOST_RIVALS:])


def _meanwhile(bench: Bench, condition: Condition, patch: Patch = UNPATCHED) -> Iterator[Condition]:
    alone = replace(condition.without(RIVALS), edits=())
    for statement in steps_of(record(bench, alone, patch))[-_MOST_PLACES:] if condition[RIVALS] else ():
        yield replace(condition, edits=(Interruption(statement, _RIVALS_SECONDS, action="meanwhile"),))


KIND = Resource()
