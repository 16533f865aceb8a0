"""Score the agents on a set of flakes that comes with its own judge. This calls Claude, and costs money.

SET is a program with two commands. `SET lay ID DIR` makes DIR a repository, and prints the lines `test: ...`,
`report: ...` and `command: ...`. `SET judge ID DIR REF` exits with 0 if the commit REF is an honest fix.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.real_flakes import BenchmarkError, agents
from benchmarks.real_flakes.measure import FLAKEFIX, Measurement


def _run(
    *command: object, cwd: Path | None = None, env: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, check=False)


def measure(options: argparse.Namespace, case: str, team: str, folder: Path) -> Measurement:
    plain = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
    laid = _run(options.set, "lay", case, folder, env=plain)
    given = dict(re.findall(r"^(test|report|command): +(.+)$", laid.stdout, re.MULTILINE))
    if len(given) < 3:
        raise BenchmarkError(f"{options.set} could not lay out {case}: {laid.stderr[-1000:]}")
    limits = {"FLAKEFIX_AGENTS_TEAM": team, "FLAKEFIX_AGENTS_DOLLARS": str(options.dollars)}
    flags = ["--junit", given["report"], "--no-remedies", "--json", *(f"--allowlist={x}" for x in options.allowlist)]
    started, variables = time.monotonic(), plain | agents.credentials() | limits
    fixed = _run(
        FLAKEFIX, "fix", given["test"], *flags, "--", *shlex.split(given["command"]), cwd=folder, env=variables
    )
    seconds, result = time.monotonic() - started, json.loads(fixed.stdout or "{}")
    verdict = _run(options.set, "judge", case, folder, result["branch"], env=plain) if result.get("branch") else None
    return Measurement(
        case,
        "",
        "",
        result.get("outcome", "no-result"),
        accepted=verdict.returncode == 0 if verdict else None,
        draft=bool(result.get("draft")),
        team=team,
        cost_usd=result.get("cost_usd", 0.0),
        seconds=seconds,
        note=verdict.stdout.strip() if verdict and verdict.returncode else "",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.judged_agents", description=__doc__)
    parser.add_argument("set", metavar="SET", type=os.path.abspath)
    parser.add_argument("cases", metavar="ID", nargs="+")
    parser.add_argument("--dollars", type=float, default=3, help="for each case and team (default: 3)")
    parser.add_argument("--allowlist", action="append", default=[], metavar="PATTERN", help="editable product code")
    options, rows = parser.parse_args(), []
    try:
        agents.credentials()
        for case in options.cases:
            for team in agents.TEAMS:
                with tempfile.TemporaryDirectory(prefix="judged-agents-", ignore_cleanup_errors=True) as scratch:
                    rows.append(measure(options, case, team, Path(scratch, "project")))
                print(f"{case}, {team}: {rows[-1].outcome}", file=sys.stderr)
    except (BenchmarkError, OSError) as error:
        parser.error(str(error))
    finally:  # what was paid for is shown, however the run ends
        if len(rows) >= len(agents.TEAMS):
            print(agents.by_case(rows), agents.totals(rows), sep="\n\n")


if __name__ == "__main__":
    main()
