"""Edits of JavaScript suites."""

from collections.abc import Iterable
from dataclasses import replace

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.javascript.edits.reset import reset_shared_values
from flakefix_ci.languages.javascript.edits.restore import restore_leaks
from flakefix_ci.languages.javascript.edits.waits import Waits


class JavaScriptEditor(Waits):
    def __init__(self, context: Context) -> None:
        """Each package of a workspace has a runner of its own, and only the flaky test's counts."""
        listed = (each.partition(" in ") for each in context.inventory.packages)
        own = frozenset(name for name, _, folder in listed if context.target.file.startswith(folder))
        super().__init__(replace(context, inventory=replace(context.inventory, packages=own)))

    @property
    def _has_hooks(self) -> bool:
        return bool(self.context.inventory.packages & {"jest", "vitest", "mocha", "node-test"})

    def restore(self) -> Iterable[Patch]:
        return restore_leaks(self.context) if self._has_hooks else ()

    def unshare_any(self) -> Iterable[Patch]:
        return reset_shared_values(self.context) if self._has_hooks else ()
