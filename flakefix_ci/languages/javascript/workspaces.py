"""Reads a command that runs one script in several packages, as `pnpm -r test` does, and finds those packages."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from flakefix_ci.domain.errors import UsageError

_CHOOSING = {
    "pnpm": ("--filter", "-F", "--filter-prod"),
    "npm": ("--workspace", "-w"),
    "yarn": ("--include", "--exclude"),
    "turbo": ("--filter", "-F"),
}
_EVERY = re.compile(r"-r|--recursive|--workspaces|--?ws")
_VALUED = re.compile(r"-j|--(jobs|workspace-concurrency|concurrency|reporter|cache-dir|env-mode|output-logs|log-order)")
_STARTERS = (["npx"], ["pnpm", "exec"], ["pnpm"], ["yarn", "run"], ["yarn"])


@dataclass(frozen=True)
class Spread:
    scripts: tuple[str, ...]
    filters: tuple[str, ...]
    """Globs for the names or folders of packages. One that starts with `!` leaves them out."""
    arguments: tuple[str, ...]

    def chooses(self, name: str, folder: str) -> bool:
        def matches(pattern: str) -> bool:
            if "..." in (pattern := re.sub(r"(\.\.\.)?\^?\[.*\](\.\.\.)?$", "", pattern) or "*"):  # changed since
                raise UsageError(
                    f"flakefix cannot follow the dependencies in the filter {pattern!r}. Name the packages instead, "
                    f"as in `--filter {pattern.replace('...', '').strip('^!')}`."
                )
            path = os.path.normpath(pattern.strip("{}"))
            by_folder = fnmatchcase(folder, path) or folder.startswith(f"{path}/")
            return by_folder or fnmatchcase(name, pattern) or fnmatchcase(name.partition("/")[2], pattern)

        wanted = [each for each in self.filters if each[:1] != "!"]
        unwanted = (each[1:] for each in self.filters if each[:1] == "!")
        return (not wanted or any(map(matches, wanted))) and not any(map(matches, unwanted))


def spread_of(command: Sequence[str]) -> Spread | None:
    words = [os.path.basename(command[0]), *command[1:]] if command else [""]
    words = next((words[len(x) :] for x in _STARTERS if words[: len(x) + 1] == [*x, "turbo"]), words)
    tool, *words = words
    filters, every = [], tool == "turbo"
    if tool not in _CHOOSING:
        return None
    if tool == "yarn" and words[:1] == ["workspace"]:
        filters, words = words[1:2], words[2:]
    elif tool == "yarn" and words[:1] == ["workspaces"]:
        every, words = True, words[1:]
    scripts: list[str] = []
    arguments: list[str] = []
    rest = iter(words)
    for word in rest:
        option, equals, value = word.partition("=")
        if word == "--":
            arguments += rest
        elif scripts and tool in ("pnpm", "yarn"):  # these pass on all that follows the script's name
            arguments.append(word)
        elif option in _CHOOSING[tool] or _VALUED.fullmatch(option):
            value = value if equals else next(rest, "")
            filters += [("!" if option == "--exclude" else "") + value] if option in _CHOOSING[tool] else []
        elif word.startswith("-"):
            every |= bool(_EVERY.fullmatch(word))
        elif word not in ("run", "run-script", "foreach"):
            (scripts if tool == "turbo" or not scripts else arguments).append(word)
    if not (every or filters) or not scripts or scripts[0] == "exec":
        return None
    return Spread(tuple("test" if each == "t" else each for each in scripts), tuple(filters), tuple(arguments))


def package_folders(root: Path, patterns: Sequence[str]) -> list[str]:
    """Those of a workspace, from its root."""

    def matching(wanted: Sequence[str]) -> set[str]:
        found = (path.parent.relative_to(root) for each in wanted for path in root.glob(f"{each}/package.json"))
        return {folder.as_posix() for folder in found if folder.parts and "node_modules" not in folder.parts}

    inside = [each for each in patterns if not each.lstrip("!").startswith(("/", ".."))]
    left_out = matching([each[1:] for each in inside if each[:1] == "!"])
    return sorted(matching([each for each in inside if each[:1] != "!"]) - left_out)
