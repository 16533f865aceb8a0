"""Groups failures that seem to share a cause, so that a cascade gets one investigation."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from flakefix_ci.domain.reports import Entry
from flakefix_ci.repair.ci.triage import Sighting

CASCADE = 10
"""From this many failures in one job, the first is taken for the cause of the rest."""

_NUMBERS = re.compile(r"0x[0-9a-f]+|\d+(?:\.\d+)?")
_ASSERTION = re.compile(r"assert|expect|should|not equal|^failed$", re.IGNORECASE)
_ABRUPT = re.compile(r"time[d ]*out|crash|teardown|segmentation|panic:", re.IGNORECASE)
_LAST_FRAME = re.compile(r"^([^\s:]+:\d+): [\w.]+$", re.MULTILINE)


def group(sightings: Sequence[Sighting]) -> list[list[Sighting]]:
    """Each group starts with the failure to investigate, and has a test once. Known flakes come first."""
    parent = list(range(len(sightings)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    counts = Counter(id(each.report) for each in sightings)
    first: dict[Hashable, int] = {}
    for index, each in enumerate(sightings):
        run = ("run", id(each.report))
        # A test that was cut short has skipped its clean-up, which may fail any test after it.
        starts_cascade = counts[id(each.report)] >= CASCADE or _ABRUPT.search(each.entry.message)
        for trait in (*_traits(each.entry), *([run] if starts_cascade or run in first else [])):
            earlier, later = sorted((root(first.setdefault(trait, index)), root(index)))
            parent[later] = earlier
    groups: dict[int, dict[str, Sighting]] = {}
    for index, each in enumerate(sightings):
        members = groups.setdefault(root(index), {})
        if each.entry.id not in members or (each.verdict == "flaky" and members[each.entry.id].verdict != "flaky"):
            members[each.entry.id] = each
    return sorted((list(each.values()) for each in groups.values()), key=lambda each: each[0].verdict == "suspect")


def _traits(entry: Entry) -> Iterator[Hashable]:
    yield "test", entry.id
    outline = _NUMBERS.sub("#", entry.message.strip().partition("\n")[0])[:200]
    # Unrelated assertions read alike, so those must also have failed on the same line.
    if len(outline) >= 15 and not _ASSERTION.search(outline):
        yield "message", outline
    if frames := _LAST_FRAME.findall(entry.details[-2000:]):
        yield "place", frames[-1], outline[:20]
