"""The parts of a long text that bear on a failure, within a size."""

import itertools
import re
from collections.abc import Iterable, Sequence

_WIDEST = 400
_TROUBLE = re.compile(
    r"\b(?:FAIL\w*|ERROR|FATAL|Traceback|Caused by|DATA RACE|Killed|Segmentation fault"
    r"|[A-Z]\w{0,60}(?:Error|Exception))\b"
    r"|panic:|[●✕✗]|(?i:\b(?:unhandled|timed? ?out|deadlock|already in use|connection re(?:fused|set)|out of memory))"
)


def excerpt(lines: Sequence[str], wanted: Iterable[int], limit: int) -> str:
    """Numbered lines: all if they fit in `limit` characters, else as many of `wanted` as do, in its order."""
    if sum(min(len(line), _WIDEST) + 8 for line in lines) <= limit:
        wanted = range(len(lines))
    chosen: dict[int, str] = {}
    for index in wanted:
        if 0 <= index < len(lines) and index not in chosen:
            line = f"{index + 1:>5}  {lines[index][:_WIDEST]}".rstrip()
            limit -= len(line) + (1 if index - 1 in chosen else 5)
            if limit < 0:
                break
            chosen[index] = line
    return "\n".join(("" if not index or index - 1 in chosen else "...\n") + chosen[index] for index in sorted(chosen))


def failure_text(message: str, details: str) -> str:
    """Most runners repeat the message in the details."""
    return details if all(line.strip() in details for line in message.split("\n")) else f"{message}\n{details}"


def around(indices: Iterable[int], before: int, after: int) -> Iterable[int]:
    """Each index, then what follows it, then what precedes it."""
    for index in indices:
        yield from range(index, index + after + 1)
        yield from range(index - 1, index - before - 1, -1)


def log_excerpt(log: str, name: str, message: str, limit: int) -> str:
    """The failure itself, the first signs of trouble, and the end. A cascade's cause is rarely in the tail."""
    lines = log.split("\n")
    clue = message.strip().partition("\n")[0][:80]

    def having(text: str) -> list[int]:
        return [index for index, line in enumerate(lines) if text in line] if text else []

    told, named = having(clue), having(name)
    trouble = [index for index, line in enumerate(lines) if _TROUBLE.search(line, 0, _WIDEST)]
    blamed = sorted(set(named).intersection(trouble))
    wanted = itertools.chain(
        [*told[:2], *blamed[:2], *named[:2], *trouble[:3]],
        around([*told[:1], *blamed[:1], *trouble[:1]], 5, 10),
        range(len(lines) - 1, len(lines) - 11, -1),
        around([*told[:2], *named[:3]], 30, 30),
        around(trouble, 2, 4),
    )
    return excerpt(lines, wanted, limit)
