"""Where edits are offered: a branch on a laptop, one merge request in GitLab. Nothing here can merge."""

from dataclasses import dataclass
from typing import Protocol

from flakefix_ci.domain.patches import Patch
from flakefix_ci.hosts.commits import fingerprint, trailer
from flakefix_ci.hosts.gitlab import Client, marker
from flakefix_ci.hosts.gitlab.posting import open_merge_request
from flakefix_ci.hosts.gitlab.values import Item
from flakefix_ci.workspace import AGENT_TRAILER, COMMITTER_EMAIL, Remote, Repository
from flakefix_ci.workspace.history import History

_KIND = "upkeep"


class LeftAlone(Exception):
    """The branch or the request is a person's now. The work stays due."""


class Declined(Exception):
    """A person has said no to this. The work is done with."""


@dataclass(frozen=True)
class Offer:
    patch: Patch
    message: str
    description: str
    covered: str
    """The last commit of the code that it accounts for. Empty while part of the range is unread."""


class Outbox(Protocol):
    repository: Repository
    base: str
    branch: str

    def waiting(self, head: str) -> str | None:
        """Our commit that nobody has merged or declined yet. Raises LeftAlone or Declined."""

    def send(self, offer: Offer) -> str | None:
        """Put the offer in that commit's place, and return its address if it has one."""

    def withdraw(self) -> None:
        """Nothing is left of what was waiting."""


class Branch:
    def __init__(self, repository: Repository, branch: str) -> None:
        self.repository, self.base, self.branch = repository, repository.head(), branch
        self._tip = repository.branch_tip(branch)

    def waiting(self, head: str) -> str | None:
        if self.branch == self.repository.current_branch():
            raise LeftAlone(f"{self.branch} is checked out, so it is left alone. Switch to another branch.")
        if not self.repository.is_ours(self.branch):
            raise LeftAlone(f"Somebody has added commits to {self.branch}, so it is left alone. Merge or delete it.")
        merged = self._tip and History(self.repository).fork(self._tip, self.base) == self._tip
        return None if merged else self._tip

    def send(self, offer: Offer) -> None:
        commit = self.repository.commit(self.base, offer.patch, offer.message)
        self.repository.set_branch(self.branch, commit, self._tip)

    def withdraw(self) -> None:
        self.repository.set_branch(self.branch, self.base, self._tip)


class Request:
    def __init__(self, client: Client, remote: Remote, repository: Repository, base: str, branch: str) -> None:
        self.repository, self.base, self.branch = repository, base, branch
        self._client, self._remote = client, remote
        self._tip: str | None = None
        self._open: Item | None = None

    def waiting(self, head: str) -> str | None:
        self._tip, self._open = self._standing(covered=head)
        if not (self._open and self._tip):
            return None
        if self._remote.fetch(self.branch, whole=True) != self._tip:
            raise LeftAlone(f"{self.branch} has just moved, so it is left alone.")
        return self._tip

    def send(self, offer: Offer) -> str:
        client, patch = self._client, fingerprint(self.repository.diff(self.base, offer.patch))
        self._unchanged(patch=patch)
        commit = self.repository.commit(self.base, offer.patch, offer.message, client.me.identity)
        self._remote.push(commit, self.branch, self._tip)
        text = f"{marker.write(_KIND, {'covered': offer.covered, 'patch': patch})}\n\n{offer.description}"
        if self._open:
            return client.update(self._open, description=text).url

        def twins() -> list[Item]:
            return list(filter(None, [self._standing()[1]]))

        return open_merge_request(client, self.branch, twins, title=offer.patch.title, description=text).url

    def withdraw(self) -> None:
        self._unchanged()
        if self._open:
            # An empty marker tells this from a person's no.
            text = f"{marker.write(_KIND, {})}\n\nWithdrawn: later commits have made these edits needless."
            self._client.update(self._open, description=text, state_event="close")

    def _unchanged(self, **declined: str) -> None:
        """People act while a model works."""
        tip, request = self._standing(**declined)
        if (tip, request and request.iid) != (self._tip, self._open and self._open.iid):
            raise LeftAlone(f"{self.branch} or its merge request changed during this run. The next run starts anew.")

    def _standing(self, **declined: str) -> tuple[str | None, Item | None]:
        """The branch's commit and our open request. `declined` is what a closed request's marker must not hold."""
        client, ours = self._client, None
        found = client.items("merge_requests", source_branch=self.branch, scope="all")
        requests = [item for item in found if not item.from_fork]
        for item in requests:
            version, data = marker.read(_KIND, item.description) or (None, {})
            if item.state == "closed" and any(data.get(name) == value for name, value in declined.items()):
                raise Declined(f"Somebody closed {item.reference}, which means no.")
            if item.state in ("opened", "locked"):
                if version != marker.VERSION:
                    raise LeftAlone(f"{item.reference} is open from {self.branch}, and is not this flakefix's.")
                ours = item
        tip = client.tip(self.branch)
        if tip and not any((item.state, item.sha) == ("merged", tip.sha) for item in requests):
            signed = tip.committer_email in (client.me.email, COMMITTER_EMAIL)
            if not (signed and trailer(tip.message, AGENT_TRAILER)):
                raise LeftAlone(f"Somebody has pushed to {self.branch}, so it is left alone. Merge or delete it.")
        return (tip.sha if tip else None), ours
