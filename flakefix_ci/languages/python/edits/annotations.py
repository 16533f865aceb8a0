"""Type annotations for the code that a remedy adds to a file that has them, since its linters may insist."""

import re

from flakefix_ci.languages.python.edits import imports
from flakefix_ci.languages.python.edits.source import Source


def returns_nothing(source: Source) -> str:
    return " -> None" if source.annotated else ""


def yields_nothing(source: Source) -> str:
    if not source.annotated:
        return ""
    # Before Python 3.9, only `typing`'s takes a parameter.
    home = "typing" if source.supports_old_python else "collections.abc"
    return f" -> {_member(source, home, 'Iterator')}[None]"


def parameter(source: Source, fixture: str) -> str:
    """A parameter that asks for a fixture."""
    if not source.annotated:
        return fixture
    if fixture == "monkeypatch":
        return f"monkeypatch: {source.module_name('pytest')}.MonkeyPatch"
    given = re.search(rf"[(,]\s*{re.escape(fixture)}: ((?:[\w.]|\[.*?\]+| \| )+)\s*[,)]", source.module.code)
    return f"{fixture}: {given[1] if given else _member(source, 'typing', 'Any')}"


def _member(source: Source, module: str, name: str) -> str:
    for home in (module, "typing"):
        if spelling := imports.spelling(source.module, source.path, home, "", name):
            return spelling
    if name in imports.bound_names(source.module):
        return f"{source.module_name(module)}.{name}"
    source.add_import(f"from {module} import {name}", own=False)
    return name
