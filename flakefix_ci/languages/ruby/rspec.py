"""RSpec, also behind Rake."""

import os
import re
import shlex
from pathlib import Path

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import SHUFFLE
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.suites import OUTSIDE, Inventory
from flakefix_ci.languages.common.runner import MOST_PLAIN_TESTS, with_variables
from flakefix_ci.languages.ruby.adapter import RubyRunner
from flakefix_ci.workspace.launch import split_assignments

# Options whose next word is no spec file.
_VALUED = re.compile(r"-[IrOfotePE]|--(require|options|format|out|tag|example\S*|\S*pattern|default-path|order|seed)")


class RSpec(RubyRunner):
    name = "RSpec"
    abilities = RubyRunner.abilities | {"shuffle", "imports"}

    def variables(self, condition: Condition, usual: dict[str, str]) -> dict[str, str]:
        options = ["--require", str(Path(__file__).with_name("flakefix_rspec.rb"))]
        options += [] if condition[SHUFFLE] is None else ["--seed", str(condition[SHUFFLE])]
        return {
            "SPEC_OPTS": f"{usual.get('SPEC_OPTS', '')} {shlex.join(options)}",
            "RSPEC_RETRY_RETRY_COUNT": "1",  # or rspec-retry would turn a failure into a pass
        }

    def identify(self, entry: Entry, inventory: Inventory) -> str | None:
        found = self._described.get(entry.name.strip(), [])
        if entry.file:
            found = [x for x in found if f"/{self._cases[x]['file']}".endswith(f"/{entry.file.removeprefix('./')}")]
        return found[0] if len({self._cases[test]["file"] for test in found}) == 1 else None

    def plain_command(self, condition: Condition, inventory: Inventory) -> list[str] | None:
        variables, words = split_assignments(self.launcher.command)
        start = next((index + 1 for index, word in enumerate(words) if os.path.basename(word) == "rspec"), 0)
        tests = [test for test in condition.order if test != OUTSIDE]
        unusual = condition.imports or condition.needs - {"order", SHUFFLE.name}
        if not start or unusual or not 0 < len(tests) <= MOST_PLAIN_TESTS:
            return None
        # RSpec runs files in the order given, and a file's examples in their own.
        files = list(dict.fromkeys(inventory.by_id[test].file for test in tests))
        natural = sorted(tests, key=lambda test: (files.index(inventory.by_id[test].file), inventory.ids.index(test)))
        if natural != tests and condition[SHUFFLE] is None:
            return None
        options = [
            word
            for before, word in zip(words[start - 1 :], words[start:], strict=False)
            if word.startswith("-") or _VALUED.fullmatch(before)
        ]
        order = ["--order", "defined"] if condition[SHUFFLE] is None else ["--seed", str(condition[SHUFFLE])]
        places = (self._cases[test]["aliases"][0] for test in tests)
        return with_variables(condition, [*map("=".join, variables.items()), *words[:start], *options, *order, *places])

    def shows_failure(self, output: str) -> bool:
        return re.search(r"\d examples?, [1-9]\d* failure", output) is not None
