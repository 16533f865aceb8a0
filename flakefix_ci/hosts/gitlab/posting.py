"""Writes that can be repeated: each issue, merge request and comment exists once, however often it is asked for."""

from collections.abc import Callable, Iterable, Sequence
from urllib.parse import quote

from flakefix_ci.hosts.gitlab.client import Client, inert
from flakefix_ci.hosts.gitlab.transport import ApiError
from flakefix_ci.hosts.gitlab.values import Item, Kind, Note

LABEL = "flakefix"


def own_items(client: Client, kind: Kind, label: str = LABEL, **filters: object) -> list[Item]:
    """Newest first, and read anew each time.

    A stranger can neither set a label nor write as our user, so cannot forge one. The label outlives a rotated
    token's user, and the author outlives a removed label.
    """
    marks = ({"labels": label}, {"author_id": client.me.id})
    items = {item.iid: item for mark in marks for item in client.items(kind, scope="all", **mark, **filters)}
    return [items[iid] for iid in sorted(items, reverse=True)]


def open_issue(client: Client, twins: Callable[[], Sequence[Item]], label: str = LABEL, **fields: object) -> Item:
    """`twins` lists the issues that say the same. GitLab takes any issue, so the younger of two is closed."""
    issue = _create(client, "issues", twins, labels=label, **fields)
    first = min((issue, *twins()), key=lambda each: each.iid)
    if first.iid != issue.iid:
        client.update(issue, description=f"The same as {first.reference}.", state_event="close")
    return first


def open_merge_request(client: Client, branch: str, twins: Callable[[], Sequence[Item]], **fields: object) -> Item:
    """From our branch to the default one. `twins` lists the open requests from that branch."""
    places = {"source_branch": branch, "target_branch": client.context.default_branch}
    return _create(client, "merge_requests", twins, labels=LABEL, remove_source_branch=True, **places, **fields)


def _create(client: Client, kind: Kind, twins: Callable[[], Sequence[Item]], **fields: object) -> Item:
    """A request that got no answer may have arrived, and a simultaneous job may have been first."""
    try:
        return client.create(kind, **fields)
    except ApiError as error:
        if (error.uncertain or error.status == 409) and (found := twins()):
            return min(found, key=lambda each: each.iid)
        raise


def ensure_note(client: Client, item: Item, topic: str, body: str) -> None:
    """Our one comment on that topic, written or brought up to date."""
    path = f"{item.kind}/{item.iid}/notes"
    _ensure(client, path, ((f"{path}/{note.id}", note) for note in client.notes(item)), topic, body)


def ensure_commit_note(client: Client, commit: str, topic: str, body: str) -> None:
    """It is a thread, since a commit's plain comments cannot be edited."""
    path = f"repository/commits/{commit}/discussions"
    openers = ((thread["id"], Note.of(thread["notes"][0])) for thread in client.api.pages(path))
    _ensure(client, path, ((f"{path}/{thread}/notes/{note.id}", note) for thread, note in openers), topic, body)


def _ensure(client: Client, path: str, notes: Iterable[tuple[str, Note]], topic: str, body: str) -> None:
    mark = f"<!-- flakefix:note {quote(topic, safe='')} -->\n"
    text = inert(mark + body).rstrip()
    for own_path, note in notes:
        if note.author == client.me.id and note.body.startswith(mark):
            if note.body != text:
                client.api.write("PUT", own_path, {"body": text})
            return
    client.api.write("POST", path, {"body": text})
