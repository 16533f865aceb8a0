"""The seams between layers."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, TypeVar, runtime_checkable

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.findings import Attempt, Result
from flakefix_ci.domain.patches import UNPATCHED, Edit, Patch
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.suites import Inventory
from flakefix_ci.domain.trials import Limits, Request, Trial, Watch

T = TypeVar("T")


class Recorder(Protocol):
    def emit(self, event: str, /, **fields: object) -> None:
        """Append one event to the run's journal."""


class Site(Protocol):
    """A scratch copy of the repository, in which tests may do as they like."""

    @property
    def origin(self) -> Path:
        """The root of the user's checkout."""

    @property
    def root(self) -> Path:
        """The root of the copy."""

    @property
    def home(self) -> Path: ...

    @property
    def temp(self) -> Path: ...

    @property
    def private(self) -> Path:
        """A folder for the runner's own files, which no reset touches."""

    def is_clean(self) -> bool:
        """Whether the copy, home and temporary folder are as the last reset left them."""


class Host(Protocol):
    """Where a proven patch goes."""

    def standing(self, test: str) -> Result | None:
        """The result, if earlier work on this test leaves nothing to do."""

    def verify(self, result: Result, attempt: Attempt) -> Attempt:
        """The host's own runs of a patch that passed the lab. If they fail, an objection replaces its proof."""

    def propose(self, result: Result) -> Result:
        """Offer a verified result's patch to a person. Returns the result with where to find it."""


class Runner(Protocol):
    """One test runner's adapter. It runs what is in the site; resetting the site is the caller's job."""

    @property
    def abilities(self) -> frozenset[str]:
        """The names of the factors that it can impose, with `order`, `twice` (a second run in one process) and `swap`.

        Also `uses`, `lines`, `suspects`, `spread` and `plain` if it can watch in those ways, and `outside` if its
        inventory has that case. With `fork`, it serves trials from warm processes without being `Forking`.
        """

    def collect(self, limits: Limits) -> Inventory: ...

    def run(
        self, condition: Condition, inventory: Inventory, watch: Watch, limits: Limits, warm: Hashable | None
    ) -> Trial:
        """A fork of a warm process may serve if `warm` is given. Equal values of it promise equal code."""

    def identify(self, entry: Entry, inventory: Inventory) -> str | None:
        """The id of the test that a report's entry stands for."""

    def plain_command(self, condition: Condition, inventory: Inventory) -> list[str] | None:
        """The project's own command, changed to impose the condition without flakefix, where that is possible."""

    def run_plain(self, command: list[str], timeout: float) -> bool:
        """Run such a command, and say whether a test failed."""

    def close(self) -> None: ...


@runtime_checkable
class Forking(Protocol):
    """A runner whose trials can be forks of a process that has loaded the tests."""

    @property
    def forkable(self) -> bool:
        """False once loading the tests has been seen to do something that a fork would not carry over."""

    def expect(self, file: str, *, only: bool) -> None:
        """The first trial will watch the uses of a test in that file, so the next `collect` may load it meanwhile.

        If the two loads got in each other's way, that `collect` raises CannotFork, and the one after it runs alone.
        With `only`, forks may give the failures of other files without their values.
        """

    def keep_warm(self, warm: Hashable) -> None:
        """Let the process of the latest `collect` serve trials that ask for `warm`."""

    def warming(
        self, condition: Condition, inventory: Inventory, limits: Limits, warm: Hashable
    ) -> AbstractContextManager[None]:
        """While the block runs a fresh trial, start the process that the condition's forks will need."""

    def collected(self, warm: Hashable) -> Inventory | None:
        """What `collect` would give, if a warm process has loaded the whole suite."""

    def beside(self, site: Site) -> Runner:
        """A runner for another copy of the same code."""

    def run_together(
        self, conditions: Sequence[Condition], inventory: Inventory, limits: Limits, warm: Hashable
    ) -> list[Trial]:
        """Trials that differ only in their orders, at the same time. Raises CannotFork if the suite forbids that."""


class Bench(Protocol):
    """Runs trials, each from a clean copy of the code with a patch on top."""

    @property
    def inventory(self) -> Inventory:
        """The tests of the unpatched code."""

    @property
    def files(self) -> Sequence[str]:
        """The paths of the unpatched code."""

    @property
    def can_seal(self) -> bool:
        """Whether this machine can keep a trial from every effect outside the copy."""

    @property
    def can_fork(self) -> bool: ...

    def collect(self, patch: Patch) -> Inventory: ...

    def ahead(self, request: Request) -> None:
        """That trial will be asked for, so it may start now."""

    def side_by_side(self, items: Iterable[T], request: Callable[[T], Request]) -> Iterator[T]:
        """The items, in the order in which their trials can soonest be had. Those of the next few start meanwhile."""

    def read(self, path: str) -> bytes | None:
        """An unpatched file's content, or None if there is no such file."""

    def run(
        self,
        condition: Condition,
        patch: Patch = UNPATCHED,
        *,
        watch: Watch | None = None,
        fresh: bool = True,
        timeout: float | None = None,
        fault: Edit | None = None,
        sealed: bool | None = None,
    ) -> Trial:
        """Run one trial. Unless `fresh`, a fork of a warm process may serve. `timeout` is for each test.

        `fault` changes function bodies on top of the patch. In a fork, it misses whatever ran at import.
        Patched code has only those effects outside the copy that the untouched tests have, or else its tests fail.
        A `sealed` trial has none. One with a fault is sealed, unless the caller knows better and says False.
        A test that hangs or kills the interpreter counts as failed, with the signature `hang` or `crash`.
        Raises OutOfTime when the budget is spent.
        """
