"""Keeps untrusted text, such as test names and logs, as text."""

import hashlib
import re


def printable(text: str, keep: str = "") -> str:
    """The text with control characters and direction overrides spelt out, apart from those in `keep`."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)


def one_line(text: str, limit: int = 200) -> str:
    line = printable(text.strip().partition("\n")[0])
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def many(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def slug(test: str) -> str:
    """A name for a test that is safe in a branch or a path. The hash tells apart tests that read alike."""
    words = re.sub(r"[^a-z0-9]+", "-", test.partition("[")[0].rpartition("::")[2].lower()).strip("-")
    return f"{words[:48].rstrip('-') or 'test'}-{hashlib.sha256(test.encode(errors='replace')).hexdigest()[:6]}"


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())
