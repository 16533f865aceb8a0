"""Changes the functions of a module that is already imported, so that one warm process can try many faults."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator
from importlib.util import cache_from_source
from types import CodeType, FunctionType


def swap(path: str, source: bytes) -> None:
    with open(path, "rb") as file:
        original = file.read()
    old, new = (compile(each, path, "exec", dont_inherit=True) for each in (original, source))
    changed = {(was.co_name, was.co_firstlineno): now for was, now in _pairs(old, new) if was != now}
    gc.unfreeze()
    for each in gc.get_objects():
        if type(each) is FunctionType and each.__code__.co_filename == path:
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
