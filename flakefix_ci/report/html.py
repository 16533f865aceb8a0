"""HTML from templates. Every value is escaped, and its control characters are spelt out.

A report's template extends `page.html.j2`, which brings the style sheet and forbids outside loads, and every
script but that of the Copy buttons.
"""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import jinja2
from markupsafe import Markup, escape

from flakefix_ci import __version__
from flakefix_ci.domain.text import printable
from flakefix_ci.journal import read_events
from flakefix_ci.report.log import Line
from flakefix_ci.report.next_step import next_step
from flakefix_ci.report.phrases import beyond_cause, split_code
from flakefix_ci.report.view import RunView

State = Literal["preparing", "running", "stopping", "over"]
PANELS = ("head", "next", "figures", "agents", "race", "cause", "change", "experiments", "proof")


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)


def run_report(run_dir: Path) -> str:
    """A finished run as one page that needs no other file."""
    view = RunView()
    view.add(read_events(run_dir))
    view.find_files(run_dir)
    return render("run.html.j2", run=view, panels=panels(view, "over"), log=log(view.log), live=None)


def compile_run_report() -> None:
    for name in ("panels.html.j2", "lanes.html.j2", "command.html.j2", "run.html.j2", "page.html.j2"):
        _environment().get_template(name)


def panels(view: RunView, state: State) -> dict[str, Markup]:
    """The parts of a run's page that change as it goes, by their elements' ids."""
    return {name: _macros()[name](view, state) for name in PANELS}


def run_links(views: Sequence[RunView], shown: int) -> Markup:
    return Markup(_macros()["runs"](views, shown))


def log(lines: Sequence[Line]) -> Markup:
    return Markup(_macros()["log"](lines))


@cache
def asset(name: str) -> str:
    return files("flakefix_ci.report").joinpath("static", name).read_text(encoding="utf-8")


def report_policy() -> str:
    """The content security policy of a page that is one file."""
    digest = base64.b64encode(hashlib.sha256(asset("copy.js").encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )


def _macros() -> dict[str, Any]:
    return vars(_environment().get_template("panels.html.j2").module)


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}:{rest:02}"


def _date(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _sentences(text: object) -> Markup:
    """With code in backticks shown as code."""
    pieces = enumerate(map(escape, split_code(_as_text(str(text)))))
    return Markup().join(Markup("<code>%s</code>") % each if index % 2 else each for index, each in pieces)


def _clip(text: object, limit: int) -> str:
    whole = str(text)
    return whole if len(whole) <= limit else f"{whole[:limit]} [{len(whole) - limit:,} more characters]"


def _diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Each line worth showing, after its kind: `file`, `hunk`, `added`, `removed` or `same`."""
    in_header = False
    for line in diff.replace("\r\n", "\n").rstrip("\n").split("\n"):
        if line.startswith("diff --git "):
            in_header = True
            names = line.removeprefix("diff --git ")
            yield "file", names[len(names) // 2 + 1 :].removeprefix("b/")  # it names the one path twice
        elif line.startswith("@@"):
            in_header = False
            yield "hunk", line
        elif not (in_header and line.startswith(("index ", "--- ", "+++ "))):
            yield {"+": "added", "-": "removed"}.get(line[:1], "same"), line


def _as_text(value: object) -> object:
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return printable(value.replace("\r\n", "\n"), keep="\n\t")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("flakefix_ci.report"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        clock=_clock, date=_date, sentences=_sentences, clip=_clip, diff_lines=_diff_lines, beyond_cause=beyond_cause
    )
    environment.globals.update(
        style=Markup(asset("style.css")),
        copy_script=Markup(asset("copy.js")),
        policy=Markup(report_policy()),
        next_step=next_step,
        version=__version__,
    )
    return environment
