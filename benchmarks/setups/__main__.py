"""Take each usual set-up of a project through `flakefix fix --no-agents`, with the command that its team would give.

Exit status: 0 each got a verified branch and left its checkout clean; 1 one did not; 2 bad usage.
"""

import argparse
import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from typing import Any

from benchmarks.real_flakes import cases, downloads, layout
from benchmarks.setups.servers import SERVERS

_FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "flakefix-ci-benchmarks" / "setups"
_COMMIT = "git init -q -b main && git add -A && git -c user.name=Dev -c user.email=dev@example.com commit -qm Start"


def load() -> dict[str, dict[str, Any]]:
    """The tools, the sets of files and the cases of every language."""
    found: dict[str, dict[str, Any]] = {"tool": {}, "files": {}, "case": {}}
    for path in sorted(Path(__file__).with_name("cases").glob("*.toml")):
        for kind, entries in tomllib.loads(path.read_text()).items():
            found[kind] |= entries
    return found


def shell(line: str, folder: Path, env: dict[str, str]) -> str:
    done = subprocess.run(line, shell=True, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"`{line}` failed:\n{(done.stdout + done.stderr)[-2000:]}")
    return done.stdout


def with_tools(tools: dict[str, Any], folder: Path) -> dict[str, str]:
    """An environment that finds the tools. Each is installed once."""
    env = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    for name, tool in tools.items():
        home = folder / "tools" / name
        if not (home / "installed").exists():
            home.mkdir(parents=True, exist_ok=True)
            shell(tool["install"], home, env)
            (home / "installed").touch()
        env["PATH"] = os.pathsep.join([str(home / tool["path"]), env["PATH"]])
        env |= {variable: str(home / path) for variable, path in tool.get("folders", {}).items()}
    return env


def attempt(name: str, known: dict[str, dict[str, Any]], folder: Path, fork: bool) -> tuple[dict[str, Any], float]:
    case, project = known["case"][name], folder / name
    env = with_tools({each: known["tool"][each] for each in case.get("tools", ())}, folder) | case.get("variables", {})
    env["FLAKEFIX_FORK"] = str(fork).lower()
    shutil.rmtree(project, ignore_errors=True)
    if "published" in case:
        (flake,) = cases.select(only=[case["published"]])
        layout.unpack(downloads.archive(flake.package), project)
    for files in case.get("files", ()):
        for path, text in known["files"][files].items():
            (project / path).parent.mkdir(parents=True, exist_ok=True)
            (project / path).write_text(text)
            (project / path).chmod(0o755 if text.startswith("#!") else 0o644)
    with SERVERS.get(case.get("server"), lambda: contextlib.nullcontext({}))() as address:
        env |= address
        shell(f"{case.get('install', 'true')} && {_COMMIT}", project, env)
        command = ["--", *case["command"].split()] if "command" in case else []
        fix = [sys.executable, "-P", "-m", "flakefix_ci", "fix", case["test"], "--no-agents", "--json", *command]
        began = time.monotonic()
        done = subprocess.run(fix, cwd=project, env=env, capture_output=True, text=True)
        seconds = time.monotonic() - began
    (folder / f"{name}.log").write_text(done.stderr + done.stdout)
    if not done.stdout or (changed := shell("git status --porcelain", project, env)):
        raise OSError(f"It changed the checkout:\n{changed}" if done.stdout else done.stderr[-2000:])
    return json.loads(done.stdout), seconds


def main() -> int:
    known = load()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.setups", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=known["case"], default=known["case"], metavar="ID")
    parser.add_argument("--folder", type=Path, default=_FOLDER, help="for the tools, projects and logs")
    parser.add_argument("--cold", action="store_true", help="run each case again with `fork = false`, to compare")
    options = parser.parse_args()
    print("| Set-up | Command | Outcome | Grade | Seconds |\n|---|---|---|---|---|")
    failures = 0
    for name, fork in itertools.product(options.only, (True, False) if options.cold else (True,)):
        try:
            result, seconds = attempt(name, known, options.folder.resolve(), fork)
        except OSError as error:
            print(f"{name}: {error}", file=sys.stderr)
            result, seconds = {"outcome": "no result"}, 0
        failures += result["outcome"] != "verified"
        command = known["case"][name].get("command")
        outcome = result["outcome"] + (", draft" if result.get("draft") else "")
        grade = (result.get("proof") or {}).get("grade", "")
        label, given = name if fork else f"{name}, `fork = false`", f"`{command}`" if command else "none"
        print(f"| {label} | {given} | {outcome} | {grade} | {seconds:.0f} |", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
