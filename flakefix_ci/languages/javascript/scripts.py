"""Looks through `npm test` and its like, to the command that a package's script runs."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from flakefix_ci.domain.errors import UsageError
from flakefix_ci.languages.javascript.workspaces import spread_of
from flakefix_ci.workspace.launch import split_assignments, with_assignments

_MANAGERS = ("npm", "yarn", "pnpm", "bun")
_SIGNS = {"pnpm-lock.yaml": "pnpm", "pnpm-workspace.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm"}
_SEQUENCERS = ("run-s", "run-p", "npm-run-all")
_QUIET = ("-s", "--silent")
_MOST_HOPS = 5


def manifest(folder: Path) -> dict[str, Any]:
    """The folder's package.json, or nothing if it has none."""
    path = folder / "package.json"
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} is not a JSON object: {error}. Correct it.") from error


def manager_of(folder: Path) -> str:
    """The package manager of the folder's project, or of the workspace around it."""
    for each in (folder, *folder.parents):
        named = str(manifest(each).get("packageManager", "")).partition("@")[0]
        if found := named or next((name for file, name in _SIGNS.items() if (each / file).exists()), ""):
            return found
        if (each / ".git").exists():
            break
    return "npm"


def expand(command: Sequence[str], folder: Path) -> list[str]:
    """The last command of the script that `command` runs, with the arguments passed on. Otherwise, `command`."""
    variables, words = split_assignments(command)
    for _ in range(_MOST_HOPS):
        if not (commands := script_run_by(words, folder)):
            break
        own, words = split_assignments(commands[-1])
        variables |= own
    return with_assignments(variables, words)


def steps(command: Sequence[str], folder: Path, hops: int = _MOST_HOPS) -> Iterator[list[str]]:
    """Every command that `command` leads to, the last first."""
    variables, words = split_assignments(command)
    inner = script_run_by(words, folder) or _started_by(words, folder) if hops else []
    for each in reversed(inner):
        yield from steps([*with_assignments(variables, []), *each], folder, hops - 1)
    if not inner:
        yield list(command)


def script_run_by(words: Sequence[str], folder: Path, prefix: str = "") -> list[list[str]]:
    """The commands of the script that a package manager is asked for, or with `prefix`, of its `pre` script."""
    if not words or os.path.basename(words[0]) not in _MANAGERS or spread_of(words):
        return []
    name, *arguments = [word for word in words[1:] if word not in (*_QUIET, "--")] or [""]
    if name in ("run", "run-script") and arguments:
        name, *arguments = arguments
    if not isinstance(script := _scripts(folder).get(prefix + ("test" if name == "t" else name)), str):
        return []
    *earlier, last = _commands(script)
    return [*earlier, [*last, *arguments]]


def _scripts(folder: Path) -> dict[str, Any]:
    scripts = manifest(folder).get("scripts")
    return scripts if isinstance(scripts, dict) else {}


def _started_by(words: Sequence[str], folder: Path) -> list[list[str]]:
    """The scripts behind `run-s lint test:*`, or behind `nyc npm test`."""
    if words and words[0] in _SEQUENCERS:
        return [["npm", "run", name] for word in words[1:] for name in _scripts(folder) if fnmatchcase(name, word)]
    return [list(words[start:]) for start in range(1, len(words)) if script_run_by(words[start:], folder)][:1]


def _commands(script: str) -> list[list[str]]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars="&|;")
    lexer.whitespace_split = True
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word in ("&&", ";"):
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:
        return [[]]
    return [words[words[:1] == ["cross-env"] :] for words in commands]
