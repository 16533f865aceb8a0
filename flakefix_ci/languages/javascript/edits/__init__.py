"""Edits of Jest and Vitest suites."""

from collections.abc import Iterable

from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.javascript.edits.reset import reset_shared_values
from flakefix_ci.languages.javascript.edits.restore import restore_leaks
from flakefix_ci.languages.javascript.edits.waits import Waits


class JavaScriptEditor(Waits):
    @property
    def _has_hooks(self) -> bool:
        return bool(self.context.inventory.packages & {"jest", "vitest"})

    def restore(self) -> Iterable[Patch]:
        return restore_leaks(self.context) if self._has_hooks else ()

    def unshare_any(self) -> Iterable[Patch]:
        return reset_shared_values(self.context) if self._has_hooks else ()
