"""The expected ways for a run to stop. Each message names the cause and the remedy."""

import sys
import traceback

from flakefix_ci import __version__


def crash_report(error: BaseException) -> str:
    """For an error that is none of these."""
    return f"flakefix {__version__}, Python {sys.version}\n{''.join(traceback.format_exception(error))}"


class FlakefixError(Exception):
    """An error that is shown to the user without a traceback."""


class UsageError(FlakefixError):
    """Bad usage, setting or input."""


class UnknownTest(UsageError):
    """The command collects no such test."""


class InfrastructureError(FlakefixError):
    """An outside service or the environment failed."""


class OutOfTime(FlakefixError):
    """The time budget is spent. Whoever set it reports a partial result."""


class Stalled(OutOfTime):
    """The budget went on waiting for one file to load, which the message names."""


class CannotFork(Exception):
    """A runner found that no fork can serve a trial. Reset the site, and ask for a fresh process."""


def refuse_newer(document: object, known: int, what: object) -> None:
    """Call it before anything else is checked, or a later format would be called damaged."""
    version = str(document.get("version")) if isinstance(document, dict) else ""
    if version.isdecimal() and float(version) > known:
        raise UsageError(
            f"{what} has format version {version:.20}, and this flakefix reads up to {known}. Upgrade flakefix-ci."
        )
