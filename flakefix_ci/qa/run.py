"""A QA run, phase by phase: plan, start the app, attempt each flow, replay, score, save, file, report."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from playwright.sync_api import Error

from flakefix_ci.domain.errors import FlakefixError, InfrastructureError, OutOfTime, UsageError
from flakefix_ci.domain.text import one_line
from flakefix_ci.hosts.gitlab import Client
from flakefix_ci.qa import reporting, rotation
from flakefix_ci.qa.app import App
from flakefix_ci.qa.filing import file_issues
from flakefix_ci.qa.findings import Attempt, Finding, FlowResult
from flakefix_ci.qa.keeping import keep
from flakefix_ci.qa.kit import Chromium, Driver, Site, StepError, launch
from flakefix_ci.qa.plans import Flow, Plan
from flakefix_ci.qa.project import Project
from flakefix_ci.qa.replay import replay
from flakefix_ci.qa.reporting import Document, Results
from flakefix_ci.qa.routes import Routes
from flakefix_ci.qa.screens import Album
from flakefix_ci.qa.tester import Tester
from flakefix_ci.secrets import redact_fields

_DIGEST_LIMIT = 12_000


class Run:
    def __init__(self, project: Project, site: Site) -> None:
        self._project, self._site, self._qa, self._journal = project, site, project.settings.qa, project.journal
        self._results = Results(site.url, project.commit)
        self._album = Album(self._journal.run_dir, self._qa.screens)
        self.failure: BaseException | None = None
        """What cut the run short, if anything did."""

    def run(self, plan: Callable[[], Plan], only: Collection[str] = (), client: Client | None = None) -> Document:
        """Test the flows that are due, or `only` those. A report is written however the run ends."""
        results, project = self._results, self._project
        with self._interruptible():
            if flows := self._choose(plan(), only):
                self._test(flows)
        if client and not isinstance(self.failure, KeyboardInterrupt):
            with self._interruptible():
                self._file(client)
        results.screens, results.cost_usd = self._album.screens, project.pool.cost_usd
        result = reporting.document(results, self._project)
        reporting.write(result, self._journal)
        self._journal.emit("qa-result", verdict=result["verdict"])
        return result

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except (Exception, KeyboardInterrupt) as error:
            self.failure, ci_job = error, self._project.ci_job
            if isinstance(error, KeyboardInterrupt) and ci_job and ci_job.time_left <= 0:
                self.failure = OutOfTime("The job's time ended before the run did. Raise its `timeout`.")
                ci_job.client.api.hurry()
            self._results.gaps.append(_gap(self.failure))

    def _choose(self, plan: Plan, only: Collection[str]) -> list[Flow]:
        project = self._project
        if not plan.flows:
            self._results.gaps.append(plan.problem or "The plan has no flows. Add one.")
            return []
        flows = rotation.named(plan.flows, only) or rotation.due(
            plan.flows, self._qa.flows, project.memory.turns(), project.digest, cache(project.changed_since)
        )
        self._results.waiting = [each.id for each in plan.flows if each not in flows]
        unrun = (Attempt("The run stopped before this attempt ended."),) * self._qa.attempts
        self._results.flows = [FlowResult(flow, unrun) for flow in flows]
        return flows

    def _test(self, flows: Sequence[Flow]) -> None:
        project, results, qa = self._project, self._results, self._qa
        self._need_access()
        if not self._site.writes:
            results.notes.append("The run was read-only. Set `qa.writes = true` if the app's data may be changed.")
        self._journal.emit("phase", name="start the app")
        with _app(project, self._site) as app:
            with _browser(self._site, qa.browser) as chromium:
                # Every flow gets a first attempt before any gets a second, in case the money runs out.
                for number in range(qa.attempts):
                    for index, flow in enumerate(flows):
                        self._attempt(app, chromium, flow, index, number)
            project.memory.ran((each.flow.id for each in results.flows if each.attempts[0].calls), project.commit)
            if self._album.screens:
                self._journal.emit("phase", name="score the screens")
                results.gaps += filter(None, [self._album.score(project.pool, qa.critic)])
            for each in results.flows if qa.save_tests else ():
                if each.verdict == "passed":
                    self._journal.emit("phase", name=f"try {each.flow.id} as a test")
                    results.kept[each.flow.id] = keep(each, app, project.repository, project.settings, self._journal)

    def _attempt(self, app: App, chromium: Chromium, flow: Flow, index: int, number: int) -> None:
        project = self._project

        def record(attempt: Attempt) -> None:
            attempts = list(self._results.flows[index].attempts)
            attempts[number] = attempt
            self._results.flows[index] = FlowResult(flow, tuple(attempts))

        if halt := project.pool.halt:
            return record(Attempt(halt.detail))
        self._journal.emit("phase", name=f"flow {flow.id}, attempt {number + 1} of {self._qa.attempts}")
        with _session(app, chromium, flow.signed_in) as driver:
            tester = Tester(flow, driver, self._qa, Routes(project.digest), self._album)
            attempt = tester.run(project.pool, f"{flow.id}-{number + 1}", project.digest.as_text(_DIGEST_LIMIT))
        record(attempt)
        if attempt.findings:
            with _session(app, chromium, flow.signed_in) as driver:
                record(attempt := replace(attempt, findings=replay(driver, attempt.findings)))
        for each in attempt.findings:
            self._journal.emit(
                "check", name=each.claim, status="failed" if each.confirmed else "not-run", detail=each.replay
            )
        self._need_access()

    def _need_access(self) -> None:
        if (halt := self._project.pool.halt) and halt.status == "no-access":
            halt.require()

    def _file(self, client: Client) -> None:
        results, most = self._results, self._qa.max_issues
        findings = reporting.document(results, self._project)["findings"]
        results.issues.update(file_issues(client, findings, results.commit, most))
        if left := sum(each["confirmed"] for each in findings) - len(results.issues):
            results.notes.append(f"One run files {most} issues at most (`qa.max_issues`). Not filed: {left}.")


def replay_report(project: Project, site: Site, path: Path, keys: Collection[str]) -> list[Finding]:
    """Replay a report's findings, or those with these keys, against the app as it is now."""
    stored = reporting.read_findings(path)
    if unknown := sorted(set(keys) - {finding.key for finding, _ in stored}):
        raise UsageError(f"{path} has no finding {unknown[0]}. Give a key from that report, or none for all.")
    replayed: list[Finding] = []
    with _app(project, site) as app, _browser(site, project.settings.qa.browser) as chromium:
        for finding, signed_in in stored:
            if finding.key in keys or not keys:
                with _session(app, chromium, signed_in) as driver:
                    replayed += replay(driver, [finding])
    return replayed


