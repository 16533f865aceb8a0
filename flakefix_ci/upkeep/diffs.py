"""A diff as a model reads it: lines numbered, secrets out, and cut into parts of which none is left out."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from flakefix_ci.agents import quoted
from flakefix_ci.agents.gate import is_hidden
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.text import printable
from flakefix_ci.secrets import REDACTED, redact
from flakefix_ci.workspace.history import FileDiff

MAX_CHARACTERS = 20_000_000
_WIDTH = 1000
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_KEY = re.compile(r"-----BEGIN[A-Z ]{1,20}PRIVATE KEY-----(?:\r?\n *[A-Za-z0-9+/=]+(?=\r?$))*", re.MULTILINE)


@dataclass(frozen=True)
class Line:
    sign: str
    """`+`, `-` or a space; `@` for a line of git's own."""
    number: int
    """In the old file for a removed line, and otherwise in the new one."""
    text: str

    def __str__(self) -> str:
        return self.text if self.sign == "@" else f"{self.sign}{self.number:>5}| {self.text}"


@dataclass(frozen=True)
class Piece:
    """A file's diff or a stretch of it; or a commit's message."""

    label: str
    """The file's path, or the commit."""
    lines: tuple[Line, ...]
    old_path: str = ""

    @cached_property
    def text(self) -> str:
        body = "\n".join(map(str, self.lines))
        return quoted(printable(self.label), body, limit=len(body))

    @cached_property
    def key(self) -> str:
        """The same for the same content, so what has been read need not be paid for again."""
        return hashlib.sha256(f"{self.label}\0{self.text}".encode(errors="replace")).hexdigest()[:16]

    @property
    def changed_lines(self) -> int:
        return sum(line.sign in "+-" and bool(line.text.strip()) for line in self.lines)


def cut(
    diffs: Sequence[FileDiff], size: int, ignored: Callable[[str], bool], clean: Callable[[str], str] = redact
) -> tuple[list[Piece], dict[str, str]]:
    """Pieces of about `size` characters at most; and for each file that is in none, the reason."""
    kept, left_out = [], {}
    for diff in diffs:
        if is_hidden(diff.path) or is_hidden(diff.old_path):
            left_out[diff.path] = "may hold secrets"
        elif ignored(diff.path):
            left_out[diff.path] = "ignored"
        elif re.search(r"(?m)^Binary files .* differ$", diff.text):
            left_out[diff.path] = "binary"
        else:
            kept.append(diff)
    if sum(len(diff.text) for diff in kept) > MAX_CHARACTERS:
        raise UsageError(
            f"The diff has over {MAX_CHARACTERS:,} characters. List generated files in `upkeep.ignore`, "
            "or start later with --since."
        )
    pieces = [piece for diff in kept for piece in _pieces(diff.path, _lines(diff.text), size, clean, diff.old_path)]
    return pieces, left_out


def of_text(label: str, text: str, size: int, clean: Callable[[str], str] = redact) -> list[Piece]:
    return list(_pieces(label, [Line("@", 0, each) for each in text.split("\n")], size, clean))


def parts(pieces: Iterable[Piece], size: int) -> list[list[Piece]]:
    """As many pieces to a part as fit, in their order."""
    packed: list[list[Piece]] = []
    room = 0
    for piece in pieces:
        if len(piece.text) > room:
            packed.append([])
            room = size
        packed[-1].append(piece)
        room -= len(piece.text)
    return packed


def shown(part: Sequence[Piece]) -> str:
    return "\n\n".join(piece.text for piece in part)


def _lines(diff: str) -> list[Line]:
    lines, old, new, in_hunks = [], 0, 0, False
    # Not splitlines: to git, a form feed or a lone carriage return ends no line.
    for text in diff.removesuffix("\n").split("\n"):
        if hunk := _HUNK.match(text):
            old, new, in_hunks = int(hunk[1]), int(hunk[2]), True
        if hunk or not in_hunks or text.startswith("\\"):
            if not text.startswith(("index ", "--- ", "+++ ")):
                lines.append(Line("@", 0, text))
            continue
        sign = text[:1] or " "  # With diff.suppressBlankEmpty, a blank line has no sign.
        lines.append(Line(sign, old if sign == "-" else new, text[1:].removesuffix("\r")))
        old, new = old + (sign != "+"), new + (sign != "-")
    return lines


def _pieces(
    label: str, lines: Sequence[Line], size: int, clean: Callable[[str], str], old_path: str = ""
) -> Iterator[Piece]:
    held: list[Line] = []
    used = 0
    for line, text in zip(lines, _cleaned([line.text for line in lines], clean), strict=True):
        # A minified file's one line is shown as several, under one number.
        for start in range(0, len(text) or 1, _WIDTH):
            stretch = Line(line.sign, line.number, text[start : start + _WIDTH])
            length = len(str(stretch)) + 1
            if held and used + length > size:
                yield Piece(label, tuple(held), old_path)
                held, used = [], 0
            held.append(stretch)
            used += length
    yield Piece(label, tuple(held), old_path)


def _cleaned(texts: list[str], clean: Callable[[str], str]) -> list[str]:
    """Line for line, though a key spans several."""
    if not texts:
        return []
    whole = _KEY.sub(lambda key: "\n".join([REDACTED] * (key[0].count("\n") + 1)), "\n".join(texts))
    lines = clean(whole).split("\n")
    return lines if len(lines) == len(texts) else list(map(clean, whole.split("\n")))
