"""What every phase of one run shares."""

from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from flakefix_ci import secrets
from flakefix_ci.domain.findings import Failure
from flakefix_ci.domain.suites import Case
from flakefix_ci.journal import Journal
from flakefix_ci.lab.bench import Bench
from flakefix_ci.workspace import Repository

if TYPE_CHECKING:
    from flakefix_ci.guards import Allowlist


@dataclass(frozen=True)
class Job:
    """The work on one flaky test."""

    failure: Failure
    repository: Repository
    base: str
    """The commit that patches apply to."""
    bench: Bench
    journal: Journal
    obstacle: str = ""
    """Why the project's tests cannot run here, if so. Then the bench only reads files and runs checks."""
    must_reproduce: bool = False
    """Nothing else shows that the test is flaky on this commit, so only the lab's word justifies a repair."""
    commits: bool = True
    """Whether we would commit the patch. A person's is committed already."""

    def __post_init__(self) -> None:
        secrets.keep_exact([self.failure.test, *(() if self.obstacle else self.bench.inventory.ids)])

    @property
    def target(self) -> Case:
        if self.obstacle:
            return Case(self.failure.test, self.failure.file)
        return self.bench.inventory.by_id[self.failure.test]

    @cached_property
    def allowlist(self) -> "Allowlist":
        from flakefix_ci.guards import Allowlist  # `reproduce` needs no guards, and starts faster without them

        test_files = () if self.obstacle else {case.file for case in self.bench.inventory.cases if case.names}
        if not self.commits:
            return Allowlist(self.bench.suite.allowlist, test_files)
        return Allowlist(
            self.bench.suite.allowlist, test_files, cache(partial(self.repository.uncommittable, self.base))
        )

    def phase(self, name: str) -> None:
        self.journal.emit("phase", name=name)
