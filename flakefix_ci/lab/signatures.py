"""Whether a failure in the lab is the one that was reported.

A report may give the failing statement, its line, the error's type and its message, or only some of these. It may
also come from an older commit. So each part decides only where the report really has it.
"""

import re
from collections.abc import Callable

from flakefix_ci.domain.findings import Failure
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.domain.trials import Execution, Signature

Reader = Callable[[str], bytes | None]
"""The present content of one of the project's files."""

_VALUES = re.compile(
    r"0x[0-9a-f]+|-?\d+(?:\.\d+)?|'[^'\n]*'|\"[^\"\n]*\"|<[^<>\n]*>|\[[^\[\]\n]*\]|\{[^{}\n]*\}|\b(?:True|False|None)\b|\s+"
)
# The statements that a report points at: in pytest's long style or a code frame, in its short style or Python's
# own, and in RSpec.
_QUOTED = re.compile(
    r"^(?:[ \t]*>(?: +\d+ \||[ ])"
    r"|(?:\S+:\d+: in |[ |]*File \".*\", line \d+).*\n[ |]*"
    r"|[ \t]*Failure/Error:\s)(.*)",
    re.MULTILINE,
)
# An error's type opens a line, or closes pytest's last one.
_TYPE = re.compile(
    r"^(?:E |[ \t|+]|failed on \w+ with \"|\S+:\d+: )*+(?:[\w$]+(?:\.|::))*([\w$]+)(?::(?!:)| \[\w+\]:|\"?$)",
    re.MULTILINE,
)
_ERROR_NAME = re.compile(r"\w+(?:Error|Exception)|panic")
# The errors that reports leave unnamed: pytest's bare assert, RSpec's own, Go's, and those of JavaScript's `expect`.
_UNNAMED = re.compile(r"AssertionError|RSpec::.*|FAIL|Error|failure")
_CHECK = re.compile(
    r"assert|expect|should|require\.|verify|fail|raise|throw|\.(?:to[A-Z_ (]|is[A-Z]|Error|Fatal)", re.I
)
_EXPECT = re.compile(r"^[ \t]*(?:Error: )?(?:expect(?:\.\w+)?\(|assert[.(])", re.MULTILINE)
_SEVERAL = re.compile(r"RSpec::\w+::Multiple\w+Error")
_FATAL = {
    "hang": re.compile(r"time[d ]*out|killed|crash|deadlock|\bhung\b", re.IGNORECASE),
    "crash": re.compile(r"crash|fatal|killed|signal|panic|process\.exit|terminated", re.IGNORECASE),
}


def resembles(execution: Execution, reported: Failure, read: Reader) -> bool:
    """Any failure does, if nothing was reported. Values may differ; the error and the failing statement may not."""
    signature = execution.signature
    text = f"{reported.message}\n{reported.details}"
    if signature is None or not text.strip():
        return signature is not None
    if execution.test == OUTSIDE:  # the report wraps it in the runner's own words, and may blame any file
        return _outline(execution.message.rpartition(": ")[2]) in _VALUES.sub("", text)
    if signature.error == "DATA RACE":  # Go prints the race before the test's own output, or after it
        return "race detected" in text or "DATA RACE" in text
    if signature.error in _FATAL:
        return _same_ending(execution, signature, reported, read)
    if _SEVERAL.fullmatch(reported.message):  # the report has only the line of the block that gathered them
        around = set(_lines_in(signature.file, text))
        ours = signature.error.startswith("RSpec::") or "Expectations" not in reported.message
        return ours and (not around or not around.isdisjoint(_lines_in(signature.file, execution.details)))
    same_words = _outline(execution.message) == _outline(reported.message)
    same_error = _same_error(execution, signature, text, same_words)
    same_place = _same_place(execution, signature, text, read)
    if same_place is None:
        same_place = same_words or _same_opening(execution, reported) or _same_origin(execution, text, read)
    return same_place and same_error


