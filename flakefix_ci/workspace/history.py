"""What happened between two commits, or to some lines. A base that is empty stands for the start of the history."""

import re
from dataclasses import dataclass

from flakefix_ci.workspace.plumbing import Git, GitError
from flakefix_ci.workspace.repository import Repository

_CONTEXT = 8


@dataclass(frozen=True)
class FileDiff:
    path: str
    old_path: str
    text: str
    """Git's header lines for the file, and its hunks."""


@dataclass(frozen=True)
class Change:
    """A commit, without its author: a cause needs no name."""

    commit: str
    date: str
    is_oldest: bool
    """It has no parent here, as in a shallow clone, so its lines may be older."""
    message: str


class History:
    def __init__(self, repository: Repository) -> None:
        self._git = Git(repository.root, config=("diff.suppressBlankEmpty=false",))

    @property
    def shallow(self) -> bool:
        return self._git.text("rev-parse", "--is-shallow-repository") == "true"

    def has(self, commit: str) -> bool:
        """Whether the text is the id of a commit that is here."""
        is_id = re.fullmatch("[0-9a-f]{40,64}", commit)
        return bool(is_id and self._git.ask("rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}"))

    def fork(self, one: str, other: str) -> str | None:
        """The latest commit that both hold."""
        return self._git.ask("merge-base", one, other)

    def before(self, commit: str, count: int) -> str:
        """The commit so many first parents back, or the oldest that a shallow clone has."""
        line = self._git.text("rev-list", "--first-parent", f"--max-count={count + 1}", commit, "--").split()
        return line[-1] if len(line) > count or self.shallow else ""

    def messages(self, base: str, head: str) -> dict[str, str]:
        """Each commit's message, oldest first."""
        log = self._git.run("log", "-z", "--reverse", "--format=%H %B", f"{base}..{head}" if base else head, "--")
        records = (record.partition(" ") for record in log.decode(errors="replace").split("\0")[:-1])
        return {commit: message.strip() for commit, _, message in records}

    def changes(self, commit: str, path: str, most: int) -> list[Change]:
        """The latest to a file."""
        return self._log(f"--max-count={most}", commit, "--", path)

    def blame(self, commit: str, path: str, line: int) -> Change | None:
        try:
            last = self._git.text("blame", "--porcelain", "--no-textconv", f"-L{line},{line}", commit, "--", path)
        except GitError:  # a report may come from a commit in which the file was longer
            return None
        return next(iter(self._log("--max-count=1", last.split(maxsplit=1)[0], "--")), None)

    def _log(self, *arguments: str) -> list[Change]:
        try:
            log = self._git.run("log", "-z", "--no-show-signature", "--format=%h|%cs|%p|%B", *arguments)
        except GitError:  # a partial clone may lack the trees
            return []
        records = (each.split("|", 3) for each in log.decode(errors="replace").split("\0")[:-1])
        return [Change(commit, date, not parents, message.strip()) for commit, date, parents, message in records]

    def diffs(self, base: str, head: str) -> list[FileDiff]:
        trees = ("-r", "-M", base or self._git.text("hash-object", "-t", "tree", "--stdin"), head)
        whole = self._git.run("diff-tree", "--patch", f"-U{_CONTEXT}", *trees).decode(errors="replace")
        # The patch's own headers quote names ambiguously, so they come from a list in the same order.
        texts = iter(re.split(r"(?m)^diff --git .*\n", whole)[1:])
        fields = iter(self._git.records("diff-tree", "--name-status", *trees))
        found = []
        for status in fields:
            old_path = next(fields)
            path = next(fields) if status.startswith("R") else old_path
            # A file that became a link, or the reverse, is shown as a deletion and an addition.
            found += [FileDiff(path, old_path, next(texts)) for _ in range(1 + (status == "T"))]
        return found
