"""Joins the lab to a suite's language."""

from dataclasses import replace

from flakefix_ci import secrets
from flakefix_ci.config import Settings, Suite
from flakefix_ci.lab.bench import Bench
from flakefix_ci.languages import instrumenter_for
from flakefix_ci.languages.detect import detect_command, enter_environment, runner_for
from flakefix_ci.workspace.launch import Launcher
from flakefix_ci.workspace.sandbox import Sandbox


def open_bench(sandbox: Sandbox, suite: Suite, settings: Settings) -> Bench:
    command = suite.command or detect_command(sandbox.origin / suite.folder)
    given = Launcher(sandbox, suite.folder, tuple(command), secrets.untrusted_environment(settings.pass_env))
    inner = enter_environment(given, suite.runner, suite.junit)
    runner = runner_for(inner, suite.runner, suite.junit, suite.select)
    # Replays name the user's own command, and `checks` run in the tests' environment.
    return Bench(sandbox, suite, settings, replace(given, inherited=inner.inherited), runner, instrumenter_for)
