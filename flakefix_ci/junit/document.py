"""From a report's bytes to a stream of XML elements, within limits, or to the reason why not."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import cast
from xml.etree.ElementTree import Element, ParseError, XMLPullParser
from xml.parsers import expat

from flakefix_ci.domain.text import many

MAX_BYTES = 128 * 2**20
MAX_DEPTH = 100
MAX_ELEMENTS = 3_000_000
TOO_LARGE = f"larger than the limit of {MAX_BYTES // 2**20} MiB. Split the run, or capture less output"

_Events = list[tuple[str, Element]]

_CHUNK = 2**13
_MAX_CHUNK = 2**23
_DECLARATION = re.compile(rb"\s*<\?xml\s[^>]{0,200}>")
_ENCODING = re.compile(rb"""\s*<\?xml\s[^>]{0,100}encoding\s*=\s*["']([^"']{1,40})""")
_FORBIDDEN = re.compile(
    rb"(?=[\x00-\x1f\xef]|&#)(?:"  # Only for speed.
    # The end of a colour code is optional, because runners cut long messages anywhere.
    rb"(?P<colour>(?:\x1b|&#0*27;|&#x0*1[bB];)\[[0-9;?]*[A-Za-z]?)"
    rb"|(?P<control>[\x00-\x08\x0b\x0c\x0e-\x1f]|\xef\xbf[\xbe\xbf])"
    rb"|&#(?:x(?P<hex>[0-9a-fA-F]{1,10})|(?P<decimal>[0-9]{1,10}));)"
)
_LOSSES = {"colour": "colour code", "control": "control character", "reference": "forbidden character reference"}
_CUT_OFF = {
    expat.errors.codes[message]
    for message in (
        expat.errors.XML_ERROR_NO_ELEMENTS,
        expat.errors.XML_ERROR_UNCLOSED_TOKEN,
        expat.errors.XML_ERROR_PARTIAL_CHAR,
        expat.errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
    )
}


class Unreadable(Exception):
    """The cause for refusing a file, and the remedy."""


class Malformed(Unreadable):
    """A syntax error, which salvage may cure."""


class _RootReached(Exception):
    pass


def to_utf8(raw: bytes) -> tuple[bytes, int]:
    """The document as UTF-8 with no declaration, and the number of undecodable sequences that were replaced."""
    if len(raw) > MAX_BYTES:
        raise Unreadable(TOO_LARGE)
    # The bytes know best which UTF they are: a shell redirect re-encodes a file and leaves its declaration.
    encoding: str = json.detect_encoding(raw)
    if (declared := _ENCODING.match(raw)) and not declared[1].lower().startswith(b"utf"):
        encoding = declared[1].decode("ascii", "replace")
    try:
        data = raw.decode(encoding, "replace").encode()
    except (LookupError, ValueError):
        raise Unreadable(f"declares the unknown encoding {encoding!r}. Save it as UTF-8") from None
    mark = "\ufffd".encode()
    replaced = data.count(mark) - raw.count(mark)
    if declaration := _DECLARATION.match(data):
        data = b"\n" * declaration[0].count(b"\n") + data[declaration.end() :]
    if not data or data.isspace():
        raise Unreadable("empty. The runner probably died before writing it: see the job's log")
    return data, replaced


def salvage(data: bytes) -> tuple[bytes, str]:
    """The document without the characters that XML forbids, and a list in words of what went."""
    lost: Counter[str] = Counter()
    kept, start = bytearray(), 0
    for found in _FORBIDDEN.finditer(data):
        kind = found.lastgroup or ""
        if kind in ("hex", "decimal"):
            if _allowed(int(found[kind], 16 if kind == "hex" else 10)):
                continue
            kind = "reference"
        lost[kind] += 1
        kept += data[start : found.start()]
        start = found.end()
    kept += data[start:]
    return bytes(kept), ", ".join(many(n, _LOSSES[kind]) for kind, n in lost.items())


def _allowed(code: int) -> bool:
    return code in (9, 10, 13) or 0x20 <= code <= 0xD7FF or 0xE000 <= code <= 0xFFFD or 0x10000 <= code <= 0x10FFFF


def elements(data: bytes) -> Iterator[tuple[Element, list[Element]]]:
    """Each element as it closes, with its ancestors. One that no test case encloses is then forgotten."""
    _check_prologue(data)
    ancestors: list[Element] = []
    count = cases = 0
    for event, element in chain.from_iterable(_events(data)):
        if event == "start":
            if element.tag[0] == "{":
                element.tag = element.tag.rpartition("}")[2]
            ancestors.append(element)
            count += 1
            cases += element.tag == "testcase"
            if len(ancestors) > MAX_DEPTH:
                raise Unreadable(f"nested deeper than the limit of {MAX_DEPTH} levels. Flatten its suites")
            if count > MAX_ELEMENTS:
                raise Unreadable(f"holds more than the limit of {MAX_ELEMENTS:,} elements. Split the run")
            continue
        ancestors.pop()
        yield element, ancestors
        cases -= element.tag == "testcase"
        if ancestors and not cases:
            del ancestors[-1][:]


def _events(data: bytes) -> Iterator[_Events]:
    parser: XMLPullParser[Element] = XMLPullParser(("start", "end"))
    start, size = 0, _CHUNK
    try:
        while start < len(data):
            parser.feed(data[start : start + size])
            start += size
            events = cast(_Events, list(parser.read_events()))
            yield events
            # Expat rescans an unfinished token at each feed, so a huge one needs growing chunks.
            size = _CHUNK if events else min(size * 2, _MAX_CHUNK)
        parser.close()
        yield cast(_Events, list(parser.read_events()))
    except ParseError as error:
        raise _malformed(error.code, error.position[0]) from None


def _check_prologue(data: bytes) -> None:
    """Read up to the root, so that nothing a DOCTYPE defines is ever expanded."""

    def doctype(name: str, system: str | None, public: str | None, has_definitions: bool) -> None:
        if has_definitions:
            raise Unreadable("its DOCTYPE defines entities or defaults, which are never expanded. Remove the DOCTYPE")

    def root(name: str, attributes: dict[str, str]) -> None:
        if name.rpartition(":")[2] in ("testsuites", "testsuite"):
            raise _RootReached
        raise Unreadable(
            f"not a JUnit report: its root is <{name[:40]}>, not <testsuites> or <testsuite>. "
            "Give the file that the runner's JUnit reporter writes"
        )

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = doctype
    parser.StartElementHandler = root
    try:
        parser.Parse(data, True)
    except _RootReached:
        return
    except expat.ExpatError as error:
        if not data.lstrip().startswith(b"<"):
            raise Malformed(
                "not XML: it does not start with '<'. Give the file that the runner's JUnit reporter writes"
            ) from None
        raise _malformed(error.code, error.lineno) from None


def _malformed(code: int, line: int) -> Unreadable:
    if code in _CUT_OFF:
        return Unreadable(
            f"truncated: the XML stops at line {line}, before its end. "
            "The runner was probably killed or the copy cut short: write or fetch it again"
        )
    return Malformed(
        f"not well-formed XML at line {line}: {expat.ErrorString(code)}. "
        "Check that only one reporter writes to this file, and that it escapes test output"
    )
