"""Type annotations for the code that a remedy adds to a file that has them, since its linters may insist."""

import re

from flakefix_ci.languages.python.edits import imports
from flakefix_ci.languages.python.edits.source import Source

_BUILT_IN = {"monkeypatch": "MonkeyPatch", "request": "FixtureRequest"}


def returns_nothing(source: Source) -> str:
    return " -> None" if source.annotated else ""


def yields_nothing(source: Source) -> str:
    if not source.annotated:
        return ""
    # Before Python 3.9, only `typing`'s takes a parameter.
    home = "typing" if source.supports_old_python else "collections.abc"
    known = imports.spelling(source.module, source.path, "typing", "", "Iterator")
    return f" -> {known or source.member_name(home, 'Iterator')}[None]"


def parameter(source: Source, fixture: str) -> str:
    """A parameter that asks for a fixture."""
    if not source.annotated:
        return fixture
    if fixture in _BUILT_IN:
        return f"{fixture}: {source.module_name('pytest')}.{_BUILT_IN[fixture]}"
    if fixture == "tmp_path":
        return f"tmp_path: {source.member_name('pathlib', 'Path')}"
    given = re.search(rf"[(,]\s*{re.escape(fixture)}: ((?:[\w.]|\[.*?\]+| \| )+)\s*[,)]", source.module.code)
    return f"{fixture}: {given[1] if given else source.member_name('typing', 'Any')}"
