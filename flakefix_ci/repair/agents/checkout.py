"""The agents' own copy of the repository: tracked files only, so no ignored secret or linked folder is in reach."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from flakefix_ci.agents.gate import is_hidden
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.secrets import learn_env_file, redact_file
from flakefix_ci.workspace import Repository, Sandbox
from flakefix_ci.workspace.mirror import remove
from flakefix_ci.workspace.plumbing import parents

_MAX_SETTINGS_BYTES = 100_000


@contextlib.contextmanager
def open_checkout(repository: Repository, base: str) -> Iterator["Checkout"]:
    with Sandbox(repository, base) as sandbox:
        yield Checkout(sandbox, frozenset(repository.files(base)))


class Checkout:
    def __init__(self, sandbox: Sandbox, tracked: frozenset[str]) -> None:
        self.root, self._sandbox = sandbox.root, sandbox
        self._masked: set[str] = set()
        self._clear(tracked)
        self._masked = set(filter(self._mask, self._stamps()))
        """Files such as the CI's settings, which agents read without their secrets. An edit of one is not taken."""
        self._untouched = self._stamps()
        self.files = frozenset(self._untouched)
        """The plain files that agents may read."""

    def read(self, path: str) -> bytes | None:
        """A file's unpatched content."""
        return self._sandbox.read(path) if path in self.files else None

    def text(self, path: str) -> str:
        content = self.read(path) or b""
        return "" if b"\0" in content else content.decode(errors="replace")

    def changes(self) -> Patch:
        now = self._stamps()
        touched = sorted({path for path, _ in now.items() ^ self._untouched.items()})
        edits = (
            Edit(path, self.read(path), (self.root / path).read_bytes() if path in now else None) for path in touched
        )
        return Patch(tuple(edit for edit in edits if edit.before != edit.after))

    def reset(self, patch: Patch) -> None:
        """Make the files the base with `patch` on it."""
        wanted = {edit.path: edit.before for edit in self.changes().edits}
        for path, content in (wanted | {edit.path: edit.after for edit in patch.edits}).items():
            remove(self.root / path)
            if content is not None:
                (self.root / path).parent.mkdir(parents=True, exist_ok=True)
                (self.root / path).write_bytes(content)

    def _clear(self, tracked: frozenset[str]) -> None:
        kept = tracked | {folder for path in tracked for folder in parents(path)}
        for folder, folders, files in os.walk(self.root):
            for full in [Path(folder, name) for name in folders + files]:
                path = full.relative_to(self.root).as_posix()
                leaves = full.is_symlink() and not Path(os.path.realpath(full)).is_relative_to(self.root)
                if path in kept and not is_hidden(path) and not leaves:
                    continue
                learn_env_file(full)
                remove(full)

    def _mask(self, path: str) -> bool:
        full = self.root / path
        if full.stat().st_size > _MAX_SETTINGS_BYTES:
            return False
        text = full.read_bytes().decode(errors="replace")
        if (masked := redact_file(text)) == text:
            return False
        remove(full)
        full.write_bytes(masked.encode())
        return True

    def _stamps(self) -> dict[str, tuple[int, ...]]:
        paths = (Path(folder, name) for folder, _, files in os.walk(self.root) for name in files)
        statuses = ((path.relative_to(self.root).as_posix(), path.lstat()) for path in paths if not path.is_symlink())
        return {
            path: (each.st_size, each.st_ino, each.st_mtime_ns, each.st_ctime_ns)
            for path, each in statuses
            if path not in self._masked
        }
