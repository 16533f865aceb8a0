"""Starts the runner as its package manager did. npm alone takes about as long to start as Jest or Vitest."""

import json
import re
from collections.abc import Hashable, Sequence
from pathlib import Path

from flakefix_ci.languages.common.runner import Invocation
from flakefix_ci.languages.javascript.scripts import script_run_by
from flakefix_ci.workspace.launch import split_assignments

# Yarn is left out: it puts programs in a temporary folder, which a reset empties.
_MANAGERS = ("npm", "pnpm")
_SHELL = re.compile(r"[$`|&<>]")
_MOST_HOPS = 5


def only_starts(runner: str, command: Sequence[str], folder: Path) -> bool:
    """Whether the command is a package manager that starts the runner, and does nothing before, after or beside."""
    given = words = split_assignments(command)[1]
    for _ in range(_MOST_HOPS):
        if words[:1] == [runner]:
            return words != given
        if words[:1] == ["npx"]:
            words = words[1:]
        elif not words or words[0] not in _MANAGERS:
            return False
        elif words[1:2] == ["exec"]:
            words = words[2:]
        else:
            steps = [step for prefix in ("pre", "", "post") for step in script_run_by(words, folder, prefix)]
            if len(steps) != 1 or any(map(_SHELL.search, steps[0])):
                return False
            words = split_assignments(steps[0])[1]
    return False


class Shortcuts:
    """The first trial of each version of the code goes through the manager, and shows what that starts."""

    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd
        self._known: dict[Hashable, Invocation] = {}

    def take(self, version: Hashable, usual: Invocation, folder: Path) -> Invocation:
        if known := self._known.get(version):
            return Invocation(known.command, {**known.env, "_FLAKEFIX_PLAN": usual.env["_FLAKEFIX_PLAN"]})
        return Invocation(usual.command, {**usual.env, "_FLAKEFIX_LAUNCH": str(folder / "launch")})

    def learn(self, version: Hashable, folder: Path) -> None:
        try:
            launch = json.loads((folder / "launch").read_bytes())
        except (OSError, ValueError):
            return
        if Path(launch["cwd"]) == self._cwd:
            self._known[version] = Invocation(launch["command"], launch["env"])
