"""Vitest 3 and later."""

from collections.abc import Sequence

from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.javascript.node.adapter import NodeRunner, name_pattern
from flakefix_ci.languages.javascript.scripts import expand


class Vitest(NodeRunner):
    name = "vitest"

    def selection(self, cases: Sequence[Case], shuffle: int | None) -> list[str]:
        # In a terminal, Vitest would go on to watch the files.
        once = [] if {"run", "--run"} & set(expand(self.launcher.command, self.launcher.cwd)) else ["--run"]
        shuffling = [] if shuffle is None else ["--sequence.shuffle.tests", f"--sequence.seed={shuffle}"]
        return [self.from_folder(cases[-1].file), *once, "-t", name_pattern(cases), *shuffling]
