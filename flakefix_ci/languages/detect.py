"""Finds a project's suites, the test command when none is given, and the adapter for a command."""

import itertools
import pkgutil
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.protocols import Runner
from flakefix_ci.languages import LANGUAGES, TOOLCHAINS
from flakefix_ci.languages.common.language import Toolchain
from flakefix_ci.languages.python import PYTEST, installed_pytest
from flakefix_ci.workspace.launch import Launcher, split_assignments

_DEEPEST = 3
_NOT_SUITES = {"node_modules", "vendor", "third_party", "examples", "example", "fixtures", "testdata", "docs"}
# A folder of tests or docs often has a requirements.txt of its own.
_MANIFESTS = {".venv", "venv", *(name for each in TOOLCHAINS for name in each.markers)} - {"requirements.txt"}


def project_folder(root: Path, here: Path) -> Path:
    """The nearest folder at or above `here` that starts a project. Both are relative to `root`."""
    folders = (here, *here.parents)
    return next((each for each in folders if any((root / each / name).exists() for name in _MANIFESTS)), Path())


def find_suites(root: Path, files: Sequence[str]) -> list[tuple[str, Toolchain]]:
    """Each suite's folder and toolchain. A module of a larger project belongs to that project's suite."""
    ours = [path for path in files if not _NOT_SUITES.intersection(path.split("/")[:-1])]
    found = []
    for toolchain in TOOLCHAINS:
        tests = [Path(path) for path in ours if re.search(toolchain.tests, path)]
        marked = {Path(path).parent for path in ours if posixpath.basename(path) in toolchain.markers}
        folders: list[Path] = []
        for folder in sorted(marked, key=lambda each: each.parts):
            if len(folder.parts) > _DEEPEST or any(map(folder.is_relative_to, folders)):
                continue
            if any(test.is_relative_to(folder) for test in tests) and toolchain.is_used_in(root / folder):
                folders.append(folder)
        if toolchain is PYTEST and tests and not folders:
            folders = [Path()]
        found += [(folder.as_posix(), toolchain) for folder in folders]
    return sorted(found, key=lambda each: each[0])


def detect_command(folder: Path) -> tuple[str, ...]:
    if command := next(filter(None, (each.local_command(folder) for each in TOOLCHAINS)), None) or installed_pytest():
        return tuple(command)
    raise UsageError(
        f"Found no test command for {folder}. Give it after `--`, as in "
        "`-- .venv/bin/python -m pytest tests`, or set `command` in .flakefix.toml."
    )


def unwrap(command: Sequence[str], folder: Path) -> Sequence[str]:
    """What the command really runs, without its variables."""
    for language in LANGUAGES:
        command = language.unwrap(command, folder)
    return split_assignments(command)[1]


def toolchain_in(words: Sequence[str]) -> Toolchain | None:
    """The first runner that an unwrapped command names."""
    return next((each for word in words for each in TOOLCHAINS if each.is_program(word)), None)


def runner_for(launcher: Launcher, name: str = "", junit: str = "", select: Sequence[str] = ()) -> Runner:
    """The adapter called `name`, or else the one that the command shows."""
    if not split_assignments(launcher.command)[1]:
        raise UsageError("The test command sets variables but runs nothing. Add the program, such as `pytest`.")
    known = {each.name: each for each in TOOLCHAINS}
    toolchain = known.get(name.lower()) if name else toolchain_in(unwrap(launcher.command, launcher.cwd))
    if name.lower() == "generic" or (junit and not name and not toolchain):
        from flakefix_ci.languages.common.generic import Generic  # it loads the XML parsers, which few runs need

        return Generic(launcher, junit, select)
    if name and not toolchain:
        raise UsageError(f"There is no runner {name.lower()!r}. Set `runner` to one of {', '.join(known)}, generic.")
    if not toolchain and ("-m", "unittest") in itertools.pairwise(launcher.command):
        raise UsageError(
            "flakefix runs unittest tests through pytest, which needs no change to them. "
            "Install pytest beside the project, and give `-- python -m pytest` as the command."
        )
    runner: Runner = pkgutil.resolve_name((toolchain or PYTEST).adapter)(launcher)
    return runner
