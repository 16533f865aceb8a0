"""Keeps the build output of the project's own packages true to their sources.

A test that imports such a package runs its output. Without a new build, it would run the old code under any patch.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from flakefix_ci.domain.protocols import Site
from flakefix_ci.languages.javascript.scripts import manifest
from flakefix_ci.process import Finished, hand_over

_ENTRY_FIELDS = ("main", "module", "exports", "bin")
_DEPENDENCY_FIELDS = ("dependencies", "devDependencies", "peerDependencies")
_SCRIPTS = (".js", ".cjs", ".mjs")
_NO_SOURCES = frozenset({"node_modules", "test", "tests", "__tests__", "coverage"})

Build = Callable[[Path], Finished]
"""Runs the `build` script of the package in that folder."""


class Outputs:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._stores: dict[tuple[Path, str], Path] = {}
        self._checkout: dict[Path, str | None] = {}
        self._digests: dict[tuple[Path, int, int], bytes] = {}

    def refresh(self, packages: Iterable[Path], build: Build) -> None:
        """Call it after each reset of the site. `packages` are folders from the repository's root."""
        built = {each: found for each in sorted(packages) if (found := self._outputs(each))}
        by_name = {manifest(self._site.root / each).get("name"): each for each in built}
        versions: dict[Path, str] = {}

        def visit(package: Path) -> str:
            """The version that was built, or nothing if the checkout's output serves."""
            if package not in versions:
                versions[package] = ""
                described = manifest(self._site.root / package)
                needed = (name for field in _DEPENDENCY_FIELDS for name in described.get(field) or ())
                below = "".join(visit(by_name[name]) for name in needed if name in by_name)  # it may bundle them
                own = self._digest(self._site.root / package, built[package])
                if below or own != self._built_in_checkout(package, built[package]):
                    versions[package] = hashlib.sha256(f"{own}{below}".encode()).hexdigest()
                    self._install(package, built[package], versions[package], build)
            return versions[package]

        for package in built:
            visit(package)

    def _outputs(self, package: Path) -> frozenset[str]:
        """The files or folders at the package's top that hold its built entry points, if the checkout has them."""
        folder = self._site.root / package
        described = manifest(folder)
        if not isinstance(scripts := described.get("scripts"), dict) or "build" not in scripts:
            return frozenset()
        entries = (Path(each).parts for field in _ENTRY_FIELDS for each in _paths(described.get(field)))
        tops = {parts[0] for parts in entries if parts and parts[0] not in ("/", "..", "src", "source", "package.json")}
        if not (folder / "src").is_dir():  # then these are written by hand
            tops = {each for each in tops if each != "lib" and not (folder / each).is_file()}
        return frozenset(each for each in tops if (self._site.origin / package / each).exists())

    def _built_in_checkout(self, package: Path, outputs: frozenset[str]) -> str | None:
        """The digest of the checkout's sources, unless one is newer than all its output."""
        if package not in self._checkout:
            folder = self._site.origin / package
            made = (file for name in outputs for file in _files(folder / name))
            newest = max((file.lstat().st_mtime_ns for file in made), default=0)
            stale = any(file.lstat().st_mtime_ns > newest for file in _sources(folder, outputs))
            self._checkout[package] = None if stale else self._digest(folder, outputs)
        return self._checkout[package]

    def _digest(self, folder: Path, outputs: frozenset[str]) -> str:
        digest = hashlib.sha256()
        for file in _sources(folder, outputs):
            status = file.lstat()
            key = (file, status.st_ino, status.st_ctime_ns)
            if key not in self._digests:
                self._digests[key] = hashlib.sha256(file.read_bytes()).digest()
            digest.update(os.fsencode(file.relative_to(folder)) + b"\0" + self._digests[key])
        return digest.hexdigest()

    def _install(self, package: Path, outputs: frozenset[str], version: str, build: Build) -> None:
        folder = self._site.root / package
        for name in outputs:
            if (folder / name).is_symlink():  # to the user's own, into which nothing may be built
                (folder / name).unlink()
        if (package, version) not in self._stores:
            self._stores[package, version] = self._build(folder, outputs, build)
        store = self._stores[package, version]
        for file in _files(store):
            target = folder / file.relative_to(store)
            for parent in reversed(target.relative_to(folder).parents[:-1]):
                if (folder / parent).is_symlink():
                    (folder / parent).unlink()
                (folder / parent).mkdir(exist_ok=True)
                hand_over(folder / parent)
            target.unlink(missing_ok=True)
            shutil.copy(file, target)
            hand_over(target)

    def _build(self, folder: Path, outputs: frozenset[str], build: Build) -> Path:
        """A folder with what the build wrote. If it failed, the old output throws, so only its users are stopped."""

        def stamps() -> set[tuple[Path, int]]:
            return {(file, file.lstat().st_ctime_ns) for name in outputs for file in _files(folder / name)}

        store = self._site.private / "outputs" / str(len(self._stores))
        before, finished = stamps(), build(folder)
        if finished.status == 0:
            contents = {file: file.read_bytes() for file, _ in stamps() - before}
        else:
            where = folder.relative_to(self._site.root)
            reason = f"The output of {where} is out of date, and its `build` script failed:\n{finished.output[-1500:]}"
            refusal = f"throw new Error({json.dumps(reason)});\n".encode()
            contents = {file: refusal for file, _ in before if file.suffix in _SCRIPTS}
        for file, content in contents.items():
            kept = store / file.relative_to(folder)
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_bytes(content)
            if file.is_file():
                shutil.copymode(file, kept)
        return store


def _paths(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _paths(each)


def _files(path: Path) -> Iterator[Path]:
    """The regular files at or below a path."""
    found = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    return (each for each in (path, *found) if each.is_file() and not each.is_symlink())


def _sources(package: Path, outputs: frozenset[str]) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(package):
        left_out = _NO_SOURCES | outputs if folder == str(package) else {"node_modules", "__tests__"}
        subfolders[:] = sorted(each for each in subfolders if each not in left_out and not each.startswith("."))
        for name in sorted(names):
            file = Path(folder, name)
            incidental = name in left_out or {".test", ".spec", ".tsbuildinfo", ".log"} & set(file.suffixes)
            if not incidental and file.is_file():
                yield file
