"""`flakefix reproduce` beside detect-test-pollution, on the same victims: python -m benchmarks.polluters"""

import argparse
import json
import random
import re
import shlex
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.real_flakes import downloads
from benchmarks.real_flakes.cases import Package, select
from benchmarks.real_flakes.layout import Project, git, lay_out
from benchmarks.real_flakes.sandbox import Finished, require_namespaces
from benchmarks.real_flakes.table import markdown

PEER = "detect-test-pollution"
TESTS_IN_A_FILE = 50
TIMEOUT = 1800
NAMED, HALFWAY, TRIED_LAST, MASKED = "shared name", "tried halfway", "tried last", "hidden by a cleaner"
SHOP = """import time

time.sleep({import_seconds})
OPTIONS = {{}}
reset = OPTIONS.clear


def debug():
    OPTIONS["debug"] = True
"""
# Its last line is the peak memory of the largest process, in kilobytes.
WITH_PEAK = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr); sys.exit(status)"
)


@dataclass(frozen=True)
class Subject:
    name: str
    project: Project
    victim: str
    polluter: str | None = None
    """Known if the suite is generated."""


def generated(folder: Path, size: int, variant: str, import_seconds: float = 0) -> Subject:
    """Tests of a millisecond or two. The victim is in the middle file, and `variant` places its polluter."""
    name = f"{size:,} tests, {f'{import_seconds} s import, ' if import_seconds else ''}{variant}"
    repository = folder / re.sub(r"\W+", "-", name) / "repository"
    (repository / "tests").mkdir(parents=True)
    (repository / "shop.py").write_text(SHOP.format(import_seconds=import_seconds))
    dice, files = random.Random(size), size // TESTS_IN_A_FILE
    victim = (files // 2, dice.randrange(TESTS_IN_A_FILE))
    polluter = (files // 2 + 1 if variant == TRIED_LAST else 0, dice.randrange(TESTS_IN_A_FILE - 1))
    special = {victim: "assert not shop.OPTIONS", polluter: "shop.debug()"}
    if variant == NAMED:
        special[polluter] = "shop.OPTIONS['debug'] = True"
    if variant == MASKED:
        special[polluter[0], polluter[1] + 1] = "shop.reset()"
    for file in range(files):
        bodies = (special.get((file, n), "assert sum(range(50_000)) > 0") for n in range(TESTS_IN_A_FILE))
        tests = "".join(f"\n\ndef test_{n}():\n    {body}\n" for n, body in enumerate(bodies))
        (repository / f"tests/test_{file:03}.py").write_text(f"import shop\n{tests}")
    git(repository, "init", "--initial-branch=main")
    git(repository, "add", "--all")
    git(repository, "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid", "commit", "-m", name)
    project = Project(Package(name, "", "", "", ["tests"]), repository.parent, downloads.interpreter([PEER]), "")
    return Subject(name, project, *(f"tests/test_{file:03}.py::test_{n}" for file, n in (victim, polluter)))


def subjects(folder: Path, parts: list[str]) -> Iterator[Subject]:
    if "generated" in parts:
        yield from (generated(folder, 2000, variant) for variant in (NAMED, HALFWAY, TRIED_LAST, MASKED))
        yield generated(folder, 500, TRIED_LAST, import_seconds=3)
    if "real" in parts:
        for case in select(["development"]):
            if case.kind == "victim":
                yield Subject(case.id, lay_out(case.package, folder / case.id, also=[PEER]), case.test)
    if "large" in parts:
        yield generated(folder, 20_000, TRIED_LAST)


def timed(project: Project, command: list[str], variables: dict[str, str] | None = None) -> tuple[Finished, int]:
    finished = project.run([sys.executable, "-c", WITH_PEAK, *command], timeout=TIMEOUT, variables=variables)
    return finished, int(finished.stderr.split()[-1]) // 1000 if finished.status is not None else 0


def compare(subject: Subject) -> tuple[list[object], float | None]:
    """One row, and the ratio if both tools found a polluter."""
    project, package = subject.project, subject.project.package
    project.run([*project.command, "--collect-only"], timeout=TIMEOUT)  # so that the peer finds its bytecode compiled
    plain, plain_peak = timed(project, project.command)
    flakefix = str(Path(sys.executable).with_name("flakefix"))
    ours, peak = timed(project, [flakefix, "reproduce", subject.victim, "--json", "--", *project.command])
    found = json.loads(ours.stdout)["reproduction"] if ours.status == 0 else None
    solved = bool(found and found["kind"] == "victim" and found["minimal"])
    if found and subject.polluter:
        solved &= found["culprits"] == [subject.polluter]

    arguments = [str(project.python.with_name(PEER)), "--failing-test", subject.victim]
    variables = {**package.variables, "PYTEST_ADDOPTS": shlex.join(package.options)}
    peer, _ = timed(project, [*arguments, "--tests", package.suite[0]], variables)
    peer_solved = re.search("the polluting test is", peer.stdout) is not None
    if not peer_solved:
        print(f"{PEER} on {subject.name}: {(peer.stdout + peer.stderr).strip()[-200:]!r}", file=sys.stderr)

    ratio = peer.seconds / ours.seconds if solved and peer_solved else None
    return [
        subject.name,
        f"{ours.seconds:.1f}" if solved else "not solved",
        f"{peer.seconds:.1f}" if peer_solved else "not solved",
        f"{ratio:.1f}" if ratio else "",
        f"{plain.seconds:.1f}",
        f"{ours.seconds / plain.seconds:.1f}",
        f"{peak} / {plain_peak}",
    ], ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=["generated", "real", "large"], default=["generated", "real", "large"]
    )
    parts = parser.parse_args().only
    require_namespaces()
    rows, real_ratios = [], []
    with tempfile.TemporaryDirectory() as folder:
        for subject in subjects(Path(folder), parts):
            row, ratio = compare(subject)
            print(*row, sep=" | ", file=sys.stderr)
            rows.append(row)
            real_ratios += [ratio] if ratio and not subject.polluter else []
    header = [
        "Suite",
        "flakefix, s",
        f"{PEER}, s",
        "Times as fast",
        "Plain run, s",
        "In runs of the suite",
        "Peak MB, flakefix / pytest",
    ]
    print(markdown(header, rows))
    if real_ratios:
        mean = statistics.geometric_mean(real_ratios)
        print(f"\nGeometric mean on the {len(real_ratios)} real victims that both solve: {mean:.2f}")


if __name__ == "__main__":
    main()
