"""The command line."""

import atexit
import difflib
import gc
import importlib
import signal
import sys
import tempfile
from typing import Any

import click

from flakefix_ci import __version__
from flakefix_ci.cli.streams import outlast_readers
from flakefix_ci.domain.errors import FlakefixError, OutOfTime, UsageError, crash_report
from flakefix_ci.domain.text import printable

COMMANDS = {
    "scan": ("cli.scan:scan", "Say what passed, failed and flaked in JUnit reports."),
    "reproduce": ("cli.reproduce:reproduce", "Find the condition that makes a test fail."),
    "fix": ("cli.fix:fix", "Reproduce, repair and prove a flaky test, on a new branch."),
    "prove": ("cli.prove:prove", "Put your own fix through the guards and the proof."),
    "replay": ("cli.replay:replay", "Run a test under the condition that makes it fail."),
    "ci": ("cli.ci:ci", "In a GitLab job: from a red pipeline to a verified merge request."),
    "nightly": ("cli.nightly:nightly", "In a scheduled GitLab job: rank the flakes, and have the costliest fixed."),
    "hunt": ("cli.hunt:hunt", "Look for flaky tests before they fail."),
    "quarantine": ("cli.quarantine:quarantine", "Excuse a test job whose only failures are in quarantine."),
    "dashboard": ("cli.dashboard:dashboard", "Show a live or finished run in the browser."),
    "runs": ("cli.runs:runs", "List past runs."),
    "prune": ("cli.runs:prune", "Remove old run folders and merged fix branches."),
    "init": ("cli.init:init", "Write the settings and the GitLab CI lines for this project."),
    "doctor": ("cli.doctor:doctor", "Say what is missing from the GitLab set-up."),
    "qa": ("cli.qa:qa", "Find bugs that no test covers, by running the app's flows in a browser."),
    "review": ("cli.upkeep:review", "Review new commits or merge requests, line by line."),
    "docs-sync": ("cli.upkeep:docs_sync", "Bring the documentation in line with new commits."),
    "brain-sync": ("cli.upkeep:brain_sync", "Condense new commits into a team's knowledge repository."),
}
"""Each command's `module:attribute` and summary. Its module is imported only when it runs, so help is instant."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, attribute = COMMANDS[cmd_name][0].split(":")
        command: click.Command = getattr(importlib.import_module(f"flakefix_ci.{module}"), attribute)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and (nearest := difflib.get_close_matches(args[0], COMMANDS, n=1)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {nearest[0]!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (KeyboardInterrupt, click.Abort):
            status, message = 130, "Cancelled."
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except FlakefixError as error:
            status = 2 if isinstance(error, UsageError) else 1 if isinstance(error, OutOfTime) else 3
            message = f"Error: {error}"
        except Exception as error:
            status, message = 3, f"flakefix crashed: {type(error).__name__}: {error}\n{_keep_traceback(error)}"
        click.echo(safe_to_print(message), err=True)
        ctx.exit(status)


def safe_to_print(text: str) -> str:
    """Errors quote test names and logs, which may hold secrets or terminal escapes."""
    from flakefix_ci.secrets import learn, redact

    learn(tuple(sys.argv))  # the error may be older than the settings
    return printable(redact(text), keep="\n\t")


def _keep_traceback(error: Exception) -> str:
    report = safe_to_print(crash_report(error))
    try:
        with tempfile.NamedTemporaryFile("wb", prefix="flakefix-crash-", suffix=".log", delete=False) as file:
            file.write(report.encode())
    except OSError:
        return report
    return f"If you report this, attach the traceback: {file.name}"


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="flakefix")
def _flakefix() -> None:
    """Reproduce flaky tests by experiment, repair them, and prove the repair."""


def main() -> None:
    # CI cancels a job with SIGTERM. It unwinds as Ctrl-C does, so that every clean-up runs.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    outlast_readers()
    # By default, searching new modules for garbage is a tenth of the start, and most of the end.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    sys.setswitchinterval(0.0005)  # or a thread that imports would hold up each short trial
    _flakefix(prog_name="flakefix")
