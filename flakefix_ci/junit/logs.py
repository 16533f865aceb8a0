"""Console logs as plain text."""

import json
import re

# A colour code, a title or link, or a character set. The first may be cut short, as when a message is truncated.
_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[@-~]?|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-Z])",
)
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
# GitLab Runner's prefix: the time, a stream, and `+` where the line continues that stream's previous one.
_STAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z ([0-9a-f]{2}[OE])([ +]?)")
_SECTION = re.compile(r"section_(?:start|end):\d+:[\w.-]+(?:\[[^\]\r\n]{0,200}\])?(?:\r|$)", re.MULTILINE)


def clean(raw: bytes | str) -> str:
    """The log without colours, carriage returns, GitLab's section markers and its runner's timestamps."""
    text = raw.decode(json.detect_encoding(raw), "replace") if isinstance(raw, bytes) else raw
    text = _unstamp(text.removeprefix("\ufeff"))
    text = _SECTION.sub("", plain(text))
    # A terminal would overwrite the line, but what was overwritten may be the only trace of a retry.
    return re.sub(r"\r+\n?", "\n", text)


def plain(text: str) -> str:
    """The text without terminal escapes and control characters, other than tabs and line ends."""
    return _CONTROL.sub("", _ESCAPE.sub("", text))


def _unstamp(text: str) -> str:
    if not _STAMP.search(text):
        return text
    lines: list[list[str]] = []
    latest: dict[str, list[str]] = {}
    for line in text.split("\n"):
        stamp = _STAMP.match(line)
        if stamp is None:
            lines.append([line])
        elif stamp[2] == "+" and stamp[1] in latest:
            latest[stamp[1]].append(line[stamp.end() :])
        else:
            latest[stamp[1]] = [line[stamp.end() :]]
            lines.append(latest[stamp[1]])
    return "\n".join(map("".join, lines))
