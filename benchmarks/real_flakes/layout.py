"""Turns a package into what a user has: a git repository, an interpreter and a test command."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.real_flakes import BenchmarkError, downloads
from benchmarks.real_flakes.cases import Package
from benchmarks.real_flakes.sandbox import SYSTEM_PATH, Finished, run_offline


@dataclass(frozen=True)
class Project:
    package: Package
    folder: Path
    """Holds the repository, and beside it the throwaway home and temporary folder."""
    python: Path
    base: str
    """The commit that holds the release as published."""

    @property
    def repository(self) -> Path:
        return self.folder / "repository"

    @property
    def pytest(self) -> list[str]:
        """The test command, short of what to run."""
        assignments = [f"{name}={value}" for name, value in self.package.variables.items()]
        prefix = ["env", *assignments] if assignments else []
        return [*prefix, str(self.python), "-m", "pytest", *self.package.options]

    @property
    def command(self) -> list[str]:
        """The test command for the whole suite."""
        return [*self.pytest, *self.package.suite]

    @property
    def path(self) -> str:
        """PATH with the project's environment activated."""
        return f"{self.python.parent}:{SYSTEM_PATH}"

    def run(
        self,
        command: Sequence[str],
        *,
        timeout: float,
        variables: Mapping[str, str] | None = None,
        online: bool = False,
    ) -> Finished:
        """Run a command in the repository, offline unless told otherwise."""
        variables = {"PATH": self.path, **(variables or {})}
        return run_offline(
            command, cwd=self.repository, scratch=self.folder, variables=variables, timeout=timeout, online=online
        )


def lay_out(package: Package, folder: Path, *, also: Sequence[str] = ()) -> Project:
    """Unpack the release into `folder`/repository, on branch `main`. `also` adds requirements, such as a peer tool."""
    folder = folder.resolve()
    repository = folder / "repository"
    if repository.exists():
        raise BenchmarkError(f"{repository} exists already. Remove it, or name another folder.")
    python = downloads.interpreter([*package.needs, *also])
    archive = downloads.archive(package)
    unpack(archive, repository)
    return Project(package, folder, python, commit_all(repository, f"Import {package.name} {package.version}"))


def unpack(archive: Path, repository: Path) -> None:
    """Make the archive's one top folder into `repository`."""
    repository.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=repository.parent) as unpacked:
        if archive.suffix == ".zip":
            shutil.unpack_archive(archive, unpacked)
        else:
            shutil.unpack_archive(archive, unpacked, filter="data")
        (top,) = Path(unpacked).iterdir()
        top.rename(repository)


def commit_all(repository: Path, message: str) -> str:
    """Make a folder into a git repository with one commit, and return that commit."""
    git(repository, "init", "--initial-branch=main")
    git(repository, "config", "user.name", "Benchmark")
    git(repository, "config", "user.email", "benchmark@example.invalid")
    git(repository, "add", "--all", "--force")
    git(repository, "commit", "--message", message)
    return git(repository, "rev-parse", "HEAD").strip()


def git(repository: Path, *arguments: str) -> str:
    """Run git without the caller's settings, hooks or GIT_* variables."""
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["git", *arguments], cwd=repository, env=environment, capture_output=True)
    if done.returncode:
        raise BenchmarkError(f"`git {' '.join(arguments)}` failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode(errors="replace")
