"""What loading the tests did to the scratch copy. A reset undoes it, and each fork needs it back."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flakefix_ci import process
from flakefix_ci.domain.errors import CannotFork
from flakefix_ci.domain.protocols import Site
from flakefix_ci.workspace.mirror import remove

_Stamp = tuple[int, int, int, int]


@contextmanager
def _or_fresh() -> Iterator[None]:
    """A file that cannot be read or put back, such as one in a locked folder, rules out forks."""
    try:
        yield
    except OSError as error:
        raise CannotFork from error


class Leavings:
    """Rails, for one, makes its log, its caches and a SQLite database as it loads."""

    def __init__(self, site: Site, store: Path) -> None:
        """Call it before the load."""
        # With `keep_home` the home is the user's own, and no reset touches it.
        self._tops = [each for each in (site.root, site.home, site.temp) if each.is_relative_to(site.private.parent)]
        self._store = store
        self._before = self._stamps()
        self._removed: list[str] = []
        self._written: dict[str, Path] = {}

    @_or_fresh()
    def keep(self) -> None:
        """Call it after the load."""
        after = self._stamps()
        self._removed = [path for path in self._before if path not in after]
        self._store.mkdir()
        for path in (path for path, stamp in after.items() if stamp != self._before.get(path)):
            self._written[path] = self._store / str(len(self._written))
            _copy(Path(path), self._written[path])

    @_or_fresh()
    def restore(self) -> None:
        for path in self._removed:
            remove(path)
        for path, kept in self._written.items():
            if kept.is_symlink() or not (kept.is_dir() and os.path.isdir(path)):
                remove(path)
            _copy(kept, Path(path))
            process.hand_over(path)

    @_or_fresh()
    def _stamps(self) -> dict[str, _Stamp]:
        return dict(entry for top in self._tops for entry in _walk(str(top)))


def _walk(folder: str) -> Iterator[tuple[str, _Stamp]]:
    """Each folder comes before what it holds."""
    for entry in list(os.scandir(folder)):
        status = entry.stat(follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode):
            yield entry.path, (status.st_mode, 0, 0, 0)
            yield from _walk(entry.path)
        else:
            yield entry.path, (status.st_mode, status.st_ino, status.st_size, status.st_ctime_ns)


def _copy(source: Path, target: Path) -> None:
    """A folder without its content."""
    if source.is_symlink() or source.is_file():
        shutil.copy2(source, target, follow_symlinks=False)
    elif source.is_dir():
        target.mkdir(exist_ok=True)
        shutil.copymode(source, target)
    else:
        raise CannotFork
