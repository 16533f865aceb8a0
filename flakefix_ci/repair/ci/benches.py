"""Finds the suite that has a reported test, and whether its tests can run in this job."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from flakefix_ci import process
from flakefix_ci.config import Suite
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.domain.findings import Failure, Result
from flakefix_ci.domain.reports import Entry, Report
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.domain.trials import Execution, Trial
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.signatures import resembles
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.repair.ci.evidence import suites_of
from flakefix_ci.repair.ci.triage import Sighting
from flakefix_ci.repair.targets import failures
from flakefix_ci.report.joblog import JobLog
from flakefix_ci.workspace import Sandbox

_LOG_TAIL = 200_000
_AS_ANOTHER_USER = (
    "\nThe tests run as the user {}, who must be able to read the toolchain: if that is under /root, run "
    "`chmod o+x /root` in the job's set-up. `gitlab.user` names another user."
)


@dataclass(frozen=True)
class Located:
    bench: Bench
    failure: Failure
    """In the terms of that bench's runner."""
    obstacle: str
    """Why the test cannot run here, if so."""


class Benches(contextlib.ExitStack):
    """One for each suite, on the commit `base`. Each is set up when it is first needed."""

    def __init__(self, ci_job: CiJob, suites: Sequence[Suite], log: JobLog, other_base: str = "") -> None:
        """`other_base` is the default branch's commit, if the failures were seen on another branch."""
        super().__init__()
        self._ci_job, self._suites, self._log = ci_job, suites, log
        self.base, self.elsewhere = other_base or ci_job.repository.head(), bool(other_base)
        self._benches: dict[str, tuple[Bench, str]] = {}

    def run_suites(self) -> Iterator[Sighting]:
        """The failures of one run of each suite, for a job that can read no report."""
        for bench, obstacle in map(self._bench, self._suites):
            if obstacle:
                raise InfrastructureError(f"There is no report to read, and the tests cannot run here. {obstacle}")
            for each in bench.baseline.executions:
                if each.status == "failed":
                    entry = Entry(each.test, outcome="failed", message=each.message, details=each.details)
                    yield Sighting(entry, "suspect", "It failed in one run of the suite.", Report())

    def locate(self, lead: Sighting) -> Located | Result:
        """Or else the result that says why the failure is not ours."""
        entry, log = lead.entry, lead.log[-_LOG_TAIL:]
        suites = suites_of(lead.build.name, self._suites) if lead.build else []
        blocked: tuple[Bench, str] | None = None
        unknown = None
        for bench, obstacle in map(self._bench, suites or self._suites):
            if not obstacle:
                try:
                    failure = replace(_failure(bench, lead), log=log)
                    return Located(bench, failure, _unlike_ci(bench, failure))
                except UsageError as error:
                    unknown = error
                    obstacle = f"This does not load: {bench.inventory.errors[0]}" if bench.inventory.errors else ""
            blocked = blocked or ((bench, obstacle) if obstacle else None)
        if not blocked and unknown and not lead.report.tests and entry.id != OUTSIDE and not self.elsewhere:
            raise unknown
        if not blocked and self.elsewhere:
            return Result("nothing-to-do", "The default branch has no such test, so it is its author's.", entry.id)
        if entry.id == OUTSIDE and not blocked:
            return Result("broken", f"The job failed outside any test, which is its author's: {entry.message}")
        bench, obstacle = blocked or (bench, "The test command does not collect this test. Set `command` to the job's.")
        file = source_file(entry, bench.suite, set(self._ci_job.repository.files(self.base)))
        return Located(bench, Failure(entry.id, entry.message, entry.details, file=file, log=log), obstacle)

    def _bench(self, suite: Suite) -> tuple[Bench, str]:
        """With the reason why it cannot run tests, if so."""
        if suite.name in self._benches:
            return self._benches[suite.name]
        settings = self._ci_job.settings
        self._log.section("Collect the tests" if suite.name == "default" else f"Collect the tests of {suite.name}")
        sandbox = self.enter_context(Sandbox(self._ci_job.repository, self.base, settings.keep_home))
        obstacle = ""
        try:
            bench = self.enter_context(open_bench(sandbox, suite, settings))
            if not bench.inventory.ids:
                obstacle = f"The test command collects no tests. {' '.join(bench.inventory.errors)[-2000:]}"
        except (InfrastructureError, UsageError) as error:
            obstacle = str(error)
        if obstacle:
            bench = self.enter_context(open_bench(sandbox, replace(suite, command=("false",), runner=""), settings))
            if process.runs_as_another_user():
                obstacle += _AS_ANOTHER_USER.format(settings.gitlab.user)
            self._log.say(f"The tests cannot run here. {obstacle}", whole=True)
        self._benches[suite.name] = bench, obstacle
        return bench, obstacle


def _failure(bench: Bench, lead: Sighting) -> Failure:
    entry = lead.entry
    if entry.id == OUTSIDE:
        if not bench.inventory.outside:
            raise UsageError("This test runner has no failures outside its tests.")
        return Failure(OUTSIDE, details=entry.details)
    if lead.report.tests and not bench.runner.identify(entry, bench.inventory):
        raise UsageError(f"The command does not collect {entry.id}.")
    (failure,) = failures(bench, entry.id, lead.report)
    return replace(failure, message=entry.message, details=entry.details)


def _unlike_ci(bench: Bench, failure: Failure) -> str:
    """An obstacle, if the test fails here in some other way both alone and in the suite, as without its database."""
    if not failure.message or failure.test == OUTSIDE:
        return ""

    def strange(trial: Trial) -> Execution | None:
        found = trial.of(failure.test)
        return found if found and found.status == "failed" and not resembles(found, failure, bench.read) else None

    execution = strange(bench.run(Condition(order=(failure.test,)), fresh=False)) and strange(bench.baseline)
    if not execution:
        return ""
    return f"The test fails in this job in another way than in CI, so a service may be missing: {execution.message}"


def source_file(entry: Entry, suite: Suite, files: set[str]) -> str:
    """From the repository's root. A report gives it from the suite's folder, or only as a dotted class name."""
    parts = entry.classname.split(".")
    guesses = [entry.file, entry.classname, *(f"{'/'.join(parts[:end])}.py" for end in range(len(parts), 0, -1))]
    return next((path for each in guesses for path in (f"{suite.folder}/{each}", each) if path in files), "")
