"""Runs the project's own shell lines in the scratch copy: its checks, its formatters and its `reset`."""

import shlex
from functools import partial

from flakefix_ci import activity, process
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.confinement import Rules
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.domain.findings import Check
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.lab.containment import Containment, Controls, level_of, refusal
from flakefix_ci.lab.limits import COMMAND_TIMEOUT
from flakefix_ci.workspace.launch import Launcher
from flakefix_ci.workspace.sandbox import Sandbox


class Commands:
    def __init__(self, sandbox: Sandbox, launcher: Launcher, containment: Containment) -> None:
        self._sandbox, self._launcher, self._containment = sandbox, launcher, containment

    def run(self, line: str, patch: Patch = UNPATCHED) -> process.Finished:
        controls: Controls = {line: partial(self._run, line, UNPATCHED)}
        with activity.doing(lambda seconds: f"running {line}, {seconds:.0f} s"):
            finished, refused = self._containment.run(level_of(patch), partial(self._run, line, patch), controls)
        if refused and patch.edits:
            return process.Finished(finished.status or 1, f"{finished.output}\n{refusal(refused)}", finished.seconds)
        return finished

    def check(self, line: str, patch: Patch) -> Check:
        """One of the suite's `checks`. One that fails on the untouched code says nothing about the patch."""
        finished, name = self.run(line, patch), f"check: {line}"
        if finished.status == 0:
            return Check(name, "passed")
        if (untouched := self.run(line)).status != 0:
            return Check(name, "not-run", f"It fails on the untouched code too:\n{untouched.output[-1000:]}")
        return Check(name, "failed", finished.output[-4000:])

    def reset(self, line: str) -> None:
        """It has every right over the database and may run the project's code, so it gets that code untouched."""
        with process.confined(rules := self._containment.rules("untouched")):
            finished = self._run(line, UNPATCHED, rules)
        if finished.status != 0:
            raise InfrastructureError(
                f"The suite's `reset` command {shlex.quote(line)} failed. "
                f"Check that its services are running. Its output:\n{finished.output[-2000:]}"
            )

    def _run(self, line: str, patch: Patch, _: Rules) -> process.Finished:
        self._sandbox.reset(patch)
        env = self._launcher.environment(Condition())
        return process.run(["sh", "-c", line], cwd=self._launcher.cwd, env=env, timeout=COMMAND_TIMEOUT)
