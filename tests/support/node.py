"""The real Jest, Vitest, Mocha and Playwright Test, installed once from npm into a cache."""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

from flakefix_ci.config import Settings, Suite
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.workspace import Repository, Sandbox
from tests.support.projects import make_project
from tests.support.tools import require

PACKAGES = ("jest@30", "vitest@4", "@playwright/test@1", "jest-junit@16", "mocha@12", "jsdom@25")


@functools.cache
def install():
    """The cache's node_modules, or None if npm is missing or cannot install them."""
    key = hashlib.sha256(" ".join(PACKAGES).encode()).hexdigest()[:8]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "flakefix-ci-tests" / f"node-{key}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists() and shutil.which("npm"):
            options = ("--prefix", folder, "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts")
            if subprocess.run(["npm", "install", "--silent", *options, *PACKAGES], cwd=folder).returncode == 0:
                (folder / "done").touch()
    return folder / "node_modules" if (folder / "done").exists() else None


def node_project(folder, files, **manifest):
    """A repository with the runners in its ignored node_modules."""
    installed = require(shutil.which("node") and install(), "Node.js with Jest, Vitest, Mocha and Playwright Test")
    package = json.dumps({"name": "shop", "private": True, **manifest})
    repo = make_project(folder, {"package.json": package, ".gitignore": "node_modules\n", **files})
    (repo / "node_modules").mkdir()
    for entry in installed.iterdir():
        (repo / "node_modules" / entry.name).symlink_to(entry)
    return repo


@contextlib.contextmanager
def bench_of(repo, *command, **settings):
    suite = Suite(command=command)
    with Sandbox(Repository.open(repo), None) as sandbox, open_bench(sandbox, suite, Settings(**settings)) as bench:
        yield bench


def in_dialect(runner, files):
    """Files written with `import`, `export` and `mocks.`, as a Jest project without Babel or a Vitest one has them."""

    def convert(name, text):
        text = textwrap.dedent(text).removeprefix("\n")
        if runner == "vitest":
            header = "import { describe, expect, test, vi } from 'vitest';\n" if ".test." in name else ""
            return header + text.replace("mocks.", "vi.")
        text = re.sub(r"^import (.*) from (.*);", r"const \1 = require(\2);", text, flags=re.MULTILINE)
        return re.sub(r"^export (\{.*\});", r"module.exports = \1;", text, flags=re.MULTILINE).replace(
            "mocks.", "jest."
        )

    return {name: convert(name, text) if name.endswith(".js") else text for name, text in files.items()}


if __name__ == "__main__":
    raise SystemExit(None if install() else "npm could not install the JavaScript test runners.")
