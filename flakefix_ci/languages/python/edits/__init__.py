"""Edits of pytest and unittest suites."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain

from flakefix_ci.domain.interruptions import Statement
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.python.edits.clock import pin_clock
from flakefix_ci.languages.python.edits.copies import copy_parameter
from flakefix_ci.languages.python.edits.one_line import in_one_line
from flakefix_ci.languages.python.edits.own_path import own_path
from flakefix_ci.languages.python.edits.own_setup import own_setup
from flakefix_ci.languages.python.edits.pins import pin_seed, pin_zone
from flakefix_ci.languages.python.edits.races import serialise
from flakefix_ci.languages.python.edits.restore import restore_state
from flakefix_ci.languages.python.edits.rows import isolate_rows
from flakefix_ci.languages.python.edits.scope import narrow_any_scope, narrow_scope
from flakefix_ci.languages.python.edits.unordered import ignore_order
from flakefix_ci.languages.python.edits.waits import Waits

_AN_ORDINARY_NOON = datetime(2024, 6, 12, 12)
_SETTINGS = ("pyproject.toml", ".pre-commit-config.yaml", "tox.ini", "Makefile", ".gitlab-ci.yml")


class PythonEditor(Waits):
    def unshare(self) -> Iterable[Patch]:
        return chain(copy_parameter(self.context), narrow_scope(self.context), isolate_rows(self.context))

    def restore(self) -> Iterable[Patch]:
        return chain(in_one_line(self.context), restore_state(self.context))

    def unshare_any(self) -> Iterable[Patch]:
        return narrow_any_scope(self.context)

    def set_up(self) -> Iterable[Patch]:
        return own_setup(self.context)

    def pin_seed(self, seeds: Sequence[int]) -> Iterable[Patch]:
        return pin_seed(self.context, seeds)

    def pin_clock(self, moment: datetime) -> Iterable[Patch]:
        return pin_clock(self.context, moment)

    def freeze_clock(self) -> Iterable[Patch]:
        return pin_clock(self.context, _AN_ORDINARY_NOON)

    def pin_zone(self, zone: str) -> Iterable[Patch]:
        return pin_zone(self.context, zone)

    def compare_unordered(self, why: str) -> Iterable[Patch]:
        return ignore_order(self.context, why)

    def use_own_path(self, name: str) -> Iterable[Patch]:
        return own_path(self.context, name)

    def serialise(self, late: Statement) -> Iterable[Patch]:
        node, names = self.statement_at(self.open(late.path), late.line), list[str]()
        while node := node and node.parent:
            if node.type in ("function_definition", "class_definition"):
                names.insert(0, self.syntax.name_of(node))
        return serialise(self.context, late.path, tuple(names)) if names else ()

    def formatters(self, path: str) -> Iterator[tuple[str, ...]]:
        if self._is_mentioned(r"\bblack\b", path, _SETTINGS):
            yield "black", "--quiet"
        if self._is_mentioned(r"\bruff\b", path, _SETTINGS) or self._is_mentioned(
            ".", path, ("ruff.toml", ".ruff.toml")
        ):
            yield "ruff", "format", "--no-cache"
            yield "ruff", "check", "--no-cache", "--select=I", "--fix"
