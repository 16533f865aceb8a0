"""What the stand-in remembers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

REPORTER, DEVELOPER, MAINTAINER = 20, 30, 40
ACTIVE = ("created", "pending", "running")


def now():
    return datetime.now(UTC)


class Refusal(Exception):
    """An error that GitLab itself would answer with."""

    def __init__(self, status, message, key="message"):
        self.status, self.body = status, {key: message}


@dataclass
class Result:
    """How one job ended."""

    status: str = "success"
    reports: dict[str, bytes | str] = field(default_factory=dict)
    """`artifacts:reports:junit`, by path."""
    log: bytes | str = b""
    archive: dict[str, bytes | str] = field(default_factory=dict)
    """`artifacts:paths`, by path. Empty means that the job has no zip."""
    failure_reason: str = "script_failure"


@dataclass
class JobSpec:
    """A job of the project's CI configuration."""

    name: str = "test"
    script: str | Callable[["Job"], Result] = "python -m pytest --junitxml=junit.xml"
    """A shell script for a fresh clone, with this interpreter first on the path; or a function in its place."""
    stage: str = "test"
    junit: str = "junit.xml"
    """The glob of `artifacts:reports:junit`."""
    paths: Sequence[str] = ()
    """The globs of `artifacts:paths`."""
    parallel: int = 1
    retry: int = 0
    allow_failure: bool = False
    changes: Sequence[str] = ()
    """`rules:changes`. As in GitLab, it is true for a new branch and for a pipeline that no push started."""
    sources: Sequence[str] = ()
    """The only pipeline sources that have this job. Empty means all."""
    variables: dict[str, str] = field(default_factory=dict)
    config: dict = field(default_factory=dict)
    """Further keywords of the job. CI Lint shows them all, and pipelines obey `rules` and `when: manual`."""
    child: Sequence["JobSpec"] = ()
    """Makes this a trigger job, whose child pipeline has these jobs and decides its status."""


@dataclass(eq=False)
class Job:
    id: int
    name: str
    pipeline: "Pipeline" = field(repr=False)
    spec: JobSpec = field(repr=False)
    status: str = "pending"
    result: Result = field(default_factory=Result, repr=False)
    node: int = 1
    retried: bool = False
    expired: bool = False
    created_at: datetime = field(default_factory=now)
    finished_at: datetime | None = None
    env: dict[str, str] = field(default_factory=dict, repr=False)
    checkout: Path | None = None
    user: dict | None = field(default=None, repr=False)
    """Who retried it. Otherwise it runs as the pipeline's user."""

    @property
    def token(self):
        return f"job-token-{self.id:08}"


@dataclass(eq=False)
class Pipeline:
    id: int
    iid: int
    ref: str
    sha: str
    source: str
    user: dict
    jobs: list[Job] = field(default_factory=list)
    bridges: list[tuple[int, JobSpec, "Pipeline"]] = field(default_factory=list, repr=False)
    merge_request: "MergeRequest | None" = field(default=None, repr=False)
    source_sha: str = ""
    """With merged results, the head of the source branch."""
    upstream: Job | None = field(default=None, repr=False)
    """The job whose token triggered it."""
    created_at: datetime = field(default_factory=now)

    @property
    def latest(self):
        return [job for job in self.jobs if not job.retried]

    @property
    def status(self):
        statuses = {
            "success" if job.spec.allow_failure and job.status == "failed" else job.status for job in self.latest
        }
        statuses |= {child.status for _, _, child in self.bridges}
        if statuses.intersection(ACTIVE):
            return "pending" if statuses <= {"pending", "created"} else "running"
        return next((each for each in ("failed", "canceled", "success") if each in statuses), "skipped")

    @property
    def updated_at(self):
        return max([self.created_at, *(job.finished_at for job in self.jobs if job.finished_at)])

    def job(self, name):
        """The latest attempt of the job so named."""
        return next(job for job in self.latest if job.name == name)


@dataclass(eq=False, kw_only=True)
class Issue:
    id: int
    iid: int
    title: str
    author: dict
    description: str = ""
    labels: list[str] = field(default_factory=list)
    state: str = "opened"
    confidential: bool = False
    assignee_ids: list[int] = field(default_factory=list)
    notes: list[dict] = field(default_factory=list)
    created_at: datetime = field(default_factory=now)
    updated_at: datetime = field(default_factory=now)


@dataclass(eq=False, kw_only=True)
class MergeRequest(Issue):
    source_branch: str
    target_branch: str
    sha: str
    reviewer_ids: list[int] = field(default_factory=list)
    remove_source_branch: bool = False
    merge_commit_sha: str | None = None
    merged_at: datetime | None = None
    base_sha: str = ""
    unprepared: int = 0
    """How many more requests about it arrive before GitLab has prepared it."""

    @property
    def draft(self):
        return self.title.lower().startswith(("draft:", "[draft]", "(draft)"))


@dataclass
class Token:
    value: str
    user: dict
    scopes: Sequence[str] = ("api", "write_repository")
    role: int = DEVELOPER
    """0 for somebody who is not a member."""
    expires_at: str | None = None
    revoked: bool = False


@dataclass
class Request:
    method: str
    path: str
    """As sent, without the query."""
    params: dict
    """The query and the JSON or form body. `scope[]` is the list `scope`."""
    headers: dict[str, str]
    """With names in lower case."""
    body: bytes = field(default=b"", repr=False)
    query: str = field(default="", repr=False)
    status: int = 0
    token: Token | None = field(default=None, repr=False)
    job: Job | None = field(default=None, repr=False)
    """The job whose token it carried."""


@dataclass
class Response:
    status: int = 200
    body: object = None
    """Bytes are sent as they are, and anything else as JSON."""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Fault:
    method: str
    pattern: str
    """A regex, searched for in the path."""
    status: int
    """0 drops the connection without an answer."""
    times: float = 1
    after: bool = False
    """Let the request take effect first."""
    retry_after: int | None = 0
    """For 429. None leaves the header out."""


@dataclass
class Push:
    branch: str
    before: str
    after: str
    options: list[str]
    user: dict
