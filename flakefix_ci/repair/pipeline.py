"""One CI job's work: finish waiting drafts, then take the pipeline's flakes through the loop, one a cause."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from flakefix_ci import process
from flakefix_ci.config import Suite
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.domain.findings import Failure, Result
from flakefix_ci.domain.reports import Entry, Report, plain_name
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.domain.text import slug
from flakefix_ci.domain.trials import Condition, Execution, Trial
from flakefix_ci.hosts.gitlab import resume
from flakefix_ci.hosts.gitlab.host import GitLabHost
from flakefix_ci.hosts.gitlab.ledger import Progress, Record
from flakefix_ci.hosts.gitlab.manners import Manners
from flakefix_ci.hosts.gitlab.shift import Shift
from flakefix_ci.hosts.gitlab.values import family
from flakefix_ci.journal import Journal
from flakefix_ci.lab.bench import DEFAULT_BUDGET, Bench
from flakefix_ci.lab.signatures import resembles
from flakefix_ci.repair import loop, papers
from flakefix_ci.repair.grouping import group
from flakefix_ci.repair.job import Job
from flakefix_ci.repair.recon import recon, suites_of
from flakefix_ci.repair.records import found_before, keeping, recorded, reraise
from flakefix_ci.repair.targets import failures
from flakefix_ci.repair.triage import Sighting
from flakefix_ci.report.document import Document
from flakefix_ci.report.joblog import JobLog
from flakefix_ci.workspace import BRANCH_PREFIX, Sandbox

_LOG_TAIL = 200_000
_MOST_RESULTS = 30
_LEAST_SECONDS = 30.0


class _Cancelled(Exception):
    """The cancellation is on record already."""


@dataclass(frozen=True)
class Assignment:
    """Work that was chosen elsewhere, in place of this pipeline's failures."""

    drafts: Sequence[Record] = ()
    sightings: Sequence[Sighting] = ()
    """Of one cause."""
    known: Mapping[str, Any] = field(default_factory=dict)
    """Fields of its Failure that no report gives."""
    may_file: bool = True


