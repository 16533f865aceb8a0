"""Runs the suites of unittest's own runner and of Django's, through the probe that pytest's trials use."""

import os
import re
from dataclasses import replace

from flakefix_ci import process
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import HASH_SEED
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.suites import Case, Inventory
from flakefix_ci.languages.common.runner import MOST_PLAIN_TESTS, with_variables
from flakefix_ci.languages.python.pytest.adapter import Pytest
from flakefix_ci.languages.python.pytest.session import Session
from flakefix_ci.workspace.launch import split_assignments, with_assignments

_REORDERING = re.compile(r"--(parallel|shuffle|reverse)\b.*|-r")


class Unittest(Pytest):
    name = "unittest"
    abilities = Pytest.abilities - {"plain", "spread"}

    def expect(self, file: str, *, only: bool) -> None:
        """No second process starts early: two would make the same test database."""

    def _inventory(self, session: Session) -> Inventory:
        inventory = super()._inventory(session)
        return replace(inventory, cases=tuple(map(_with_aliases, inventory.cases)))

    def identify(self, entry: Entry, inventory: Inventory) -> str | None:
        """A report may add a subtest's parameters to the name, and the time to the class."""
        test = f"{entry.classname.partition('-')[0]}.{entry.name.partition(' ')[0]}"
        return test if test in inventory.by_id else super().identify(entry, inventory)

    def plain_command(self, condition: Condition, inventory: Inventory) -> list[str] | None:
        variables, words = split_assignments(self._launcher.command)
        start = next((index + 1 for index, word in enumerate(words) if word in ("unittest", "test")), 0)
        cases = [inventory.by_id[test] for test in condition.order]
        if (
            not (start and self._launcher.pasteable and all(case.names for case in cases))
            or condition.imports
            or condition.needs - {"order", HASH_SEED.name}
            or not len(set(cases)) == len(cases) <= MOST_PLAIN_TESTS
        ):
            return None
        if condition.sets(HASH_SEED):
            variables["PYTHONHASHSEED"] = str(condition[HASH_SEED])
        options = []
        if words[start - 1] == "test":
            options = [
                word
                for before, word in zip(words[start - 1 :], words[start:], strict=False)
                if word not in self._session["arguments"]
                and not _REORDERING.fullmatch(word)
                and not (before in ("--parallel", "--shuffle") and not word.startswith("-"))
            ]
        elif (top := self._top(cases[-1])) != ".":  # `discover` put it on the path
            variables.setdefault("PYTHONPATH", top)
        return with_variables(condition, with_assignments(variables, [*words[:start], *options, *condition.order]))

    def _top(self, case: Case) -> str:
        """The folder from which the test's module is named."""
        depth = case.id.count(".") - len(case.names) + 1 + case.file.endswith("__init__.py")
        return os.path.relpath(os.path.join(case.file, *[".."] * depth), self._launcher.folder)

    def run_plain(self, command: list[str], timeout: float) -> bool:
        launcher = self._launcher
        env = launcher.environment(Condition(), command)
        output = process.run(launcher.argv(command), cwd=launcher.cwd, env=env, timeout=timeout).output
        owner, _, method = command[-1].rpartition(".")
        return re.search(rf"(FAIL|ERROR)\S*: \S*{re.escape(method)} \({re.escape(owner)}", output) is not None


def _with_aliases(case: Case) -> Case:
    """Its shorter names, the form that unittest prints, and pytest's."""
    if not case.names:
        return case
    owner, _, method = case.id.rpartition(".")
    short = (method, ".".join(case.names), "::".join(case.names), "::".join([case.file, *case.names]))
    return replace(case, aliases=(*short, f"{method} ({owner})", f"{method} ({case.id})"))
