"""State that belongs to the process or the disk, not to an object."""

from __future__ import annotations

import contextlib
import locale
import logging
import operator
import os
import random
import shutil
import socket
import sys
import time
from typing import Any, Callable

from .boot import PLAN
from .footprint import Footprint, portable
from .heap import Place
from .tables import ABSENT, Change, Table, same, same_items

_UNWATCHED_FOLDERS = frozenset({".git", "__pycache__", "node_modules", ".hypothesis"})
_LOGGER_DEFAULTS = {"handlers": [], "filters": [], "level": 0, "propagate": True, "disabled": False}


class Environment(Table):
    def read(self) -> dict[str, Any]:
        return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}

    def write(self, entry: str, value: Any) -> None:
        if value is ABSENT:
            del os.environ[entry]
        else:
            os.environ[entry] = value
        time.tzset()

    def describe(self, change: Change) -> dict[str, Any]:
        # A value from the machine's environment must not end up in a patch or a record.
        hidden = {"before": "set", "after": "changed", "before_source": None, "after_source": None}
        label = f"os.environ[{change.entry!r}]"
        return {"kind": "environment", "label": label, **({} if change.before is ABSENT else hidden)}


class Imports(Table):
    def __init__(self, key: str) -> None:
        super().__init__(key)
        self.members = {name: set(getattr(module, "__dict__", ())) for name, module in self.saved.items()}

    def _newly_bound(self, entry: str, module: Any) -> bool:
        """Whether importing it also made it an attribute of its package."""
        package, _, name = entry.rpartition(".")
        bound = getattr(sys.modules.get(package), "__dict__", {}).get(name) is module
        return bound and name not in self.members.get(package, ())

    def read(self) -> dict[str, Any]:
        return {name: module for name, module in sys.modules.items() if not name.startswith(str(__package__))}

    def write(self, entry: str, value: Any) -> None:
        if value is not ABSENT:
            sys.modules[entry] = value
            return
        if self._newly_bound(entry, sys.modules.pop(entry)):
            package, _, name = entry.rpartition(".")
            delattr(sys.modules[package], name)

    def describe(self, change: Change) -> dict[str, Any]:
        bound = self._newly_bound(change.entry, change.after)
        return {"kind": "import", "label": f"sys.modules[{change.entry!r}]", "part": ("bound" if bound else "")}


def loggers() -> dict[str, logging.Logger]:
    named = logging.Logger.manager.loggerDict.items()
    return {"": logging.root, **{name: each for name, each in named if isinstance(each, logging.Logger)}}


class Loggers(Table):
    @staticmethod
    def equal(one: Any, other: Any) -> bool:
        return same_items(one, other) if type(one) is list else same(one, other)

    def read(self) -> dict[str, Any]:
        found = {}
        for name, logger in loggers().items():
            for part in _LOGGER_DEFAULTS:
                value = getattr(logger, part)
                found[f"{name}:{part}"] = list(value) if isinstance(value, list) else value
        return found

    def initial(self, entry: str) -> Any:
        return self.saved.get(entry, _LOGGER_DEFAULTS[entry.rpartition(":")[2]])

    def write(self, entry: str, value: Any) -> None:
        name, _, part = entry.rpartition(":")
        logger = logging.getLogger(name)
        setattr(logger, part, list(value) if isinstance(value, list) else value)
        logger.setLevel(logger.level)  # clears the cache of enabled levels

    def describe(self, change: Change) -> dict[str, Any]:
        name, _, part = change.entry.rpartition(":")
        label = f"logging.getLogger({repr(name) if name else ''}).{part}"
        return {"kind": "logger", "label": label, "name": name, "part": part}


def _umask() -> int:
    mask = os.umask(0)
    os.umask(mask)
    return mask


def _event_loop() -> Any:
    local = getattr(sys.modules["asyncio"].events._event_loop_policy, "_local", None)
    loop = getattr(local, "_loop", None)
    return "closed" if (loop.is_closed() if loop else getattr(local, "_set_called", False)) else "usable"


def _new_event_loop(_: str) -> None:
    sys.modules["asyncio"].set_event_loop(sys.modules["asyncio"].new_event_loop())


