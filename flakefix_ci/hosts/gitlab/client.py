"""One project's API. Lists are lazy, newest first; a filter is a keyword, named as in GitLab's docs.

    client = Client(Context.of(os.environ))
    for build in client.builds(pipeline_id): ...

A new kind of request needs a Rule: in the allowlist, or in `also` if only one command makes it. `client.api` sends it.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote

from flakefix_ci.hosts.gitlab.context import Clock, Context
from flakefix_ci.hosts.gitlab.transport import ApiError, Rule, Transport, or_none
from flakefix_ci.hosts.gitlab.values import ACTIVE, Build, Commit, Item, Kind, Note, Pipeline, User
from flakefix_ci.secrets import redact

MAX_TEXT = 900_000
_MAX_TITLE = 250
_PREPARATION = (1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0)
_JOINER = "\u2060"
_QUICK_ACTION = re.compile(r"^(?=/\w+(?:\s|$))", re.MULTILINE)
_CLOSING = re.compile(
    r"\b((?:clos|fix|resolv|implement)\w{0,3})"
    r"(?=:? +(?:issues? +)?(?:\S{0,200}(?:#|GL-|/issues/|/work_items/|\[issue:)|[A-Z][A-Z0-9_]{1,30}-)\d)",
    re.IGNORECASE,
)


def inert(text: str) -> str:
    """The last defence, behind the templates' escaping: no secret, no quick action and no closing of an issue.

    It spares no code block, so it does not depend on reading Markdown as GitLab does.
    """
    text = redact(text).replace("\r", "").replace("\0", "")[:MAX_TEXT]
    return _CLOSING.sub(rf"\1{_JOINER}", _QUICK_ACTION.sub(_JOINER, text))


class Client:
    """It uses the access token, or else the job's own. With `read_only`, every write is refused before it is sent."""

    def __init__(
        self, context: Context, clock: Clock | None = None, *, read_only: bool = False, also: Sequence[Rule] = ()
    ) -> None:
        self.context, self.clock, self.read_only = context, clock or Clock(), read_only
        self.api = Transport(context, self.clock, read_only=read_only, also=also)

    @cached_property
    def me(self) -> User:
        return User.of(self.api.get("/user"))

    def user(self, name: str) -> User | None:
        """The active user with that username or public email address."""
        found = self.api.get("/users", **{"search" if "@" in name else "username": name})
        return User.of(found[0]) if len(found) == 1 and found[0].get("state") == "active" else None

    # Pipelines and jobs

    def pipelines(self, **filters: object) -> Iterator[Pipeline]:
        return map(Pipeline.of, self.api.pages("pipelines", **filters))

    def pipeline(self, id: int) -> Pipeline:
        return Pipeline.of(self.api.get(f"pipelines/{id}"))

    def builds(self, pipeline: int) -> list[Build]:
        """Every attempt of every job, those of child pipelines too, oldest first."""
        found = list(map(Build.of, self.api.pages(f"pipelines/{pipeline}/jobs", include_retried="true")))
        for child in self.children(pipeline):
            found += self.builds(child.id)
        return sorted(found, key=lambda build: build.id)

    def children(self, pipeline: int) -> list[Pipeline]:
        started = filter(
            None, (each["downstream_pipeline"] for each in self.api.pages(f"pipelines/{pipeline}/bridges"))
        )
        return [Pipeline.of(each) for each in started if str(each.get("project_id")) == self.context.project]

    def downstream(self, pipeline: int) -> Iterator[Pipeline]:
        """Its children, and those that its jobs' tokens may have started. The API has no link to the latter."""
        yield from self.children(pipeline)
        builds = self.builds(pipeline)
        ended = None if any(each.status in ACTIVE for each in builds) else max(_ends(builds), default=None)
        since = min(_ends(builds), default=None)
        for each in self.pipelines(source="pipeline", updated_after=since and since.isoformat(), sort="asc"):
            if ended and each.created and each.created > ended:
                return
            if each.id > pipeline:
                yield each

    def project_builds(self) -> Iterator[Build]:
        """The jobs of all pipelines, a hundred to a request."""
        return map(Build.of, self.api.pages("jobs"))

    def build(self, id: int) -> Build | None:
        return or_none(lambda: Build.of(self.api.get(f"jobs/{id}")))

    def log(self, build: int) -> bytes:
        return or_none(lambda: self.api.download(f"jobs/{build}/trace")) or b""

    def artifacts(self, build: int, file_type: str | None = None) -> bytes | None:
        """Servers before 19.4 ignore `file_type`, and send the zip archive."""
        return or_none(lambda: self.api.download(f"jobs/{build}/artifacts", file_type=file_type))

    def test_suites(self, pipeline: int) -> list[dict[str, Any]]:
        """GitLab's own reading of the latest attempts' reports, with those of downstream pipelines mixed in."""
        return list(self.api.get(f"pipelines/{pipeline}/test_report")["test_suites"])

    def trigger_pipeline(self, branch: str) -> Pipeline:
        """Downstream of this job."""
        return Pipeline.of(self.api.write("POST", "trigger/pipeline", {"ref": branch, "token": self.context.job_token}))

    def create_pipeline(self, branch: str) -> Pipeline:
        return Pipeline.of(self.api.write("POST", "pipeline", {"ref": branch}))

    def create_request_pipeline(self, request: Item) -> Pipeline:
        return Pipeline.of(self._once_prepared("POST", request, "/pipelines"))

    def request_pipelines(self, request: Item) -> Iterator[Pipeline]:
        return map(Pipeline.of, self.api.pages(f"merge_requests/{request.iid}/pipelines"))

    def cancel(self, pipeline: Pipeline) -> None:
        self.api.write("POST", f"pipelines/{pipeline.id}/cancel")

    def retry(self, build: Build) -> Build:
        return Build.of(self.api.write("POST", f"jobs/{build.id}/retry"))

    # The repository

    def tip(self, branch: str) -> Commit | None:
        return or_none(lambda: Commit.of(self.api.get(f"repository/branches/{_part(branch)}")["commit"]))

    def commit(self, sha: str) -> Commit | None:
        return or_none(lambda: Commit.of(self.api.get(f"repository/commits/{_part(sha)}")))

    def contains(self, commit: str, ancestor: str) -> bool:
        """A shallow checkout cannot tell."""
        found = or_none(lambda: self.api.get("repository/compare", **{"from": commit, "to": ancestor}))
        return found is not None and not found["commits"]

    # Merge requests, issues and their comments

    def items(self, kind: Kind, **filters: object) -> Iterator[Item]:
        return (Item.of(kind, each) for each in self.api.pages(kind, **filters))

    def item(self, kind: Kind, iid: int) -> Item:
        return Item.of(kind, self.api.get(f"{kind}/{iid}"))

    def changed_paths(self, request: Item) -> list[str]:
        return [each["new_path"] for each in self.api.pages(f"merge_requests/{request.iid}/diffs")]

    def create(self, kind: Kind, **fields: object) -> Item:
        return Item.of(kind, self.api.write("POST", kind, _safe(fields)))

    def update(self, item: Item, **fields: object) -> Item:
        """Sends nothing if nothing would change."""
        changes = {name: value for name, value in _safe(fields).items() if getattr(item, name, None) != value}
        return Item.of(item.kind, self._once_prepared("PUT", item, "", changes)) if changes else item

    def _once_prepared(self, method: str, item: Item, rest: str, body: dict[str, Any] | None = None) -> Any:
        """GitLab prepares a new merge request in the background, and until then may answer 405."""
        path, unprepared = f"{item.kind}/{item.iid}", item.kind == "merge_requests"
        for wait in _PREPARATION:
            try:
                return self.api.write(method, path + rest, body)
            except ApiError as error:
                if error.status != 405 or not unprepared or self.clock.now() + wait > self.context.ends:
                    raise
            self.clock.sleep(wait)
            unprepared = not self.api.get(path).get("prepared_at")
        return self.api.write(method, path + rest, body)

    def notes(self, item: Item) -> Iterator[Note]:
        return map(Note.of, self.api.pages(f"{item.kind}/{item.iid}/notes"))

    # The generic package registry. A package's name starts with `flakefix`.

    def package_versions(self, name: str) -> Iterator[str]:
        found = self.api.pages("packages", package_name=name, package_type="generic", sort="desc")
        return (each["version"] for each in found if each["name"] == name)

    def package_file(self, name: str, version: str, file: str) -> bytes | None:
        return or_none(lambda: self.api.download(_package(name, version, file)))

    def publish(self, name: str, version: str, file: str, content: bytes) -> None:
        self.api.write("PUT", _package(name, version, file), content)


def _ends(builds: Sequence[Build]) -> Iterator[datetime]:
    return (each.finished for each in builds if each.finished)


def _part(text: str) -> str:
    return quote(text, safe="")


def _package(*parts: str) -> str:
    return "/".join(["packages/generic", *map(_part, parts)])


def _safe(fields: dict[str, object]) -> dict[str, object]:
    safe = dict(fields)
    if "description" in fields:
        safe["description"] = inert(str(fields["description"])).rstrip()
    if "title" in fields:
        title = re.sub(r"[@#!](?=\w)", rf"\g<0>{_JOINER}", " ".join(redact(str(fields["title"])).split()))
        safe["title"] = inert(title)[:_MAX_TITLE].strip()
    return safe
