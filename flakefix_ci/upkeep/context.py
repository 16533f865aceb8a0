"""What one run of any of the three agents has to hand, and how it ends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from pathspec import GitIgnoreSpec

from flakefix_ci.agents import AgentPool, Answer
from flakefix_ci.config import Settings
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.journal import Journal
from flakefix_ci.report.terminal import Progress
from flakefix_ci.upkeep.memory import Folder, Memory, Registry
from flakefix_ci.workspace import Repository
from flakefix_ci.workspace.history import History

Ending = Literal["reviewed", "proposed", "nothing-to-do", "incomplete", "refused", "infrastructure"]


@dataclass(frozen=True)
class Finding:
    path: str
    line: int
    removed: bool
    """Whether the line is one that the diff removes, and so is numbered as in the old file."""
    source: str
    severity: str
    problem: str
    remedy: str


@dataclass(frozen=True)
class Outcome:
    outcome: Ending
    summary: str
    subject: str = ""
    base: str = ""
    head: str = ""
    branch: str | None = None
    url: str | None = None
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()


def failed(answer: Answer) -> Ending:
    return "infrastructure" if answer.status in ("no-access", "unavailable") else "incomplete"


def matcher(patterns: Sequence[str], setting: str) -> Callable[[str], bool]:
    try:
        return GitIgnoreSpec.from_lines(patterns).match_file
    except ValueError as error:
        raise UsageError(f"Bad pattern in `{setting}` ({error}). Write it as in a .gitignore file.") from error


class RunContext:
    def __init__(
        self,
        agent: str,
        repository: Repository,
        settings: Settings,
        ci_job: CiJob | None = None,
        *,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> None:
        """With a `ci_job`, the work is for GitLab."""
        self.agent, self.repository, self.settings, self.ci_job = agent, repository, settings, ci_job
        self.dry_run, self._progress = dry_run, progress
        self.history, self.head = History(repository), repository.head()
        self.ignored = matcher(settings.upkeep.ignore, "upkeep.ignore")
        self.started: AgentPool | None = None
        """None until there is work for a model. So an idle tick needs no key, and leaves no run folder."""

    @property
    def pool(self) -> AgentPool:
        if self.started is None:
            # In a folder of their own, so that the dashboard does not take one for the latest repair.
            runs_dir = (self.settings.runs_dir or self.repository.runs_dir) / "upkeep"
            journal = Journal.create(runs_dir, self.agent)
            if self._progress:
                journal.subscribe(self._progress)
            agents = self.settings.agents
            if self.ci_job:
                agents = replace(agents, time=max(0, min(agents.time, self.ci_job.time_left)))
            self.started = AgentPool(agents, journal, self.repository.root)
        return self.started

    @cached_property
    def memory(self) -> Memory:
        return self.memory_of(self.agent)

    def memory_of(self, name: str) -> Memory:
        store = Registry(self.ci_job.client) if self.ci_job else Folder(self.repository.git_dir / "flakefix-upkeep")
        return Memory(store, name, read_only=self.dry_run)

    def start(self, since: str | None, covered: str | None, first: int) -> str:
        """The commit after which the work begins; HEAD if nothing is new. A first run goes back `first` commits."""
        if covered == self.head and not since:
            return self.head
        if self.ci_job and self.history.shallow:
            self.ci_job.remote.fetch(self.ci_job.context.default_branch, whole=True)
        if since:
            if fork := self.history.fork(self.repository.resolve(since), self.head):
                return fork
            raise UsageError(f"{since} shares no history with HEAD. Give --since an earlier commit of this branch.")
        if covered == "":
            return ""
        # After a rewritten history, what both still share is what is covered.
        known = covered and self.history.has(covered) and self.history.fork(covered, self.head)
        return known or self.history.before(self.head, first)


def span(base: str, head: str) -> str:
    return f"{base[:8]}..{head[:8]}" if base else f"everything up to {head[:8]}"
