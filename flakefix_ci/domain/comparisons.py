"""Reads a failed comparison from its message, in the words of any assertion library."""

import itertools
import re

_LIST = re.compile(r"\[((?:[^\[\]]|\[[^\[\]]*\])*)\]")
_WORD = re.compile(r"\w+")
_MOST_TEXT = 8000


def is_reordering(text: str) -> bool:
    """Whether the two sides hold the same items, in different orders."""
    text = text[:_MOST_TEXT]
    lists = [_WORD.findall(each) for each in _LIST.findall(text)[:8]]
    if any(a != b and sorted(a) == sorted(b) for a, b in itertools.combinations(lists, 2)):
        return True
    # In a diff, what moved is removed in one place and added in another.
    rows = re.findall(r"^(?:E|\t)?[ \t]*([-+]) +(?!Expected\b|Received\b|where\b)(.*)", text, re.MULTILINE)
    removed, added = (sorted(_WORD.findall(" ".join(row for mark, row in rows if mark == sign))) for sign in "-+")
    marks = "".join(mark for mark, _ in rows)
    return bool(removed) and removed == added and (len(marks) > 2 or _are_apart(text))


def _are_apart(text: str) -> bool:
    """A line that is replaced by its like, next to it, has changed only in type or layout."""
    return not re.search(r"^(?:E|\t)?[ \t]*[-+] +(?!Expected\b).*\n(?:E|\t)?[ \t]*[-+] ", text, re.MULTILINE)
