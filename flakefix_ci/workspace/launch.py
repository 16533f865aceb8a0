"""Moves the project's test command from the user's checkout to a scratch copy."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from flakefix_ci import process
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import HASH_SEED
from flakefix_ci.domain.protocols import Site

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


def plans_in(site: Site) -> Path:
    """Where hooks in the sources look for their plan, once a lane's number is added."""
    return site.private / "hook-plan"


def split_assignments(command: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The leading `NAME=value` words, with or without `env`, and the rest."""
    words = list(command)
    if len(words) > 1 and os.path.basename(words[0]) == "env" and _ASSIGNMENT.fullmatch(words[1]):
        del words[0]
    assignments = {}
    while words and (match := _ASSIGNMENT.fullmatch(words[0])):
        assignments[match[1]] = match[2]
        del words[0]
    return assignments, words


def with_assignments(variables: Mapping[str, str], words: Sequence[str]) -> list[str]:
    return [*map("=".join, variables.items()), *words]


@dataclass(frozen=True)
class Launcher:
    site: Site
    folder: str
    """Where the command runs, from the repository's root."""
    command: tuple[str, ...]
    inherited: Mapping[str, str]
    pasteable: bool = True
    """The command works as it stands in the user's terminal, in the suite's folder."""

    @property
    def cwd(self) -> Path:
        return self.site.root / self.folder

    def argv(self, command: Sequence[str] | None = None) -> list[str]:
        program, *arguments = split_assignments(command or self.command)[1]
        if "/" in program:
            program = os.path.normpath(self.site.origin / self.folder / program)
        return [self._moved(word) for word in (program, *arguments)]

    def ask(self, words: Sequence[str], *, seconds: float = 120) -> process.Finished:
        """Run one of the project's tools in the user's checkout, with the variables that the command sets."""
        env = {**self.inherited, **split_assignments(self.command)[0]}
        return process.run(words, cwd=self.site.origin / self.folder, env=env, timeout=seconds)

    def environment(self, condition: Condition, command: Sequence[str] | None = None) -> dict[str, str]:
        env = dict(self.inherited)
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # the copy is ours, and compiling for each trial is slow
        env.setdefault("PYTHONUSERBASE", os.path.expanduser("~/.local"))
        env |= {
            "HOME": str(self.site.home),
            "TMPDIR": str(self.site.temp),
            "PWD": str(self.cwd),
            "PYTHONHASHSEED": str(condition[HASH_SEED] or 0),
            "_FLAKEFIX_HOOKS": str(plans_in(self.site)),
            "UV_NO_SYNC": "1",  # or `uv run` would point the user's environment at the copy
        }
        env |= condition.variables
        # What the command itself pins cannot vary in the project's real runs, so it wins.
        env |= split_assignments(command or self.command)[0]
        return {name: value if name == "PATH" else self._moved(value) for name, value in env.items()}

    def _moved(self, text: str) -> str:
        """Paths into the checkout lead into the copy, except those into a virtual environment."""

        def move(match: re.Match[str]) -> str:
            path = Path(match[0])
            installed = any(os.path.exists(each / "pyvenv.cfg") for each in (path, *path.parents))
            scratch = path.is_relative_to(self.site.private.parent)
            return match[0] if installed or scratch else f"{self.site.root}{match[1] or ''}"

        return re.sub(rf"(?<![\w/.-]){re.escape(str(self.site.origin))}(/[^:\s]*)?(?![^:\s])", move, text)
