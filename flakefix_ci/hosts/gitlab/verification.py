"""Runs the project's pipelines on a pushed commit, until the test has been green often enough in a row."""

import contextlib
from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import cache
from typing import Literal

from flakefix_ci.domain.protocols import Recorder
from flakefix_ci.domain.reports import plain_name
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.hosts.gitlab.evidence import Evidence
from flakefix_ci.hosts.gitlab.history import troubles
from flakefix_ci.hosts.gitlab.ledger import Progress
from flakefix_ci.hosts.gitlab.rules import REQUEST, ROUTES
from flakefix_ci.hosts.gitlab.survey import Red, Survey
from flakefix_ci.hosts.gitlab.transport import ApiError
from flakefix_ci.hosts.gitlab.values import Build, Item, Pipeline, family

_LONGEST_POLL = 20.0
_CREATION = 5.0
"""Seconds that GitLab gets to show a pipeline that it is creating."""
_MOST_FRUITLESS = 2

_State = Literal["verified", "refuted", "verifying", "unverifiable", "abandoned"]


@dataclass(frozen=True)
class Verdict:
    state: _State
    """`verifying`: a later job can finish it. `abandoned`: a person has taken over, or said no."""
    reason: str = ""
    commit: str = ""
    needed: int = 0
    greens: tuple[Build, ...] = ()
    pipelines: tuple[Pipeline, ...] = ()
    cautions: tuple[str, ...] = ()
    red: Evidence | None = None


class _Ended(Exception):
    def __init__(self, state: _State, reason: str) -> None:
        self.state, self.reason = state, reason