def _app(project: Project, site: Site) -> App:
    return App(project.settings.qa, site, project.repository.root, project.settings.pass_env, project.journal)


@contextmanager
def _browser(site: Site, program: Path | None) -> Iterator[Chromium]:
    try:
        with launch(site, str(program) if program else None) as chromium:
            yield chromium
    except Error as error:
        raise InfrastructureError(
            f"Chromium failed: {one_line(error.message)} Install it (`apt-get install chromium`, or "
            "`playwright install chromium`), or name it in `qa.browser`."
        ) from None


def _gap(failure: BaseException) -> str:
    if isinstance(failure, KeyboardInterrupt):
        return "The run was cancelled."
    return str(failure) if isinstance(failure, FlakefixError) else f"flakefix crashed: {failure!r}"


@contextmanager
def _session(app: App, chromium: Chromium, signed_in: bool) -> Iterator[Driver]:
    app.reset()
    with ExitStack() as stack:
        try:
            driver = stack.enter_context(chromium.session(signed_in=signed_in))
        except StepError as error:
            raise InfrastructureError(
                f"Cannot open the app and sign in: {one_line(str(error), 300)} "
                "Check `qa.url`, `qa.origins`, [qa.login] and QA_PASSWORD."
            ) from None
        driver.redact = redact_fields
        yield driver
