"""Keeps a CI job's secrets from the project's code, wherever the runner has left them."""

import contextlib
import glob
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from flakefix_ci import process, secrets
from flakefix_ci.config import Settings
from flakefix_ci.supervisor import family
from flakefix_ci.workspace import Repository

_LARGEST_FILE = 1_000_000
_SCRIPT_FOLDER = re.compile(r"""(/(?:[^\s"']*/)?)scripts-\d+-\d+""")


def out_of_reach(repository: Repository, settings: Settings) -> contextlib.AbstractContextManager[None]:
    """No child started in the block can read them, on disk or in /proc."""
    paths = {*_kubernetes_folders(), *_secret_files(repository, settings)}
    if apart := process.runs_as_another_user():
        paths = {path for path in paths if os.stat(path).st_mode & (stat.S_IROTH | stat.S_IXOTH)}
    return process.hiding(paths) if settings.confine and (paths or not apart) else contextlib.nullcontext()


def _kubernetes_folders() -> Iterator[str]:
    """That executor keeps the job's scripts, which set every variable, and its unmasked log in folders open to all.

    They lie in `/`, unless the runner's settings name another place. The shell that runs the script shows which.
    """
    commands = " ".join(map(family.command_line, family.ancestors(os.getpid())))
    for base in {"/", *_SCRIPT_FOLDER.findall(commands)}:
        for kind in ("scripts", "logs"):
            yield from glob.glob(f"{glob.escape(base)}{kind}-[0-9]*")


def _secret_files(repository: Repository, settings: Settings) -> Iterator[str]:
    """Git's settings may hold the job's token. Beside the checkout lie the variables of the type `file`."""
    given = set(secrets.untrusted_environment(settings.pass_env).values())
    kept_back = set(os.environ.values()) - given
    beside = Path(f"{repository.root}.tmp")
    for path in (*repository.config_files(), *(beside.rglob("*") if os.access(beside, os.R_OK) else ())):
        if str(path) not in given and path.is_file() and os.access(path, os.R_OK):
            with path.open(errors="replace") as file:
                text = file.read(_LARGEST_FILE)
            if str(path) in kept_back or secrets.redact(text) != text:
                yield str(path)
