"""What a remedy has to work from."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from flakefix_ci.domain.findings import Diagnosis, Reproduction
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.suites import Case, Inventory


@dataclass(frozen=True)
class Context:
    diagnosis: Diagnosis
    inventory: Inventory
    read: Callable[[str], bytes | None]
    editable: Callable[[str], bool]
    cures: Callable[[Patch], bool]
    """One quick trial under the failing condition, for remedies that search."""
    is_test: Callable[[str], bool] = lambda _: False
    """A test's file may be out of reach too, as when git ignores it."""

    @property
    def reproduction(self) -> Reproduction:
        return self.diagnosis.reproduction

    @property
    def target(self) -> Case:
        return self.inventory.by_id[self.reproduction.test]

    def on(self, patch: Patch) -> "Context":
        """The same, for remedies that go on top of a patch."""
        edited = {edit.path: edit.after for edit in patch.edits}
        return replace(
            self,
            read=lambda path: edited[path] if path in edited else self.read(path),
            cures=lambda later: self.cures(patch.then(later)),
        )
