"""A test suite, as its runner finds it."""

from dataclasses import dataclass
from functools import cached_property

OUTSIDE = "(outside tests)"
"""Stands for the failures that belong to no test, such as an unhandled rejection or a file that does not load.

It runs no code, and fails if its process has such a failure. So the lab treats it as a victim, and finds by
experiment which tests cause the failure, whichever file the runner blames.
"""


@dataclass(frozen=True)
class Case:
    """One runnable test."""

    id: str
    file: str
    """From the repository's root."""
    names: tuple[str, ...] = ()
    """The classes and function that lead to it in that file. Empty if it is no function, as for a doctest."""
    unittest: bool = False
    aliases: tuple[str, ...] = ()
    """What its runner's users may call it beside its id, such as `spec/a_spec.rb:12`."""


@dataclass(frozen=True)
class Inventory:
    cases: tuple[Case, ...]
    """In the suite's own order, before any shuffling."""
    errors: tuple[str, ...] = ()
    """Files that did not load, each with its error."""
    packages: frozenset[str] = frozenset()
    """Those helpers of interest to remedies that the project's interpreter can import."""
    outside: bool = False
    """Whether OUTSIDE can be a target. It is then in `by_id`, but never in `cases` or `ids`."""
    parallel: bool = False
    """The project's command runs tests in several processes at once."""
    notes: tuple[str, ...] = ()
    """What the command runs, but flakefix leaves out."""

    @cached_property
    def by_id(self) -> dict[str, Case]:
        return {case.id: case for case in (*self.cases, *([Case(OUTSIDE, "")] if self.outside else []))}

    @cached_property
    def ids(self) -> tuple[str, ...]:
        return tuple(test for test in self.by_id if test != OUTSIDE)

    def before(self, test: str) -> tuple[str, ...]:
        return self.ids if test == OUTSIDE else self.ids[: self.ids.index(test)]

    @cached_property
    def files(self) -> frozenset[str]:
        return frozenset(case.file for case in self.cases)
