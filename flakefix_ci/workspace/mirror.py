"""A folder that can be put back to a wanted state, cheaply, whatever was done to it."""

import os
import shutil
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from flakefix_ci.process import hand_over
from flakefix_ci.workspace.plumbing import parents

_BYTECODE = "__pycache__"
_FOLDER_MODE = stat.S_IFDIR | 0o755


@dataclass(frozen=True)
class Folder:
    pass


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class File:
    source: Path | bytes
    """A file to copy, or the content itself."""
    mode: int = 0o644


Entry = Folder | Link | File


def with_parents(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    folders: dict[str, Entry] = {parent: Folder() for path in entries for parent in parents(path)}
    return folders | dict(entries)


class Mirror:
    """Links are never followed: whatever differs is unlinked and made anew, not written to."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._made: dict[str, tuple[Entry, tuple[int, ...]]] = {}
        """What we put at each path, and how it looked to lstat then."""
        self._wanted: Mapping[str, Entry] = {}

    def restore(self, wanted: Mapping[str, Entry]) -> None:
        """Make the folder hold exactly `wanted`, which lists the parents of each path too."""
        self._wanted = wanted
        intact: set[str] = set()
        for path in self._differences(intact):
            full = self._full(path)
            if self._is_folder(path) and _is_real_folder(full):
                os.chmod(full, 0o755)
            else:
                remove(full)
        if not os.path.lexists(self._root):
            self._make("", Folder())
        for path in sorted(wanted.keys() - intact):
            self._make(path, wanted[path])

    def amend(self, wanted: Mapping[str, Entry]) -> None:
        """Bring about only what `wanted` changes from the last `restore`."""
        for path in sorted({path for path, _ in wanted.items() ^ self._wanted.items()}):
            if all(_is_real_folder(self._full(parent)) for parent in parents(path)):
                remove(self._full(path))
                self._drop_bytecode(path)
                if path in wanted:
                    self._make(path, wanted[path])
        self._wanted = wanted

    def _drop_bytecode(self, path: str) -> None:
        source = Path(self._full(path))
        if source.suffix == ".py" and _is_real_folder(cache := str(source.with_name(_BYTECODE))):
            for name in os.listdir(cache):
                if name.startswith(f"{source.stem}."):
                    remove(f"{cache}/{name}")

    def is_clean(self) -> bool:
        intact: set[str] = set()
        return next(self._differences(intact), None) is None and intact >= {"", *self._wanted}

    def _differences(self, intact: set[str]) -> Iterator[str]:
        """Yield each path that exists but is not as wanted, and add the others to `intact`.

        The caller mends a path before it asks for the next, so a locked folder is open by the time we enter it.
        """
        pending = [""] if os.path.lexists(self._root) else []
        while pending:
            folder = pending.pop()
            full = self._full(folder)
            # A parent's setgid bit is inherited, and is no trial's doing.
            if os.lstat(full).st_mode & ~stat.S_ISGID != _FOLDER_MODE:
                yield folder
                if not _is_real_folder(full):
                    continue
            intact.add(folder)
            prefix = folder and f"{folder}/"
            with os.scandir(full) as listing:
                children = list(listing)
            cache = None
            for child in children:
                path = prefix + child.name
                wanted = self._wanted.get(path)
                if isinstance(wanted, Folder):
                    pending.append(path)
                elif wanted is None and child.name == _BYTECODE and child.is_dir(follow_symlinks=False):
                    cache = path
                elif wanted and self._made.get(path) == (wanted, _stamp(child.stat(follow_symlinks=False))):
                    intact.add(path)
                else:
                    yield path
            if cache:
                yield from self._stale_bytecode(cache, prefix, intact)

    def _stale_bytecode(self, cache: str, prefix: str, intact: set[str]) -> Iterator[str]:
        """Python trusts bytecode whose source has the same size and second, so only untouched sources keep theirs."""
        if not os.access(self._full(cache), os.R_OK | os.W_OK | os.X_OK):
            yield cache
            return
        for name in os.listdir(self._full(cache)):
            stem = name.partition(".cpython-")[0] if ".cpython-" in name else name.partition(".")[0]
            if not name.endswith(".pyc") or f"{prefix}{stem}.py" not in intact or self._is_link(f"{prefix}{stem}.py"):
                yield f"{cache}/{name}"

    def _make(self, path: str, entry: Entry) -> None:
        full = self._full(path)
        match entry:
            case Folder():
                os.mkdir(full)
                os.chmod(full, 0o755)
                hand_over(full)
                return
            case Link(target):
                os.symlink(target, full)
            case File(bytes() as content, mode):
                with open(full, "xb") as file:
                    file.write(content)
                os.chmod(full, mode)
                # The kernel stamps files from a coarse clock, so a write in this same tick could go unseen.
                now = time.time_ns()
                os.utime(full, ns=(now, now))
            case File(Path() as source, mode):
                shutil.copy2(source, full)
                os.chmod(full, mode)
        hand_over(full)
        self._made[path] = (entry, _stamp(os.lstat(full)))

    def _is_folder(self, path: str) -> bool:
        return not path or isinstance(self._wanted.get(path), Folder)

    def _is_link(self, path: str) -> bool:
        return isinstance(self._wanted.get(path), Link)

    def _full(self, path: str) -> str:
        return f"{self._root}/{path}" if path else self._root


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    # A test can put back a file's modification time, but not its change time.
    return status.st_mode, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _is_real_folder(path: str | Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def remove(path: str | Path) -> None:
    """Delete a file, a link or a whole folder, read-only or not."""
    if not _is_real_folder(path):
        with suppress(FileNotFoundError):
            os.unlink(path)
        return
    folders = [os.fspath(path)]
    for folder in folders:
        os.chmod(folder, 0o700)
        with os.scandir(folder) as listing:
            for child in list(listing):
                if child.is_dir(follow_symlinks=False):
                    folders.append(child.path)
                else:
                    os.unlink(child.path)
    for folder in reversed(folders):
        os.rmdir(folder)
