"""Spares pytest the rewriting of assertions, which in a large suite takes longer than all the rest of collecting."""

from __future__ import annotations

import _imp
import contextlib
import marshal
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from .boot import PLAN

_HEADER = 16
"""The bytes by which pytest tells whether a cache is of this source. That check stays with it."""


def lend(source: Path) -> bool:
    """Give the copy what pytest has cached for that file in the checkout. Returns whether it now has a cache."""
    name = f"__pycache__/{source.stem}.{sys.implementation.cache_tag}-pytest-{pytest.__version__}.pyc"
    with contextlib.suppress(OSError, ValueError, EOFError, TypeError):  # there is none, or none that we can read
        original, cache = Path(PLAN["origin"], source.relative_to(PLAN["root"])), source.parent / name
        if not cache.exists() and original.read_bytes() == source.read_bytes():
            content = (original.parent / name).read_bytes()
            code = marshal.loads(content[_HEADER:])
            _imp._fix_co_filename(code, str(source))  # type: ignore[attr-defined]
            cache.parent.mkdir(exist_ok=True)
            cache.write_bytes(content[:_HEADER] + marshal.dumps(code))
    return (source.parent / name).exists()


@contextlib.contextmanager
def plain_assertions() -> Iterator[None]:
    """Modules imported in the block keep their bare `assert`, which fails alike but does not show its values."""
    hooks = [(place, each) for place, each in enumerate(sys.meta_path) if type(each).__module__.startswith("_pytest.")]
    for _, hook in hooks:
        sys.meta_path.remove(hook)
    try:
        yield
    finally:
        for place, hook in hooks:
            sys.meta_path.insert(place, hook)
