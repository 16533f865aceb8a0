"""The user's uncommitted work, as a commit that no branch holds."""

import os
from collections.abc import Callable

from flakefix_ci.workspace.plumbing import Git
from flakefix_ci.workspace.repository import Repository

_LARGEST_FILE = 5_000_000
"""A larger one is no source, and would stay in git's store until its next clean-up."""


def snapshot(repository: Repository, wanted: Callable[[str], bool] = lambda _: True) -> str:
    """HEAD with the changes to tracked files, and the `wanted` untracked ones. If there are none, HEAD itself."""
    git, head = Git(repository.root), repository.head()

    def fits(path: str) -> bool:
        full = repository.root / path
        return full.is_symlink() or not full.exists() or (full.is_file() and full.stat().st_size <= _LARGEST_FILE)

    paths = [path for code, path in git.status() if (code != "??" or wanted(path)) and fits(path)]
    if not paths:
        return head
    with git.private_index(head) as private:
        listed = b"".join(os.fsencode(path) + b"\0" for path in paths)
        private.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=listed)
        tree = private.text("write-tree")
    if tree == git.text("rev-parse", f"{head}^{{tree}}"):
        return head
    return git.text("commit-tree", "--no-gpg-sign", "-p", head, tree, stdin=b"Your uncommitted changes\n")


def changed_paths(repository: Repository) -> list[str]:
    return [path for _, path in Git(repository.root).status()]
