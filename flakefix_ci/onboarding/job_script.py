"""Finds the place in a CI job's script at which it runs the tests."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from flakefix_ci.hosts.gitlab.ci_file import Table, items
from flakefix_ci.languages.common.language import Toolchain
from flakefix_ci.languages.common.shell import commands_in
from flakefix_ci.languages.detect import tests_run_by, unwrap

_COMPOUND = re.compile(r"(^|[;&|\n])\s*((if|for|while|case)\b|[({])")
_SHARD = re.compile(r"\bCI_NODE_(INDEX|TOTAL)\b")
_PLAIN_VARIABLE = re.compile(r"(export )?\w+=[^\s(`]*")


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
        whole = not _COMPOUND.search(before) and not before.endswith("|")
        return as_setup((*self.script[: self.index], before if whole else ""))

    def replaced(self, command: str) -> list[str]:
        script, item = list(self.script), self.script[self.index]
        script[self.index] = item[: self.start] + command + item[self.end :]
        return script


def as_setup(script: Iterable[str]) -> str:
    """Without what picks a shard, since flakefix's jobs have none. A name made from the index does no harm."""
    kept = []
    for item in filter(None, (each.rstrip("\n") for each in script)):
        steps = [item] if _COMPOUND.search(item) or "<<" in item else re.split(r"(?<![\\|&])\n", item)
        kept += [step for step in steps if not _SHARD.search(step) or _PLAIN_VARIABLE.fullmatch(step)]
    return "\n".join(kept)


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
