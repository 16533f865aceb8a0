"""Secrets that only the name of their field gives away."""

import re
from collections.abc import Iterable
from typing import Any

from flakefix_ci.secrets.finding import REDACTED, around, joined
from flakefix_ci.secrets.known import LONG_WORD, is_random
from flakefix_ci.secrets.names import is_secret_field, name_words
from flakefix_ci.secrets.removal import redact

_MEASURE = re.compile(r"(?<![A-Z])(COUNT|LENGTH|TOTAL|USED|LIMIT|TTL|AT|IN|TOKENS)$")
# A quoted value; or a bare one with a digit, which tells it from the name of a variable or a type.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])([\w.-]{1,80}+)["'`]?\]?[ \t]*(?::[ \t]*\w+[ \t]*=|:=|=>|[:=])[ \t]*
    (?:["']([^\s"']{6,200})["'] | (?=[\w+/=@!#%^&*-]{0,200}\d)([\w+/=@!#%^&*-]{6,200}+)(?![(\[]|\.\w))""",
    re.VERBOSE,
)
_FIELDS_IN_TEXT = tuple(
    re.compile(pattern)
    for pattern in (
        r'"([\w .-]{1,80}+)"\s*:\s*(?=(?:"((?:[^"\\\n]|\\.)++)|(\[[^\]]*+\]|\{[^}]*+\})))',
        r'\\"([\w .-]{1,80}+)\\"\s*:\s*(?=(?:\\"((?:[^"\\\n]|\\[^"])++)|(\[[^\]]*+\]|\{[^}]*+\})))',
        r"(?<![\w.-])([\w.-]{1,80}+)'?\s*(?::|=>?)\s*(?=(?:'([^'\n]++)'|\"([^\"\n]++)\"))",
        r"(?<![\w.-])([\w.-]{1,80}+)=(?=([^\s&;\"'<\[]++))",
        r"(?<![\w.-])((?:[A-Za-z]{1,20} )?[\w.-]{1,80}+): +(?=(?=\S{0,200}\d)([^\s\"'\[]\S{5,}+))",
        r"<([\w:.-]{1,80}+)[^<>]{0,200}>(?=([^<]++)</\1>)",
        r'name="([^"]{1,80})"[^<>]{0,200}? (?:value|content)="(?=([^"]++))',
    )
)


def redact_fields(data: Any, name: str = "") -> Any:
    """An app's JSON or text without what its secret fields hold. `name` is that of the field which holds `data`."""
    hidden = is_secret_field(name)
    if isinstance(data, dict):
        # As in {"name": "apiKey", "value": ...}.
        label = next((data[key] for key in ("name", "key") if isinstance(data.get(key), str)), "")
        names = {key: name for key, each in data.items() if hidden and isinstance(each, str | list | dict)}
        if is_secret_field(label):
            names["value"] = label
        return {key: redact_fields(each, names.get(key) or key) for key, each in data.items()}
    if isinstance(data, list):
        return [redact_fields(each, name) for each in data]
    if not isinstance(data, str):
        is_number = isinstance(data, int | float) and not isinstance(data, bool)
        return REDACTED if hidden and is_number and not _MEASURE.search(name_words(name)) else data
    if hidden:
        return REDACTED
    fields = (found for pattern in _FIELDS_IN_TEXT for found in pattern.finditer(data) if is_secret_field(found[1]))
    return REDACTED.join(around(data, joined(found.span(found.lastindex or 0) for found in fields)))


def assigned(code: str) -> set[str]:
    """The values that the code gives to names such as `api_key`."""
    return {in_quotes or bare for name, in_quotes, bare in _ASSIGNMENT.findall(code) if is_secret_field(name)}


class Screen:
    """Keeps a diff's secrets out of the knowledge repository, which more people may read than the code."""

    def __init__(self, sources: Iterable[str], commits: Iterable[str]) -> None:
        """`sources` is all that changed, with the files that no model is shown."""
        self._assigned = sorted({value for text in sources for value in assigned(text)}, key=len, reverse=True)
        self._commits = frozenset(commits)

    def clean(self, text: str) -> str:
        """For a prompt."""
        for value in self._assigned:
            text = text.replace(value, REDACTED)
        return redact(text)

    def passes(self, text: str) -> bool:
        """For what a model wrote. It errs towards refusing."""
        random = any(map(is_random, set(LONG_WORD.findall(text)) - self._commits))
        return not (random or assigned(text) or REDACTED in self.clean(text))
