"""Finds the place in a CI job's script at which it runs the tests."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from flakefix_ci.hosts.gitlab.ci_file import Table, items
from flakefix_ci.languages.common.language import Toolchain
from flakefix_ci.languages.common.shell import commands_in
from flakefix_ci.languages.detect import tests_run_by, unwrap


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
    return next((line for line, words in _lines(job) if tests_run_by(words, folder) is toolchain), None)


def find_wrapper(job: Table, toolchain: Toolchain, folder: Path) -> TestLine | None:
    """The last line that runs the tests through a tool which flakefix sees through, such as tox."""
    found = [line for line, words in _lines(job) if toolchain.is_wrapped_in(unwrap(words, folder))]
    return found[-1] if found else None


def _lines(job: Table) -> Iterator[tuple[TestLine, list[str]]]:
    script = tuple(map(str, items(job.get("script"))))
    for index, item in enumerate(script):
        for start, end, words in commands_in(item):
            yield TestLine(script, index, start, end), words
