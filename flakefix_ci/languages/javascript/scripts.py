"""Looks through `npm test` and its like, to the command that a package's script runs."""

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flakefix_ci.domain.errors import UsageError
from flakefix_ci.languages.javascript.workspaces import spread_of
from flakefix_ci.workspace.launch import split_assignments

_MANAGERS = ("npm", "yarn", "pnpm", "bun")
_SIGNS = {"pnpm-lock.yaml": "pnpm", "pnpm-workspace.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm"}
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
        if not words or os.path.basename(words[0]) not in _MANAGERS or spread_of(words):
            break
        name, *arguments = [word for word in words[1:] if word not in (*_QUIET, "--")] or [""]
        if name in ("run", "run-script") and arguments:
            name, *arguments = arguments
        scripts = manifest(folder).get("scripts")
        script = scripts.get("test" if name == "t" else name) if isinstance(scripts, dict) else None
        if not isinstance(script, str):
            break
        own, words = split_assignments([*_last_command(script), *arguments])
        variables |= own
    return [*(f"{name}={value}" for name, value in variables.items()), *words]


def _last_command(script: str) -> list[str]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars="&|;")
    lexer.whitespace_split = True
    words: list[str] = []
    try:
        for word in lexer:
            words = [] if word in ("&&", ";") else [*words, word]
    except ValueError:
        return []
    return words[words[:1] == ["cross-env"] :]
