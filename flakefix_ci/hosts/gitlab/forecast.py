"""What a pipeline of our branch would deploy, asked before one is started and before a merge request is opened."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from flakefix_ci.domain.errors import UsageError
from flakefix_ci.hosts.gitlab import deployments
from flakefix_ci.hosts.gitlab.ci_file import CiFile
from flakefix_ci.hosts.gitlab.client import Client
from flakefix_ci.hosts.gitlab.lint import Lint, lint_child, simulate_push
from flakefix_ci.hosts.gitlab.rules import REQUEST, Occasion

_SAME_ON_EVERY_BRANCH = ("CI_PROJECT_", "CI_SERVER_", "CI_REGISTRY")
_MOST_NAMED = 10


class Forecast:
    def __init__(self, client: Client, checkout: Path, allowed: Sequence[str], branch: str, commit: str) -> None:
        self._client, self._checkout, self._allowed = client, checkout, allowed
        self._branch, self._commit = branch, commit

    def objection(self, source: str, *, proposed: bool = False) -> str:
        """Why no pipeline of that source may be started, if so. `proposed`: the branch has an open merge request."""
        if "*" in self._allowed:
            return ""
        if self._ci is None:
            # The token's user can start no pipeline either. Only the job's own user could.
            if self._lint.denied and source != "pipeline":
                return ""
            return f"GitLab cannot show which jobs a pipeline would start, and one may deploy. {self._lint.error}"
        context = self._client.context
        bare = Occasion(source, context.default_branch, self._branch, request=source == REQUEST, proposed=proposed)
        # This job has the project's variables, and also protected ones that our branch will lack.
        shared = {name: value for name, value in os.environ.items() if name.startswith(_SAME_ON_EVERY_BRANCH)}
        own = {name: value for name, value in os.environ.items() if not name.startswith("CI_")}
        occasions = [replace(bare, settings=shared), replace(bare, settings=shared | own)]
        read_child = partial(lint_child, self._client)
        found = deployments.in_pipeline(self._ci, occasions, read_child, self._allowed, self._lint.jobs)
        if not found:
            return ""
        return f"A pipeline would start jobs that may deploy: {', '.join(found[:_MOST_NAMED])}. {deployments.REMEDY}"

    @property
    def caution(self) -> str:
        if not self._lint.denied:
            return ""
        return (
            f"{self._client.me.username} may not read a project that the CI configuration includes, so the pipelines "
            f"that this user starts are invalid. Give that user the Reporter role there. {self._lint.error}"
        )

    @cached_property
    def _lint(self) -> Lint:
        return simulate_push(self._client, self._branch, self._commit)

    @cached_property
    def _ci(self) -> CiFile | None:
        """Failing GitLab's reading, the checkout's will do if flakefix's own component is all that it lacks."""
        if self._lint.ci or not self._lint.denied:
            return self._lint.ci
        try:
            own = CiFile.read(self._checkout)
        except UsageError:
            return None
        return own if own and not own.unseen else None
