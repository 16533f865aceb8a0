"""Reads the commands in a shell script, or in what make would run."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Sequence

from flakefix_ci import process
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.workspace.launch import Launcher

_COMMAND = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^\n;&|#"'\\]|(?<=\S)#|(?<=>)&)+""", re.DOTALL)
_SHELLS = ("sh", "bash", "dash", "zsh")
_LONGEST_SCRIPT = 100_000


def commands_in(script: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each simple command's start, end and words."""
    for found in _COMMAND.finditer(script):
        if "#" not in script[script.rfind("\n", 0, found.start()) + 1 : found.start()]:
            start = found.end() - len(re.sub(r"^\s*((then|do|else)\s+)?", "", found[0]))
            end = found.start() + len(found[0].rstrip())
            with contextlib.suppress(ValueError):
                if words := shlex.split(script[start:end].replace("\\\n", " ")):
                    yield start, end, words


def lines_behind(launcher: Launcher, words: Sequence[str]) -> list[list[str]]:
    """The commands of the target or script that `words` start."""
    return [line for _, _, line in commands_in(_script(launcher, words) if words else "")]


def _script(launcher: Launcher, words: Sequence[str]) -> str:
    program = os.path.basename(words[0])
    if program in ("make", "gmake"):
        argv, env = [*launcher.argv(words), "--dry-run"], launcher.environment(Condition())
        return process.run(argv, cwd=launcher.cwd, env=env, timeout=120).output
    if program in _SHELLS and "-c" in words[:-1]:
        return words[words.index("-c") + 1]
    name = next((word for word in words[1:] if word[:1] != "-"), "") if program in _SHELLS else words[0]
    with contextlib.suppress(OSError, ValueError), open(launcher.cwd / name, errors="replace") as file:
        text = file.read(_LONGEST_SCRIPT)
        return text if program in _SHELLS or re.match(r"#!.*sh\b", text) else ""
    return ""
