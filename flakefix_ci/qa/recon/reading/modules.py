"""Which file an import means."""

import ast
import posixpath
import re
import sys
import warnings
from functools import cached_property

from flakefix_ci.qa.recon.sources import SCRIPTS, Sources, ancestors

_FRAMEWORKS = {"flask", "django", "fastapi", "starlette", "rest_framework", "flask_restful", "flask_restx"}
_BASE_URL = re.compile(r'"baseUrl"\s*:\s*"([^"]*)"')
_ALIAS = re.compile(r'"([^"\n]+)"\s*:\s*\[\s*"([^"\n]+)"')


class Modules:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._trees: dict[str, ast.Module] = {}

    def tree(self, file: str) -> ast.Module:
        """A Python file's syntax tree. It is empty, and the file is listed as unresolved, if it does not parse."""
        if file not in self._trees:
            self._trees[file] = ast.Module([], [])
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._trees[file] = ast.parse(self.sources.text(file))
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                version = ".".join(map(str, sys.version_info[:2]))
                self.sources.skip(file, f"it does not parse as Python {version}", getattr(error, "lineno", 1) or 1)
        return self._trees[file]

    def python_file(self, path: str) -> str | None:
        candidates = (posixpath.join(path, "__init__.py"), f"{path}.py")
        return next((each for each in candidates if each in self.sources.files), None)

    def exists(self, path: str) -> bool:
        return self.python_file(path) is not None or path in self.sources.folders

    def python(self, importer: str, name: str, level: int = 0) -> str | None:
        """The path of a module within the folder, without a suffix."""
        parts = name.split(".") if name else []
        if level:
            above = list(ancestors(importer))
            return "/".join(filter(None, [above[level - 1], *parts])) if level <= len(above) else None
        if not parts or parts[0] in _FRAMEWORKS:
            return None
        outside = [each for each in ancestors(importer) if not self._is_package(each)]
        candidates = [posixpath.join(base, *parts) for base in outside]
        if parts[0] == self.sources.root.name:
            candidates.append("/".join(parts[1:]))
        if parts[0] not in sys.stdlib_module_names:
            candidates += [posixpath.join(base, *parts) for base in (*self._import_roots, *ancestors(importer))]
        found = next((each for each in candidates if self.python_file(each) and f"{each}.py" != importer), None)
        return found if found is not None else next((each for each in candidates if self._holds_python(each)), None)

    def _holds_python(self, folder: str) -> bool:
        return any(name.endswith(".py") for name in self.sources.folders.get(folder, []))

    def _is_package(self, folder: str) -> bool:
        return posixpath.join(folder, "__init__.py") in self.sources.files

    @cached_property
    def _import_roots(self) -> list[str]:
        parents = (posixpath.dirname(each) for each in self.sources.folders if each and self._is_package(each))
        return [each for each in dict.fromkeys(parents) if not self._is_package(each)]

    def script(self, importer: str, specifier: str) -> str | None:
        if specifier.startswith((".", "/")):  # an absolute path starts at the surveyed folder
            return self._script_at(posixpath.join(posixpath.dirname(importer), specifier))
        for folder in ancestors(importer):
            for path in self._aliased(folder, specifier):
                if found := self._script_at(path):
                    return found
        parts = specifier.split("/")
        length = 2 if specifier.startswith("@") else 1
        package = self._packages.get("/".join(parts[:length]))
        return None if package is None else self._script_at(posixpath.join(package, *parts[length:]))

    def _aliased(self, folder: str, specifier: str) -> list[str]:
        paths = []
        for name in ("tsconfig.json", "tsconfig.base.json", "jsconfig.json"):
            if (file := posixpath.join(folder, name)) in self.sources.files:
                # These files allow comments and trailing commas, which a JSON parser refuses.
                config = self.sources.text(file)
                base = _BASE_URL.search(config)
                targets = _expand(_ALIAS.findall(config.partition('"paths"')[2]), specifier) + (
                    [specifier] if base else []
                )
                paths += [posixpath.join(folder, base[1] if base else "", each) for each in targets]
        if specifier.startswith("#") and isinstance(imports := self.sources.manifest(folder).get("imports"), dict):
            aliases = [(alias, target) for alias, target in imports.items() if isinstance(target, str)]
            paths += [posixpath.join(folder, each) for each in _expand(aliases, specifier)]
        return paths

    def _script_at(self, path: str) -> str | None:
        path = posixpath.normpath(path).lstrip("/")
        path = "" if path == "." else path
        stems = [path, re.sub(r"\.[cm]?jsx?$", "", path)]
        if isinstance(main := self.sources.manifest(path).get("main"), str):
            stems.append(posixpath.normpath(posixpath.join(path, main)))
        stems += [posixpath.join(path, "index"), posixpath.join(path, "src/index")]
        files = (stem + suffix for stem in stems for suffix in ("", *SCRIPTS, ".json"))
        return next((each for each in files if each in self.sources.files and each.endswith((*SCRIPTS, ".json"))), None)

    @cached_property
    def _packages(self) -> dict[str, str]:
        named = {str(self.sources.manifest(folder).get("name")): folder for folder in self.sources.folders}
        return {name: folder for name, folder in named.items() if name not in ("express", "fastify", "None")}


def _expand(aliases: list[tuple[str, str]], specifier: str) -> list[str]:
    return [
        target.replace("*", specifier[len(alias) - 1 :])
        for alias, target in aliases
        if alias == specifier or (alias.endswith("*") and specifier.startswith(alias[:-1]))
    ]
