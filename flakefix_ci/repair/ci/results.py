"""A CI job's results, each with a run folder of its own."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial

from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.domain.findings import Result
from flakefix_ci.domain.text import slug
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.journal import Journal
from flakefix_ci.repair.records import recorded, reraise
from flakefix_ci.report.document import Document
from flakefix_ci.report.joblog import JobLog

MOST_RESULTS = 30


class _Cancelled(Exception):
    """The cancellation is on record already."""


class Results(AbstractContextManager["Results"]):
    """Whatever ends the block, bad usage apart, becomes its last result."""

    def __init__(self, ci_job: CiJob, log: JobLog) -> None:
        self._ci_job, self.log = ci_job, log
        self.documents: list[Document] = []

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, UsageError) or not isinstance(error, Exception | KeyboardInterrupt):
            return False
        with suppress(_Cancelled):
            if isinstance(error, InfrastructureError):
                self.state(Result("infrastructure", str(error)))
            elif isinstance(error, KeyboardInterrupt):
                self.state(Result("cancelled", why_stopped(self._ci_job)))
            elif not isinstance(error, _Cancelled):
                self.record(None, partial(reraise, error))
        return True

    @property
    def cost_usd(self) -> float:
        return float(sum(each["cost_usd"] for each in self.documents))

    def state(self, result: Result, base: str = "") -> None:
        """Record a result that took no work."""
        self.record(result.test, lambda _: result, base)

    def record(
        self, test: str | None, work: Callable[[Journal], Result], base: str = "", notes: tuple[str, ...] = ()
    ) -> None:
        """`base` is the commit that patches go on, if it is not the job's own."""
        repository = self._ci_job.repository
        journal = Journal.create(self._ci_job.runs_dir, slug(test or "pipeline"))
        journal.subscribe(self.log)
        document = recorded(lambda: work(journal), journal, repository, base or repository.head(), test, notes)
        self.documents.append(document)
        if document["outcome"] == "cancelled":
            raise _Cancelled


def why_stopped(ci_job: CiJob) -> str:
    return "The job's time ended. Raise its `timeout`." if ci_job.time_left <= 0 else "The job was cancelled."
