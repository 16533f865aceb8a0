"""The time of a whole `flakefix fix`, beside the release: python -m benchmarks.fix_speed [shop] [minute] [real]"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from benchmarks.real_flakes import downloads, table
from benchmarks.real_flakes.cases import Package, select
from benchmarks.real_flakes.layout import Project, commit_all, lay_out
from benchmarks.real_flakes.measure import FLAKEFIX, measure
from benchmarks.real_flakes.sandbox import require_namespaces
from benchmarks.released import ROOT, release

RUNS_IN_LIMIT = 4
"""One of the suite before, and three green ones after."""
TIMEOUT = 3600
FILES, TESTS_IN_A_FILE = 20, 10
PARTS = ("shop", "minute", "real")
SHOP = "LIMITS = {'cart': 5}\n\n\ndef room(used):\n    return LIMITS['cart'] - used\n"
FIXTURE = (
    "import time\n\nimport pytest\n\n\n"
    "@pytest.fixture(scope='session', autouse=True)\ndef service():\n    time.sleep({})\n"
)


def write_suite(repository: Path, fixture_seconds: float) -> None:
    """A minute of waiting, with one polluter that comes after its victim."""
    (repository / "tests").mkdir(parents=True)
    (repository / "shop.py").write_text(SHOP)
    (repository / "conftest.py").write_text(FIXTURE.format(fixture_seconds))
    wait = f"time.sleep({(60 - fixture_seconds) / (FILES * TESTS_IN_A_FILE)})"
    special = {(8, 3): "assert shop.room(2) == 3", (14, 6): "shop.LIMITS['cart'] = 1\n    assert shop.room(1) == 0"}
    for file in range(FILES):
        bodies = (special.get((file, n), "assert shop.LIMITS") for n in range(TESTS_IN_A_FILE))
        tests = "".join(f"\n\ndef test_{n}():\n    {wait}\n    {body}\n" for n, body in enumerate(bodies))
        (repository / f"tests/test_{file:02}.py").write_text(f"import time\n\nimport shop\n{tests}")


def own_suites(parts: Sequence[str], folder: Path) -> Iterator[tuple[str, Path, str]]:
    if "shop" in parts:
        shutil.copytree(ROOT / "examples/shop", folder / "shop")
        yield "examples/shop", folder / "shop", "test_total_includes_tax"
    for name, seconds in (("A minute", 0), ("A minute, 50 s of it one fixture", 50)) if "minute" in parts else ():
        write_suite(folder / f"suite-{seconds}", seconds)
        yield name, folder / f"suite-{seconds}", "test_08.py::test_3"


def time_own(name: str, files: Path, test: str, programs: Sequence[Path]) -> list[object]:
    times, limit = [], 0.0
    for number, program in enumerate(programs):
        folder = files.with_name(f"{files.name}-{number}")
        shutil.copytree(files, folder / "repository")
        base = commit_all(folder / "repository", name)
        project = Project(Package(name, "", "", "", ["tests"]), folder, downloads.interpreter([]), base)
        limit = limit or RUNS_IN_LIMIT * project.run(project.command, timeout=TIMEOUT).seconds
        run = project.run([str(program), "fix", test, "--no-agents", "--json", "--", *project.command], timeout=TIMEOUT)
        outcome = json.loads(run.stdout)["outcome"] if run.stdout else "no result"
        print(f"{name}: {outcome} in {run.seconds:.0f} s", file=sys.stderr)
        times.append((run.seconds, "" if outcome == "verified" else f" ({outcome})"))
    cells = [cell for seconds, note in times for cell in (f"{seconds:.1f}{note}", f"{seconds / limit:.1f}")]
    return [name, f"{limit:.1f}", *cells, f"{times[1][0] / times[0][0]:.1f}"]


def time_real(folder: Path, programs: Sequence[Path]) -> str:
    pairs = []
    for case in select(["development"], []):
        projects = (lay_out(case.package, folder / f"{case.id}-{number}") for number in range(2))
        pairs.append([measure(case, each, program=program) for each, program in zip(projects, programs, strict=True)])
        print(case.id, *(f"{each.outcome} in {each.seconds:.0f} s," for each in pairs[-1]), file=sys.stderr)
    sides = list(zip(*pairs, strict=True))
    rows = [
        ["Fixed", *(sum(each.fixed for each in side) for side in sides)],
        ["Median seconds", *(f"{median(each.seconds for each in side):.0f}" for side in sides)],
        ["Median added lines", *(median(each.added_lines for each in side if each.fixed) for side in sides)],
        ["Median of each case's times as fast", f"{median(old.seconds / new.seconds for new, old in pairs):.1f}", ""],
    ]
    return "\n\n".join((table.by_case(sides[0]), table.markdown(("Real flaky tests", "Now", "Release"), rows)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fix_speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="leave the repositories and results in this new folder"
    )
    options = parser.parse_args()
    if set(parts := options.parts or PARTS) - set(PARTS):
        parser.error(f"The parts are {', '.join(PARTS)}.")
    require_namespaces()
    with tempfile.TemporaryDirectory(prefix="fix-speed-", ignore_cleanup_errors=True) as scratch:
        (folder := (options.keep or Path(scratch, "all")).resolve()).mkdir()
        programs = (FLAKEFIX, release(folder))
        if rows := [time_own(*suite, programs) for suite in own_suites(parts, folder)]:
            header = ("Suite", "Limit, s", "Now, s", "Of the limit", "Release, s", "Of the limit", "Times as fast")
            print(table.markdown(header, rows))
        if "real" in parts:
            print(time_real(folder, programs))


if __name__ == "__main__":
    main()
