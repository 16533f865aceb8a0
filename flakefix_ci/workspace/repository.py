"""The user's repository. We add objects and our own branches to it, and change nothing else."""

import os
import tempfile
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Self

from flakefix_ci import secrets
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.workspace.plumbing import (
    COMMITTER_EMAIL,
    REGULAR,
    SUBMODULE,
    SYMLINK,
    Git,
    GitError,
    check_layout,
    parents,
)

BRANCH_PREFIX = "flakefix/"
SPARE_PREFIX = "flakefix-"
"""For a repository in which a branch called `flakefix` rules out the usual prefix."""
TRAILER = "Flakefix-Test"
AGENT_TRAILER = "Flakefix-Agent"
"""In place of TRAILER, on a commit that fixes no test."""

_SOURCE_FILES = (
    *("*.py", "*.[jt]s", "*.[jt]sx", "*.[cm][jt]s", "*.vue", "*.svelte", "*.go", "*.rb", "*.java", "*.kt", "*.groovy"),
    *("*.scala", "*.rs", "*.php", "*.cs", "*.[ch]", "*.[ch]pp", "*.cc", "*.swift", "*.ex", "*.exs", "*.feature"),
)
_PUBLIC_VARIABLES = ("CI_PROJECT_URL", "CI_DEFAULT_BRANCH", "CI_COMMIT_REF_NAME")

_File = tuple[int, bytes]
"""A mode and a content."""


