"""Markdown from templates. Untrusted text goes through a filter that keeps it as text."""

import re
import shlex
from functools import cache

import jinja2

from flakefix_ci.domain.text import printable
from flakefix_ci.report import lanes, mermaid, phrases


def code(text: object) -> str:
    """An inline code span. Nothing inside one is a mention, a reference or a command."""
    # A run of spaces stays: it may be part of a test's id.
    line = printable(re.sub(r"\s+", lambda run: " " if run[0].strip(" ") else run[0], str(text).strip())) or " "
    ticks = _fence(line, 1)
    padding = " " if line[0] == "`" or line[-1] == "`" else ""
    return f"{ticks}{padding}{line}{padding}{ticks}"


def block(text: object, language: str = "text") -> str:
    body = printable(str(text).replace("\r\n", "\n"), keep="\n\t").rstrip("\n")
    # Our markers are found line by line, and no fence hides one.
    body = re.sub(r"^(?=<!-- /?flakefix:)", "\u2060", body, flags=re.MULTILINE)
    fence = _fence(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def prose(text: object) -> str:
    """One line with no markup. A word joiner parts the marks of mentions and references from what follows them."""
    line = re.sub(r"([\\`*_\[\]<>|~&$])", r"\\\1", printable(" ".join(str(text).split())))
    line = re.sub(r"([@#!%])(?=[\w\"\\])|(:)(?=//)", "\\1\\2\u2060", line)
    return re.sub(r"^([/#+=-])", r"\\\1", line)


def sentences(text: object) -> str:
    """Like `prose`, but code in backticks is shown as code. Not for a table, where a bar in it would end the cell."""
    pieces = phrases.split_code(" ".join(str(text).split()))
    return "".join(code(each) if index % 2 else _spaced(each) for index, each in enumerate(pieces))


def _spaced(words: str) -> str:
    return words.replace(words.strip(), prose(words), 1)


def hunks(diff: str) -> str:
    """A diff for reading, with each file named once."""
    return re.sub(r"^diff --git .*\n(?:(?!diff |\+\+\+ ).*\n){0,5}?(?=\+\+\+ )", "", diff, flags=re.MULTILINE)


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("flakefix_ci.report"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        code=code,
        block=block,
        prose=prose,
        sentences=sentences,
        quoted=shlex.quote,
        lanes=lanes.lanes_of,
        line_url=lanes.line_url,
        diagram=mermaid.diagram,
        hunks=hunks,
        beyond_cause=phrases.beyond_cause,
        cost_lines=phrases.cost_lines,
        objection=phrases.objection,
        percent=phrases.percent,
        proof_lines=phrases.proof_lines,
        state_line=phrases.state_line,
        event_lines=phrases.event_lines,
    )
    return environment


def compile_handoff() -> None:
    for name in ("handoff.md.j2", "parts.md.j2"):
        _environment().get_template(name)


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)
