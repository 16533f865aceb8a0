"""The files that a sandbox starts from, set aside so that the user may go on working."""

import hashlib
import os
import re
import shutil
import stat
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

from flakefix_ci.workspace.mirror import Entry, File, Folder, Link, with_parents
from flakefix_ci.workspace.plumbing import SUBMODULE, Git, parents
from flakefix_ci.workspace.repository import Repository

MAX_COPY_BYTES, MAX_COPY_FILES = 50_000_000, 5_000
"""An ignored file or folder past either limit is only linked, until a test tries to change something in it."""
MAX_TOTAL_BYTES = 500_000_000
"""So is each further one, once the copies add up to this."""

_SKIPPED = {".git", ".flakefix", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".import_linter_cache"}
_DEPENDENCIES = {"node_modules", "bower_components", "site-packages", "__pypackages__", ".tox", ".nox", ".pixi"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_RUN_FOLDER = re.compile(r"\d{8}-\d{6}-")
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\r?\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\n")
_WITHOUT_LFS = ("filter.lfs.process=", "filter.lfs.smudge=", "filter.lfs.required=false")

_Kind = Literal["skipped", "dependencies", "ordinary"]


class Snapshot:
    """The entries of a copy at `root`, whose files' contents are kept under `store`."""

    def __init__(self, repository: Repository, commit: str | None, *, store: Path, root: Path) -> None:
        self.entries: dict[str, Entry] = {}
        self.notes: list[str] = []
        self.link_texts: dict[str, str] = {}
        """What each of the project's own symbolic links said, before any retargeting."""
        self.large: list[str] = []
        """The files and folders that were linked for their size."""
        self._repository = repository
        self._origin = repository.root
        self._git = Git(repository.root)
        self._store = store
        self._root = root
        self._copied = 0
        self._linked: list[str] = []
        self._kind = cache(self._classify)

        store.mkdir()
        status = self._git.status("--ignored=matching")
        submodules = self._take_working_tree() if commit is None else self._take_commit(commit)
        self.entries = with_parents(self.entries)
        self._tracked = set(self.entries)
        for path in submodules:
            self._take_submodule(path)
        left_out = []
        for code, path in status:
            # Only a path that git does not track can lie in a cache or a virtualenv.
            if code in ("??", "!!") and self._set_apart(path):
                continue
            if code == "!!" or (code == "??" and commit is None):
                self._take_extra(path)
            elif commit is not None and path in submodules:
                self.notes.append(f"The submodule {path} has uncommitted changes, and the trials include them.")
            elif commit is not None:
                left_out.append(path)
        self.entries = with_parents(self.entries)
        self._make_git_folder(commit or repository.head())

        if left_out:
            self.notes.append(
                f"Uncommitted work is left out of the trials: {_some(left_out)}. To include it, commit it; `fix` "
                "also takes `--working-tree`."
            )

    def copy_towards(self, target: str) -> bool:
        """Copy what is linked for its size on the way to that path. False if nothing there is."""
        way = (*parents(target), target)
        copied = False
        while linked := next((each for each in way if each in self.large), None):
            self.large.remove(linked)
            del self.entries[linked]
            self._take(linked)
            if self.entries.get(linked) == Folder():
                self._take_extra(linked)
            copied = True
        return copied

    def _take_working_tree(self) -> list[str]:
        submodules = []
        for record in self._git.records("ls-files", "--stage"):
            details, path = record.split("\t", 1)
            if int(details.split()[0], 8) == SUBMODULE:
                submodules.append(path)
            elif not any(self._is_link(parent) for parent in parents(path)):
                self._take(path)
        return submodules

    def _take_commit(self, commit: str) -> list[str]:
        # Git applies line-end rules and filters as in a checkout. LFS is held back, since it would download.
        with replace(self._git, config=_WITHOUT_LFS).private_index(commit) as git:
            git.run("checkout-index", "--all", f"--prefix={self._store}/")
        tree = self._git.tree(commit)
        submodules = [path for path, (mode, _) in tree.items() if mode == SUBMODULE]
        for path in tree.keys() - submodules:
            stored = self._store / path
            status = stored.lstat()
            if stat.S_ISLNK(status.st_mode):
                self._take_link(path, os.readlink(stored))
                continue
            if status.st_size < 1024 and (pointer := _LFS_POINTER.match(stored.read_bytes())):
                self._fill_from_lfs(path, pointer[1].decode())
            self.entries[path] = File(stored, stat.S_IMODE(status.st_mode))
        return submodules

    def _fill_from_lfs(self, path: str, digest: str) -> None:
        checked_out = self._origin / path
        if checked_out.is_file():
            with checked_out.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() == digest:
                    shutil.copyfile(checked_out, self._store / path)
                    return
        common = self._origin / self._git.text("rev-parse", "--git-common-dir")
        downloaded = common / "lfs" / "objects" / digest[:2] / digest[2:4] / digest
        if downloaded.is_file():
            shutil.copyfile(downloaded, self._store / path)
        else:
            self.notes.append(f"{path} is only a Git LFS pointer. If tests need it, run `git lfs pull`.")

    def _take_submodule(self, path: str) -> None:
        self.entries |= with_parents({path: Folder()})
        if not (self._origin / path / ".git").exists():
            self.notes.append(f"The submodule {path} is empty. If tests need it, run `git submodule update --init`.")
            return
        del self.entries[path]
        self._take_extra(path)

    def _set_apart(self, path: str) -> bool:
        """Whether the path lies in a cache, which is skipped, or among dependencies, which are linked."""
        for each in (*parents(path), path):
            if each in self._tracked or self._kind(each) == "ordinary":
                continue
            if self._kind(each) == "dependencies" and self._is_free(each):
                self._link(each)
            return True
        return False

    def _classify(self, path: str) -> _Kind:
        full = self._origin / path
        if full.name in _SKIPPED or full == self._store.parent:
            return "skipped"
        if not os.path.isdir(full):
            return "ordinary"
        if _RUN_FOLDER.match(full.name) and os.path.exists(full / "events.jsonl"):
            return "skipped"
        if full.name in _DEPENDENCIES or any(os.path.exists(full / mark) for mark in _ENVIRONMENT_MARKS):
            return "dependencies"
        return "ordinary"

    def _take_extra(self, top: str) -> None:
        """Copy a file or folder that git does not track, or link it if it is large."""
        if isinstance(self.entries.get(top), Folder) and not self._is_link(top):
            for name in _names(self._origin / top):
                if not self._set_apart(f"{top}/{name}"):
                    self._take_extra(f"{top}/{name}")
            return
        if not self._is_free(top):
            return
        paths, dependencies, size = [top], [], 0
        for path in paths:
            full = self._origin / path
            if os.path.isdir(full) and not self._is_link(path):
                children = [f"{path}/{name}" for name in _names(full)]
                paths += [child for child in children if self._kind(child) == "ordinary"]
                dependencies += [child for child in children if self._kind(child) == "dependencies"]
            elif os.path.isfile(full):
                size += full.lstat().st_size
            if len(paths) > MAX_COPY_FILES or size > min(MAX_COPY_BYTES, MAX_TOTAL_BYTES - self._copied):
                self._link(top)
                self.large.append(top)
                return
        self._copied += size
        for path in paths:
            self._take(path)
        for path in dependencies:
            self._link(path)

    def _take(self, path: str) -> None:
        """Take one entry as the checkout has it. Sockets and pipes are left behind."""
        source, stored = self._origin / path, self._store / path
        try:
            mode = source.lstat().st_mode
            if stat.S_ISLNK(mode):
                self._take_link(path, os.readlink(source))
            elif stat.S_ISDIR(mode):
                self.entries[path] = Folder()
            elif stat.S_ISREG(mode):
                stored.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, stored)
                self.entries[path] = File(stored, stat.S_IMODE(mode))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except PermissionError:
            self.notes.append(f"{path} is left out of the trials, because it cannot be read.")

    def _take_link(self, path: str, text: str) -> None:
        """A link into the checkout leads into the copy, and one out of it leads where it did."""
        self.link_texts[path] = text
        literal = Path(os.path.normpath((self._origin / path).parent / text))
        # The checkout may be named through a link of its own, as /tmp is on macOS.
        target = literal if literal.is_relative_to(self._origin) else Path(os.path.realpath(literal))
        if not target.is_relative_to(self._origin):
            text = text if os.path.isabs(text) else str(literal)
        elif os.path.isabs(text) or target != literal:
            text = str(self._root / target.relative_to(self._origin))
        self.entries[path] = Link(text)

    def _link(self, path: str) -> None:
        self.entries[path] = Link(str(self._origin / path))
        self._linked.append(path)

    def _is_free(self, path: str) -> bool:
        """False if the commit has something else at that path, or a file where it needs a folder."""
        return path not in self.entries and all(self.entries.get(each, Folder()) == Folder() for each in parents(path))

    def _is_link(self, path: str) -> bool:
        return os.path.islink(f"{self._origin}/{path}")

    def _make_git_folder(self, commit: str) -> None:
        """A repository for tests that ask git. It borrows the user's objects, and knows no remote."""
        git, folder = Git(self._store), self._store / ".git"
        refs = self._git.run("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        branch = self._repository.current_branch() if commit == self._repository.head() else None
        files = {
            "packed-refs": refs + (os.fsencode(f"{commit} refs/heads/{branch}\n") if branch else b""),
            "HEAD": os.fsencode(f"ref: refs/heads/{branch}\n" if branch else f"{commit}\n"),
            # A pattern such as `.venv/` does not match the link that stands for that folder.
            "info/exclude": os.fsencode("".join(f"/{path}\n" for path in self._linked)),
        }
        for name in ("shallow", "info/exclude"):
            if (original := self._git.path(name)).is_file():
                files[name] = files.get(name, b"") + original.read_bytes()
        self._git.lend_objects(git, files)
        git.run("read-tree", commit)
        for path in (folder, *folder.rglob("*")):
            self.entries[path.relative_to(self._store).as_posix()] = Folder() if path.is_dir() else File(path)


def _names(folder: Path) -> list[str]:
    return sorted(os.listdir(folder)) if os.access(folder, os.R_OK | os.X_OK) else []


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:5]) + (f" and {len(paths) - 5} more" if len(paths) > 5 else "")
