"""Source archives and virtual environments, fetched once and cached."""

import fcntl
import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.real_flakes import BenchmarkError
from benchmarks.real_flakes.cases import Package

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "flakefix-benchmarks"


def archive(package: Package) -> Path:
    """The release's source archive, checked against its recorded hash."""
    return checked(package.archive, package.sha256, lambda: from_index(package.name, package.archive))


def checked(filename: str, sha256: str, download: Callable[[], bytes]) -> Path:
    """The cached file with this name and hash, downloaded if need be."""
    path = CACHE / "archives" / filename
    with lock(path):
        if not path.exists() or hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
            content = download()
            if (found := hashlib.sha256(content).hexdigest()) != sha256:
                raise BenchmarkError(f"{filename} has sha256 {found}, not {sha256}. Check where packages come from.")
            path.write_bytes(content)
    return path


def interpreter(requirements: Sequence[str]) -> Path:
    """The Python of an environment that holds pytest, these requirements and nothing of flakefix's."""
    wanted = sorted({"pytest", *requirements})
    folder = CACHE / "environments" / hashlib.sha256(repr((sys.version, wanted)).encode()).hexdigest()[:16]
    python, receipt = folder / "bin" / "python", folder / "installed.txt"
    with lock(folder):
        if not receipt.exists():
            _python("venv", "--clear", "--without-pip", str(folder))
            _python("pip", "--python", str(python), "install", *wanted)
            receipt.write_text(_python("pip", "--python", str(python), "freeze"))
    return python


@contextmanager
def pip_index() -> Iterator[tuple[Any, str]]:
    """pip's own HTTP session and index address, so that its mirror, proxy and certificate settings all apply."""
    # `pip download` would run the archive's setup.py, and pip has no public way to fetch without doing so.
    from pip._internal.commands import create_command

    command: Any = create_command("download")
    options, _ = command.parse_args([])
    with command.main_context():
        yield command.get_default_session(options), options.index_url.rstrip("/")


def from_index(name: str, filename: str) -> bytes:
    """One file of a project on pip's index."""
    project = re.sub(r"[-_.]+", "-", name).lower()
    with pip_index() as (session, index):
        from pip._internal.index.collector import LinkCollector, parse_links
        from pip._internal.models.link import Link

        page = LinkCollector(session, search_scope=None).fetch_response(Link(f"{index}/{project}/"))  # type: ignore[arg-type]
        links = {link.filename: link for link in parse_links(page)} if page else {}
        if filename not in links:
            raise BenchmarkError(f"pip's index did not offer {filename}. Check `pip config list`.")
        try:
            response = session.get(links[filename].url_without_fragment, headers={"Accept-Encoding": "identity"})
            response.raise_for_status()
        except OSError as error:
            raise BenchmarkError(f"Could not download {filename}: {error}") from error
        return bytes(response.content)


def _python(module: str, *arguments: str) -> str:
    done = subprocess.run([sys.executable, "-m", module, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"`{module} {' '.join(arguments)}` failed: {done.stderr.strip()[-1000:]}")
    return done.stdout


@contextmanager
def lock(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
