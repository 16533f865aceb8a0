"""Replaces a built-in function without changing how it behaves as an attribute."""

from __future__ import annotations

from typing import Any, Callable


class StandIn:
    """Unlike a Python function, it does not turn into a method when a class stores it, as logging.Formatter does."""

    def __init__(self, module: Any, name: str, function: Callable[..., Any]) -> None:
        self.function = function
        self.__name__ = self.__qualname__ = name
        self.__module__ = module.__name__
        setattr(module, name, self)

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.function(*args, **options)

    def __reduce__(self) -> str:
        return self.__name__
