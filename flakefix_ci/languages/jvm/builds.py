"""Keeps what the build tool made from each version of the sources, so that it runs once for each."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flakefix_ci.languages.common.records import Record

_OUTPUTS = {"pom.xml": ("target",), "build.gradle": ("build", ".gradle"), "build.gradle.kts": ("build", ".gradle")}
_SIGNS_OF_GRADLE = ("classes", "tmp", "libs")


@dataclass
class Module:
    """How the build tool would start one test JVM."""

    java: str
    options: list[str]
    classpath: list[str]
    folder: str
    classes: list[str]
    """The names of the test classes, or of the candidates."""
    tags: list[str] = field(default_factory=list)
    """Tag expressions to include, and with a leading `-` to exclude."""
    env: dict[str, str] = field(default_factory=dict)
    classes_per_jvm: int = 0
    """After so many test classes the build starts a new JVM. 0 if it never does."""
    cases: list[Record] = field(default_factory=list)

    def by_jvm(self, tests: Sequence[str]) -> list[list[str]]:
        """The tests, as they could share JVMs in the real build. The last test's JVM comes last."""
        if not self.classes_per_jvm:
            return [list(tests)]
        owners = {test: test.partition("::")[0].partition("$")[0] for test in tests}
        latest_first = dict.fromkeys(owners[test] for test in reversed(tests))
        places = {owner: index // self.classes_per_jvm for index, owner in enumerate(latest_first)}
        jvms: list[list[str]] = [[] for _ in set(places.values())]
        for test in tests:
            jvms[-1 - places[owners[test]]].append(test)
        return jvms


class Builds:
    def __init__(self, root: Path, store: Path) -> None:
        self._root, self._store = root, store
        self._digests: dict[tuple[str, int, int], bytes] = {}
        self._built: dict[str, tuple[list[Module], list[Path]]] = {}

    def version(self) -> str:
        """Clear away the checkout's old output, and name the sources by their content.

        Build tools judge by file times, which mean nothing in a copy. And a large output folder is only a link to the
        user's own, into which nothing may be built.
        """
        digest = hashlib.sha256()
        for path in self._sources():
            status = os.lstat(path)
            key = (path, status.st_ino, status.st_ctime_ns)
            if key not in self._digests:
                content = os.fsencode(os.readlink(path)) if os.path.islink(path) else Path(path).read_bytes()
                self._digests[key] = hashlib.sha256(os.fsencode(path) + b"\0" + content).digest()
            digest.update(self._digests[key])
        return digest.hexdigest()

    def _sources(self) -> Iterator[str]:
        for folder, subfolders, names in os.walk(self._root):
            outputs = {output for name in names for output in _OUTPUTS.get(name, ())}
            for name in [*subfolders]:
                path = Path(folder, name)
                made = name in outputs and (name != "build" or any((path / x).exists() for x in _SIGNS_OF_GRADLE))
                if made or name == ".git":
                    subfolders.remove(name)
                if made:
                    path.unlink() if path.is_symlink() else shutil.rmtree(path)
            subfolders.sort()
            yield from (os.path.join(folder, name) for name in sorted(names))

    def keep(self, version: str, modules: Sequence[Module]) -> None:
        paths = {Path(each) for module in modules for each in module.classpath}
        own = [path.relative_to(self._root) for path in paths if path.resolve().is_relative_to(self._root)]
        kept = [path for path in own if (self._root / path).exists()]
        for path in kept:
            _copy(self._root / path, self._store / version / path)
        self._built[version] = (list(modules), kept)

    def restore(self, version: str) -> list[Module] | None:
        """Put that version's classes and resources back where the build left them."""
        modules, kept = self._built.get(version, (None, []))
        for path in kept:
            _copy(self._store / version / path, self._root / path)
        return modules


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    elif not target.exists():
        shutil.copy(source, target)