class PipelineRun:
    def __init__(self, shift: Shift, suites: Sequence[Suite], log: JobLog, given: Assignment | None = None) -> None:
        self._shift, self._suites, self._log, self._given = shift, suites, log, given
        self._settings, self._context = shift.settings, shift.context
        self._named = shift.settings.gitlab.test
        self._asked = bool(self._named or shift.settings.gitlab.job or shift.context.manual)
        self._base = shift.repository.head()
        self._elsewhere = False
        """The failures were seen on another branch than the one to be fixed."""
        self._benches: dict[str, tuple[Bench, str]] = {}
        self._stack = contextlib.ExitStack()
        self._investigations = 0
        self._results: list[Document] = []

    def run(self) -> list[Document]:
        """At least one result."""
        with self._stack, contextlib.suppress(_Cancelled):
            try:
                self._run()
            except InfrastructureError as error:
                self._state(Result("infrastructure", str(error)))
            except KeyboardInterrupt:
                self._state(self._stopped(None))
            except (UsageError, _Cancelled):
                raise
            except Exception as error:
                self._record(None, partial(reraise, error))
        return self._results

    def _run(self) -> None:
        shift, context = self._shift, self._context
        if context.ref.startswith(BRANCH_PREFIX) or context.from_fork:
            whose = "a fork" if context.from_fork else "one of flakefix's own branches"
            return self._state(Result("nothing-to-do", f"This is a pipeline of {whose}."))
        for record in self._given.drafts if self._given else resume.waiting(shift) if shift.may_write else ():
            self._record(record.progress.tests[0], partial(resume.resume, shift, record, papers.status))
        if self._given:
            self._work_through([list(self._given.sightings)] if self._given.sightings else [])
            return None if self._results else self._state(Result("nothing-to-do", "It has been settled meanwhile."))

        self._log.section("Recon")
        found = recon(shift, context.pipeline, self._suites)
        for note in found.notes:
            self._log.say(note)
        self._log.section("Triage")
        sightings = self._choose(found.sightings, blind=found.blind)
        for each in sightings[:_MOST_RESULTS]:
            self._log.say(f"{each.verdict}: {each.entry.id}. {each.why}")
        if context.token and context.ref != context.default_branch and sightings:
            self._base, self._elsewhere = shift.remote.fetch(context.default_branch), True
        self._work_through(group([each for each in sightings if each.verdict != "broken"]))
        broken = [each for each in sightings if each.verdict == "broken"]
        for lead, *rest in group(broken)[:_MOST_RESULTS]:
            more = f" So did {len(rest)} more." * bool(rest)
            advice = "It is left to its author. If it is flaky after all, run `fix flaky` with its name."
            self._state(Result("broken", f"{lead.why}{more} {advice}", lead.entry.id))
        for result in found.dismissed[: 0 if self._named else _MOST_RESULTS]:
            self._state(result)
        if not self._results:
            unseen = "No test failed in one run of the suite here. Name the flaky one in FLAKEFIX_TEST."
            summary = unseen if found.blind else "No test failed or flaked."
            self._state(Result("nothing-to-do", summary, notes=found.notes))

    def _choose(self, sightings: list[Sighting], *, blind: bool) -> list[Sighting]:
        if not self._named:
            return [each for suite in self._suites for each in self._run_suite(suite)] if blind else sightings
        name = plain_name(self._named.removeprefix("./"))
        fitting = [each for each in sightings if plain_name(each.entry.id) == name] or [
            each for each in sightings if name in plain_name(each.entry.id)
        ]
        if len({each.entry.id for each in fitting}) != 1:
            return [Sighting(Entry(self._named), "suspect", "It was asked for by name.", Report())]
        return [replace(each, verdict="suspect") if each.verdict == "broken" else each for each in fitting]

    def _run_suite(self, suite: Suite) -> Iterator[Sighting]:
        bench, obstacle = self._bench(suite)
        if obstacle:
            raise InfrastructureError(f"There is no report to read, and the tests cannot run here. {obstacle}")
        for each in bench.baseline.executions:
            if each.status == "failed":
                entry = Entry(each.test, outcome="failed", message=each.message, details=each.details)
                yield Sighting(entry, "suspect", "It failed in one run of the suite.", Report())

    def _work_through(self, queue: list[list[Sighting]]) -> None:
        while queue and len(self._results) < _MOST_RESULTS:
            members = queue.pop(0)
            lead = members[0]
            # Asked before the tests are even collected, since most red pipelines show a flake that is known.
            if standing := self._standing(lead):
                self._state(standing)
                continue
            most = self._settings.gitlab.max_flakes
            if self._investigations >= most or self._shift.time_left < _LEAST_SECONDS:
                limit = f"{most} investigations (`gitlab.max_flakes`)" if self._investigations >= most else "time"
                summary = f"This job has had its {limit}. It leaves this failure and {len(queue)} more to a later one."
                return self._state(Result("nothing-to-do", summary, lead.entry.id))
            cured = self._investigate(members, [each for rest in queue for each in rest])
            uncured = [each for each in members[1:] if cured.get(each.entry.id) is False]
            queue = [
                left for rest in (*queue, uncured) if (left := [each for each in rest if not cured.get(each.entry.id)])
            ]

    def _standing(self, lead: Sighting) -> Result | None:
        if not self._context.token or not lead.report.tests:
            return None
        test = lead.entry.id
        return Manners(self._shift, self._progress(test, lead), asked=self._asked).standing()

    def _progress(self, test: str, lead: Sighting) -> Progress:
        given_origin = lead.build.pipeline.id if lead.build else 0
        return Progress(
            (test,),
            entry=lead.entry.id if lead.report.tests else "",
            job_name=family(lead.build.name) if lead.build else "",
            origin=given_origin if self._given else self._context.pipeline,
            base=self._base,
        )

    def _investigate(self, members: list[Sighting], others: list[Sighting]) -> dict[str, bool]:
        """Returns which other failures the fix cures, and which it does not."""
        shift, lead = self._shift, members[0]
        located = self._locate(lead)
        if isinstance(located, Result):
            self._state(located)
            return {}
        bench, failure, obstacle = located
        given = self._given or Assignment()
        failure = replace(failure, **given.known)
        self._investigations += 1
        known_here = not self._elsewhere or plain_name(lead.entry.id) in shift.history.flaky
        cured: dict[str, bool] = {}

        def work(journal: Journal, obstacle: str = obstacle) -> Result:
            unsure = not known_here or (bool(obstacle) and lead.verdict == "suspect" and not self._asked)
            job = Job(failure, shift.repository, self._base, bench, journal, obstacle, must_reproduce=unsure)
            words = papers.Papers(job, members, others, self._context.job_url)
            host = GitLabHost(shift, self._progress(failure.test, lead), words, journal, asked=self._asked)
            self._ration(bench)
            try:
                result = loop.fix(job, host, agents=given.may_file and self._may_spend())
            except KeyboardInterrupt as interrupt:
                so_far = found_before(interrupt, failure.test)
                stopped = replace(so_far, outcome="cancelled", summary=self._stopped(failure.test).summary)
                with keeping(stopped):
                    return host.conclude(stopped, escalate=False)
            if result.outcome == "broken" and lead.verdict == "flaky" and known_here and not obstacle:
                return work(journal, f"The test passes in CI at times, and never in this job. {result.summary}")
            if result.outcome == "verified" or result.url:
                cured.update(words.cured)
            if unsure and result.outcome == "not-reproduced":
                return replace(result, notes=(*result.notes, _UNSURE if known_here else _NOT_HERE))
            # With no lab and no model, an issue would say nothing that the red job does not.
            informative = not obstacle or bool(result.attempts or result.cost_usd)
            failed = result.outcome in ("escalated", "not-reproduced") and not (
                result.attempts and result.attempts[-1].proof
            )
            with keeping(result):
                return host.conclude(result, escalate=failed and informative and given.may_file)

        self._record(failure.test, work, tuple(bench.sandbox.notes))
        return cured

    def _locate(self, lead: Sighting) -> tuple[Bench, Failure, str] | Result:
        """The bench of the suite that has the test, the failure in its terms, and any obstacle to running it."""
        entry, log = lead.entry, lead.log[-_LOG_TAIL:]
        suites = suites_of(lead.build.name, self._suites) if lead.build else []
        blocked: tuple[Bench, str] | None = None
        unknown = None
        for suite in suites or self._suites:
            bench, obstacle = self._bench(suite)
            if not obstacle:
                try:
                    failure = replace(self._failure(bench, lead), log=log)
                    return bench, failure, _unlike_ci(bench, failure)
                except UsageError as error:
                    unknown = error
                    obstacle = f"This does not load: {bench.inventory.errors[0]}" if bench.inventory.errors else ""
            blocked = blocked or ((bench, obstacle) if obstacle else None)
        if not blocked and unknown and not lead.report.tests and entry.id != OUTSIDE and not self._elsewhere:
            raise unknown
        if not blocked and self._elsewhere:
            return Result("nothing-to-do", "The default branch has no such test, so it is its author's.", entry.id)
        if entry.id == OUTSIDE and not blocked:
            return Result("broken", f"The job failed outside any test, which is its author's: {entry.message}")
        bench, obstacle = blocked or (bench, "The test command does not collect this test. Set `command` to the job's.")
        file = source_file(entry, bench.suite, set(self._shift.repository.files(self._base)))
        return bench, Failure(entry.id, entry.message, entry.details, file=file, log=log), obstacle

    def _failure(self, bench: Bench, lead: Sighting) -> Failure:
        entry = lead.entry
        if entry.id == OUTSIDE:
            if not bench.inventory.outside:
                raise UsageError("This test runner has no failures outside its tests.")
            return Failure(OUTSIDE, details=entry.details)
        if lead.report.tests and not bench.runner.identify(entry, bench.inventory):
            raise UsageError(f"The command does not collect {entry.id}.")
        (failure,) = failures(bench, entry.id, lead.report)
        return replace(failure, message=entry.message, details=entry.details)

    def _bench(self, suite: Suite) -> tuple[Bench, str]:
        """With the reason why it cannot run tests, if so."""
        if suite.name in self._benches:
            return self._benches[suite.name]
        self._log.section("Collect the tests" + f" of {suite.name}" * (suite.name != "default"))
        sandbox = self._stack.enter_context(Sandbox(self._shift.repository, self._base, self._settings.keep_home))
        obstacle = ""
        try:
            bench = self._stack.enter_context(Bench(sandbox, suite, self._settings))
            if not bench.inventory.ids:
                obstacle = f"The test command collects no tests. {' '.join(bench.inventory.errors)[-2000:]}"
        except (InfrastructureError, UsageError) as error:
            obstacle = str(error)
        if obstacle:
            bench = self._stack.enter_context(
                Bench(sandbox, replace(suite, command=("false",), runner=""), self._settings)
            )
            obstacle += _AS_ANOTHER_USER.format(self._settings.gitlab.user) * process.runs_as_another_user()
            self._log.say(f"The tests cannot run here. {obstacle}", whole=True)
        self._benches[suite.name] = bench, obstacle
        return bench, obstacle

    def _may_spend(self) -> bool:
        """An escalation that cannot be filed leaves no trace, and each red pipeline would pay for it anew."""
        if self._asked or not self._context.token:
            return True
        count = len(self._shift.ledger.records("issues", state="opened"))
        if full := count >= self._settings.gitlab.max_open:
            self._log.say(f"No agent will run, since {count} issues of flakefix's are open (`gitlab.max_open`).")
        return not full

    def _ration(self, bench: Bench) -> None:
        """The caps are the job's, not each flake's; and the search must leave time for the proof and the pipelines."""
        settings, left = self._settings, self._shift.time_left
        dollars = max(0.0, settings.agents.dollars - sum(each["cost_usd"] for each in self._results))
        agents = replace(settings.agents, dollars=dollars, time=min(settings.agents.time, left))
        budget = left / 3 if left / 3 < (settings.budget or DEFAULT_BUDGET) else settings.budget
        bench.settings = replace(settings, agents=agents, budget=budget)

    def _stopped(self, test: str | None) -> Result:
        late = self._shift.time_left <= 0
        return Result(
            "cancelled", "The job's time ended. Raise its `timeout`." if late else "The job was cancelled.", test
        )

    def _state(self, result: Result) -> None:
        self._record(result.test, lambda _: result)

    def _record(self, test: str | None, work: Callable[[Journal], Result], notes: tuple[str, ...] = ()) -> None:
        repository = self._shift.repository
        journal = Journal.create(self._settings.runs_dir or repository.root / "flakefix-runs", slug(test or "pipeline"))
        journal.subscribe(self._log)
        self._results.append(recorded(lambda: work(journal), journal, repository, self._base, test, notes))
        if self._results[-1]["outcome"] == "cancelled":
            raise _Cancelled


