"""Our merge requests and issues about flaky tests. Their markers are all that one job leaves for the next."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from typing import Literal

from flakefix_ci.domain.reports import plain_name
from flakefix_ci.hosts.gitlab import marker
from flakefix_ci.hosts.gitlab.client import Client
from flakefix_ci.hosts.gitlab.posting import LABEL, own_items
from flakefix_ci.hosts.gitlab.transport import or_none
from flakefix_ci.hosts.gitlab.values import Item, Kind
from flakefix_ci.workspace import BRANCH_PREFIX

_KIND = "flake"
_START, _END = "<!-- flakefix:status -->", "<!-- /flakefix:status -->"
_STATUS = re.compile(f"^{_START}\r?$.*?^{_END}(?=\r?$)", re.MULTILINE | re.DOTALL)

State = Literal["verifying", "verified", "unverifiable", "withdrawn", "escalated", "unknown"]


@dataclass(frozen=True)
class Progress:
    """A marker's content."""

    tests: tuple[str, ...] = ()
    """The one investigated, then those that share its cause."""
    state: State = "unknown"
    """`unknown` if a later flakefix wrote the marker."""
    entry: str = ""
    """The first test's id in reports."""
    polluters: tuple[str, ...] = ()
    """As reports name them."""
    job_name: str = ""
    """The job in which it failed, without its shard's number."""
    origin: int = 0
    """The pipeline in which it failed."""
    base: str = ""
    commit: str = ""
    patch: str = ""
    """A hash of the changed lines."""
    suite_ran: bool = False
    """Whether the lab saw the whole suite pass with the patch."""
    draft: bool = False
    """Whether it stays a draft once it is verified."""
    job: int = 0
    """The CI job that last worked on it."""
    reason: str = ""
    """Why it was withdrawn."""


@dataclass(frozen=True)
class Record:
    item: Item
    progress: Progress

    @property
    def names(self) -> set[str]:
        return {plain_name(name) for name in (*self.progress.tests, self.progress.entry) if name}

    def covers(self, *names: str) -> bool:
        return not self.names.isdisjoint(map(plain_name, names))


def description(progress: Progress, status: str, body: str) -> str:
    """The status goes where the body has a mark for it, or else on top."""
    before, _, after = body.rpartition(f"\n{_START}\n")
    parts = [marker.write(_KIND, asdict(progress)), before.strip(), _status(status) if status else "", after.lstrip()]
    return "\n\n".join(filter(None, parts))


def _status(text: str) -> str:
    return f"{_START}\n\n{text.strip()}\n\n{_END}"


class Ledger:
    def __init__(self, client: Client) -> None:
        self._client = client

    def records(self, kind: Kind, **filters: object) -> list[Record]:
        """Newest first, and read anew each time."""
        turned_off = (403,) if kind == "issues" else ()  # A project may have issues turned off.
        items = or_none(lambda: own_items(self._client, kind, LABEL, **filters), turned_off) or []
        ours = (x for x in items if kind == "issues" or (x.branch.startswith(BRANCH_PREFIX) and not x.from_fork))
        return [record for item in ours for record in parse(item)]

    def amend(self, item: Item, progress: Progress, status: str | None = None, **fields: object) -> Item:
        """Change our marker and status, and keep whatever else the description holds by now."""
        text = marker.rewrite(_KIND, item.description, asdict(progress))
        if status is not None:
            text = _STATUS.sub(lambda _: _status(status), text, count=1)
        return self._client.update(item, description=text, **fields)


def parse(item: Item) -> Iterator[Record]:
    """Its record, if it has one."""
    if not (found := marker.read(_KIND, item.description)):
        return
    version, data = found
    values = {}
    for field in fields(Progress):
        value = data.get(field.name)
        if isinstance(value, list) and all(isinstance(each, str) for each in value):
            value = tuple(value)
        if type(value) is type(field.default):
            values[field.name] = value
    if version != marker.VERSION:
        values["state"] = "unknown"
    if values.get("tests"):
        yield Record(item, Progress(**values))  # type: ignore[arg-type]
