"""Starts a command under its rules: by watching its system calls, or else with Landlock."""

import threading
from collections.abc import Callable
from typing import Any

from flakefix_ci.domain.confinement import Effect, Rules
from flakefix_ci.supervisor import kernel, landlock, seccomp
from flakefix_ci.supervisor.calls import Calls
from flakefix_ci.supervisor.policy import Policy


class Confinement:
    def __init__(self, rules: dict[str, Any], allowed: list[Any], *, watch: bool) -> None:
        self._rules = Rules(**rules)._replace(allowed=frozenset(Effect(*each) for each in allowed))
        self._policy = Policy(self._rules) if watch else None
        self.watcher: seccomp.Watcher | None = None

    def start(self, spawn: Callable[[], int]) -> int:
        """The kernel confines a thread and what it starts. So a thread starts the command, and we stay free."""
        outcome: list[int | OSError] = []

        def confined() -> None:
            try:
                self._confine_this_thread()
                outcome.append(spawn())
            except OSError as error:
                outcome.append(error)

        thread = threading.Thread(target=confined)
        thread.start()
        thread.join()
        if isinstance(outcome[0], OSError):
            raise outcome[0]
        return outcome[0]

    def _confine_this_thread(self) -> None:
        rules = self._rules
        kernel.forgo_privileges()
        if self._policy is None:
            landlock.restrict(rules.writable if rules.mode == "enforce" else None, rules.hidden)
            return
        if rules.hides and landlock.is_available():
            # Unlike a watcher, it cannot be outrun. But beside a hidden path, it also hides files made later.
            landlock.restrict(None, tuple(path for path in rules.hidden if path.count("/") == 1))
        calls = Calls(self._policy)
        self.watcher = seccomp.Watcher(calls.traps(), calls.permits)

    def clean_up(self) -> None:
        if self._policy:
            self._policy.remove_temporary_files()
