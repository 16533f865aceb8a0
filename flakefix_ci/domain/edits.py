"""Where kinds of flake and languages meet: a kind asks for an edit, and a language writes it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from flakefix_ci.domain.findings import Diagnosis, Reproduction
from flakefix_ci.domain.interruptions import Statement
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.suites import Case, Inventory


@dataclass(frozen=True)
class Context:
    """What a remedy has to work from."""

    diagnosis: Diagnosis
    inventory: Inventory
    read: Callable[[str], bytes | None]
    editable: Callable[[str], bool]
    cures: Callable[[Patch], bool]
    """One quick trial under the failing condition, for remedies that search."""
    is_test: Callable[[str], bool] = lambda _: False
    """A test's file may be out of reach too, as when git ignores it."""
    files: Iterable[str] = ()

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


class Editor:
    """The edits that a kind of flake can ask of a language. Each gives the ways to write it, the best first.

    A language leaves out those that it cannot write. No patch is trusted: each must pass the guards and the proof.
    """

    def __init__(self, context: Context) -> None:
        self.context = context

    def unshare(self) -> Iterable[Patch]:
        """Give each test its own copy of what holds the leaked state."""
        return ()

    def restore(self) -> Iterable[Patch]:
        """Put the leaked state back afterwards."""
        return ()

    def unshare_any(self) -> Iterable[Patch]:
        """Give each test its own copy of each thing that it shares, since some state has no name."""
        return ()

    def set_up(self) -> Iterable[Patch]:
        """Give the test the set-up that it borrowed from the culprits."""
        return ()

    def pin_seed(self, seeds: Sequence[int]) -> Iterable[Patch]:
        return ()

    def pin_clock(self, moment: datetime) -> Iterable[Patch]:
        return ()

    def pin_zone(self, zone: str) -> Iterable[Patch]:
        return ()

    def compare_unordered(self, why: str) -> Iterable[Patch]:
        """Let the failing comparison ignore order."""
        return ()

    def finish_work(self, before: Statement, work: Statement, *, for_good: bool) -> Iterable[Patch]:
        """Join or await what runs `work`, by a method of its own. `for_good`: it may be closed."""
        return ()

    def wait_until(self, check: Statement) -> Iterable[Patch]:
        """Wait, with a deadline, until the check holds, in place of any sleep before it. The check stays as it is."""
        return ()

    def wait_for_server(self) -> Iterable[Patch]:
        """Wait until a server answers, in place of the sleep after its start."""
        return ()

    def wait_for_page(self) -> Iterable[Patch]:
        """Let the failing assertion on a browser's page wait."""
        return ()

    def serialise(self, late: Statement) -> Iterable[Patch]:
        """In product code: make one step of the steps around that statement."""
        return ()

    def hold_work(self, check: Statement) -> Iterable[Patch]:
        """Where a sleep stands in for slow work, keep that work from ending until the check is over."""
        return ()

    def use_fake_timers(self) -> Iterable[Patch]:
        return ()

    def freeze_clock(self) -> Iterable[Patch]:
        return ()

    def set_file_time(self) -> Iterable[Patch]:
        """Move the time of the file that the test rewrites."""
        return ()

    def use_own_path(self, name: str) -> Iterable[Patch]:
        """Put the file of that name in a temporary folder of the test's own."""
        return ()

    def use_any_port(self, port: int) -> Iterable[Patch]:
        """Let the system choose the port, in place of that one."""
        return ()

    def formatters(self, path: str) -> Iterable[tuple[str, ...]]:
        """The commands that the project formats such a file with. Each is given the file, and changes it in place."""
        return ()

    def _is_mentioned(self, pattern: str, path: str, names: Iterable[str]) -> bool:
        """In a file of one of those names, beside or above the path."""
        folders = path.split("/")[:-1]
        files = ("/".join((*folders[:depth], name)) for depth in range(len(folders) + 1) for name in names)
        return any(re.search(pattern.encode(), self.context.read(file) or b"") for file in files)
