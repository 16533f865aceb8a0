"""Joins the lab to a suite's language."""

from flakefix_ci import secrets
from flakefix_ci.config import Settings, Suite
from flakefix_ci.lab.bench import Bench
from flakefix_ci.languages import instrumenter_for
from flakefix_ci.languages.detect import detect_command, runner_for
from flakefix_ci.workspace.launch import Launcher
from flakefix_ci.workspace.sandbox import Sandbox


def open_bench(sandbox: Sandbox, suite: Suite, settings: Settings) -> Bench:
    command = suite.command or detect_command(sandbox.origin / suite.folder)
    launcher = Launcher.of(sandbox, suite.folder, command, secrets.untrusted_environment(settings.pass_env))
    runner = runner_for(launcher, suite.runner, suite.junit, suite.select)
    return Bench(sandbox, suite, settings, launcher, runner, instrumenter_for)
