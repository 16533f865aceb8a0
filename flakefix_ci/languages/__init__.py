"""One package for each language: its test runners, what the guards know of its syntax, and the edits it can write."""

import importlib
import pkgutil
import threading
from functools import cache
from pathlib import Path, PurePosixPath

from flakefix_ci.domain.edits import Context, Editor
from flakefix_ci.domain.interruptions import Instrumenter
from flakefix_ci.domain.rules import SourceRules
from flakefix_ci.languages.common.language import Language

LANGUAGES: tuple[Language, ...] = tuple(
    pkgutil.resolve_name(f"{__name__}.{package}:LANGUAGE")
    for package in (
        "python",
        "javascript",
        "go",
        "ruby",
        "jvm",
    )
)
TOOLCHAINS = tuple(toolchain for language in LANGUAGES for toolchain in language.toolchains)


def language_of(path: str) -> Language | None:
    suffix = PurePosixPath(path).suffix
    return next((each for each in LANGUAGES if suffix in each.rules), None)


def rules_for(path: str) -> SourceRules | None:
    language = language_of(path)
    return pkgutil.resolve_name(language.rules[PurePosixPath(path).suffix]) if language else None


@cache
def _instrumenter(name: str) -> Instrumenter:
    found: Instrumenter = pkgutil.resolve_name(name)()
    return found


def instrumenter_for(path: str) -> Instrumenter | None:
    language = language_of(path)
    return _instrumenter(language.instrumenter) if language and language.instrumenter else None


def preload_editors(folder: Path) -> None:
    """Import the slow libraries of the project's editors in the background, while its tests load."""

    def load(modules: tuple[str, ...]) -> None:
        for module in modules:
            importlib.import_module(module)

    for language in LANGUAGES:
        if language.slow_imports and any(each.is_used_in(folder) for each in language.toolchains):
            threading.Thread(target=load, args=(language.slow_imports,), daemon=True).start()


def editor_for(context: Context) -> Editor:
    """That of the flaky test's language. A failure outside any test goes by its culprit's."""
    cases = (context.inventory.by_id[test] for test in (context.reproduction.test, *context.reproduction.culprits))
    language = next(filter(None, (language_of(case.file) for case in cases)), None)
    return pkgutil.resolve_name(language.editor)(context) if language else Editor(context)
