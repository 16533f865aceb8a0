"""Files each confirmed bug as a GitLab issue, once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from flakefix_ci.hosts.gitlab import Client, marker
from flakefix_ci.hosts.gitlab.posting import open_issue, own_items
from flakefix_ci.hosts.gitlab.values import Item
from flakefix_ci.qa.instructions import by_hand
from flakefix_ci.report.markdown import render

LABEL = "flakefix-qa"
_KIND = "qa"


def file_issues(
    client: Client, findings: Sequence[Mapping[str, Any]], commit: str, most: int
) -> Iterator[tuple[str, str]]:
    """The key and issue address of each confirmed finding that has an issue. At most `most` are new.

    A closed issue counts too: someone has judged that bug, and is not asked again.
    """
    confirmed = [each for each in findings if each["confirmed"]]
    known = _filed(client) if confirmed else {}
    for finding in confirmed:
        key = finding["key"]
        if key not in known and most > 0:
            most -= 1
            known[key] = _file(client, finding, commit)
        if key in known:
            yield key, known[key].url


def _file(client: Client, finding: Mapping[str, Any], commit: str) -> Item:
    key = finding["key"]
    body = render("qa-issue.md.j2", finding=finding, by_hand=by_hand, commit=commit, job_url=client.context.job_url)
    text = f"{marker.write(_KIND, {'key': key})}\n\n{body}"
    title = f"QA check fails: {finding['claim']}"
    return open_issue(client, lambda: [x for x in [_filed(client).get(key)] if x], LABEL, title=title, description=text)


def _filed(client: Client) -> dict[str, Item]:
    """The oldest issue for each key."""
    found = ((marker.read(_KIND, item.description), item) for item in own_items(client, "issues", LABEL))
    return {str(mark[1].get("key")): item for mark, item in found if mark}
