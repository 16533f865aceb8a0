"""Why a proved patch is still only a draft."""

from collections.abc import Iterator, Sequence

from flakefix_ci.domain.findings import Check, Diagnosis
from flakefix_ci.domain.patches import Patch
from flakefix_ci.guards import pins
from flakefix_ci.guards.hidden_bugs import Suspicion
from flakefix_ci.lab.wording import describe
from flakefix_ci.repair.job import Job

_PINS = {
    "seed": "pins the random numbers",
    "draws": "replaces random inputs with fixed ones",
    "clock": "pins the clock",
    "zone": "pins the time zone",
}


class Doubts:
    def __init__(self, job: Job, diagnosis: Diagnosis | None) -> None:
        self._job = job
        self._found = diagnosis.reproduction if diagnosis else None
        self._suspicion = Suspicion(job.bench, diagnosis, job.allowlist.is_test) if diagnosis else None

    def about(self, patch: Patch, checks: Sequence[Check]) -> list[str]:
        return [
            *filter(None, [self._found.failure.caution if self._found else ""]),
            *self._pinning(patch),
            *self._in_product(patch),
            *(self._suspicion.questions(patch) if self._suspicion else ()),
            *(
                f"Nothing shows that the patched test still catches bugs: {check.detail.rstrip('.')}."
                for check in checks
                if (check.name, check.status) == ("faults-caught", "not-run")
            ),
        ]

    def _in_product(self, patch: Patch) -> Iterator[str]:
        files = [edit.path for edit in patch.edits if not self._job.allowlist.is_test(edit.path)]
        if files and patch.author not in ("agents", "person"):
            yield f"A rule changed the product, in {files[0]}, to mend a bug. Check other code that uses the same data."

    def _pinning(self, patch: Patch) -> Iterator[str]:
        found, pinned = self._found, pins(patch)
        if not pinned or (pinned == ("draws",) and self._suspicion and self._suspicion.drew_one_value_twice):
            return
        evidence = f" The old code fails {describe(found.failing)}: {found.failure.message}" if found else ""
        if found and (file := found.failure.raised_in) and not self._job.allowlist.is_test(file):
            evidence += f" (raised in {file}, which is product code, so real callers may meet it too)"
        what = " and ".join(_PINS[each] for each in pinned)
        yield f"This patch {what}, which may hide a bug in the code under test.{evidence}"
