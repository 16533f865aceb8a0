"""What a process does outside its scratch copy, and what it is allowed to do there."""

import os
import re
from collections.abc import Set
from typing import Literal, NamedTuple

EffectKind = Literal["create", "change", "connect", "database", "signal", "unreadable"]

_WORDS: dict[EffectKind, str] = {
    "create": "create {}",
    "change": "change or delete {}",
    "connect": "connect to {}",
    "database": "use the database {}",
    "signal": "signal the process {}",
    "unreadable": "run {}, whose calls cannot be read",
}


class Effect(NamedTuple):
    """One thing done outside the scratch copy."""

    kind: EffectKind
    target: str
    """A path, `host:port`, `name at host:port` or a program's name. In an allowance, `*` stands for any text."""

    def __str__(self) -> str:
        return _WORDS[self.kind].format(self.target)


class Rules(NamedTuple):
    """What a supervised process, and all that it starts, may do. The defaults forbid nothing."""

    mode: Literal["free", "record", "enforce"] = "free"
    """What becomes of an effect: nothing; it is logged; or it is refused and logged, unless it is `allowed`."""
    writable: tuple[str, ...] = ()
    """Folders in which a change is no effect."""
    allowed: frozenset[Effect] = frozenset()
    read_only: tuple[str, ...] = ()
    """Files and folders in which a change is refused and logged, in any mode."""
    log: str = ""
    """The file to which effects are appended, one JSON line each."""
    plain_logins: bool = False
    """Have PostgreSQL's client try without encryption first, so that the database's name can be read."""
    hide_processes: bool = False
    """Keep it from the environment and memory of every process that is not its own."""
    hidden: tuple[str, ...] = ()
    """Files and folders that it cannot open."""

    @property
    def hides(self) -> bool:
        return self.hide_processes or bool(self.hidden)

    @property
    def sealed(self) -> bool:
        """Whether it can have no effect at all."""
        return self.mode == "enforce" and not self.allowed


class Allowance:
    """The effects of the untouched tests, and so those that changed code may have."""

    def __init__(self, effects: Set[Effect]) -> None:
        self._effects = effects
        self._new = tuple(target for kind, target in effects if kind == "create")
        self._growing = set(map(os.path.dirname, self._new))
        self._patterns = [
            (kind, re.compile("[^/]*".join(map(re.escape, target.split("*")))))
            for kind, target in effects
            if "*" in target
        ]

    def covers(self, effect: Effect) -> bool:
        kind, target = effect
        if effect in self._effects or (kind in ("create", "change") and is_within(target, self._new)):
            return True
        # A new file's name is often random.
        if kind == "create" and (os.path.dirname(target) in self._growing or ("change", target) in self._effects):
            return True
        return any(kind == wanted and pattern.fullmatch(target) for wanted, pattern in self._patterns)


def is_within(path: str, folders: tuple[str, ...]) -> bool:
    return any(path == folder or path.startswith(folder + "/") for folder in folders)
