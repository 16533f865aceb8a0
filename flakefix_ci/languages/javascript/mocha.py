"""Mocha 10 and later."""

import re
from collections.abc import Sequence

from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.javascript.node.adapter import NodeRunner, name_pattern


class Mocha(NodeRunner):
    name = "mocha"
    abilities = NodeRunner.abilities - {"shuffle"} | {"imports"}

    def selection(self, cases: Sequence[Case], shuffle: int | None) -> list[str]:
        """A file would only be added to those that the command names."""
        return ["--grep", name_pattern(cases)]

    def shows_failure(self, output: str) -> bool:
        return re.search(r"^\s*\d+ failing", output, re.MULTILINE) is not None
