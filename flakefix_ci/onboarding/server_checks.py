"""What `flakefix doctor` asks GitLab. It only reads."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote, urlsplit

from flakefix_ci.agents import HOW_TO_GET_ACCESS, provider
from flakefix_ci.config import Settings
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.hosts.gitlab import ApiError, Client, Context, Rule, or_none
from flakefix_ci.hosts.gitlab.context import TOKEN_VARIABLE
from flakefix_ci.hosts.gitlab.rules import BRANCH
from flakefix_ci.onboarding.checks import Finding

ENVIRONMENT = "flakefix"
OLDEST = (17, 0)
_SECRETS = (TOKEN_VARIABLE, "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_DEVELOPER = 30
_NOTICE_DAYS = 30
_READS = (Rule("GET", r"variables|protected_branches|pipeline_schedules|members/all/\d+"),)
_HIDE = f"In Settings > CI/CD > Variables, mask and protect it, and scope it to the environment `{ENVIRONMENT}`."
NEW_TOKEN = "Make a token with the scopes `api` and `write_repository`, and the Developer role."


def locate(environ: Mapping[str, str], origin: str | None, server: str | None) -> Context:
    """The project of this CI job, or else of the remote `origin`."""
    if environ.get("CI_API_V4_URL") and not server:
        return Context.of(environ)
    # Git's short form, user@host:path, is not a URL.
    url = urlsplit(re.sub(r"^([^/:]+):(?!//)/?", r"ssh://\1/", origin or ""))
    if not url.hostname:
        raise UsageError("The repository has no `origin` on a server. Add one with `git remote add origin URL`.")
    web = url.scheme in ("http", "https")
    server = server or (f"{url.scheme}://{url.netloc.rpartition('@')[2]}" if web else f"https://{url.hostname}")
    server = (server if "://" in server else f"https://{server}").rstrip("/")
    path = url.path.removeprefix(f"{urlsplit(server).path}/").strip("/").removesuffix(".git")
    names = {"CI_API_V4_URL": server, "CI_PROJECT_ID": path, "CI_PROJECT_PATH": path}
    kept = {name: environ.get(name, "") for name in (TOKEN_VARIABLE, "CI_SERVER_TLS_CA_FILE")}
    return Context.of({**names, **kept, "CI_PIPELINE_ID": "0", "CI_DEFAULT_BRANCH": "main"})


def is_gitlab(context: Context) -> bool:
    """A remote may be anybody's, so it must first refuse a stranger in GitLab's words."""
    if context.pipeline:
        return True
    try:
        Client(replace(context, token=""), read_only=True).api.get("/version")
    except ApiError as error:
        if not error.status or error.status == 495:
            raise
        return (error.status, error.reason) == (401, "401 Unauthorized")
    return False


def server_version(client: Client) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", client.api.get("/version")["version"])[:2]))


class Server:
    def __init__(self, context: Context, environ: Mapping[str, str]) -> None:
        self._context, self._environ = context, environ
        self._client = Client(context, read_only=True, also=_READS)
        self.client: Client | None = None
        """Once the token is known to work."""
        self.default_branch: str | None = None
        self.version: tuple[int, ...] = ()
        self.scheduled = False
        self.variables: list[dict[str, Any]] | None = None
        """The project's CI/CD variables, if the token may list them."""

    def check(self) -> Iterator[Finding]:
        if not self._context.token:
            remedy = f"Export it here, or in CI run on a protected branch, in the environment `{ENVIRONMENT}`."
            yield Finding("token", "fault", f"{TOKEN_VARIABLE} is not set, so GitLab was not asked.", remedy)
            return
        try:
            if not is_gitlab(self._context):
                text = f"{self._context.server} does not answer as GitLab does, so the token was not sent."
                yield Finding("token", "fault", text, "Name your GitLab with --server URL.")
                return
            yield from self._token()
            project = self._client.api.get("")
        except ApiError as error:
            yield Finding("token", "fault", f"Cannot read {self._context.path}.", str(error))
            return
        self.default_branch = project["default_branch"]
        self._client = Client(replace(self._context, project=str(project["id"])), read_only=True, also=_READS)
        self.client = self._client
        steps: list[tuple[str, Callable[[], Iterator[Finding]]]] = [
            ("version", self._version),
            ("token", self._role),
            ("exposure", self._exposure),
            ("branches", self._branches),
            ("reports", self._reports),
            ("nightly", self._schedule),
        ]
        for topic, step in steps:
            try:
                yield from step()
            except ApiError as error:
                yield Finding(topic, "unchecked", str(error))

    def _version(self) -> Iterator[Finding]:
        self.version = server_version(self._client)
        if self.version < OLDEST:
            text = f"This is GitLab {'.'.join(map(str, self.version))}, and components came with {OLDEST[0]}.0."
            yield Finding("version", "fault", text, "Upgrade GitLab. `flakefix fix` works without it.")

    def _token(self) -> Iterator[Finding]:
        token = self._client.api.get("/personal_access_tokens/self")
        scopes, expires = token["scopes"], token.get("expires_at")
        # `api` lets git push too, for a personal token. Other kinds need `write_repository`.
        if missing := [scope for scope in ("api", "write_repository") if scope not in scopes]:
            text = f"It lacks the scope {' and '.join(missing)}."
            yield Finding("token", "fault" if "api" in missing else "warning", text, NEW_TOKEN)
        elif expires and (date.fromisoformat(expires) - date.today()).days < _NOTICE_DAYS:
            yield Finding("token", "warning", f"It expires on {expires}.", f"Rotate it, and update {TOKEN_VARIABLE}.")
        else:
            yield Finding("token", "ok", f"It has the scopes {', '.join(scopes)}, and expires {expires or 'never'}.")

    def _role(self) -> Iterator[Finding]:
        me = self._client.me
        member = or_none(lambda: self._client.api.get(f"members/all/{me.id}"))
        level = member["access_level"] if member else 0
        if level < _DEVELOPER:
            yield Finding("token", "fault", f"{me.username} may not push here.", "Give that user the Developer role.")
        elif level > _DEVELOPER:
            remedy = "That is fine for this check. Give CI a token with the Developer role."
            yield Finding("token", "warning", f"{me.username} has more rights than flakefix needs.", remedy)
        else:
            yield Finding("token", "ok", f"{me.username} has the Developer role.")

    def _exposure(self) -> Iterator[Finding]:
        if self._context.pipeline:
            unprotected = self._environ.get("CI_COMMIT_REF_PROTECTED") != "true"
            if unprotected or self._environ.get("CI_ENVIRONMENT_NAME") != ENVIRONMENT:
                where = "on an unprotected branch" if unprotected else f"outside the environment `{ENVIRONMENT}`"
                yield Finding("exposure", "warning", f"{TOKEN_VARIABLE} reaches this job, {where}.", _HIDE)
        self.variables = or_none(lambda: list(self._client.api.pages("variables")), (403,))
        if self.variables is None:
            remedy = f"Run this once more with a Maintainer's token in {TOKEN_VARIABLE}."
            yield Finding("exposure", "unchecked", "Only a Maintainer may list the CI/CD variables.", remedy)
            return
        secrets = [each for each in self.variables if each["key"] in _SECRETS]
        if not any(each["key"] == TOKEN_VARIABLE for each in secrets):
            text = f"The project has no variable {TOKEN_VARIABLE}. Its groups were not checked."
            yield Finding("exposure", "warning", text, f"Add it. {_HIDE}")
        for each in secrets:
            scope = each["environment_scope"]
            faults = [f"not {state}" for state in ("protected", "masked") if not each[state]]
            faults += [f"scoped to `{scope}`"] if scope != ENVIRONMENT else []
            if faults:
                yield Finding("exposure", "warning", f"{each['key']} is {' and '.join(faults)}.", _HIDE)
            else:
                yield Finding("exposure", "ok", f"{each['key']} is masked, protected and scoped.")

    def _branches(self) -> Iterator[Finding]:
        where = "in Settings > Repository > Protected branches."
        if not self._client.api.get(f"repository/branches/{quote(str(self.default_branch), safe='')}")["protected"]:
            text = f"{self.default_branch} is not protected, so its jobs get no protected variable."
            yield Finding("branches", "fault", text, f"Protect it {where}")
        patterns = (each["name"] for each in self._client.api.pages("protected_branches"))
        if pattern := next((each for each in patterns if fnmatchcase(BRANCH, each)), None):
            text = f"`{pattern}` protects flakefix's branches, so patched code would get your protected variables."
            yield Finding("branches", "fault", text, f"Narrow that rule {where}")
        else:
            yield Finding("branches", "ok", "flakefix's branches are not protected.")

    def _reports(self) -> Iterator[Finding]:
        pipeline = next(self._client.pipelines(ref=self.default_branch, scope="finished"), None)
        if pipeline is None:
            yield Finding("reports", "unchecked", f"{self.default_branch} has no finished pipeline.", "Run one.")
        elif names := {build.name for build in self._client.builds(pipeline.id) if "junit" in build.artifacts}:
            yield Finding("reports", "ok", f"Pipeline {pipeline.id} has reports from {', '.join(sorted(names))}.")
        else:
            remedy = "Check that the test job writes the file that artifacts:reports:junit names, and run a pipeline."
            yield Finding("reports", "warning", f"Pipeline {pipeline.id} holds no JUnit report.", remedy)

    def _schedule(self) -> Iterator[Finding]:
        self.scheduled = any(each["active"] for each in self._client.api.pages("pipeline_schedules"))
        if self.scheduled:
            yield Finding("nightly", "ok", "The project has an active schedule.")
        else:
            remedy = "Run `flakefix init --apply`, or add one for the default branch in Build > Pipeline schedules."
            yield Finding("nightly", "warning", "No schedule is active, so flakefix:nightly never runs.", remedy)


def check_model(settings: Settings, environ: Mapping[str, str], server: Server | None) -> Finding:
    if kind := provider(settings.agents, environ):
        return Finding("model", "ok", f"Found credentials ({kind}). No request was sent with them.")
    names = {each["key"]: "set" for each in (server and server.variables) or ()}
    if kind := provider(settings.agents, names):
        return Finding("model", "ok", f"The CI/CD variables hold credentials ({kind}). No request was sent with them.")
    return Finding("model", "warning", "No credentials here, so only mechanical remedies can run.", HOW_TO_GET_ACCESS)
