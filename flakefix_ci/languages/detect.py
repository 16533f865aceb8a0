"""Finds a project's suites, the test command when none is given, and the adapter for a command."""

import pkgutil
import posixpath
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.protocols import Runner
from flakefix_ci.languages import LANGUAGES, TOOLCHAINS, refusals
from flakefix_ci.languages.common.language import Toolchain
from flakefix_ci.languages.common.shell import lines_behind
from flakefix_ci.languages.python import LANGUAGE as PYTHON
from flakefix_ci.languages.python import PYTEST, installed_pytest
from flakefix_ci.workspace.launch import Launcher, split_assignments

_DEEPEST = 3
_NOT_SUITES = {"node_modules", "vendor", "third_party", "examples", "example", "fixtures", "testdata", "docs"}
# A folder of tests or docs often has a requirements.txt of its own.
_MANIFESTS = {".venv", "venv", *(name for each in TOOLCHAINS for name in each.markers)} - {"requirements.txt"}
_NOT_A_RUN = re.compile(
    r"(echo|printf|export|which|cat|cp|rm|chmod|cd|mkdir) |.*--version"
    r"|.*\b(pip3?|pipx|uv|poetry|conda|npm|yarn|pnpm|go|gem|bundle) (\S+ )?(install|add|i)\b"
)
_adapter: Callable[[str], Callable[..., Runner]] = pkgutil.resolve_name


def project_folder(root: Path, here: Path) -> Path:
    """The nearest folder at or above `here` that starts a project. Both are relative to `root`."""
    folders = (here, *here.parents)
    return next((each for each in folders if any((root / each / name).exists() for name in _MANIFESTS)), Path())


def find_suites(root: Path, files: Sequence[str]) -> list[tuple[str, Toolchain]]:
    """Each suite's folder and toolchain. A module of a larger project belongs to that project's suite."""
    ours = [path for path in files if not _NOT_SUITES.intersection(path.split("/")[:-1])]
    found: list[tuple[str, Toolchain]] = []
    for toolchain in TOOLCHAINS:
        tests = [Path(path) for path in ours if re.search(toolchain.tests, path)]
        marked = {Path(path).parent for path in ours if posixpath.basename(path) in toolchain.markers}
        folders: list[Path] = []
        for folder in sorted(marked, key=lambda each: each.parts):
            if len(folder.parts) > _DEEPEST or any(map(folder.is_relative_to, folders)):
                continue
            if any(test.is_relative_to(folder) for test in tests) and toolchain.is_used_in(root / folder):
                folders.append(folder)
        if toolchain in PYTHON.toolchains:  # pytest, which comes first, runs the others' tests too
            folders = [folder for folder in folders if not any(folder.is_relative_to(other) for other, _ in found)]
        found += [(folder.as_posix(), toolchain) for folder in folders]
    if not any(each in PYTHON.toolchains for _, each in found) and any(re.search(PYTEST.tests, x) for x in ours):
        found.insert(0, (".", PYTEST))
    return sorted(found, key=lambda each: each[0])


def _local_command(folder: Path) -> Sequence[str]:
    return next(filter(None, (each.local_command(folder) for each in TOOLCHAINS)), ())


def detect_command(folder: Path) -> tuple[str, ...]:
    if command := _local_command(folder) or installed_pytest():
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
    return next((each for start in range(len(words)) for each in TOOLCHAINS if each.starts(words[start:])), None)


def tests_run_by(words: Sequence[str], folder: Path) -> Toolchain | None:
    """The runner, if that line of a script runs its tests, and does not only install or mention it."""
    line = " ".join(words := unwrap(words, folder))
    toolchain = toolchain_in(words)
    return toolchain if toolchain and re.search(toolchain.runs_tests, line) and not _NOT_A_RUN.match(line) else None


def _is_generic(launcher: Launcher, name: str, junit: str) -> bool:
    if name:
        return name.lower() == "generic"
    return bool(junit) and not toolchain_in(unwrap(launcher.command, launcher.cwd))


def enter_environment(launcher: Launcher, name: str = "", junit: str = "") -> Launcher:
    """The launcher of the runner itself, where the command is that of tox or its like."""
    if not split_assignments(launcher.command)[1]:
        raise UsageError("The test command sets variables but runs nothing. Add the program, such as `pytest`.")
    if _is_generic(launcher, name, junit):  # the whole command writes the report
        return launcher
    for language in LANGUAGES:
        launcher = pkgutil.resolve_name(language.enter)(launcher) if language.enter else launcher
    return launcher


def runner_for(launcher: Launcher, name: str = "", junit: str = "", select: Sequence[str] = ()) -> Runner:
    """The adapter called `name`, or else the one that the command shows."""
    known, words = {each.name: each for each in TOOLCHAINS}, unwrap(launcher.command, launcher.cwd)
    toolchain = known.get(name.lower()) if name else toolchain_in(words)
    if _is_generic(launcher, name, junit):
        from flakefix_ci.languages.common.generic import Generic  # it loads the XML parsers, which few runs need

        return Generic(launcher, junit, select)
    if name and not toolchain:
        raise UsageError(f"There is no runner {name.lower()!r}. Set `runner` to one of {', '.join(known)}, generic.")
    for language in (each for each in LANGUAGES if each.spread and not name):
        if runner := _adapter(language.spread)(launcher):
            return runner
    if not name:
        refusals.refuse_remote(words)
    if toolchain := toolchain or _behind_script(launcher, words):
        return _adapter(toolchain.adapter)(launcher)
    nearest = _local_command(launcher.site.origin / launcher.folder)
    refusals.refuse_known(words, nearest)
    # Python's probe travels in the environment, so it may still find a runner that no word shows.
    return _adapter(PYTEST.adapter)(launcher, refusals.unknown(launcher.command, nearest))


def _behind_script(launcher: Launcher, words: Sequence[str]) -> Toolchain | None:
    """The runner that a Makefile's target or any step of a script starts. Of several, Python's is taken."""
    commands = (launcher.command, *lines_behind(launcher, words))
    steps = (step for line in commands for each in LANGUAGES for step in each.steps(line, launcher.cwd))
    lines = {each: line for line in (*commands[1:], *steps) if (each := tests_run_by(line, launcher.cwd))}
    toolchain = next((each for each in lines if each in PYTHON.toolchains), next(iter(lines), None))
    if toolchain and toolchain.wrapper:  # a build tool needs options, which no script would pass on
        raise refusals.hidden(launcher.command, toolchain.name, lines[toolchain])
    return toolchain
