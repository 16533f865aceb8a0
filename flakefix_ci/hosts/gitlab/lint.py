"""GitLab's own reading of a CI configuration, as the token's user."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from flakefix_ci.domain.text import one_line
from flakefix_ci.hosts.gitlab.ci_file import CiFile
from flakefix_ci.hosts.gitlab.client import Client

_DENIED = re.compile(r"not found or access denied|don't have sufficient permissions|by an External User")
_TRIES = 5
_WAIT = 2.0


@dataclass(frozen=True)
class Lint:
    error: str = ""
    ci: CiFile | None = None
    """With every include. None if GitLab did not get that far."""
    jobs: Mapping[str, str] | None = None
    """The `when` of each job of a simulated pipeline, if there was one. GitLab simulates only pushes."""

    @classmethod
    def of(cls, answer: Mapping[str, Any], *, simulated: bool) -> Self:
        ci = CiFile.parse(answer["merged_yaml"]) if answer.get("merged_yaml") else None
        jobs = {each["name"]: each["when"] for each in answer.get("jobs") or ()}
        error = one_line(" ".join(answer["errors"]), 500)
        return cls(error, ci, jobs if simulated and answer["valid"] else None)

    @property
    def denied(self) -> bool:
        """Whether it includes a project that the token's user may not read."""
        return bool(_DENIED.search(self.error))


def lint_commit(client: Client, commit: str) -> Lint:
    return Lint.of(client.api.get("ci/lint", content_ref=commit), simulated=False)


def lint_text(client: Client, text: str, branch: str = "") -> Lint:
    """With a branch, it simulates a push to it. Otherwise local includes are the default branch's."""
    options = {"dry_run": True, "include_jobs": True, "ref": branch} if branch else {}
    return Lint.of(client.api.write("POST", "ci/lint", {"content": text, **options}), simulated=bool(branch))


def lint_child(client: Client, includes: list[object]) -> CiFile | None:
    """The configuration that a trigger job's includes make."""
    return lint_text(client, json.dumps({"include": includes})).ci


def simulate_push(client: Client, branch: str, commit: str) -> Lint:
    """GitLab takes a moment to learn of a new branch."""
    for _ in range(_TRIES):
        answer = client.api.get("ci/lint", content_ref=commit, dry_run_ref=branch, dry_run="true", include_jobs="true")
        if "Reference not found" not in answer["errors"]:
            break
        client.clock.sleep(_WAIT)
    found = Lint.of(answer, simulated=True)
    return found if found.ci or found.denied else lint_commit(client, commit)
