"""Jest, with its default test runner, jest-circus."""

from collections.abc import Sequence

from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.javascript.node.adapter import NodeRunner, name_pattern


class Jest(NodeRunner):
    name = "jest"

    def selection(self, cases: Sequence[Case], shuffle: int | None) -> list[str]:
        shuffling = [] if shuffle is None else ["--randomize", f"--seed={shuffle}"]
        return ["--runTestsByPath", self.from_folder(cases[-1].file), "-t", name_pattern(cases), *shuffling]
