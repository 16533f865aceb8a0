"""Passes a remedy's files through the project's own formatters."""

import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from flakefix_ci.domain.patches import UNPATCHED, Edit, Patch
from flakefix_ci.lab.bench import Bench


class Formatting:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._in_use: dict[tuple[str, Sequence[str]], bool] = {}

    def apply(self, patch: Patch, formatters: Callable[[str], Iterable[Sequence[str]]]) -> Patch:
        edits = []
        for edit in patch.edits:
            for command in formatters(edit.path):
                if edit.after and self._is_in_use(command, edit):
                    edit = replace(edit, after=self._output(command, edit.path, Patch((edit,))) or edit.after)
            edits.append(edit)
        return replace(patch, edits=tuple(edits))

    def _is_in_use(self, command: Sequence[str], edit: Edit) -> bool:
        """Only one that leaves the old file as it is, so that no other line changes."""
        if (edit.path, command) not in self._in_use:
            same = edit.before is None or self._output(command, edit.path, UNPATCHED) == edit.before
            self._in_use[edit.path, command] = same
        return self._in_use[edit.path, command]

    def _output(self, command: Sequence[str], path: str, patch: Patch) -> bytes | None:
        launcher = self._bench.launcher
        root, file = launcher.site.root, launcher.site.root / path
        folders = [each / "node_modules/.bin" for each in file.parents if each.is_relative_to(root)]
        search = [os.path.dirname(launcher.argv()[0]), *map(str, (*folders, launcher.cwd / ".venv/bin"))]
        line = f'PATH={shlex.quote(os.pathsep.join(filter(None, search)))}:"$PATH" {shlex.join([*command, str(file)])}'
        succeeded = self._bench.commands.run(line, patch).status == 0
        return file.read_bytes() if succeeded and file.resolve() == file and file.is_file() else None
