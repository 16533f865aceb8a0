"""A scratch copy of the repository, in which tests may do as they like."""

import fcntl
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.process import hand_over
from flakefix_ci.workspace.home import toolchain_links
from flakefix_ci.workspace.mirror import Entry, File, Folder, Link, Mirror, remove
from flakefix_ci.workspace.plumbing import SYMLINK, check_layout, parents
from flakefix_ci.workspace.repository import Repository
from flakefix_ci.workspace.snapshot import Snapshot

_PREFIX = "ffx-"
"""Short, because tests put Unix sockets in the temporary folder, and their paths end at about 100 bytes."""
_LOCK = "flakefix.lock"


class Sandbox:
    """The files of `commit`, or of the working tree if that is None. It exists from `with` to the end of the block."""

    root: Path
    home: Path
    temp: Path
    private: Path
    _snapshot: Snapshot
    notes: list[str]
    """What a user should know about the copy."""
    read_only: tuple[str, ...]
    """The user's own large files and folders, to which the copy links. No test may change them."""

    def __init__(self, repository: Repository, commit: str | None, keep_home: bool = False) -> None:
        self.origin = repository.root
        self._repository = repository
        self.commit = commit and repository.resolve(commit)
        self._keep_home = keep_home
        self._original: Sandbox | None = None

    @property
    def can_twin(self) -> bool:
        """Not if a link in another copy would lead into this one, or to files that it might have to copy."""
        links = (each.target for each in self._snapshot.entries.values() if isinstance(each, Link))
        return not self.read_only and not any(Path(each).is_relative_to(self.root) for each in links)

    def twin(self) -> "Sandbox":
        """Another copy of the same files. It must end before this one."""
        twin = Sandbox(self._repository, self.commit, self._keep_home)
        twin._original = self
        return twin

    def __enter__(self) -> Self:
        with _disk_errors(), ExitStack() as stack:
            folder = stack.enter_context(_scratch_folder())
            self.root = folder / "w" / (self.origin.name or "repository")
            self.home = Path.home() if self._keep_home else folder / "home"
            self.temp = folder / "tmp"
            self.private = folder / "private"
            self.private.mkdir()
            hand_over(folder, mode=0o710)
            hand_over(self.private, mode=0o1770)
            if self._original:
                self._snapshot = self._original._snapshot
            else:
                self._snapshot = Snapshot(self._repository, self.commit, store=folder / "base", root=self.root)
            self.notes = self._snapshot.notes
            self.read_only = tuple(os.path.realpath(self.origin / path) for path in self._snapshot.large)
            self._take_stock()
            # The mirror starts one level up, so that it also clears what a test writes beside the root.
            self._tree = Mirror(self.root.parent)
            # With a file in it, a test that prunes empty parent folders cannot remove the temporary folder.
            self._others: dict[Mirror, dict[str, Entry]] = {Mirror(self.temp): {".keep": File(b"")}}
            if not self._keep_home:
                self._others[Mirror(self.home)] = toolchain_links(Path.home())
            self.reset()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def files(self) -> list[str]:
        return sorted(self._files)

    def read(self, path: str) -> bytes | None:
        """A file's unpatched content. As in git, that of a symbolic link is its target."""
        if path in self._snapshot.link_texts:
            return os.fsencode(self._snapshot.link_texts[path])
        entry = self._snapshot.entries.get(path)
        if not isinstance(entry, File) or path.startswith(".git/"):
            return None
        return entry.source if isinstance(entry.source, bytes) else entry.source.read_bytes()

    def reset(self, patch: Patch = UNPATCHED) -> None:
        """Make the tree exactly the base with `patch` on it, and empty the home and temporary folders."""
        wanted = self._patched(patch)
        with _disk_errors():
            self._tree.restore(wanted)
            for mirror, entries in self._others.items():
                mirror.restore(entries)

    def overlay(self, patch: Patch) -> None:
        """Lay `patch` on the tree, and keep all else that has changed there since the last reset."""
        wanted = self._patched(patch)
        with _disk_errors():
            self._tree.amend(wanted)

    def detach(self, paths: Iterable[str]) -> bool:
        """From the next reset on, those paths in `read_only` have copies of their own. False if all had already."""
        origin = os.path.realpath(self.origin)
        with _disk_errors():
            copied = [self._snapshot.copy_towards(os.path.relpath(path, origin)) for path in paths]
        self._take_stock()
        return any(copied)

    def detach_all(self) -> None:
        while self.detach([os.path.join(os.path.realpath(self.origin), path) for path in self._snapshot.large]):
            pass
        self.read_only = ()

    def _take_stock(self) -> None:
        entries = self._snapshot.entries
        self._files = {path for path, entry in entries.items() if not isinstance(entry, Folder)}
        self._base = {self.root.name: Folder(), **{self._key(path): entry for path, entry in entries.items()}}

    def is_clean(self) -> bool:
        """Whether the copy, home and temporary folder are as the last reset left them."""
        try:
            return all(mirror.is_clean() for mirror in (self._tree, *self._others))
        except OSError:
            return False  # Something is changing them at this moment.

    def _patched(self, patch: Patch) -> dict[str, Entry]:
        check_layout(self._files, patch)
        entries = dict(self._base)
        # Deletions go first, since a patch may put a folder where a file was, or the reverse.
        for edit in sorted(patch.edits, key=lambda edit: edit.after is not None):
            key = self._key(edit.path)
            old = entries.get(key)
            if edit.after is None:
                if edit.path in self._files:
                    _delete(entries, key)
                continue
            entries |= dict.fromkeys(parents(key), Folder())
            if edit.mode == SYMLINK or (not edit.mode and edit.path in self._snapshot.link_texts):
                if not 0 < len(edit.after) < 1024 or b"\0" in edit.after:
                    raise UsageError(f"{edit.path} is a symbolic link. Patch the file that it leads to.")
                entries[key] = Link(os.fsdecode(edit.after))
            else:
                entries[key] = File(
                    edit.after, stat.S_IMODE(edit.mode or (old.mode if isinstance(old, File) else 0o644))
                )
        return entries

    def _key(self, path: str) -> str:
        return f"{self.root.name}/{path}"


def _delete(entries: dict[str, Entry], key: str) -> None:
    """As git does, remove the folders that this leaves empty. Python would import them as packages."""
    entries.pop(key, None)
    for folder in reversed(parents(key)[1:]):
        prefix = f"{folder}/"
        if any(other.startswith(prefix) for other in entries):
            break
        entries.pop(folder, None)


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InfrastructureError(
            f"Cannot prepare the scratch copy of the repository: {error}. "
            "Set TMPDIR to a writable folder with room for two copies of the checkout."
        ) from error


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """A temporary folder that is locked while we live, so that a later run can tell if we were killed."""
    parent = Path(tempfile.gettempdir()).resolve()
    _sweep(parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    with (folder / "new").open("w") as lock:
        try:
            # It gets its name only once it is held, or a simultaneous sweep could take the folder.
            fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "new").rename(folder / _LOCK)
            yield folder
        finally:
            with suppress(OSError):
                _discard(folder)


def _sweep(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if not folder.is_symlink() and folder.stat().st_uid == os.getuid():
                with (folder / _LOCK).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _discard(folder)


def _discard(folder: Path) -> None:
    # The lock goes last, so that the next sweep finishes a removal that was interrupted.
    for name in os.listdir(folder):
        if name != _LOCK:
            remove(folder / name)
    remove(folder)
