"""Makes imports find the scratch copy, however the project is installed.

An editable install points at the user's checkout, and a plain one at site-packages. Either would hide the patch.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import ModuleType


def is_installed(path: str) -> bool:
    return "/site-packages" in path or "/dist-packages" in path


class Redirect:
    def __init__(self, origin: str, root: str, folder: str) -> None:
        self.origin, self.root = origin, root
        self.folder = os.path.normpath(folder)  # a `.` in a module's path would hide its lines from the guards
        self._real_folders: dict[str, str] = {}
        self._sources: dict[str, dict[str, str]] = {}

    def twin(self, path: str) -> str:
        """The copy's counterpart of a path in the checkout; any other path as it is."""
        real = self._real(path) if os.path.isabs(path) else ""
        if (real + "/").startswith(self.origin + "/") and not is_installed(real):
            twin = self.root + real[len(self.origin) :]
            if os.path.exists(twin):
                return twin
        site, packages, inside = path.partition("/site-packages/")
        if packages:
            top, slash, rest = inside.partition("/")
            source = self._sources_of(site + packages).get(top)
            if source and os.path.exists(source + slash + rest):
                return source + slash + rest
        return path

    def _real(self, path: str) -> str:
        """Every import asks, and most share their folders."""
        folder, name = os.path.split(path)
        if name in ("", ".", "..") or os.path.islink(path):
            return os.path.realpath(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = self._real(folder)
        return os.path.join(self._real_folders[folder], name)

    def _sources_of(self, site: str) -> dict[str, str]:
        """Where the copy has the top-level modules that were installed there from the checkout, as by tox."""
        if site not in self._sources:
            self._sources[site] = found = {}
            for name in os.listdir(site) if os.path.isdir(site) else ():
                if name.endswith(".dist-info"):
                    with contextlib.suppress(OSError, ValueError):
                        found.update(self._locate(site + name))
        return self._sources[site]

    def _locate(self, distribution: str) -> dict[str, str]:
        with open(f"{distribution}/direct_url.json", encoding="utf-8") as file:
            url = json.load(file).get("url", "")
        from urllib.parse import unquote

        if not f"{unquote(url)}/".startswith(f"file://{self.origin}/"):
            return {}
        with open(f"{distribution}/RECORD", encoding="utf-8") as file:
            modules = [name for name in (line.rsplit(",", 2)[0] for line in file) if name.endswith(".py")]
        built_from = self.root + unquote(url)[len(f"file://{self.origin}") :]
        starts = [built_from] if os.path.isdir(built_from) else []
        for start in (self.folder, os.path.dirname(self.folder), self.root):
            starts += [start] if f"{start}/".startswith(f"{self.root}/") else []
        folders = [
            os.path.join(start, name)
            for start in starts
            for name in ("", "src", *sorted(os.listdir(start)))
            if name[:1] not in (".", "_") and name not in ("build", "test", "tests")
        ]
        found: dict[str, str] = {}
        for module in (each for each in modules if not each.startswith("..")):
            top = module.partition("/")[0]
            for folder in () if top in found else folders:
                if os.path.isfile(os.path.join(folder, module)):
                    found[top] = os.path.join(folder, top)
                    break
        return found

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is not None and not any(self.twin(entry) != entry for entry in path):
            return None  # a submodule follows its package
        finders = (each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is None or not spec.origin or not spec.has_location:
            return spec
        folders = spec.submodule_search_locations
        source = self.twin(spec.origin)
        if path is None and is_installed(source):
            laid_out = os.path.join(self.folder, "src", name + ("/__init__.py" if folders else ".py"))
            flat = os.path.join(self.folder, name, "__init__.py")
            source = next(filter(os.path.isfile, (laid_out, flat)), source)
        if source == spec.origin:
            return spec
        # What only the installed package has, such as compiled extensions, stays reachable behind the copy.
        search = None if folders is None else [os.path.dirname(source), *filter(is_installed, folders)]
        return spec_from_file_location(name, source, submodule_search_locations=search)


def install(origin: str, root: str, folder: str) -> None:
    redirect = Redirect(origin, root, folder)
    sys.path[:] = map(redirect.twin, sys.path)
    sys.meta_path.insert(0, redirect)
