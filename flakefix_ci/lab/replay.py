"""The command that shows a failure again when it is pasted into a shell."""

import math
import os
import shlex
import shutil
import sys
from pathlib import Path

from flakefix_ci.domain.findings import Reproduction
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.statistics import rate_lower_bound
from flakefix_ci.secrets import shell_line
from flakefix_ci.workspace.launch import split_assignments


def replay_command(bench: Bench, reproduction: Reproduction) -> str:
    """The project's own command where that was seen to be enough; otherwise `flakefix replay`."""
    plain = reproduction.certain and bench.plain_command(reproduction.failing)
    if plain and reproduction.minimal and bench.fails_plainly(reproduction.failing, plain):
        assignments, words = split_assignments(plain)
        line = shell_line([*(f"{name}={value}" for name, value in assignments.items()), *words])
    else:
        line = shell_line([*program(), "replay", *_options(bench, reproduction), "--", *bench.launcher.command])
    folder = bench.sandbox.origin / bench.suite.folder
    return line if folder.resolve() == Path.cwd() else f"(cd {shlex.quote(os.path.relpath(folder))} && {line})"


def program() -> list[str]:
    """The words that start this flakefix."""
    script = Path(sys.executable).with_name("flakefix")
    found = shutil.which("flakefix")
    if found and script.exists() and script.samefile(found):
        return ["flakefix"]
    return [str(script)] if script.exists() else [sys.executable, "-m", "flakefix_ci"]


def _options(bench: Bench, reproduction: Reproduction) -> list[str]:
    condition = reproduction.failing
    everything = len(condition.imports) > 1 and condition.imports == bench.every_file
    repeat = 0 if reproduction.certain else min(2000, math.ceil(7 / max(rate_lower_bound(reproduction.tally), 1e-3)))
    valued = [
        *(("--after", test) for test in condition.order[:-1]),
        *(("--load", test) for test in condition.imports if not everything),
        *(
            (factor.option.flag, each)
            for factor, value in condition.factors
            if value is not True
            for each in (value if isinstance(value, tuple) else [value])
        ),
        *((f"--{each.action}", each.spell()) for each in condition.edits),
        ("--repeat", repeat or None),
        ("--runner", bench.suite.runner or None),
        ("--reset", bench.suite.reset or None),
    ]
    return [
        reproduction.test,
        *(word for option, value in valued if value is not None for word in (option, str(value))),
        *(["--load-all"] if everything else []),
        *(factor.option.flag for factor, value in condition.factors if value is True),
    ]
