"""Changes the functions of a module that is already imported, so that one warm process can try many faults."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator
from importlib.util import cache_from_source
from types import CodeType, FunctionType

_loaded: dict[str, tuple[CodeType, list[FunctionType]]] = {}
"""Each file's code as it stands, and its functions."""


def prepare(path: str) -> None:
    """Before the fork, in which a search of all objects would copy every page."""
    if path not in _loaded:
        with open(path, "rb") as file:
            original = compile(file.read(), path, "exec", dont_inherit=True)
        gc.unfreeze()
        functions = (each for each in gc.get_objects() if type(each) is FunctionType)
        _loaded[path] = original, [each for each in functions if each.__code__.co_filename == path]
        gc.freeze()


def swap(path: str, source: bytes) -> None:
    prepare(path)
    old, functions = _loaded[path]
    new = compile(source, path, "exec", dont_inherit=True)
    changed = {(was.co_name, was.co_firstlineno): now for was, now in _pairs(old, new) if was != now}
    for each in functions:
        code = changed.get((each.__code__.co_name, each.__code__.co_firstlineno))
        if code is not None and code.co_freevars == each.__code__.co_freevars:
            each.__code__ = code
    # For a module that is imported later, or by a subprocess.
    with open(path, "wb") as target:
        target.write(source)
    with contextlib.suppress(OSError):
        os.unlink(cache_from_source(path))


def _pairs(old: CodeType, new: CodeType) -> Iterator[tuple[CodeType, CodeType]]:
    yield old, new
    rest = [each for each in new.co_consts if isinstance(each, CodeType)]
    for was in (each for each in old.co_consts if isinstance(each, CodeType)):
        now = next((each for each in rest if each.co_name == was.co_name), None)
        if now is not None:
            rest.remove(now)
            yield from _pairs(was, now)
