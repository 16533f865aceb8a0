"""Archives and requirements, through the machine's own clients and settings. Nothing is installed system-wide."""

import hashlib
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.real_flakes import BenchmarkError, downloads
from benchmarks.timing_flakes.cases import Package

_DEBIAN_RELEASE = "bookworm"
_DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"


def archive(package: Package) -> Path:
    """The release's archive, checked against its recorded hash."""
    return downloads.checked(package.archive, package.sha256, lambda: _download(package))


def node_modules(needs: Sequence[str]) -> Path:
    """A `node_modules` that holds these requirements. None of their install scripts has run."""

    def install(folder: Path) -> None:
        (folder / "package.json").write_text("{}\n")
        call(["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", *needs], folder)

    return _environment("npm", needs, install) / "node_modules"


def debian_root(needs: Sequence[str]) -> Path:
    """A folder into which these Debian packages are unpacked, as if it were `/`."""

    def install(folder: Path) -> None:
        if needs:
            call(["apt-get", "download", *needs], folder)
        for each in list(folder.glob("*.deb")):
            call(["dpkg-deb", "--extract", each.name, "."], folder)
            each.unlink()

    return _environment("debian", needs, install)


def call(command: Sequence[str], folder: Path) -> str:
    """Run a tool with the caller's settings, and return its output."""
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except OSError as error:
        raise BenchmarkError(f"Could not run {command[0]}: {error}") from error
    if done.returncode:
        raise BenchmarkError(f"`{' '.join(command)}` failed: {done.stderr.strip()[-1000:]}")
    return done.stdout


def _environment(kind: str, needs: Sequence[str], install: Callable[[Path], None]) -> Path:
    folder = (
        downloads.CACHE / "environments" / f"{kind}-{hashlib.sha256(repr(sorted(needs)).encode()).hexdigest()[:16]}"
    )
    receipt = folder / "installed.txt"
    with downloads.lock(folder):
        if not receipt.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            install(folder)
            receipt.write_text("".join(f"{each}\n" for each in needs))
    return folder


def _download(package: Package) -> bytes:
    if package.source == "pypi":
        return downloads.from_index(package.name, package.archive)
    with tempfile.TemporaryDirectory() as scratch:
        folder, pinned = Path(scratch), f"{package.name}={package.version}"
        if package.source == "npm":
            call(["npm", "pack", "--ignore-scripts", f"{package.name}@{package.version}"], folder)
        elif package.source == "debian-go":
            call(["apt-get", "download", pinned], folder)
        else:
            call([*_apt_with_sources(folder), "source", "--download-only", pinned], folder)
        if not (folder / package.archive).exists():
            raise BenchmarkError(f"{package.name} {package.version} did not bring {package.archive}.")
        return (folder / package.archive).read_bytes()


def _apt_with_sources(folder: Path) -> list[str]:
    """An `apt-get` that knows the source packages of the machine's Debian mirror, with its lists in `folder`."""
    wanted = ["Origin: Debian", f"Codename: {_DEBIAN_RELEASE}"]
    mirrors = call(["apt-get", "indextargets", "--format", "$(REPO_URI)", *wanted], folder).split()
    if not mirrors:
        raise BenchmarkError(f"apt knows no mirror of Debian {_DEBIAN_RELEASE}. Run `apt-get update`.")
    (folder / "lists" / "partial").mkdir(parents=True)
    (folder / "sources.list").write_text(f"deb-src [signed-by={_DEBIAN_KEYS}] {mirrors[0]} {_DEBIAN_RELEASE} main\n")
    settings = {
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": folder / "lists",
        "Dir::Cache": folder,
    }
    apt = ["apt-get", *(f"-o{name}={value}" for name, value in settings.items())]
    call([*apt, "update"], folder)
    return apt
