"""Quarantine: for a while, a test's failures do not fail its job. It keeps running, and it is not fixed."""

import json
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from flakefix_ci.config import MAX_FILE_BYTES
from flakefix_ci.domain.errors import UsageError, refuse_newer
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.domain.reports import Entry, Report, plain_name
from flakefix_ci.domain.text import one_line, slug
from flakefix_ci.hosts.gitlab import codeowners
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.hosts.gitlab.posting import open_merge_request, own_items
from flakefix_ci.hosts.gitlab.values import Item
from flakefix_ci.nightly.ranking import Cause
from flakefix_ci.repair.ci.benches import source_file
from flakefix_ci.report.markdown import render
from flakefix_ci.workspace import BRANCH_PREFIX

FOLDER = ".flakefix-quarantine"
"""A file for each, so that two merge requests never conflict."""
BRANCH = f"{BRANCH_PREFIX}quarantine/"
VERSION = 1


@dataclass(frozen=True)
class Quarantine:
    tests: tuple[str, ...]
    owner: str
    expires: date
    """Its last day."""

    def covers(self, test: str) -> bool:
        return plain_name(test) in map(plain_name, self.tests)


def read(root: Path) -> list[Quarantine]:
    return [_parse(path) for path in sorted((root / FOLDER).glob("*.toml"))]


def _parse(path: Path) -> Quarantine:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        refuse_newer(table, VERSION, path)
        tests, owner = table.get("tests"), table.get("owner")
        if str(table.get("version", VERSION)) != str(VERSION):
            raise ValueError(f"`version` must be {VERSION}")
        if not (isinstance(tests, list) and all(isinstance(each, str) for each in tests)):
            raise ValueError("`tests` must be a list of names")
        if not (isinstance(owner, str) and owner.strip() and "expires" in table):
            raise ValueError("it needs an `owner`, and a date in `expires`")
        return Quarantine(tuple(map(str.strip, tests)), owner.strip(), date.fromisoformat(str(table["expires"])[:10]))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} is no quarantine: {error}. Correct it as UTF-8 TOML, or delete it.") from None


def objections(report: Report, quarantines: list[Quarantine], today: date) -> Iterator[str]:
    """Why a job whose test command failed must stay red."""
    yield from map(str, report.refused)
    yield from (f"A failure outside any test: {one_line(error)}" for error in report.errors)
    if not report.having("failed"):
        yield "The report shows no failed test, so the command failed for another reason."
    for entry in report.having("failed"):
        latest = max((each for each in quarantines if each.covers(entry.id)), key=lambda q: q.expires, default=None)
        if latest is None:
            yield f"{entry.id} failed, and is not in quarantine."
        elif latest.expires < today:
            yield f"{entry.id} failed, and its quarantine ended on {latest.expires}. Its owner is {latest.owner}."


def branch(test: str) -> str:
    return BRANCH + slug(test)


def propose(ci_job: CiJob, cause: Cause, today: date) -> Item | None:
    """None if it has no owner."""
    client, repository, settings = ci_job.client, ci_job.repository, ci_job.settings
    base, test = repository.head(), cause.tests[0]
    entry, files = Entry(test, test.partition("::")[0]), set(repository.files(base))
    paths = filter(None, (source_file(entry, suite, files) for suite in settings.suites))
    owners = codeowners.owners(lambda path: repository.read(base, path), paths)
    if not (owner := next(iter(owners), settings.nightly.owner.removeprefix("@"))):
        return None
    assert cause.item is not None
    expires = today + timedelta(min(settings.nightly.quarantine_days, 365))
    fields = {"tests": cause.tests, "owner": owner, "issue": cause.item.url}
    lines = [
        f"{name} = {json.dumps(value, ensure_ascii=False)}".replace("\x7f", "\\u007f") for name, value in fields.items()
    ]
    text = "\n".join([f"version = {VERSION}", *lines, f"expires = {expires}", ""])
    patch = Patch((Edit(f"{FOLDER}/{slug(test)}.toml", None, text.encode(errors="replace")),))
    name = branch(test)
    message = f"Quarantine {slug(test)}\n\nThe test keeps running, and its failures are excused until {expires}."
    if not client.tip(name):  # An earlier night may have got this far.
        commit = repository.commit(base, patch, message, client.me.identity)
        ci_job.remote.push(commit, name, None)
    user = client.user(owner)
    return open_merge_request(
        client,
        name,
        lambda: own_items(client, "merge_requests", source_branch=name, state="opened"),
        title=f"Quarantine {one_line(test, 150)} until {expires}",
        description=render("quarantine.md.j2", cause=cause, owner=owner, expires=expires, folder=FOLDER),
        reviewer_ids=[user.id] if user else [],
    )
