"""Guesses which tests share state with a given one, from the names in their source. It only orders experiments."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping

from flakefix_ci.lab.bench import Bench

_NAME = re.compile(rb"[A-Za-z_]\w{2,}")


def likeliest_last(bench: Bench, test: str, others: Iterable[str]) -> list[str]:
    """Among files that score alike, those that precede the test in a pipeline come last."""
    cases, earlier = bench.inventory.by_id, set(bench.inventory.before(test))
    own = cases[test]
    sources = {file: bench.read(file) or b"" for file in bench.inventory.files}
    scores = score(definition(sources.get(own.file, b""), own.names[-1] if own.names else ""), sources)
    return sorted(others, key=lambda each: (scores[cases[each].file], each in earlier))


def definition(source: bytes, name: str) -> bytes:
    """What follows the first mention of the name, with the lines indented below it. All of it, if there is none."""
    found = re.search(rb"(?<!\w)%b(?!\w)" % re.escape(name.encode(errors="replace")), source) if name else None
    if found is None:
        return source
    depth = _indent(source[source.rfind(b"\n", 0, found.start()) + 1 : found.end()])
    head, *rest = source[found.end() :].split(b"\n")
    body = itertools.takewhile(lambda line: _indent(line) > depth or line.strip()[:1] in (b"", b")"), rest)
    return b"\n".join((head, *body))


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def score(text: bytes, sources: Mapping[str, bytes]) -> dict[str, float]:
    """Each name that a file shares with the text counts for more, the fewer files have it."""
    names = set(_NAME.findall(text))
    shared = {file: names.intersection(_NAME.findall(source)) for file, source in sources.items()}
    spread = Counter(itertools.chain.from_iterable(shared.values()))
    return {file: math.fsum(math.log(len(sources) / spread[name]) for name in found) for file, found in shared.items()}
