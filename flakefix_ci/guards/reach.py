"""The code and data that one test gets to."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath

from flakefix_ci.domain.protocols import Bench
from flakefix_ci.domain.rules import Definition, Reader
from flakefix_ci.domain.suites import Case
from flakefix_ci.languages import language_of, rules_for

Lines = Mapping[str, frozenset[int]]

_IMPORT_DEPTH = 3
_MOST_FILES = 150
_INSTALLED = re.compile(r"(^|/)(node_modules|site-packages|vendor)/")
_STARTS_A_PROGRAM = re.compile(r"\b(subprocess|sys\.executable|(spawn|exec|execFile)(Sync)?\(|Open3)")
_COMMENT = re.compile(r"(^|\s)(#|//)(\s.*|$)")
_ALIAS = re.compile(r"(\w+)\s+as\s+(\w+)")


def names_in(lines: Iterable[str]) -> set[str]:
    return {name for line in lines for name in re.findall(r"[^\W\d]\w*", line)}


class Reach:
    """Recorded lines tell what ran. What they leave out (data, and all of a JVM test) is followed by name."""

    def __init__(
        self, case: Case, ran: Lines, files: Sequence[str], read: Reader, is_test: Callable[[str], bool]
    ) -> None:
        self.case, self.ran, self.is_test = case, ran, is_test
        self._files, self._read = files, read
        self._rows: dict[str, list[str]] = {}

    @classmethod
    def by_name(cls, bench: Bench, test: str, is_test: Callable[[str], bool]) -> "Reach":
        return cls(bench.inventory.by_id[test], {}, bench.files, bench.read, is_test)

    def rows(self, path: str) -> list[str]:
        """A file's lines, without comments."""
        if path not in self._rows:
            text = (self._read(path) or b"").decode(errors="replace")
            self._rows[path] = [_COMMENT.sub("", row) for row in text.split("\n")]
        return self._rows[path]

    def text(self, path: str, lines: Iterable[int]) -> list[str]:
        rows = self.rows(path)
        return [rows[line - 1] for line in sorted(lines) if 0 < line <= len(rows)]

    @cached_property
    def paths(self) -> list[str]:
        """The files that ran, and those that they name or, as in a Go package, lie beside. Nearest first."""
        found = latest = list(dict.fromkeys(filter(rules_for, (self.case.file, *self.ran))))
        family = {language_of(path) for path in found}
        rest = [x for x in self._files if rules_for(x) and language_of(x) in family and not _INSTALLED.search(x)]
        for _ in range(_IMPORT_DEPTH):
            named = {_plain(name) for path in latest for name in re.findall(r"[\w-]+", " ".join(self.rows(path)))}
            packages = {PurePosixPath(path).parent for path in latest if path.endswith(".go")}
            latest = [
                path
                for path in rest
                if path not in found
                and not self.is_test(path)
                and (_module_name(path) in named or PurePosixPath(path).parent in packages)
            ]
            found = found + latest
        return found[:_MOST_FILES]

    @cached_property
    def definitions(self) -> dict[str, list[tuple[str, Definition]]]:
        """By name, each with its file."""
        found = defaultdict(list)
        for path in self.paths:
            if (rules := rules_for(path)) and (source := self._read(path)):
                for each in rules.definitions(path, source):
                    found[each.name].append((path, each))
        return dict(found)

    @cached_property
    def lines(self) -> Lines:
        """The recorded lines and the test's own. If none were recorded, those of every function that it may call.

        A test that runs the product as a program may get to any function of the files that it names.
        """
        found = defaultdict(set, {path: set(lines) for path, lines in self.ran.items()})
        waiting = [
            (path, each)
            for group in self.definitions.values()
            for path, each in group
            if path == self.case.file and each.scope and each.scope == self.case.names
        ]
        seen = set(waiting)
        while waiting:
            path, function = waiting.pop()
            found[path].update(function.lines)
            for name in sorted(names_in(self.text(path, function.lines))):
                for called in self.definitions.get(name, ()):
                    unrecorded = not self.ran or (self.is_test(called[0]) and called[0] not in self.ran)
                    if called[1].scope and unrecorded and called not in seen:
                        seen.add(called)
                        waiting.append(called)
        own = (row for path, lines in found.items() for row in self.text(path, lines))
        if all(map(self.is_test, found)) and any(map(_STARTS_A_PROGRAM.search, own)):
            for path, each in (pair for group in self.definitions.values() for pair in group):
                if each.scope and not self.is_test(path):
                    found[path].update(each.lines)
        return {path: frozenset(lines) for path, lines in found.items()}

    @cached_property
    def own(self) -> list[str]:
        """The text of the test, with its fixtures and helpers."""
        return [row for path, lines in self.lines.items() if self.is_test(path) for row in self.text(path, lines)]

    @cached_property
    def product(self) -> list[str]:
        """The text of the product lines that it runs."""
        return [row for path, lines in self.lines.items() if not self.is_test(path) for row in self.text(path, lines)]

    def data(self, names: Iterable[str]) -> Iterator[tuple[str, str, Definition]]:
        """What gave these names their values before the test began: each name, with a file and a definition."""
        aliases = {alias: name for path in self.paths for row in self.rows(path) for name, alias in _ALIAS.findall(row)}
        for root in names:
            waiting, seen = [root, aliases.get(root, root)], set()
            while waiting:
                name = waiting.pop(0)
                if name in seen:
                    continue
                seen.add(name)
                for path, each in self.definitions.get(name, ()):
                    called = each.scope and (name == root or not self.lines.get(path, set()).isdisjoint(each.lines))
                    if not called:
                        yield root, path, each
                        waiting += sorted(names_in(self.text(path, each.lines)))


def _module_name(path: str) -> str:
    file = PurePosixPath(path)
    return _plain(file.parent.name if file.stem in ("__init__", "index") or file.suffix == ".go" else file.stem)


def _plain(name: str) -> str:
    return re.sub("[_-]", "", name).lower()
