"""The part of the set-up that GitLab's API allows: the variable, the schedule, and a merge request."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from flakefix_ci import config
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.hosts.gitlab import Client, Context, Rule, or_none
from flakefix_ci.hosts.gitlab.ci_file import BUTTON_INPUTS, COMPONENT, FILE, Table, items, table
from flakefix_ci.hosts.gitlab.context import TOKEN_VARIABLE
from flakefix_ci.hosts.gitlab.lint import Lint, lint_text
from flakefix_ci.onboarding.ci_edit import with_changes
from flakefix_ci.onboarding.pipeline_checks import JOB_INPUTS, KEEP_OFF_SCHEDULES, scheduled_deployments
from flakefix_ci.onboarding.server_checks import ENVIRONMENT, NEW_TOKEN, is_gitlab, server_version
from flakefix_ci.workspace import BRANCH_PREFIX

SETUP_TOKEN = "GITLAB_SETUP_TOKEN"
BRANCH = f"{BRANCH_PREFIX}set-up"
_CRON = "17 2 * * *"
_REQUESTS = (
    Rule("GET", r"variables|pipeline_schedules|repository/files/[^/]+/raw"),
    Rule("POST", r"variables", "key value protected masked raw environment_scope"),
    Rule("POST", r"pipeline_schedules", "description ref cron", any_branch=True),
    Rule("POST", r"repository/commits", "branch start_branch commit_message actions"),
)
_TITLE = "Set up flakefix"
_DESCRIPTION = (
    "Written by `flakefix init --apply`. Once it is merged, flakefix looks into each test that fails on the default "
    "branch, and proposes fixes for the flaky ones. `flakefix doctor` checks the set-up."
)


@dataclass(frozen=True)
class Step:
    text: str
    do: Callable[[], str] | None = None
    """Returns what it did. None if it is done already, or only a person can do it, as the text says."""
    files: Mapping[str, tuple[str, str]] | None = None
    """What it would commit: the old and the new text."""


class Setup:
    """`context` holds the token for CI. A Maintainer's token, which is never stored, may do the work in its place."""

    def __init__(self, context: Context, environ: Mapping[str, str], root: Path) -> None:
        self._token, self._root = context.token, root
        context = replace(context, token=environ.get(SETUP_TOKEN, "").strip() or context.token)
        if not context.token:
            raise UsageError(
                f"--apply needs a token. Export the one for CI as {TOKEN_VARIABLE}, "
                f"and a Maintainer's, with the scope `api`, as {SETUP_TOKEN}."
            )
        if not is_gitlab(context):
            raise UsageError(f"{context.server} does not answer as GitLab does. Name your GitLab with --server URL.")
        self._client = Client(context, also=_REQUESTS)
        self._project = self._client.api.get("")
        self.default_branch: str = self._project["default_branch"]

    def plan(self, changes: Table, settings: str) -> list[Step]:
        """It only reads. `changes` are for the CI file, and `settings` is the text of flakefix's own."""
        old = self._file(FILE) or ""
        new = self._edited(old, self._with_form(changes))
        lint = lint_text(self._client, new)
        if lint.error:
            raise UsageError(
                f"GitLab would refuse the new {FILE}, so nothing was changed: {lint.error}\n"
                "Check that your copy of flakefix-ci has this version's tag, and name it with --project."
            )
        files = {FILE: (old, new)} if new != old else {}
        if self._file(config.FILE) is None:
            files[config.FILE] = ("", settings)
        return [self._variable(), self._schedule(lint), self._request(files)]

    def _file(self, path: str) -> str | None:
        api = self._client.api
        found = or_none(lambda: api.download(f"repository/files/{quote(path, safe='')}/raw", ref=self.default_branch))
        return None if found is None else found.decode("utf-8-sig", errors="replace")

    def _edited(self, old: str, changes: Table) -> str:
        if (path := self._project.get("ci_config_path") or FILE) != FILE:
            raise UsageError(f"This project's CI file is {path}. Run `flakefix init`, and put its lines there.")
        own = (self._root / FILE).read_text("utf-8-sig", errors="replace") if (self._root / FILE).exists() else ""
        if own.splitlines() != old.splitlines():
            raise UsageError(
                f"Your {FILE} differs from that of {self.default_branch}. Check that branch out, and pull."
            )
        if (new := with_changes(old, changes) if changes else old) is None:
            raise UsageError(f"{FILE} cannot be edited safely. Run `flakefix init`, and merge its lines in yourself.")
        return new

    def _with_form(self, changes: Table) -> Table:
        if "include" not in changes or server_version(self._client) < JOB_INPUTS:
            return changes

        def with_forms() -> Iterator[Table]:
            for each in items(changes["include"]):
                suffix = table(each.get("inputs")).get("suffix")
                address = each["component"].replace(f"/{COMPONENT}@", f"/{BUTTON_INPUTS}@")
                yield from (each, {"component": address} | ({"inputs": {"suffix": suffix}} if suffix else {}))

        return changes | {"include": list(with_forms())}

    @cached_property
    def _variables(self) -> list[Table] | None:
        """Only a Maintainer may list them."""
        return or_none(lambda: list(self._client.api.pages("variables")), (403,))

    def _variable(self) -> Step:
        if self._variables is None:
            return Step(f"Only a Maintainer can add {TOKEN_VARIABLE}. Export such a token as {SETUP_TOKEN}.")
        if any(each["key"] == TOKEN_VARIABLE and each["environment_scope"] == ENVIRONMENT for each in self._variables):
            return Step(f"The variable {TOKEN_VARIABLE} exists.")
        if not self._token:
            return Step(f"There is no token for CI to store. {NEW_TOKEN} Export it as {TOKEN_VARIABLE}.")
        owner = Client(replace(self._client.context, token=self._token), read_only=True).me.username
        fields = {"key": TOKEN_VARIABLE, "value": self._token, "environment_scope": ENVIRONMENT}

        def add() -> str:
            self._client.api.write("POST", "variables", fields | dict.fromkeys(("protected", "masked", "raw"), True))
            return f"Added the variable {TOKEN_VARIABLE}."

        hidden = f"masked, protected and scoped to the environment `{ENVIRONMENT}`"
        return Step(f"Store the token of {owner} as the variable {TOKEN_VARIABLE}, {hidden}.", add)

    def _schedule(self, lint: Lint) -> Step:
        if any(each["active"] for each in self._client.api.pages("pipeline_schedules")):
            return Step("The project has an active schedule.")
        if self._variables is None:
            return Step(f"Only a Maintainer can add the nightly schedule. Export such a token as {SETUP_TOKEN}.")
        if found := lint.ci and scheduled_deployments(self._client, lint.ci, self.default_branch):
            return Step(f"No schedule is added, since it would start {', '.join(found)}. {KEEP_OFF_SCHEDULES}")

        def add() -> str:
            fields = {"description": "flakefix nightly", "ref": self.default_branch, "cron": _CRON}
            self._client.api.write("POST", "pipeline_schedules", fields)
            return "Added the schedule."

        return Step(f"Schedule a pipeline of {self.default_branch} for 02:17 UTC each night.", add)

    def _request(self, files: Mapping[str, tuple[str, str]]) -> Step:
        client = self._client
        if not files:
            return Step(f"{self.default_branch} has all the files.")
        if request := next(client.items("merge_requests", source_branch=BRANCH, state="opened", scope="all"), None):
            return Step(f"The merge request is open: {request.url}")
        if client.tip(BRANCH):
            return Step(f"The branch {BRANCH} exists. Open its merge request, or delete it and run this again.")

        def propose() -> str:
            actions = [
                {"action": "create" if self._file(path) is None else "update", "file_path": path, "content": new}
                for path, (_, new) in files.items()
            ]
            commit = {"branch": BRANCH, "start_branch": self.default_branch, "commit_message": _TITLE}
            client.api.write("POST", "repository/commits", {**commit, "actions": actions})
            places = {"source_branch": BRANCH, "target_branch": self.default_branch, "remove_source_branch": True}
            return f"Opened {client.create('merge_requests', title=_TITLE, description=_DESCRIPTION, **places).url}"

        return Step(f"Open a merge request from {BRANCH} with these changes:", propose, files)
