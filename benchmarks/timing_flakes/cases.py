"""The case list, `cases.toml`."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from benchmarks.real_flakes import BenchmarkError

FORMAT = 1
FILE = Path(__file__).with_name("cases.toml")


@dataclass(frozen=True)
class Package:
    """A release from before the fix, and what its tests need."""

    name: str
    """Its name at `source`."""
    version: str
    language: str
    source: Literal["pypi", "npm", "debian-go", "debian-ruby"]
    """A source archive, a tarball, a `golang-*-dev` package, or the upstream archive of a Debian source package."""
    archive: str
    sha256: str
    needs: Sequence[str] = ()
    """Requirements from the same source. Debian's are not resolved, so the indirect ones are listed too."""
    module: str = ""
    """Go's import path."""
    files: Mapping[str, str] = field(default_factory=dict)
    """Our own files, added where the archive lacks its runner's settings."""


@dataclass(frozen=True)
class Case:
    """One flaky test. The product sees only `test` and `command`. Commands are split as a shell would split them."""

    id: str
    package: Package
    test: str
    command: str
    """Runs the part of the suite around the test."""
    alone: str
    """Runs only the test, for the reruns."""
    evidence: str
    """The maintainers' commit or pull request."""
    fault: Literal["test", "product"]
    functions: Sequence[str]
    """Those at fault, as FILE::NAME."""
    build: str = ""
    """Run once before `alone`, so that the reruns do not spend their time on linking."""
    message: str = ""
    """The failure, if the evidence quotes it."""
    note: str = ""
    """Where the evidence is less than a fix that names this test."""


def select(only: Sequence[str] = ()) -> list[Case]:
    """All cases or, with `only`, those that have these ids."""
    try:
        document = tomllib.loads(FILE.read_text(encoding="utf-8"))
        if document.get("format") != FORMAT:
            raise BenchmarkError(f"{FILE} must say `format = {FORMAT}`.")
        cases = []
        for table in document["package"]:
            rows = table.pop("case")
            cases += [Case(package=Package(**table), **row) for row in rows]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BenchmarkError(f"{FILE} is not a case list: {error!r}") from error
    ids = [case.id for case in cases]
    if unknown := [each for each in only if each not in ids]:
        raise BenchmarkError(f"No case is called {', '.join(unknown)}. The ids are {', '.join(ids)}.")
    return [case for case in cases if not only or case.id in only]
