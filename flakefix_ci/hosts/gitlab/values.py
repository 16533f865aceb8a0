"""What GitLab's API answers, as frozen values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

Kind = Literal["merge_requests", "issues"]
_Json = Mapping[str, Any]

ACTIVE = frozenset(
    {"created", "waiting_for_resource", "preparing", "waiting_for_callback", "pending", "running", "canceling"}
)


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def family(job_name: str) -> str:
    """The name that the shards of a `parallel:` job share."""
    return re.sub(r" \d+/\d+$", "", job_name)


@dataclass(frozen=True)
class User:
    id: int
    username: str
    name: str = ""
    email: str = ""
    """For commits. GitLab gives it only for the token's own user."""

    @property
    def identity(self) -> tuple[str, str] | None:
        """The name and address on its commits."""
        return (self.name or self.username, self.email) if self.email else None

    @classmethod
    def of(cls, data: _Json) -> Self:
        return cls(
            data["id"], data["username"], data.get("name", ""), data.get("commit_email") or data.get("email", "")
        )


@dataclass(frozen=True)
class Pipeline:
    id: int
    sha: str
    ref: str
    status: str
    source: str = ""
    url: str = ""
    created: datetime | None = None

    @classmethod
    def of(cls, data: _Json) -> Self:
        known = (data["id"], data["sha"], data["ref"], data["status"])
        return cls(*known, data.get("source", ""), data.get("web_url", ""), _time(data.get("created_at")))


@dataclass(frozen=True)
class Build:
    """One attempt of a CI job. `Job` is taken by the work on one flaky test."""

    id: int
    name: str
    status: str
    pipeline: Pipeline
    url: str = ""
    allow_failure: bool = False
    failure_reason: str = ""
    artifacts: frozenset[str] = frozenset()
    """The file types that it still holds, such as `junit` and `archive`."""
    seconds: float = 0.0
    finished: datetime | None = None

    @classmethod
    def of(cls, data: _Json) -> Self:
        return cls(
            data["id"],
            data["name"],
            data["status"],
            Pipeline.of(data["pipeline"]),
            data.get("web_url", ""),
            data.get("allow_failure", False),
            data.get("failure_reason") or "",
            frozenset(each["file_type"] for each in data.get("artifacts") or ()),
            data.get("duration") or 0.0,
            _time(data.get("finished_at")),
        )

    @property
    def ran(self) -> bool:
        return self.status in ("success", "failed")


@dataclass(frozen=True)
class Commit:
    sha: str
    parents: tuple[str, ...]
    message: str
    committer_email: str

    @classmethod
    def of(cls, data: _Json) -> Self:
        return cls(data["id"], tuple(data.get("parent_ids") or ()), data["message"], data["committer_email"])


@dataclass(frozen=True)
class Item:
    """An issue or a merge request."""

    kind: Kind
    iid: int
    title: str
    description: str
    state: str
    """`opened`, `closed`, `merged` or `locked`."""
    url: str
    updated: datetime | None = None
    branch: str = ""
    """A merge request's source."""
    sha: str = ""
    from_fork: bool = False
    merged_as: str = ""
    """The commit that brought a merged request into its target."""
    merged: datetime | None = None
    has_reviewers: bool = False
    target: str = ""

    @classmethod
    def of(cls, kind: Kind, data: _Json) -> Self:
        landed = data.get("merge_commit_sha") or data.get("squash_commit_sha") or data.get("sha")
        return cls(
            kind,
            data["iid"],
            data["title"],
            data.get("description") or "",
            data["state"],
            data["web_url"],
            _time(data.get("updated_at")),
            data.get("source_branch", ""),
            data.get("sha") or "",
            data.get("source_project_id") != data.get("target_project_id"),
            landed if landed and data["state"] == "merged" else "",
            _time(data.get("merged_at")),
            bool(data.get("reviewers")),
            data.get("target_branch", ""),
        )

    @property
    def reference(self) -> str:
        return f"{'#' if self.kind == 'issues' else '!'}{self.iid}"


@dataclass(frozen=True)
class Note:
    id: int
    author: int
    body: str

    @classmethod
    def of(cls, data: _Json) -> Self:
        return cls(data["id"], data["author"]["id"], data["body"])
