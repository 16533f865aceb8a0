"""Text, data, diffs and shell lines without their secrets."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable
from typing import Any

from flakefix_ci.domain.patches import Patch
from flakefix_ci.secrets.finding import REDACTED, around, joined, secret_spans, whole_spans
from flakefix_ci.secrets.known import is_public, secret_values


def redact(text: str) -> str:
    """The text without known secrets or pieces of them, well-known kinds of token, and passwords in URLs."""
    return REDACTED.join(around(text, secret_spans(text, secret_values())))


def redact_data(data: Any) -> Any:
    """The same for a value in JSON's types. A `diff` in it still applies."""
    values = secret_values()

    def clean(each: Any, key: str = "") -> Any:
        if isinstance(each, dict):
            return {clean(name): clean(inner, name) for name, inner in each.items()}
        if isinstance(each, list | tuple):
            return [clean(inner) for inner in each]
        if not isinstance(each, str):
            return each
        if key == "diff" and each.startswith("diff --git "):
            return redact_diff(each)
        return REDACTED.join(around(each, secret_spans(each, values)))

    return clean(data)


def redact_diff(diff: str) -> str:
    """The diff without the secrets that it adds. Any patch for which `adds_secret` is false comes back exact.

    Shapes do not count here, since tests are full of made-up passwords and tokens.
    """
    return redact_file(diff, "\n".join(line for line in diff.split("\n") if not line.startswith("+")))


def redact_file(text: str, spared: str = "") -> str:
    """The text without the known secrets that neither `spared` nor the project's code holds, and otherwise exact."""
    spans = (span for value in _added(text, spared) for span in whole_spans(text, value))
    return REDACTED.join(around(text, joined(spans)))


def adds_secret(patch: Patch) -> str | None:
    """The first file into which the patch writes a secret that the project's code does not hold already."""
    for edit in patch.edits:
        old, new = (Counter((each or b"").decode(errors="replace").split("\n")) for each in (edit.before, edit.after))
        if _added("\n".join(new - old), "\n".join(old - new)):
            return edit.path
    return None


def _added(new: str, old: str) -> list[str]:
    found = (value for value in secret_values() if any(whole_spans(new, value)))
    return [value for value in found if not any(whole_spans(old, value)) and not is_public(value)]


def shell_line(words: Iterable[str]) -> str:
    """The words as a line for a shell, with a variable in place of each secret."""
    return " ".join(map(_shell_word, words))


def _shell_word(word: str) -> str:
    name, equals, value = word.partition("=")
    spans = secret_spans(word, secret_values())
    if equals and name.isidentifier() and not (spans and " " in value and value not in secret_values()):
        return f'{name}="${name}"' if spans else f"{name}={shlex.quote(value)}"
    if not spans:
        return shlex.quote(word)
    holders = {held: variable for variable, held in os.environ.items()}
    if word in holders:
        return f'"${holders[word]}"'
    *leads, last = around(word, spans)
    line = ""
    for lead, (start, end) in zip(leads, spans, strict=True):
        assigned_to = re.search(r"\b([A-Z][A-Z_\d]*)=['\"]?\Z", lead)
        variable = holders.get(word[start:end]) or (assigned_to[1] if assigned_to else "PASSWORD")
        line += f'{shlex.quote(lead) if lead else ""}"${variable}"'
    return line + (shlex.quote(last) if last else "")
