"""Decides which trials of a bench need hooks in the sources, and in which files."""

from collections.abc import Callable
from functools import cached_property, lru_cache

from flakefix_ci.domain.interruptions import Instrumenter, Statement
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.suites import Inventory
from flakefix_ci.lab.instrumentation import Instrumentation, nearby
from flakefix_ci.workspace.launch import plans_in
from flakefix_ci.workspace.sandbox import Sandbox

Instrumenters = Callable[[str], Instrumenter | None]
"""By a file's path."""


class Hooks:
    def __init__(self, sandbox: Sandbox, inventory: Inventory, instrumenters: Instrumenters) -> None:
        self._sandbox, self._inventory, self._instrumenters = sandbox, inventory, instrumenters
        self._files = lru_cache(maxsize=16)(self._find_files)
        self.around = lru_cache(maxsize=8)(self._around)
        self._spared: set[str] = set()

    def spare_helpers(self, test: str) -> None:
        """Leave the other functions of the test's file alone. It may send their source to another interpreter."""
        self._spared.add(self._inventory.by_id[test].file)
        self.around.cache_clear()

    @cached_property
    def instrumenter(self) -> Instrumenter | None:
        return next(filter(None, map(self._instrumenters, sorted(self._inventory.files))), None)

    def _find_files(self, test: str) -> list[str]:
        own, inventory = self._inventory.by_id[test].file, self._inventory
        # Go's helpers live in the package's other test files.
        unrelated = {file for file in inventory.files if not file.endswith(".go")}
        files = (x for x in self._sandbox.files if x not in unrelated and self._instrumenters(x) is self.instrumenter)
        return nearby([own], files, self._sandbox.read) if self._instrumenters(own) is self.instrumenter else []

    def _around(self, test: str, patch: Patch) -> Instrumentation:
        """The code that the test can reach, with the patch on it."""
        assert self.instrumenter
        edited = {each.path: each.after for each in patch.edits if self._instrumenters(each.path) is self.instrumenter}
        root = self._sandbox.root
        sources = {path: self._sandbox.read(path) for path in self._files(test) if not (root / path).is_symlink()}
        present = {path: source for path, source in (sources | edited).items() if source}
        return Instrumentation(self.instrumenter, present, plans_in(self._sandbox), frozenset(self._spared))

    def own_statements(self, test: str) -> list[Statement]:
        case, instrumenter = self._inventory.by_id[test], self._instrumenters(self._inventory.by_id[test].file)
        hooks = instrumenter.hooks(case.file, self._sandbox.read(case.file) or b"") if instrumenter else ()
        return [each.statement for each in hooks if case.names and case.names[-1] in each.statement.function]

    def mentions(self, test: str) -> set[str]:
        """Of the factors that hooks supply, those that could matter to the test."""
        if not (instrumenter := self.instrumenter):
            return set()
        return {name for path in self._files(test) for name in instrumenter.mentions(self._sandbox.read(path) or b"")}
