"""Turns a case into a git repository in the cache, in which its test is known to pass."""

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.real_flakes import BenchmarkError, downloads
from benchmarks.real_flakes.layout import commit_all, git, unpack
from benchmarks.real_flakes.sandbox import SYSTEM_PATH, Finished, run_offline
from benchmarks.timing_flakes import sources
from benchmarks.timing_flakes.cases import Case, Package

FOLDER = downloads.CACHE / "timing-flakes"
RUN_SECONDS = 180
TRIES = 3
"""The tests are flaky, so one failure does not show a bad layout."""
_GO_PATH = "usr/share/gocode"
_PASSED = re.compile(r"\b1 passed|^--- PASS: |^1 example, 0 failures$", re.MULTILINE)


@dataclass(frozen=True)
class Project:
    case: Case
    variables: Mapping[str, str]

    @property
    def folder(self) -> Path:
        """Holds the repository, and beside it the results, the throwaway home and the temporary folder."""
        return FOLDER / self.case.id

    @property
    def repository(self) -> Path:
        return self.folder / "repository"

    def run(self, command: Sequence[str], timeout: float) -> Finished:
        """Run a command in the repository, with no network but loopback."""
        return run_offline(command, cwd=self.repository, scratch=self.folder, variables=self.variables, timeout=timeout)

    def restore(self) -> None:
        """Undo what earlier runs left in the repository."""
        git(self.repository, "reset", "--hard")
        git(self.repository, "clean", "--force", "-dx", "--exclude=/node_modules")
        # With its earlier fix on a branch, `fix` would have nothing to do.
        for branch in git(self.repository, "branch", "--list", "flakefix/*").split():
            git(self.repository, "branch", "--delete", "--force", branch)


def lay_out(case: Case, *, check: bool = False) -> Project:
    """The case's project. Its test is run if the project is new, or with `check`."""
    project = Project(case, _variables(case.package))
    # Labels are left out, so that correcting one does not lay the case out again.
    receipt, recipe = project.folder / "laid-out.txt", repr((case.package, case.build, case.alone, sys.version))
    new = not receipt.exists() or receipt.read_text() != recipe
    if new:
        shutil.rmtree(project.folder, ignore_errors=True)
        _create(case.package, project.repository)
    if new or check:
        _check(project)
        receipt.write_text(recipe)
    project.restore()
    return project


def _variables(package: Package) -> dict[str, str]:
    path = f"{SYSTEM_PATH}:{os.environ['PATH']}"
    match package.source:
        case "pypi":
            return {"PATH": f"{downloads.interpreter(package.needs).parent}:{path}"}
        case "debian-go":
            return {"PATH": path, "GOCACHE": str(downloads.CACHE / "go-build"), "GOPROXY": "off", "CGO_ENABLED": "0"}
        case "debian-ruby":
            gems = sources.debian_root(package.needs).glob("usr/**/rubygems-integration/*")
            return {"PATH": path, "GEM_PATH": "".join(f"{each}:" for each in gems)}  # the last colon keeps the system's
        case _:
            return {"PATH": path}


def _create(package: Package, repository: Path) -> None:
    if package.source == "debian-go":
        _go_module(package, repository)
    else:
        unpack(sources.archive(package), repository)
    for name, text in package.files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text)
    if package.source == "npm":
        (repository / ".gitignore").write_text("/node_modules\n")
    commit_all(repository, f"Import {package.name} {package.version}")
    if package.source == "npm":
        modules = sources.node_modules(package.needs)
        shutil.copytree(modules, repository / "node_modules", symlinks=True, copy_function=os.link)


def _go_module(package: Package, repository: Path) -> None:
    """Debian's tree is for GOPATH mode. As a module with its imports vendored, it builds wherever it is copied."""
    with tempfile.TemporaryDirectory() as scratch:
        own = Path(scratch)
        sources.call(["dpkg-deb", "--extract", str(sources.archive(package)), "."], own)
        top = own / _GO_PATH / "src" / package.module
        shutil.copytree(top, repository)
        go_path = f"GOPATH={own / _GO_PATH}:{sources.debian_root(package.needs) / _GO_PATH}"
        listing = ["go", "list", "-e", "-deps", "-test", "-f", "{{if not .Standard}}{{.Dir}}{{end}}", "./..."]
        folders = sources.call(["env", "GO111MODULE=off", go_path, *listing], top).splitlines()
    for folder in {Path(each) for each in folders if each and not Path(each).is_relative_to(own)}:
        vendored = repository / "vendor" / str(folder).partition(f"{_GO_PATH}/src/")[2]
        vendored.mkdir(parents=True, exist_ok=True)
        for file in folder.iterdir():
            if file.suffix in (".go", ".s") and not file.name.endswith("_test.go"):
                shutil.copy(file, vendored)
    (repository / "go.mod").write_text(f"module {package.module}\n\ngo 1.19\n")


def _check(project: Project) -> None:
    log = project.folder / "check.txt"
    if project.case.build:
        built = project.run(shlex.split(project.case.build), RUN_SECONDS)
        if built.status != 0:
            log.write_text(built.stdout + built.stderr)
            raise BenchmarkError(f"The test did not build. See {log}.")
    for _ in range(TRIES):
        run = project.run(shlex.split(project.case.alone), RUN_SECONDS)
        log.write_text(run.stdout + run.stderr)
        if passed(run):
            return
        if run.status is None:
            raise BenchmarkError(f"The test did not end in {RUN_SECONDS} seconds. See {log}.")
    raise BenchmarkError(f"The test did not pass in {TRIES} runs. See {log}.")


def passed(run: Finished) -> bool:
    """Whether one test ran and passed. The status alone would not tell that from a skip, or from no match."""
    return run.status == 0 and _PASSED.search(run.stdout + run.stderr) is not None
