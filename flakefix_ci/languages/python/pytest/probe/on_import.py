"""Changes a module as soon as the project has imported it, without importing it any earlier."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Callable


class _Waiting:
    def __init__(self) -> None:
        self.changes: dict[str, Callable[[Any], None]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        change = self.changes.pop(name, None)  # or the search below would come back here
        if change is None:
            return None
        try:
            spec = find_spec(name)
        finally:
            self.changes[name] = change  # `python -m` looks for a package before it imports it
        if spec is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            self.changes.pop(name, None)
            execute(module)
            change(module)

        loader.exec_module = exec_module
        return spec


_WAITING = _Waiting()


def on_import(name: str, change: Callable[[Any], None]) -> None:
    if name in sys.modules:
        change(sys.modules[name])
        return
    _WAITING.changes[name] = change
    if _WAITING not in sys.meta_path:
        sys.meta_path.insert(0, _WAITING)


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Puts the decorated function in a method's place. It gets the real method as its first argument."""

    def replace(function: Callable[..., Any]) -> None:
        real = getattr(owner, name)
        setattr(owner, name, lambda *args, **options: function(real, *args, **options))

    return replace