_UNSURE = (
    "It failed once and was not run again, so it may be really broken, and no money was spent on it. "
    "If it is flaky, run `fix flaky`."
)
_NOT_HERE = "It was seen on another branch and nothing shows it on the default one, so it is left to its author."
_AS_ANOTHER_USER = (
    "\nThe tests run as the user {}, who must be able to read the toolchain: if that is under /root, run "
    "`chmod o+x /root` in the job's set-up. `gitlab.user` names another user."
)


def _unlike_ci(bench: Bench, failure: Failure) -> str:
    """An obstacle, if the test fails here in some other way both alone and in the suite, as without its database."""
    if not failure.message or failure.test == OUTSIDE:
        return ""

    def strange(trial: Trial) -> Execution | None:
        found = trial.of(failure.test)
        return found if found and found.status == "failed" and not resembles(found, failure) else None

    execution = strange(bench.run(Condition(order=(failure.test,)), fresh=False)) and strange(bench.baseline)
    if not execution:
        return ""
    return f"The test fails in this job in another way than in CI, so a service may be missing: {execution.message}"


def source_file(entry: Entry, suite: Suite, files: set[str]) -> str:
    """From the repository's root. A report gives it from the suite's folder, or only as a dotted class name."""
    parts = entry.classname.split(".")
    guesses = [entry.file, entry.classname, *(f"{'/'.join(parts[:end])}.py" for end in range(len(parts), 0, -1))]
    return next((path for each in guesses for path in (f"{suite.folder}/{each}", each) if path in files), "")
