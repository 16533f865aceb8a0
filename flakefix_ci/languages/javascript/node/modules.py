"""Gives the copy a node_modules of its own, made of links to the user's packages.

The plain link that the copy starts with would let caches land in the checkout, and would resolve a workspace's
packages to the checkout's unpatched code.
"""

import os
from pathlib import Path

from flakefix_ci.domain.protocols import Site
from flakefix_ci.process import hand_over

_CACHES = frozenset({".cache", ".vite", ".vite-temp", ".vitest", ".tmp"})


class Modules:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.packages: set[Path] = set()
        """The folders of the workspace's packages, from the root. Known after the first `relink`."""
        self._stand_ins: dict[Path, Path] | None = None

    def relink(self) -> None:
        """Call it after each reset of the site."""
        if self._stand_ins is None:
            self._stand_ins = {link: self._build(link, number) for number, link in enumerate(self._links())}
        for link, stand_in in self._stand_ins.items():
            link.unlink(missing_ok=True)
            link.symlink_to(stand_in)

    def _links(self) -> list[Path]:
        folders = (Path(folder, "node_modules") for folder, _, _ in os.walk(self._site.root))
        return [each for each in folders if each.is_symlink() and each.is_dir()]

    def _build(self, link: Path, number: int) -> Path:
        stand_in = self._site.private / "modules" / str(number) / "node_modules"
        self._fill(stand_in, link.resolve())
        return stand_in

    def _fill(self, folder: Path, original: Path) -> None:
        folder.mkdir(parents=True)
        hand_over(folder)
        for entry in original.iterdir():
            if entry.name.startswith("@") and entry.is_dir():
                self._fill(folder / entry.name, entry)
            elif entry.name not in _CACHES:
                (folder / entry.name).symlink_to(self._target(entry))

    def _target(self, entry: Path) -> Path:
        real = Path(os.path.realpath(entry))
        if real.is_relative_to(self._site.origin):
            inside = real.relative_to(self._site.origin)
            if "node_modules" not in inside.parts:
                if (real / "package.json").is_file():
                    self.packages.add(inside)
                return self._site.root / inside
        return real
