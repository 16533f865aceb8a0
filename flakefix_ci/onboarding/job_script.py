"""Finds the place in a CI job's script at which it runs the tests."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from flakefix_ci.hosts.gitlab.ci_file import Table, items
from flakefix_ci.languages.common.language import Toolchain
from flakefix_ci.languages.detect import toolchain_in, unwrap

_NOT_A_RUN = re.compile(
    r"(echo|printf|export|which|cat|cp|rm|chmod|cd|mkdir) |.*--version"
    r"|.*\b(pip3?|pipx|uv|poetry|conda|npm|yarn|pnpm|go|gem|bundle) (\S+ )?(install|add|i)\b"
)
_COMMAND = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^\n;&|#"'\\]|(?<=\S)#|(?<=>)&)+""", re.DOTALL)


@dataclass(frozen=True)
class TestLine:
    """The place in a job's script at which it runs the tests."""

    script: tuple[str, ...]
    index: int
    start: int
    end: int

    @property
    def command(self) -> str:
        return self.script[self.index][self.start : self.end]

    @property
    def setup(self) -> str:
        """What the script does first. Half of an `if` or a loop is of no use."""
        before = self.script[self.index][: self.start].rstrip("&; \n")
        whole = not re.search(r"(^|[;&|\n])\s*((if|for|while|case)\b|[({])|\|$", before)
        return "\n".join(each.rstrip("\n") for each in (*self.script[: self.index], before if whole else "") if each)

    def replaced(self, command: str) -> list[str]:
        script, item = list(self.script), self.script[self.index]
        script[self.index] = item[: self.start] + command + item[self.end :]
        return script


def find_test_line(job: Table, toolchain: Toolchain, folder: Path) -> TestLine | None:
    script = tuple(map(str, items(job.get("script"))))
    for index, item in enumerate(script):
        for start, end in _commands(item):
            try:
                words = unwrap(shlex.split(item[start:end].replace("\\\n", " ")), folder)
            except ValueError:
                continue
            line = " ".join(words)
            if (
                toolchain_in(words) is toolchain
                and re.search(toolchain.runs_tests, line)
                and not _NOT_A_RUN.match(line)
            ):
                return TestLine(script, index, start, end)
    return None


def _commands(item: str) -> Iterator[tuple[int, int]]:
    for found in _COMMAND.finditer(item):
        if "#" not in item[item.rfind("\n", 0, found.start()) + 1 : found.start()]:
            start = found.end() - len(re.sub(r"^\s*((then|do|else)\s+)?", "", found[0]))
            yield start, found.start() + len(found[0].rstrip())
