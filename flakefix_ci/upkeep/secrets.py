"""Keeps secrets out of the knowledge repository, which more people may read than the code."""

import re
from collections.abc import Iterable

from flakefix_ci.journal import REDACTED, redact
from flakefix_ci.secrets import is_test_service, looks_secret

# A quoted value; or a bare one with a digit, which tells it from the name of a variable or a type.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])([\w.-]{1,80}+)["'`]?\]?[ \t]*(?::[ \t]*\w+[ \t]*=|:=|=>|[:=])[ \t]*
    (?:["']([^\s"']{6,200})["'] | (?=[\w+/=@!#%^&*-]{0,200}\d)([\w+/=@!#%^&*-]{6,200}+)(?![(\[]|\.\w))""",
    re.VERBOSE,
)
_WORD = re.compile(r"[A-Za-z0-9+=]{20,}")


def assigned(text: str) -> set[str]:
    """The values that the text gives to names such as `api_key`."""
    found = set()
    for name, in_quotes, bare in _ASSIGNMENT.findall(text):
        name = re.sub(r"[.-]|(?<=[a-z])(?=[A-Z])", "_", name).lstrip("_")
        # A database's password is spared elsewhere for the tests' sake, and has no such excuse here.
        if looks_secret(f"X_{name}" if is_test_service(name) else name):
            found.add(in_quotes or bare)
    return found


class Screen:
    def __init__(self, sources: Iterable[str], commits: Iterable[str]) -> None:
        """`sources` is all that changed, with the files that no model is shown."""
        self._known = sorted({value for text in sources for value in assigned(text)}, key=len, reverse=True)
        self._commits = frozenset(commits)

    def clean(self, text: str) -> str:
        """For a prompt."""
        for value in self._known:
            text = text.replace(value, REDACTED)
        return redact(text)

    def passes(self, text: str) -> bool:
        """For what a model wrote. It errs towards refusing."""
        random = any(len(re.findall(r"\d+", word)) > 2 for word in set(_WORD.findall(text)) - self._commits)
        return not (random or assigned(text) or REDACTED in self.clean(text))
