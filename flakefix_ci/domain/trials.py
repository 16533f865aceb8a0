"""One experiment: the condition imposed, what was watched, and what happened."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.confinement import Effect
from flakefix_ci.domain.interruptions import Event, Logpoint
from flakefix_ci.domain.patches import UNPATCHED, Edit, Patch
from flakefix_ci.domain.state import Leak

Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Watch:
    """What to observe about the last test of a trial, beside its outcome."""

    uses: bool = False
    """Record its use of clocks, sleeps, random generators, threads, ports and paths."""
    lines: bool = False
    """Record the project's lines that run during it; and in a fork, of its uses, that of threads."""
    events: bool = False
    """Record which statements the whole trial reaches, where and when."""
    logpoints: tuple[Logpoint, ...] = ()
    """With `events`: record these values too."""
    state: bool = False
    """Record the state that the tests before it changed."""
    libraries: bool = False
    """With `state`: record that of libraries too, which takes far longer."""
    restore: tuple[str, ...] = ()
    """With `state`: the keys of leaks to undo just before it runs."""
    writers: tuple[str, ...] = ()
    """The keys of leaks; record which tests of the trial change any of them."""
    suspects: bool = False
    """Record, as writers, the tests of the trial that leave any of the project's own state changed."""
    swap: tuple[str, str] | None = None
    """A source file and its new bytes as Latin-1, whose functions are replaced before the first test."""
    calls: bool = False
    """With `state`: record the calls that each test of the trial makes to product code."""
    overlap: bool = False
    """Hold its threads as they enter product code, and count how many get there together."""
    test_files: tuple[str, ...] = ()
    """For `calls` and `overlap`: the project's files that are no product code."""
    spread: bool = False
    """Leave it to the command's own workers to share out the whole suite. A test that hangs or crashes is left out."""
    plain: bool = False
    """Run the runner's `plain_command`, and only look on. No test counts as run unless that command fails."""


@dataclass(frozen=True)
class Request:
    """A trial that is asked for. `Bench.run` says what each part means."""

    condition: Condition
    patch: Patch = UNPATCHED
    watch: Watch = Watch()
    fresh: bool = True
    timeout: float | None = None
    fault: Edit | None = None

    def planted(self, can_swap: bool) -> "Request":
        """With the fault swapped into a fork, or else laid on the files of a fresh process."""
        if not (fault := self.fault):
            return self
        if fault.after and can_swap and not self.fresh:
            return replace(
                self, watch=replace(self.watch, swap=(fault.path, fault.after.decode("latin-1"))), fault=None
            )
        return replace(self, patch=self.patch.then(Patch((fault,))), fresh=True, fault=None)


@dataclass(frozen=True)
class Uses:
    """The sources of non-determinism that a test touched."""

    clock: bool = False
    clock_readers: tuple[str, ...] = ()
    """The project's modules that read the clock, each as `name:path`."""
    sleeps: int = 0
    threads: bool = False
    generators: tuple[str, ...] = ()
    """Modules whose global random generator it drew from."""
    entropy: bool = False
    """It drew random bytes from the system, as for a UUID."""
    ports: tuple[int, ...] = ()
    paths: tuple[str, ...] = ()
    services: bool = False
    """It talks to a database or another server that outlives the process."""
    remade: bool = False
    """The only such thing is a test database that its framework makes anew in each run."""

    @property
    def lasting_services(self) -> bool:
        """What one trial leaves on a server, the next may find."""
        return self.services and not self.remade


@dataclass(frozen=True)
class Call:
    """A step of a test: a call of product code, a mock, a random draw, or a write of its own to lasting state."""

    test: str
    kind: Literal["call", "mock", "draw", "write"]
    name: str = ""
    arguments: tuple[str, ...] = ()
    result: str = ""
    order: str = ""
    """The result's items, if its type keeps an order."""
    wrote: tuple[str, ...] = ()
    """The keys of the state that changed meanwhile."""
    on_own_object: bool = False
    """It is a method of an object that the tests made."""

    def __str__(self) -> str:
        return f"{self.name}({', '.join(self.arguments)})"


