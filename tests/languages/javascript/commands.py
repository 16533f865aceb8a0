"""Whole commands on JavaScript projects. Each starts Node some 40 times, so what can be spared is spared here."""

import importlib.util
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

from tests.support.projects import minimal_environment


def quick_path(repo):
    """Python's Playwright brings a Node that is new enough for a compile cache. Single trials use the system's."""
    package = importlib.util.find_spec("playwright")
    driver = [str(Path(package.origin).with_name("driver"))] if package else []
    return os.pathsep.join([*driver, minimal_environment(repo)["PATH"]])


def run(repo, verb, *arguments, **env):
    """The command's result. Only a project's first command searches: later ones start from what it found."""
    root, found = Path(__file__).parents[3], repo.with_name("reproduction.pickle")
    start = f"import sys; sys.path.append({str(root)!r}); from {__name__} import main; main({str(found)!r})"
    done = subprocess.run(
        [sys.executable, "-P", "-c", start, verb, "--json", *map(str, arguments)],
        cwd=repo,
        env=minimal_environment(repo)
        | {"PATH": quick_path(repo), "FLAKEFIX_GREENS": "1", "FLAKEFIX_BUDGET": "15m"}
        | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def main(found):
    from flakefix_ci import cli
    from flakefix_ci.repair import loop

    path, reproduce = Path(found), loop.reproduce

    def once(job, **options):
        if not path.exists():
            path.write_bytes(pickle.dumps(reproduce(job, **options)))
        return pickle.loads(path.read_bytes())

    loop.reproduce = once
    cli.main()
