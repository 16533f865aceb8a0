"""State that one test leaves behind for the next."""

from dataclasses import dataclass
from typing import Literal

LeakKind = Literal[
    "attribute",  # a global, class attribute or instance attribute was bound, rebound or deleted
    "contents",  # a list, dict, set or deque changed in place
    "reload",  # a module was executed again
    "cache",  # a functools cache
    "django-cache",  # one that Django keeps in memory
    "rows",  # those that Django's models committed to a table
    "iterator",  # an iterator moved on
    "mock",  # a shared mock recorded calls or was configured
    "environment",
    "import",  # an entry of sys.modules
    "logger",
    "file",
    "page",  # the storage, cookies or document of a simulated browser
    "setting",  # a process-wide value behind a getter and a setter, such as the working directory
]


@dataclass(frozen=True)
class Place:
    """How code reaches an object: a root, then steps written as source, such as `.cache` or `['key']`."""

    root: Literal["module", "fixture", "parameter"]
    name: str
    steps: tuple[str, ...] = ()
    file: str = ""
    """The root's source file, if it is the project's own."""

    def __str__(self) -> str:
        return self.name + "".join(self.steps)


@dataclass(frozen=True)
class Leak:
    """One piece of state that differs after a test."""

    key: str
    """Names the same piece in every process."""
    kind: LeakKind
    label: str
    """The piece as a person would write it."""
    change: Literal["added", "removed", "changed"]
    name: str = ""
    """The variable, module, logger, path or setting; for `contents`, the container's type."""
    place: Place | None = None
    part: str = ""
    """The logger's attribute; for a file, its path below the folder that `place` names."""
    before: str = ""
    after: str = ""
    before_source: str | None = None
    """The earlier value as a literal, if it has one that is safe to record."""
    after_source: str | None = None
