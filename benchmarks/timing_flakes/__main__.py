"""Measure `flakefix reproduce` on timing flakes of published packages, beside plain reruns under CPU load.

Exit status: 0 measured; 1 a case could not be laid out, or the product gave no result; 2 bad usage.
"""

import argparse
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue

from benchmarks.real_flakes import BenchmarkError
from benchmarks.real_flakes.measure import FLAKEFIX
from benchmarks.real_flakes.sandbox import require_namespaces
from benchmarks.timing_flakes import measure, table
from benchmarks.timing_flakes.cases import Case, select
from benchmarks.timing_flakes.layout import FOLDER, lay_out
from benchmarks.timing_flakes.table import Row


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.timing_flakes", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[], metavar="ID", help="run just these cases")
    parser.add_argument("--budget", type=int, default=60, metavar="SECONDS", help="a side and case (default: 60)")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="cases at a time (default: 1)")
    side = parser.add_mutually_exclusive_group()
    side.add_argument("--lay-only", action="store_true", help="only lay the cases out, and check that each test passes")
    side.add_argument("--no-peer", action="store_true", help="run only flakefix")
    side.add_argument("--peer-only", action="store_true", help="run only the reruns under load")
    side.add_argument("--fix", action="store_true", help="run only `fix --no-agents`, and print each verified patch")
    options = parser.parse_args()
    try:
        cases = select(options.only)
        _check(options)
    except BenchmarkError as error:
        parser.error(str(error))
    # Some tests send SIGINT to a child, and a shell's background job would pass it on as ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    cores: SimpleQueue[int] = SimpleQueue()
    for core in sorted(os.sched_getaffinity(0)):
        cores.put(core)
    attempt = partial(_attempt, options, cores)
    if options.jobs == 1:  # in the main thread, where Ctrl-C ends the running case at once
        rows = list(map(attempt, cases))
    else:
        with ThreadPoolExecutor(options.jobs) as pool:
            rows = list(pool.map(attempt, cases))
    if options.lay_only:
        print(table.laid_out(rows))
    else:
        print(table.by_case(rows), table.repairs(rows) if options.fix else table.shares(rows), sep="\n\n")
    print(f"Repositories and results are in {FOLDER}.", file=sys.stderr)
    return int(any(row.problem or (row.search and row.search.outcome == "no-result") for row in rows))


def _check(options: argparse.Namespace) -> None:
    if options.budget < 1:
        raise BenchmarkError("--budget must be 1 or more.")
    if not 1 <= options.jobs <= (cores := len(os.sched_getaffinity(0))):
        raise BenchmarkError(f"--jobs must be from 1 to {cores}, since each case needs a core.")
    if not (options.lay_only or options.peer_only or FLAKEFIX.exists()):
        raise BenchmarkError(f"{FLAKEFIX} is missing. Install flakefix-ci in this environment.")
    require_namespaces()


def _attempt(options: argparse.Namespace, cores: SimpleQueue[int], case: Case) -> Row:
    core = cores.get()
    try:
        project = lay_out(case, check=options.lay_only)
        search = reruns = None
        if not (options.lay_only or options.peer_only):
            search = measure.search(project, options.budget, fix=options.fix)
        if not (options.lay_only or options.no_peer or options.fix):
            reruns = measure.rerun(project, options.budget, core)
        row = Row(case, search, reruns)
    except BenchmarkError as error:
        row = Row(case, problem=str(error))
    finally:
        cores.put(core)
    words = [row.search and row.search.outcome, row.reruns and f"{row.reruns.failures}/{row.reruns.runs} reruns failed"]
    print(f"{case.id}: {row.problem or ', '.join(each for each in words if each) or 'passes'}", file=sys.stderr)
    return row


if __name__ == "__main__":
    sys.exit(main())
