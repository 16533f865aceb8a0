"""What every QA command starts from. It needs no browser."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath

from flakefix_ci.agents import AgentPool
from flakefix_ci.config import Settings
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.journal import Journal
from flakefix_ci.qa.memory import Memory
from flakefix_ci.qa.plans import Plan, make_plan, read_plan
from flakefix_ci.qa.recon import Digest, survey
from flakefix_ci.workspace import Repository

_AGENTS_SHARE = 0.8
"""Of a job's time. The rest is for the last replay and for saving tests."""


class Project:
    def __init__(self, repository: Repository, settings: Settings, ci_job: CiJob | None = None) -> None:
        """With a `ci_job`, the work must fit in that CI job."""
        self.ci_job = ci_job
        self.repository, self.settings, self.commit = repository, settings, repository.head()
        if not (repository.root / settings.qa.folder).is_dir():
            raise UsageError(f"`qa.folder` is {settings.qa.folder}, which is no folder. Name the one with the app.")
        self._by_hand = read_plan(settings.qa.plan) if settings.qa.plan else None
        # In a folder of their own, so that the dashboard does not take one for the latest repair.
        runs_dir = (settings.runs_dir or repository.runs_dir) / "qa"
        self.journal = Journal.create(runs_dir, "qa")
        self.memory = Memory(runs_dir / "memory")
        agents = settings.agents
        if ci_job:
            agents = replace(agents, time=max(0, min(agents.time, ci_job.time_left * _AGENTS_SHARE)))
        self.pool = AgentPool(agents, self.journal, repository.root)

    @cached_property
    def digest(self) -> Digest:
        return survey(self.repository.root / self.settings.qa.folder)

    def plan(self, *, refresh: bool = False) -> Plan:
        if self._by_hand:
            return self._by_hand
        self.journal.emit("phase", name="plan")
        return make_plan(self.digest, self.commit, self.pool, self.settings.qa.planner, self.memory, refresh=refresh)

    def changed_since(self, commit: str) -> Collection[str]:
        """The app's files, named as in the digest. Empty if a shallow clone lacks that commit."""
        try:
            paths = [PurePosixPath(edit.path) for edit in self.repository.patch(commit, self.commit).edits]
        except UsageError:
            return ()
        folder = self.settings.qa.folder
        return {str(path.relative_to(folder)) for path in paths if path.is_relative_to(folder)}
