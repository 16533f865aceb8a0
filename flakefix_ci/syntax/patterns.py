"""Verbose regular expressions, for matching the spelling of nodes."""

import re
from functools import cache


@cache
def pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.VERBOSE | re.DOTALL)


def whole(source: str, text: str) -> bool:
    return bool(text) and pattern(source).fullmatch(text) is not None


def starts(source: str, text: str) -> bool:
    return bool(text) and pattern(source).match(text) is not None