class Repository:
    def __init__(self, root: Path, git_dir: Path) -> None:
        self.root = root
        self.git_dir = git_dir
        self.runs_dir = git_dir / "flakefix"
        """Where run folders go, unless the settings or a CI job say otherwise."""
        self._git = Git(root)
        self._matching = Git(root, env={"GIT_LITERAL_PATHSPECS": "0"})
        self._files_of = lru_cache(maxsize=2)(self._git.tree)

    @classmethod
    def open(cls, path: Path) -> Self:
        """The repository whose working tree holds `path`."""
        git = Git(Path(path).absolute())
        try:
            root, git_dir = (Path(git.text("rev-parse", each)) for each in ("--show-toplevel", "--absolute-git-dir"))
        except GitError as error:
            if "safe.directory" in error.reason:
                raise InfrastructureError(f"Git will not use this repository: {error.reason}") from error
            raise UsageError(
                f"{git.folder} is not in a git checkout ({error.reason}). "
                "Run flakefix inside your project's checkout, or make one with `git init` and a first commit."
            ) from error
        if git.ask("rev-parse", "--verify", "--quiet", "HEAD") is None:
            raise UsageError(f"The repository at {root} has no commits. Commit the project first.")
        repository = cls(root, git_dir)
        secrets.add_public(root, repository.spells)
        return repository

    def spells(self, text: str) -> bool:
        """Whether the text occurs in HEAD's source code, in a path, or in the name of a branch or of the project.

        Settings and CI files do not count: they are where passwords are kept.
        """
        if "\n" in text:
            return False
        with suppress(InfrastructureError):
            names = [
                str(self.root),
                *(os.environ.get(each, "") for each in _PUBLIC_VARIABLES),
                self._git.text("for-each-ref", "--format=%(refname)", "refs/heads"),
                *self.files("HEAD"),
            ]
            if any(text in name for name in names):
                return True
            # On stdin, since others can read a command line. Git answers "no" by failing.
            search = ("grep", "--quiet", "--fixed-strings", "-f", "-", "HEAD", "--", *_SOURCE_FILES)
            self._matching.run(*search, stdin=os.fsencode(text))
            return True
        return False

    def head(self) -> str:
        return self.resolve("HEAD")

    def resolve(self, ref: str) -> str:
        """The commit that a branch, tag or other revision names."""
        with suppress(GitError):
            # Git would take a leading dash for an option, and echo a leading caret.
            if not ref.startswith(("-", "^")):
                return self._git.text("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")
        raise UsageError(f"{ref!r} names no commit in {self.root}. Check its spelling, or fetch it.")

    def current_branch(self) -> str | None:
        ref = self._git.ask("symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    def origin(self) -> str | None:
        """The address of the remote `origin`."""
        return self._git.ask("config", "--get", "remote.origin.url")

    def default_branch(self) -> str:
        """As `origin` had it at the last fetch; failing that, a guess."""
        ref = self._git.ask("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
        return ref.removeprefix("refs/remotes/origin/") if ref else "master" if self.branch_tip("master") else "main"

    def working_files(self) -> list[str]:
        """The paths that are tracked, or untracked and not ignored."""
        return self._git.text("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")[:-1]

    def shield(self) -> None:
        """Keep other users from git's settings, which hold a runner's job token and could make our git run code.

        A runner's checkout is writable by all.
        """
        for folder in (self.root, self.git_dir):
            folder.chmod(folder.stat().st_mode & ~0o022)
        for path in self.config_files():
            path.chmod(0o600)

    def config_files(self) -> set[Path]:
        """The repository's own settings, and the files that they include."""
        origins = self._git.records("config", "--local", "--includes", "--list", "--show-origin")[::2]
        return {self.root / origin.removeprefix("file:") for origin in origins}

    def files(self, commit: str) -> list[str]:
        return [path for path, (mode, _) in self._git.tree(commit).items() if mode != SUBMODULE]

    def read(self, commit: str, path: str) -> bytes | None:
        """A file as git stores it, or None if the commit has no such file."""
        if "\0" in path or ".." in path.split("/"):
            return None
        try:
            return self._git.run("cat-file", "blob", f"{commit}:{path}")
        except GitError:
            self.resolve(commit)
            return None

    def commit_time(self, commit: str) -> datetime:
        return datetime.fromisoformat(self._git.text("log", "-1", "--format=%cI", commit, "--"))

    def message(self, commit: str) -> str:
        return self._git.run("log", "-1", "--format=%B", commit, "--").decode(errors="replace").rstrip("\n")

    def patch(self, base: str, ref: str) -> Patch:
        """What `ref` changed since it parted from `base`, laid on `base`."""
        base, tip = self.resolve(base), self.resolve(ref)
        fork = self._git.ask("merge-base", base, tip)
        if fork is None:
            raise UsageError(
                f"{ref} shares no history with {base[:12]}. "
                "In a shallow clone run `git fetch --unshallow`; otherwise rebase it."
            )
        trees = [self._git.tree(commit) for commit in (base, fork, tip)]
        edits = []
        for path in sorted({path for path, _ in trees[1].items() ^ trees[2].items()}):
            entries = [tree.get(path) for tree in trees]
            if any(entry and entry[0] == SUBMODULE for entry in entries):
                raise UsageError(f"{ref} changes the submodule {path}. Prove that change in its own repository.")
            ours, old, theirs = (entry and (entry[0], self._git.run("cat-file", "blob", entry[1])) for entry in entries)
            merged = theirs if ours in (old, theirs) else self._merge(ours, old, theirs)
            if merged is None and ours not in (old, theirs):
                raise UsageError(f"{ref} conflicts with {base[:12]} in {path}. Rebase it, and try again.")
            if merged != ours:
                mode = merged[0] if merged and merged[0] != (ours[0] if ours else REGULAR) else None
                edits.append(Edit(path, ours[1] if ours else None, merged[1] if merged else None, mode))
        title, _, reason = self.message(tip).partition("\n")
        return Patch(tuple(edits), title, reason.strip(), "person")

    def _merge(self, ours: _File | None, old: _File | None, theirs: _File | None) -> _File | None:
        """Both sides' changes to one file, or None if they conflict."""
        if not (ours and old and theirs) or SYMLINK in (ours[0], old[0], theirs[0]):
            return None
        mode = ours[0] if theirs[0] == old[0] else theirs[0]
        if old[1] in (ours[1], theirs[1]):
            return mode, ours[1] if old[1] == theirs[1] else theirs[1]
        with tempfile.TemporaryDirectory(prefix="flakefix-merge-") as folder:
            paths = [Path(folder, name) for name in ("ours", "old", "theirs")]
            for path, (_, content) in zip(paths, (ours, old, theirs), strict=True):
                path.write_bytes(content)
            try:
                return mode, self._git.run("merge-file", "--stdout", *map(str, paths))
            except GitError:
                return None

    def conflict(self, one: Patch, other: Patch) -> str | None:
        """A file in which two patches of the same commit do not merge."""
        for ours in one.edits:
            for theirs in (each for each in other.edits if each.path == ours.path and each.after != ours.after):
                sides = (None if x is None else (REGULAR, x) for x in (ours.after, ours.before, theirs.after))
                if self._merge(*sides) is None:
                    return ours.path
        return None

    def uncommittable(self, base: str, path: str) -> str | None:
        """Why no commit of ours on `base` may hold that file, if so.

        Checking out a commit with one of the user's own files, and going back, would delete their copy.
        """
        tree = self._files_of(self.resolve(base))
        if path in tree:
            return None
        for each in (*parents(path), path):
            mode = tree[each][0] if each in tree else None
            if mode == SUBMODULE:
                return f"{path} is in the submodule {each}, which is another repository"
            if each != path and (mode == SYMLINK or os.path.islink(self.root / each)):
                return f"{path} lies behind the link {each}"
        # Git fails both for a path that it does not ignore, and for one that `check_layout` refuses anyway.
        with suppress(GitError):
            self._matching.run("check-ignore", "--no-index", "-z", "--stdin", stdin=os.fsencode(f"./{path}\0"))
            return f"{path} is ignored by git"
        if nested := next((each for each in parents(path) if os.path.lexists(self.root / each / ".git")), None):
            return f"{path} is in {nested}, which is another repository"
        committed = (each == path or each.startswith(f"{path}/") for each in self._files_of(self.head()))
        if os.path.lexists(self.root / path) and not any(committed):
            return f"{path} is not committed"
        return None

    def commit(self, base: str, patch: Patch, message: str, identity: tuple[str, str] | None = None) -> str:
        """Make a commit of `patch` on `base`, by us or by the name and address in `identity`. No branch moves."""
        check_layout(self._files_of(self.resolve(base)).keys(), patch)
        for edit in patch.edits:
            if reason := self.uncommittable(base, edit.path):
                raise UsageError(f"{reason}, so flakefix commits no change to it. Make that change yourself.")
        if path := secrets.adds_secret(patch):
            raise UsageError(f"The patch would write a secret into {path}. Read it from the environment there.")
        return self.scratch_commit(base, patch, message, identity)

    def scratch_commit(self, base: str, patch: Patch, message: str, identity: tuple[str, str] | None = None) -> str:
        """The same without the checks, for a commit that only a scratch copy will hold."""
        text = message.replace("\0", "").rstrip().encode(errors="replace") + b"\n"
        who = dict(zip(("NAME", "EMAIL"), identity or (), strict=False))
        git = Git(self.root, env={f"GIT_{role}_{part}": who[part] for role in ("AUTHOR", "COMMITTER") for part in who})
        return git.text("commit-tree", "--no-gpg-sign", "-p", base, self._tree(base, patch), stdin=text)

    def diff(self, base: str, patch: Patch) -> str:
        """The patch in the form that `git apply` takes."""
        command = ("diff-tree", "-r", "--patch", "--binary", self.resolve(base), self._tree(base, patch))
        with suppress(UnicodeDecodeError):
            return self._git.run(*command).decode()
        # Text in another encoding would not survive as a string, but git's binary form is ASCII. Only a
        # repository's own attributes file can force that form, so borrow the objects into an empty one.
        with tempfile.TemporaryDirectory(prefix="flakefix-diff-") as folder:
            git = Git(Path(folder), config=("core.quotePath=true",))
            self._git.lend_objects(git, {"info/attributes": b"* -diff\n"})
            return git.run(*command).decode()

    def _tree(self, base: str, patch: Patch) -> str:
        stored = self._git.tree(base)
        check_layout(stored.keys(), patch)
        removed, written = [], []
        for edit in patch.edits:
            mode, blob = stored.get(edit.path, (REGULAR, ""))
            if edit.after is None:
                removed += [f"0 {blob}\t{edit.path}\0"] if blob else []
                continue
            mode = edit.mode or mode
            # An edit of the checked-out form, such as one with CRLF line ends, goes through git's filters.
            raw = mode == SYMLINK or (edit.before is not None and edit.before == self.read(base, edit.path))
            filters = "--no-filters" if raw else f"--path={edit.path}"
            blob = self._git.text("hash-object", "-w", "--stdin", filters, stdin=edit.after)
            written.append(f"{mode:o} {blob}\t{edit.path}\0")
        with self._git.private_index(base) as git:
            git.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(removed + written)))
            return git.text("write-tree")

    def branch_tip(self, name: str) -> str | None:
        try:
            return self._git.text("show-ref", "--verify", "--hash", f"refs/heads/{name}")
        except GitError:
            return None

    def branches_with(self, commit: str) -> list[str]:
        """The local branches that hold the commit."""
        return self._git.text("for-each-ref", "--format=%(refname:strip=2)", "--contains", commit, "refs/heads").split()

    def latest_fix(self, tip: str, beyond: str) -> str | None:
        """The newest of our commits that `tip` has and `beyond` lacks."""
        return next((commit for commit, ours in self._authorship(tip, [beyond]).items() if ours), None)

    def is_ours(self, name: str) -> bool:
        """Whether we may move the branch: it has our prefix, and holds nobody else's work."""
        if not name.startswith((BRANCH_PREFIX, SPARE_PREFIX)):
            return False
        tip = self.branch_tip(name)
        if tip is None:
            return True
        refs = self._git.text("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/remotes")
        # A pushed copy of the branch is not another branch.
        others = [line.split()[0] for line in refs.splitlines() if not line.endswith(f"/{name}")]
        commits = self._authorship(tip, others)
        if all(commits.values()):
            return True
        # CI checks out a commit that may be on no branch. That is where ours start, not a person's addition.
        if self.current_branch() is None:
            added = self._authorship(tip, [*others, self.head()])
            return bool(added) and set(added) == {commit for commit, ours in commits.items() if ours}
        return False

    def _authorship(self, tip: str, others: list[str]) -> dict[str, bool]:
        """Whether we made it, for each commit that `tip` has and `others` lack."""
        revisions = "".join([f"{tip}\n", *(f"^{other}\n" for other in others)])
        log = self._git.text("log", "-z", "--format=%H%n%ce%n%B", "--stdin", stdin=revisions.encode())
        records = (record.split("\n", 2) for record in log.split("\0")[:-1])
        marks = (f"\n{TRAILER}:", f"\n{AGENT_TRAILER}:")
        return {commit: email == COMMITTER_EMAIL and any(m in body for m in marks) for commit, email, body in records}

    def set_branch(self, name: str, commit: str, expected: str | None) -> None:
        """Point our branch at `commit`, if it is still at `expected`. None expects that there is no such branch."""
        if not self.is_ours(name):
            raise UsageError(
                f"The branch {name} is not flakefix's own, or holds someone else's commits, so it was left alone. "
                "Merge, rename or delete it, and try again."
            )
        if self._is_checked_out(name):
            raise UsageError(f"The branch {name} is checked out, so it was left alone. Switch to another branch there.")
        try:
            self._git.run("update-ref", "--no-deref", "-m", "flakefix", f"refs/heads/{name}", commit, expected or "")
        except GitError as error:
            if self.branch_tip(name) == expected:
                raise
            raise UsageError(
                f"The branch {name} changed during this run, so it was left alone. Look at it, and try again."
            ) from error

    def merged_branches(self) -> list[str]:
        """Our branches whose every change is in the present branch or the default one, and that nobody has open."""
        names = self._git.text("for-each-ref", "--format=%(refname:strip=2)", "refs/heads").split()
        targets = {self.current_branch(), self.default_branch()}.intersection(names)

        def is_merged(name: str) -> bool:
            tip = f"refs/heads/{name}"
            if not all(self._authorship(tip, self._git.text("rev-parse", f"{tip}^@").split()).values()):
                return False
            # `cherry` also knows a change that was rebased or squashed on its way in.
            return any("+" not in self._git.text("cherry", f"refs/heads/{each}", tip) for each in targets - {name})

        ours = (name for name in names if name.startswith((BRANCH_PREFIX, SPARE_PREFIX)))
        return [name for name in ours if not self._is_checked_out(name) and is_merged(name)]

    def delete_branch(self, name: str, expected: str) -> None:
        self._git.run("update-ref", "--no-deref", "-d", f"refs/heads/{name}", expected)

    def applies(self, patch_file: Path) -> bool:
        """Whether the working tree would take that patch."""
        with suppress(GitError):
            self._git.run("apply", "--check", str(patch_file.absolute()))
            return True
        return False

    def _is_checked_out(self, name: str) -> bool:
        if f"branch refs/heads/{name}" in self._git.text("worktree", "list", "--porcelain").split("\n"):
            return True
        # A rebase detaches HEAD, and only its own files say which branch it will return to.
        common = self.root / self._git.text("rev-parse", "--git-common-dir")
        rebases = [*common.glob("rebase-*/head-name"), *common.glob("worktrees/*/rebase-*/head-name")]
        return any(os.fsdecode(path.read_bytes()).strip() == f"refs/heads/{name}" for path in rebases)
