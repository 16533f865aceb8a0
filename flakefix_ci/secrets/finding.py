"""Where secrets stand in a text."""

import base64
import html
import json
import operator
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from itertools import takewhile
from urllib.parse import quote, quote_plus

from flakefix_ci.secrets import known
from flakefix_ci.secrets.known import is_ordinary, is_public, secret_values

REDACTED = "[redacted]"

_Span = tuple[int, int]
# No pattern matches a quote or half an escape, so that JSON stays valid when it is redacted.
_TOKEN = re.compile(
    r"""(?:(?<![A-Za-z0-9])|(?<=\\[nt])|(?<=[0-9]m))(?:  # also just after an escaped line end or a colour code
      gl(?:pat|cbt|dt|rt|rtr|ptt|ft|imt|agent|oas|soat|ffct|wt)-[\w-]{16,}(?:\.[\w-]+)*
    | sk-(?:ant|proj)-[\w-]{16,}
    | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{30,}
    | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{35}
    | xox[abeprs]-[\w-]{16,} | pypi-AgE[\w-]{30,} | npm_[A-Za-z0-9]{36}
    | (?<![_-])eyJ[\w-]{8,2000}+\.eyJ[\w-]{8,}+\.[\w-]*
    )
    | -----BEGIN[A-Z ]{1,20}PRIVATE\ KEY-----(?:[A-Za-z0-9+/=\s]|\\[rn])*+(?:-----END[A-Z ]{1,20}PRIVATE\ KEY-----)?""",
    re.VERBOSE | re.ASCII,
)
_URL_PASSWORD = re.compile(r"""(://[^\s/:@"'\\]*+:)[^\s/"'\\]+(?=@)""")
_HEADER = re.compile(
    r"((?:authorization: {0,3}(?:bearer|basic|token) |(?:private-token|job-token|x-api-key): {0,3}))[\w.+/=~-]{8,}",
    re.IGNORECASE,
)
_BEFORE_PASSWORD = re.compile(
    r"""(?:pass(?:word|wd)?|pwd)[\\"'\]]{0,3}(?: ?[=:] ?|(?<=--password) )[\\"']{0,3}\Z""", re.I
)
_WORD_START = re.compile(r"(?<![^\W_])|(?<=\\[nt])|(?<=\[\dm)|(?<=\d\dm)|(?<=%[\dA-F]{2})")
_WORD_END = re.compile(r"(?![^\W_])")
_ELLIPSES = ("...", "…")
_TELLING = 8
"""So many characters of a secret are hidden wherever they stand."""


def keep_exact(names: Iterable[str]) -> None:
    """Names, such as test ids, in which a made-up password or token must stay. A real one still goes."""
    values = secret_values()
    known.learnt.exact.update([name for name in names if secret_spans(name, values)])


@cache
def _spellings(value: str) -> frozenset[str]:
    def escaped(text: str) -> set[str]:
        in_json = (json.dumps(text, ensure_ascii=only)[1:-1] for only in (True, False))
        return {text, *in_json, repr(text)[1:-1], repr(f'{text}"')[1:-2], repr(raw(text))[2:-1]}

    def raw(text: str) -> bytes:
        return text.encode(errors="replace")

    in_urls = {quote(raw(value)), quote(raw(value), safe=""), quote_plus(raw(value))}
    in_urls |= {re.sub("%..", lambda code: code[0].lower(), each) for each in in_urls}
    in_markup = {html.escape(value), html.escape(value).replace("&#x27;", "&#39;").replace("&quot;", "&#34;")}
    quoted = {value.replace("'", "''"), value.replace("'", "'\"'\"'")}
    encoded = {base64.b64encode(raw(value)).decode().rstrip("=")} if len(value) >= 8 else set()
    twice = {again for once in escaped(value) for again in escaped(once)}
    return frozenset(twice | in_urls | in_markup | quoted | encoded)


def _shapes(text: str, values: Collection[str]) -> Iterator[_Span]:
    """What its form or its place shows to be a secret."""
    yield from (found.span() for found in _TOKEN.finditer(text))
    for pattern in (_URL_PASSWORD, _HEADER):
        yield from ((found.end(1), found.end()) for found in pattern.finditer(text))
    for value in values:
        for start in _places(text, value):
            if _BEFORE_PASSWORD.search(text, max(0, start - 20), start) and _WORD_END.match(text, start + len(value)):
                yield start, start + len(value)


def whole_spans(text: str, value: str) -> Iterator[_Span]:
    for spelling in _spellings(value):
        for start in _places(text, spelling):
            end = start + len(spelling)
            stands_out = len(value) >= _TELLING or (_WORD_START.match(text, start) and _WORD_END.match(text, end))
            if stands_out and not is_ordinary(value):
                yield start, end


def _pieces(text: str, value: str) -> Iterator[_Span]:
    """What is left of a value that was cut short or split, as runners do with long values and we with long output."""
    if len(value) < 6 or len(value) > 200 or "://" in value:  # The secret parts of a long one are values too.
        return
    for spelling in _spellings(value):
        for start, end in _shared(text, spelling):
            piece = text[start:end]
            core = re.sub(r"^[\W_]+|[\W_]+$", "", piece)
            head = spelling.startswith(piece) and _WORD_START.match(text, start)
            tail = spelling.endswith(piece) and _WORD_END.match(text, end)
            cut = (head and text.startswith(_ELLIPSES, end)) or (tail and text.endswith(_ELLIPSES, 0, start))
            alone = (head and _WORD_END.match(text, end)) or (tail and _WORD_START.match(text, start))
            telling = cut or ((alone or len(piece) >= _TELLING) and not is_ordinary(core))
            if telling and not is_ordinary(value):
                yield start, end


def _shared(text: str, secret: str) -> Iterator[_Span]:
    """Each stretch of the text that is an end of the secret (3 characters or more) or a part of it (7 or more)."""
    seeds = [(0, 3), (len(secret) - 3, 3), *((offset, 4) for offset in range(4, len(secret) - 3, 4))]
    for offset, size in seeds:
        for place in _places(text, secret[offset : offset + size]):
            before = _agreement(text[max(0, place - offset) : place][::-1], secret[:offset][::-1])
            yield place - before, place + _agreement(text[place : place + len(secret)], secret[offset:])


def _agreement(one: str, other: str) -> int:
    """The length of their common start."""
    return len(list(takewhile(bool, map(operator.eq, one, other))))


def _places(text: str, part: str) -> Iterator[int]:
    place = text.find(part)
    while place >= 0:
        yield place
        place = text.find(part, place + 1)


def secret_spans(text: str, values: Collection[str]) -> list[_Span]:
    exact = [(start, start + len(name)) for name in (REDACTED, *known.learnt.exact) for start in _places(text, name)]

    def is_exact(span: _Span) -> bool:
        return any(start <= span[0] and span[1] <= end for start, end in exact)

    found = (span for value in values for find in (whole_spans, _pieces) for span in find(text, value))
    spans = [span for span in found if not (is_exact(span) and is_public(text[slice(*span)]))]
    return joined([*spans, *(span for span in _shapes(text, values) if not is_exact(span))])


def joined(spans: Iterable[_Span]) -> list[_Span]:
    merged: list[_Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def around(text: str, spans: list[_Span]) -> list[str]:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