def _same_ending(execution: Execution, signature: Signature, reported: Failure, read: Reader) -> bool:
    """For a hang or a crash. Quoted source does not count, since it may well mention a timeout."""
    panics = re.findall(r"^(?:panic|fatal error): .*", reported.details, re.MULTILINE)
    if signature.error == "crash" and execution.message.startswith(("panic: ", "fatal error: ")) and panics:
        return _outline(execution.message) in map(_outline, panics) or _same_origin(execution, reported.details, read)
    timeouts = re.findall(r"^\s*(?:Test timeout of|.?Exceeded timeout of) .*", reported.details, re.MULTILINE)
    said = [reported.message.strip().partition("\n")[0] or reported.details, *panics, *timeouts]
    return any(map(_FATAL[signature.error].search, said))


def _same_error(execution: Execution, signature: Signature, text: str, same_words: bool) -> bool:
    types = set(_TYPE.findall(text))
    names_another = any(map(_ERROR_NAME.fullmatch, types))
    if signature.error == "Error" and bool(_EXPECT.search(execution.message)) != bool(_EXPECT.search(text)):
        return False  # JavaScript has that one type for a failed `expect`, and for most else
    if re.split(r"\.|::", signature.error)[-1] in types:
        return True
    if _UNNAMED.fullmatch(signature.error):  # a value in its message may hold another error's traceback
        return same_words or not names_another or (signature.error == "AssertionError" and text.startswith("assert "))
    return same_words and not names_another


def _same_opening(execution: Execution, reported: Failure) -> bool:
    """Values without quotes cannot be told from words, but a message seldom starts with one."""
    ours, theirs = (
        re.findall(r"[^\W\d]+", re.sub(r"^[\w.]+(?:Error|Exception): ", "", _first_line(each)))[:1]
        for each in (execution.message, reported.message)
    )
    return ours == theirs and ours not in ([], ["assert"], ["expect"], ["expected"], ["Expected"])


def _same_place(execution: Execution, signature: Signature, text: str, read: Reader) -> bool | None:
    """None if the report does not say where in the test it failed, or its lines have moved since."""
    statement = signature.statement
    if not (statement and execution.line):
        return None
    quoted = [each.strip() for each in _QUOTED.findall(text)]
    if statement in quoted:
        return True
    numbers, source = _lines_in(signature.file, text), _source(signature.file, read)
    present = [source[number - 1] for number in numbers if 0 < number <= len(source)]
    if statement in present and (not quoted or execution.line in numbers):
        return True
    if any(each and each in source for each in quoted):
        return False
    # Where the report's line now holds nothing that could fail in this way, the file has changed.
    if _CHECK.search(statement):
        return False if any(map(_CHECK.search, present)) else None
    return False if any("(" in line and not line.endswith("{") for line in present) else None


def _same_origin(execution: Execution, text: str, read: Reader) -> bool:
    """Whether the report has the line that raised the error, as a one-line traceback does."""
    source = _source(execution.raised_in, read)
    lines = (source[number - 1] for number in _lines_in(execution.raised_in, text) if 0 < number <= len(source))
    return bool(execution.raised_by) and execution.raised_by in lines


def _lines_in(file: str, text: str) -> list[int]:
    """By the file's own name, since the report's paths are another machine's."""
    name = re.escape(file.rpartition("/")[2])
    return [int(each) for each in re.findall(rf"(?<![\w.-]){name}(?::|\", line )(\d{{1,9}})", text)] if file else []


def _source(file: str, read: Reader) -> list[str]:
    return [line.strip() for line in (read(file) or b"").decode(errors="replace").split("\n")]


def _first_line(message: str) -> str:
    """Without what only some reports put around it."""
    first = re.sub(r'^failed on \w+ with "(.*?)"?$', r"\1", message.strip().partition("\n")[0])
    return re.sub(r"^(?:(?:Assertion)?Error: |\S+\.go:\d+:)", "", first)


def _outline(message: str) -> str:
    return _VALUES.sub("", _first_line(message))[:80]
