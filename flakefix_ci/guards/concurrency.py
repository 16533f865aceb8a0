"""A test of concurrency must stay concurrent."""

import re
from collections.abc import Iterator, Sequence

from flakefix_ci.domain.findings import Check
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.rules import excerpt
from flakefix_ci.domain.trials import Overlap, Watch
from flakefix_ci.guards.involved import added_rows
from flakefix_ci.guards.subject import Subject

_TRIES = 2
_STOPS_SWITCHING = re.compile(r"""^[^#]*(setswitchinterval\(|(patch|setattr)\b.*["'.]sleep["']|\.sleep\s*=[^=])""")


def still_concurrent(subjects: Sequence[Subject], patch: Patch, test_files: tuple[str, ...]) -> Iterator[Check]:
    """`subjects` are one test under several conditions. Yields nothing unless the old test was seen to overlap."""

    def overlap(subject: Subject, code: Patch) -> Overlap:
        return subject.bench.run(subject.condition, code, watch=Watch(overlap=True, test_files=test_files)).overlap

    def old(subject: Subject) -> int:
        return subject.remember("overlap", lambda: overlap(subject, UNPATCHED).rivals)

    before, after = max(map(old, subjects)), 0
    if before < 2:
        return
    # The trial's own pause would bring the threads together even so.
    if row := next(filter(_STOPS_SWITCHING.search, added_rows(patch)), None):
        yield Check("concurrency", "failed", f"{excerpt(row)} takes away the points at which its threads take turns")
        return
    for subject in [*subjects] * _TRIES:
        after = max(after, overlap(subject, patch).most)
        if after >= before:
            yield Check("concurrency", "passed", f"{before} threads or tasks still run product code together")
            return
    now = f"at most {after} do" if after > 1 else "no two do"
    test = excerpt(subjects[0].test, 200)
    yield Check("concurrency", "failed", f"in {test}, {before} threads or tasks ran product code together; now {now}")
