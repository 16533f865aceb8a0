"""A trial that takes several processes, one after another."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from flakefix_ci.domain.trials import Limits
from flakefix_ci.languages.common.runner import Invocation
from flakefix_ci.workspace.launch import Launcher, split_assignments

BUILD_SECONDS = 600.0


def in_turn(launcher: Launcher, lines: Sequence[str], folder: Path) -> Invocation:
    """Run every shell line, with the variables that the test command sets, and fail if any does."""
    script = folder / "steps.sh"
    script.write_text("".join(["status=0\n", *(f"{line} || status=$?\n" for line in lines), "exit $status\n"]))
    assignments = (f"{name}={value}" for name, value in split_assignments(launcher.command)[0].items())
    return Invocation([*assignments, "sh", str(script)])


def quoted(path: Path | str) -> str:
    return shlex.quote(str(path))


def with_time_to_compile(limits: Limits) -> Limits:
    """A slow compiler must not look like a test that hangs."""
    return replace(limits, start_up=max(limits.start_up, BUILD_SECONDS))