class Verification:
    def __init__(
        self,
        ci_job: CiJob,
        branch: str,
        progress: Progress,
        recorder: Recorder,
        request: Item | None,
        open_draft: Callable[[Verdict], Item],
    ) -> None:
        """`open_draft` is called only if the project runs no pipeline without a merge request."""
        self._ci_job, self._client, self._branch, self._progress = ci_job, ci_job.client, branch, progress
        self._recorder, self._request, self._open_draft = recorder, request, open_draft
        self._origin = cache(
            lambda: ci_job.history.read(ci_job.client.builds(progress.origin)) if progress.origin else []
        )
        self._is_ours = cache(self._merges_our_commit)
        self._known = cache(self._known_troubles)
        self._pipelines: list[Pipeline] = []
        self._survey = self._new_survey()
        self._refusals: dict[str, str] = {} if ci_job.client.context.job_token else {"pipeline": "no job token"}
        self._forecast, self._caution = ci_job.forecast(branch, progress.commit), ""
        self._watched: set[int] = set()
        self._greens_at_retry = -1

    def run(self) -> Verdict:
        try:
            self._wait()
        except Red as red:
            for pipeline in self._pipelines:
                with contextlib.suppress(ApiError):
                    self._cancel(pipeline)
            return self.verdict("refuted", str(red), red.evidence)
        except _Ended as end:
            return self.verdict(end.state, end.reason)
        except ApiError as error:
            return self.verdict("verifying", str(error))
        return self.verdict("verified")

    def verdict(self, state: _State, reason: str = "", red: Evidence | None = None) -> Verdict:
        survey, needed = self._survey, self._ci_job.settings.greens
        remarks = (each for each in (self._caution, survey.denial, *survey.cautions) if each and each != reason)
        greens, cautions = tuple(each.build for each in survey.greens), tuple(dict.fromkeys(remarks))
        return Verdict(state, reason, self._progress.commit, needed, greens, tuple(self._pipelines), cautions, red)

    def _wait(self) -> None:
        clock, settings = self._client.clock, self._ci_job.settings
        served, reported, poll = clock.now(), -1, 1.0
        while True:
            survey = self._look()
            if len(survey.greens) != reported:
                reported = len(survey.greens)
                self._recorder.emit("pipeline-green", streak=reported, needed=settings.greens)
            if not survey.active and len(survey.greens) >= settings.greens:
                return
            if survey.running or not survey.active:
                served = clock.now()
            if self._ci_job.time_left < poll:
                self._leave("The job's time ended before the pipelines did.")
            if clock.now() - served > settings.gitlab.max_pending:
                self._leave(
                    "No runner was free for the pipelines. A runner with one slot is busy with flakefix itself."
                )
            if not survey.active:
                self._advance()
                poll = 1.0
            clock.sleep(poll)
            poll = min(poll * 1.5, _LONGEST_POLL)

    def _look(self) -> Survey:
        client, commit = self._client, self._progress.commit
        if (tip := client.tip(self._branch)) is None or tip.sha != commit:
            raise _Ended("abandoned", f"Somebody has pushed to {self._branch} or deleted it, so it is left alone.")
        found = list(client.pipelines(ref=self._branch, sha=commit))
        if self._request:
            request = client.item("merge_requests", self._request.iid)
            if request.state != "opened":
                raise _Ended("abandoned", f"Somebody has {request.state} {request.reference}.")
            found += [each for each in client.request_pipelines(request) if self._is_ours(each.sha, each.ref)]
        started = {each.id: each for each in found if each.status != "skipped"}
        self._pipelines = [started[id] for id in sorted(started)]
        survey = self._new_survey()
        for pipeline in self._pipelines:
            survey.add(pipeline, client.builds(pipeline.id))
        self._watched |= {each.id for each in survey.active}
        self._survey = survey
        return survey

    def _advance(self) -> None:
        survey = self._survey
        # The reports of pipelines that an earlier job started may only have expired.
        fruitless = [unreported for id, unreported in survey.fruitless.items() if id in self._watched]
        if any(fruitless):
            raise _Ended(
                "unverifiable",
                "The test job passed, but no report shows that the test ran. Give the job `artifacts:reports:junit`.",
            )
        if fruitless and survey.denial:
            raise _Ended("unverifiable", survey.denial)
        if len(fruitless) >= _MOST_FRUITLESS:
            raise _Ended("unverifiable", f"{len(fruitless)} pipelines ended without a result for the test.")
        self._check_allowance(survey.runs)
        if survey.repeatable and not survey.denial and len(survey.greens) > self._greens_at_retry:
            self._greens_at_retry = len(survey.greens)
            try:
                self._count("job", self._client.retry(survey.repeatable).url)
                return
            except ApiError as error:
                if error.uncertain:
                    self._count("job", "")
                    return  # The next look shows whether it took effect. If not, a pipeline follows.
        self._start()

    def _start(self) -> None:
        objections = []
        for route in ROUTES:
            if route in self._refusals or route in self._survey.barren:
                continue
            objection = self._forecast.objection(route, proposed=self._request is not None)
            self._caution = self._forecast.caution
            if objection:
                objections.append(objection)
                continue
            try:
                pipeline = self._create(route)
            except ApiError as error:
                if error.throttled or error.status == 405:
                    raise
                if not error.uncertain:
                    self._refusals[route] = error.reason
                    continue
                if not (adopted := self._unasked()):
                    raise
                pipeline = adopted
            self._watched.add(pipeline.id)
            self._pipelines = [*(each for each in self._pipelines if each.id != pipeline.id), pipeline]
            self._count("pipeline", pipeline.url)
            return
        if reason := next(iter(objections), self._caution):
            raise _Ended("unverifiable", reason)
        answers = " ".join(dict.fromkeys(f"{each.rstrip('.')}." for each in self._refusals.values()))
        raise _Ended(
            "unverifiable",
            f"No pipeline of this branch or its request runs the test. Check the job's `rules`. {answers}".strip(),
        )

    def _create(self, route: str) -> Pipeline:
        if route != REQUEST:
            return (self._client.trigger_pipeline if route == "pipeline" else self._client.create_pipeline)(
                self._branch
            )
        if self._request is None:
            self._request = self._open_draft(self.verdict("verifying", "Its pipelines are running."))
        # Opening the request, or pushing to it, starts a pipeline by itself.
        if not any(each.source == route for each in self._pipelines) and (adopted := self._unasked()):
            return adopted
        return self._client.create_request_pipeline(self._request)

    def _unasked(self) -> Pipeline | None:
        """A pipeline of our commit that has appeared since the last look."""
        before = {each.id for each in self._pipelines}
        self._client.clock.sleep(_CREATION)
        self._look()
        return next((each for each in self._pipelines if each.id not in before), None)

    def _leave(self, reason: str) -> None:
        """Queue the runs that are missing. They go ahead once we are gone, and a later job only has to read them."""
        survey = self._survey
        with contextlib.suppress(_Ended, ApiError):
            for queued in range(self._ci_job.settings.greens - len(survey.greens) - len(survey.active)):
                self._check_allowance(survey.runs + queued)
                self._start()
        raise _Ended("verifying", reason)

    def _check_allowance(self, runs: int) -> None:
        most = self._ci_job.settings.gitlab.max_pipelines
        if runs >= most:
            raise _Ended("unverifiable", f"This commit has had its {most} runs (`gitlab.max_pipelines`).")
        if self._ci_job.started >= most:
            raise _Ended("verifying", f"This job has started its {most} runs (`gitlab.max_pipelines`).")

    def _count(self, kind: str, url: str) -> None:
        self._ci_job.started += 1
        self._recorder.emit("pipeline-started", kind=kind, url=url)

    def _cancel(self, pipeline: Pipeline) -> None:
        if self._client.pipeline(pipeline.id).status not in ("success", "failed", "canceled"):
            self._client.cancel(pipeline)

    def _merges_our_commit(self, sha: str, ref: str) -> bool:
        """With merged results, a pipeline runs on a temporary merge of our commit."""
        merge = self._client.commit(sha) if sha != self._progress.commit and ref.endswith("/merge") else None
        return self._progress.commit in (merge.parents if merge else (sha,))

    def _new_survey(self) -> Survey:
        return Survey(self._progress, self._ci_job.reader, lambda trouble: trouble in self._known(), self._expected)

    def _known_troubles(self) -> Set[str]:
        ci_job = self._ci_job
        records = [
            record for kind in ("merge_requests", "issues") for record in ci_job.ledger.records(kind, state="opened")
        ]
        seen = (troubles(each) for each in (*self._origin(), *ci_job.history.failures) if not each.outage)
        names = (name for each in records for name in (*each.progress.tests, each.progress.entry))
        return set(map(plain_name, names)).union(*seen)

    def _expected(self) -> Set[str]:
        progress = self._progress
        return {
            plain_name(entry.id)
            for each in self._origin()
            if family(each.build.name) == progress.job_name and each.build.pipeline.sha == progress.base
            for entry in each.report.having("passed", "flaky")
        }
