"""Changed code does nothing outside the scratch copy that the untouched tests do not do.

What they do is learnt on demand: only once changed code has been refused something do they run with their effects
recorded. A suite that keeps to its copy therefore pays for no extra run.
"""

import ipaddress
import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeVar

from flakefix_ci import process
from flakefix_ci.domain.confinement import Allowance, Effect, Rules, is_within
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.trials import Execution, Signature, Trial
from flakefix_ci.workspace.home import toolchain_caches
from flakefix_ci.workspace.sandbox import Sandbox

T = TypeVar("T")

Level = Literal["untouched", "changed", "sealed"]
"""How far code may reach: as it likes; as far as the untouched tests do; or nowhere outside the copy."""
Controls = Mapping[Hashable, Callable[[Rules], object]]
"""Runs of the untouched code that may show an effect to be its own, cheapest first."""

_RANDOM_PART = re.compile(r"(?<![^\W_])[0-9a-f-]*\d[0-9a-f-]*(?![^\W_])|\d{3,}", re.IGNORECASE)


class Containment:
    def __init__(self, sandbox: Sandbox, env: Mapping[str, str], *, enabled: bool, on_copy: Callable[[], None]) -> None:
        """`env` is the tests'. `on_copy` is called when a link gives way to a copy, which processes must then use."""
        self._sandbox, self._enabled, self._on_copy = sandbox, enabled, on_copy
        self._writable = (str(sandbox.private.parent), *toolchain_caches(Path.home(), env))
        self._log = sandbox.private / "effects"
        self._log.touch()
        self._read = self._log.stat().st_size
        self._allowed: frozenset[Effect] = frozenset()
        self._servers: set[str] = set()
        self._recordings: Counter[Hashable] = Counter()
        if sandbox.read_only and not (enabled and process.can_watch()):
            sandbox.detach_all()

    @property
    def can_seal(self) -> bool:
        return self._enabled and process.can_watch()

    def rules(self, level: Level) -> Rules:
        rules = Rules(read_only=self._sandbox.read_only, log=str(self._log))
        if level == "untouched" or not self._enabled:
            return rules
        if not process.can_confine():
            raise InfrastructureError(
                "Patched code could change your files and databases, and this kernel has neither seccomp notifications "
                "nor Landlock to keep it from them. Use Linux 5.5 or newer, outside gVisor; or, on a machine that "
                "holds and reaches nothing of value, set `confine = false`."
            )
        rules = rules._replace(mode="enforce", writable=self._writable)
        if level == "sealed":
            return rules
        nearby = bool(self._servers) and all(each.startswith(("localhost:", "/")) for each in self._servers)
        return rules._replace(allowed=self._allowed, plain_logins=nearby)

    def run(self, level: Level, action: Callable[[Rules], T], controls: Controls) -> tuple[T, tuple[Effect, ...]]:
        """The action's result, and what it was refused for good. It runs again whenever a refusal can be lifted."""
        while True:
            try:
                result = self._under(self.rules(level), action)
            except InfrastructureError as error:
                if not (refused := self._logged("refused")):
                    raise
                if not self._lift(refused, level, controls):
                    raise InfrastructureError(f"{refusal(refused)} {error}") from error
                continue
            if not (refused := self._logged("refused")) or not self._lift(refused, level, controls):
                return result, refused

    def _under(self, rules: Rules, action: Callable[[Rules], T]) -> T:
        self._logged("refused")  # whatever an interrupted action left
        with process.confined(rules):
            return action(rules)

    def _lift(self, refused: tuple[Effect, ...], level: Level, controls: Controls) -> bool:
        if self._detach(refused):
            return True
        if level != "changed":
            return False
        self._servers.update(target for kind, target in refused if kind == "connect")
        # A name that is drawn anew in each run shows only when the same run is recorded twice.
        for turn in (0, 1):
            for key, control in controls.items():
                if self._recordings[key] == turn:
                    known = Allowance(self._allowed)
                    self._record(key, control)
                    if any(Allowance(self._allowed).covers(each) and not known.covers(each) for each in refused):
                        return True
        return False

    def _detach(self, refused: tuple[Effect, ...]) -> bool:
        sandbox = self._sandbox
        linked = [target for _, target in refused if is_within(target, sandbox.read_only)]
        if copied := bool(linked) and sandbox.detach(linked):
            self._on_copy()
        return copied

    def _record(self, key: Hashable, control: Callable[[Rules], object]) -> None:
        self._under(self.rules("changed")._replace(mode="record", allowed=frozenset()), control)
        known = Allowance(self._allowed)
        new = {effect for effect in self._logged("done") if not known.covers(effect)}
        self._allowed |= new | (set(map(generalise, new)) if self._recordings[key] else set())
        self._recordings[key] += 1

    def _logged(self, fate: str) -> tuple[Effect, ...]:
        """Those effects since the last look."""
        with self._log.open("rb") as log:
            log.seek(self._read)
            lines = [line for line in log if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        return tuple(dict.fromkeys(Effect(*rest) for found, *rest in map(json.loads, lines) if found == fate))


def level_of(patch: Patch) -> Level:
    return "changed" if patch.edits else "untouched"


def generalise(effect: Effect) -> Effect:
    """An effect whose target differs from run to run, with `*` for the part that does."""
    kind, target = effect
    if kind == "database":
        name, _, server = target.rpartition(" at ")
        return Effect(kind, f"{_RANDOM_PART.sub('*', name)} at {_any_like(server)}")
    return Effect(kind, _any_like(target) if kind == "connect" else _RANDOM_PART.sub("*", target))


def _any_like(server: str) -> str:
    """A container gets a new port each time, and a public service answers from many addresses."""
    if server.startswith(("/", "@")):
        return _RANDOM_PART.sub("*", server)
    host, _, port = server.rpartition(":")
    if host != "localhost" and ipaddress.ip_address(host.strip("[]")).is_global:
        return f"*:{port}"
    return f"{host}:*" if int(port) >= 32768 else server


def refusal(refused: tuple[Effect, ...]) -> str:
    more = f" (and {len(refused) - 1} more)" if len(refused) > 1 else ""
    return f"It tried to {refused[0]}{more}, which the untouched tests do not, and was stopped."


def stopped(trial: Trial, refused: tuple[Effect, ...]) -> Trial:
    """The trial with every test failed. One that shrugs off the refusal would, once merged, have the effect."""
    message = refusal(refused)
    tests = [each.test for each in trial.executions] or trial.condition.order
    executions = tuple(Execution(test, "failed", 0, Signature("confinement"), message) for test in tests)
    return replace(trial, executions=executions, errors=(*trial.errors, message), refused=refused)
