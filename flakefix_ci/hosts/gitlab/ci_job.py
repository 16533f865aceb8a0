"""What all the work of one CI job shares: its connections, its caps and its deadline."""

from functools import cache, partial
from pathlib import Path

from flakefix_ci.config import Settings
from flakefix_ci.hosts.gitlab.client import Client
from flakefix_ci.hosts.gitlab.evidence import Reader
from flakefix_ci.hosts.gitlab.forecast import Forecast
from flakefix_ci.hosts.gitlab.history import History
from flakefix_ci.hosts.gitlab.ledger import Ledger
from flakefix_ci.hosts.gitlab.values import ACTIVE
from flakefix_ci.workspace import Remote, Repository

_RESERVE = 120.0


class CiJob:
    def __init__(self, client: Client, repository: Repository, settings: Settings) -> None:
        self.client, self.repository, self.settings = client, repository, settings
        self.context = context = client.context
        self.reader, self.ledger = Reader(client), Ledger(client)
        self.history = History(client, self.reader)
        login = ("flakefix", context.token) if context.token else ("gitlab-ci-token", context.job_token)
        self.remote = Remote(repository, context.git_url, *login, ca_file=context.ca_file)
        self.forecast = cache(partial(Forecast, client, repository.root, settings.gitlab.may_run))
        """Of a branch and its commit."""
        self.started = 0
        """Pipelines and job retries."""
        self.reserve = min(_RESERVE, max(0, context.ends - client.clock.now()) / 5)
        """The job's last seconds, which are for saving a draft and uploading the artifacts."""

    @property
    def time_left(self) -> float:
        return self.context.ends - self.reserve - self.client.clock.now()

    @property
    def runs_dir(self) -> Path:
        return self.settings.runs_dir or self.repository.root / "flakefix-runs"

    @property
    def asked(self) -> bool:
        """Whether a person started it for a test or a job of their choice."""
        return bool(self.settings.gitlab.test or self.settings.gitlab.job or self.context.manual)

    @property
    def may_write(self) -> bool:
        return bool(self.context.token) and not self.client.read_only

    def is_busy(self, job: int) -> bool:
        """Whether that is another job, which still runs."""
        build = self.client.build(job) if job and job != self.context.job else None
        return build is not None and build.status in ACTIVE
