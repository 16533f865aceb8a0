"""What must happen before the project imports anything. Runs in the tests' Python subprocesses too."""

from __future__ import annotations

import gc
import json
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any

from . import redirect

with open(os.environ["_FLAKEFIX_PLAN"], encoding="utf-8") as _file:
    PLAN: dict[str, Any] = json.load(_file)
UNCLAIMED = f"-p {__package__}.plugin"
"""It stays in PYTEST_ADDOPTS until a test runner takes up the trial."""


def is_unclaimed() -> bool:
    return UNCLAIMED in os.environ.get("PYTEST_ADDOPTS", "")


def boot() -> None:
    if is_unclaimed():
        gc.disable()  # until the runner has loaded
    redirect.install(PLAN["origin"], PLAN["root"], os.path.join(PLAN["root"], PLAN["folder"]))
    if is_unclaimed():
        from . import databases, takeover

        databases.install()
        takeover.install()
    condition = PLAN["condition"]
    if condition["clock"] or PLAN["watch"]["uses"]:
        from . import clock

        clock.install(condition["clock"])
    if condition["oversleep"] or condition["thread_lag"] or PLAN["watch"]["uses"] or PLAN["requests"]:
        from . import delays

        delays.install()
    _run_displaced_sitecustomize()


def _run_displaced_sitecustomize() -> None:
    ours = os.path.dirname(os.path.dirname(__file__))
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != ours])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))