def _decimal(name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    def context() -> Any:
        return sys.modules["decimal"].getcontext()

    return lambda: getattr(context(), name), lambda value: setattr(context(), name, value)


_SETTINGS: dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]] = {
    "working directory": (os.getcwd, os.chdir),
    "random state": (random.getstate, random.setstate),
    "locale": (lambda: locale.setlocale(locale.LC_ALL), lambda value: locale.setlocale(locale.LC_ALL, value)),
    "recursion limit": (sys.getrecursionlimit, sys.setrecursionlimit),
    "default socket timeout": (socket.getdefaulttimeout, socket.setdefaulttimeout),
    "disabled logging level": (lambda: logging.root.manager.disable, logging.disable),
    "umask": (_umask, os.umask),
    "event loop": (_event_loop, _new_event_loop),
    "decimal precision": _decimal("prec"),
    "decimal rounding": _decimal("rounding"),
}


class Settings(Table):
    equal = staticmethod(operator.eq)

    def read(self) -> dict[str, Any]:
        found = {}
        for name, (get, _) in _SETTINGS.items():
            with contextlib.suppress(KeyError, OSError, AttributeError):  # not imported, or the folder is gone
                found[name] = get()
        return found

    def write(self, entry: str, value: Any) -> None:
        _SETTINGS[entry][1](value)

    def describe(self, change: Change) -> dict[str, Any]:
        found = {"kind": "setting", "label": f"the {change.entry}"}
        if change.entry == "working directory":
            before, after = (portable(each) if each is not ABSENT else "deleted" for each in change[2:])
            found.update(before=before, after=after)
        elif change.entry == "random state":
            found.update(before="one position", after="another")
        return found


class Files(Table):
    equal = staticmethod(operator.eq)

    def __init__(self, key: str, footprint: Footprint, folders: dict[str, Place], restore: list[str]) -> None:
        self.footprint, self.folders, self.restore = footprint, folders, restore
        self.contents: dict[str, bytes] = {}
        super().__init__(key)
        self.keep_contents()

    def keep_contents(self) -> None:
        """Only the files that are to be put back are held in memory."""
        names = {os.path.basename(key) for key in self.restore if key.startswith(self.key)}
        for path in self.saved:
            if os.path.basename(path) in names and path not in self.contents and os.path.isfile(path):
                with open(path, "rb") as file:
                    self.contents[path] = file.read()

    def read(self) -> dict[str, Any]:
        found: dict[str, Any] = dict.fromkeys(filter(os.path.lexists, self.footprint.strays), "present")
        pending = [PLAN["root"], PLAN["temp"], *([] if PLAN["keeps_home"] else [PLAN["home"]])]
        while pending:
            with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        status = entry.stat(follow_symlinks=False)
                        found[entry.path] = (status.st_size, status.st_mtime_ns)
                    elif entry.name not in _UNWATCHED_FOLDERS:
                        found[entry.path] = "folder"
                        pending.append(entry.path)
        return found

    def write(self, entry: str, value: Any) -> None:
        if value == "folder":
            os.makedirs(entry, exist_ok=True)
        elif value is not ABSENT:
            with open(entry, "wb") as file:
                file.write(self.contents[entry])
        elif os.path.isdir(entry) and not os.path.islink(entry):
            shutil.rmtree(entry)
        else:
            os.unlink(entry)

    def _anchor(self, path: str) -> tuple[Place | None, str]:
        """A variable that names the path or a folder above it, and the rest; else the path from the suite's folder."""
        folder = path
        while portable(folder) not in ("/", ".", "$TMPDIR", "$HOME", "/tmp"):
            if folder in self.folders:
                return self.folders[folder], path[len(folder) + 1 :]
            folder = os.path.dirname(folder)
        return None, os.path.relpath(path, os.path.join(PLAN["root"], PLAN["folder"]))

    def stable_name(self, entry: str) -> str:
        for name in self.footprint.random_names:
            if (entry + "/").startswith(name + "/"):
                return portable(os.path.dirname(name)) + "/*" + entry[len(name) :]
        return portable(entry)

    def describe(self, change: Change) -> dict[str, Any]:
        place, rest = self._anchor(change.entry)
        states = ["absent" if each is ABSENT else "folder" if each == "folder" else "file" for each in change[2:]]
        name = self.stable_name(change.entry)
        return {
            "kind": "file",
            "label": f"{place}/{rest}".rstrip("/") if place and "*" in name else name,
            "name": name,
            "place": place and place._asdict(),
            "part": rest,
            "before": states[0],
            "after": "rewritten" if states[0] == states[1] else states[1],
        }
