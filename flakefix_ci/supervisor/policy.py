"""Decides each effect by the rules, and logs it."""

import contextlib
import json
import os
import re

from flakefix_ci.domain.confinement import Allowance, Effect, Rules, is_within
from flakefix_ci.supervisor import family

_SHARED_TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
# Devices, and what Python and the JVM keep for themselves wherever they run.
_NOBODYS_DATA = re.compile(r"/dev/(?!shm/).*|/proc/\d+/.*|/memfd:.*|.*/__pycache__(/.*)?|/tmp/hsperfdata_.*", re.DOTALL)
_PRIVATE_TO_A_PROCESS = re.compile(r"/proc/(\d+)/(?:task/\d+/)?(?:environ|mem|fd/)")


class Policy:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._log = os.open(rules.log or os.devnull, os.O_WRONLY | os.O_APPEND)
        self._recorded: set[Effect] = set()
        self._created: set[str] = set()
        """Paths outside that the trial itself made."""
        self._allowance = Allowance(rules.allowed)

    def hides(self, path: str) -> bool:
        if is_within(path, self.rules.hidden):
            return True
        private = self.rules.hide_processes and _PRIVATE_TO_A_PROCESS.match(path)
        return bool(private and family.is_stranger(int(private[1]), os.getpid()))

    def owns(self, path: str) -> bool:
        """Whether it lies in the trial's own folders, or the trial made it."""
        return is_within(path, self.rules.writable) or path in self._created

    def permits_path(self, effect: Effect) -> bool:
        path, folder = effect.target, os.path.dirname(effect.target)
        if _NOBODYS_DATA.fullmatch(path):
            return True
        if is_within(path, self.rules.read_only):
            return self._refuse(effect)
        if self.rules.mode == "free" or self.owns(path):
            return True
        temporary = self.rules.mode == "enforce" and folder in _SHARED_TEMPORARY_FOLDERS
        if effect.kind == "change":
            return folder in self._created or self.permits(effect)
        if allowed := folder in self._created or temporary or self.permits(effect):
            self._created.add(path)
        return allowed

    def permits(self, effect: Effect) -> bool:
        if self.rules.mode == "record":
            self._record(effect)
        return self.rules.mode != "enforce" or self._allowance.covers(effect) or self._refuse(effect)

    def _record(self, effect: Effect) -> None:
        if effect not in self._recorded:
            self._recorded.add(effect)
            self._write("done", effect)

    def _refuse(self, effect: Effect) -> bool:
        self._write("refused", effect)
        return False

    def _write(self, fate: str, effect: Effect) -> None:
        os.write(self._log, json.dumps([fate, *effect]).encode() + b"\n")

    def remove_temporary_files(self) -> None:
        """Changed code may put new files in the shared temporary folders, since none of them stays."""
        if self.rules.mode != "enforce":
            return
        for path in sorted(self._created, reverse=True):
            if self._started_in_a_shared_folder(path):
                with contextlib.suppress(OSError):
                    os.rmdir(path) if os.path.isdir(path) and not os.path.islink(path) else os.unlink(path)

    def _started_in_a_shared_folder(self, path: str) -> bool:
        while path in self._created:
            path = os.path.dirname(path)
        return path in _SHARED_TEMPORARY_FOLDERS