@dataclass(frozen=True)
class Overlap:
    """The most threads, tasks or processes that were in product code at once."""

    most: int = 0
    rivals: int = 0
    """Leaving out different pieces of work that the test started well apart."""


@dataclass(frozen=True)
class Limits:
    """When a runner gives up on a trial."""

    per_test: Callable[[str], float]
    """Seconds after which that test counts as hung."""
    start_up: float
    """Seconds for loading the tests."""
    deadline: float
    """The moment, on the monotonic clock, at which the budget ends."""
    loading: float = 600.0
    """Seconds after which the loading of one file counts as hung."""
    teardown: float = 10.0
    """Seconds in which an interrupted trial may clean up."""
    abandoned: Callable[[], bool] = lambda: False
    """Whether nobody waits for the trial any more."""


@dataclass(frozen=True)
class Needs:
    """What a trial took of the machine, where the runner can tell."""

    cpu: float = 0.0
    """Seconds."""
    memory: int = 0
    """Bytes."""
    shared: bool = False
    """A fixed port, a file in a folder that all processes share, or a database's client."""


@dataclass(frozen=True)
class Signature:
    """What makes two failures the same one. It leaves out values and line numbers, which vary."""

    error: str
    """The exception's type, or `hang` or `crash`."""
    file: str = ""
    statement: str = ""
    """The source of the test's line that failed."""


@dataclass(frozen=True)
class Execution:
    """One run of one test."""

    test: str
    status: Status
    seconds: float = 0.0
    signature: Signature | None = None
    message: str = ""
    details: str = ""
    line: int = 0
    """The failing line of `signature.file`."""
    raised_in: str = ""
    """The project's innermost file in the traceback."""
    caution: str = ""
    """Why a failure of this sort may be the product's fault, as a data race is. A fix is then only a draft."""
    raised_by: str = ""
    """The source of the line of `raised_in` at which it was raised."""
    entry: str = ""
    """The call that led into `raised_in`, with its arguments, where the runner can tell."""

    @property
    def fatal(self) -> bool:
        """Whether it took its process with it."""
        return self.signature is not None and self.signature.error in ("hang", "crash")


@dataclass(frozen=True)
class Trial:
    """What one test process did under a condition."""

    condition: Condition
    executions: tuple[Execution, ...]
    seconds: float = 0.0
    output: str = ""
    errors: tuple[str, ...] = ()
    """Failures that belong to no test, such as a file that does not load."""
    uses: Uses = Uses()
    lines: Mapping[str, frozenset[int]] = field(default_factory=dict)
    """Lines run, by path from the repository's root."""
    leaks: tuple[Leak, ...] = ()
    writers: tuple[str, ...] = ()
    forked: bool = False
    calls: tuple[Call, ...] = ()
    overlap: Overlap = Overlap()
    refused: tuple[Effect, ...] = ()
    """What it tried to do outside the scratch copy, and was kept from."""
    events: tuple[Event, ...] = ()
    repeats: tuple[bool, ...] = ()
    """Whether each run of the last test failed, if it ran many times."""
    needs: Needs = Needs()
    slow_fixtures: tuple[str, ...] = ()
    """Those of the session, as the runner names them."""

    def of(self, test: str) -> Execution | None:
        """The test's last execution, or None unless it ran as often as the condition asked."""
        found = [each for each in self.executions if each.test == test]
        return found[-1] if len(found) >= max(1, self.condition.order.count(test)) else None

    def passed(self, test: str) -> bool:
        """Whether the test really ran, and passed each time."""
        return self.of(test) is not None and all(
            each.status == "passed" for each in self.executions if each.test == test
        )

    def failed(self, test: str) -> bool:
        execution = self.of(test)
        return execution is not None and execution.status == "failed"

    @property
    def passing(self) -> frozenset[str]:
        others = {each.test for each in self.executions if each.status != "passed"}
        return frozenset(each.test for each in self.executions) - others
