"""Throwaway git repositories, and the real command line to run in them."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

GIT_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "Developer",
    "GIT_AUTHOR_EMAIL": "developer@example.com",
    "GIT_COMMITTER_NAME": "Developer",
    "GIT_COMMITTER_EMAIL": "developer@example.com",
}


def write_files(folder: Path, files: dict[str, str]) -> None:
    """Write each text, dedented and without its leading line break."""
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(text).removeprefix("\n").encode())


def make_project(folder: Path, files: dict[str, str]) -> Path:
    """A repository whose branch `main` has one commit, of those files that are not ignored."""
    folder.mkdir(parents=True, exist_ok=True)
    write_files(folder, files)
    git(folder, "init", "--quiet", "--template=", "-b", "main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "-m", "Start")
    return folder


def git(repo: Path, *args: object) -> str:
    """Git's output, without the final line break."""
    env = {"PATH": os.environ["PATH"], **GIT_ENVIRONMENT}
    done = subprocess.run(["git", *map(str, args)], cwd=repo, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"git {args} failed: {done.stderr}"
    return done.stdout.rstrip("\n")


def minimal_environment(repo: Path) -> dict[str, str]:
    """No keys, no git identity, a home that does not exist, and this interpreter first on the path."""
    return {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "HOME": str(repo.parent / "no-home"),
        "LANG": "C.UTF-8",
        "GIT_CONFIG_NOSYSTEM": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # our own environment's plugins would only slow each start
    }


def flakefix(repo: Path, *args: object, env: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    """Run the command in `repo`, with `env` added to a minimal environment."""
    return subprocess.run(
        # -P keeps the project's modules off flakefix's own path, as for the installed command.
        [sys.executable, "-P", "-m", "flakefix_ci", *map(str, args)],
        cwd=repo,
        env=minimal_environment(repo) | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=1800,
    )
