"""A throwaway home folder, in which the user's toolchains still work."""

import os
from collections.abc import Mapping
from pathlib import Path

from flakefix_ci.workspace.mirror import Entry, Link, with_parents

# Where a folder also holds credentials (.m2/settings.xml, .cargo/credentials.toml) or the state of the program
# under test (.cache, .local), only its toolchain parts are linked.
_TOOLCHAINS = {
    "": ".pyenv .asdf .rye .virtualenvs .nvm .npm .volta .bun .deno .rbenv .rvm .rustup .sdkman .jdks go nltk_data",
    ".cache/": "pip pip-tools pipenv uv pypoetry pdm hatch virtualenv pre-commit rattler mise node node-gyp yarn pnpm "
    "go-build composer coursier bazel ccache ms-playwright puppeteer Cypress selenium torch "
    "huggingface/hub huggingface/datasets",
    ".local/": "bin lib include pipx",
    ".local/share/": "uv/python uv/tools virtualenv virtualenvs pypoetry pipx pdm hatch mise fnm pnpm gem",
    ".cargo/": "bin registry git",
    ".conda/": "envs pkgs environments.txt",
    ".gem/": "ruby",
    ".gradle/": "caches wrapper jdks",
    ".m2/": "repository wrapper",
    ".nuget/": "packages",
    "Library/": "Python Caches/pypoetry Caches/ms-playwright",
}
_VERSION_FILES = (".tool-versions", ".python-version", ".nvmrc")
_CACHES = (".npm", "go/pkg", ".cargo/registry", ".cargo/git", ".gradle/caches", ".gradle/wrapper", ".m2/repository")
_CACHE_VARIABLES = ("GOCACHE", "GOMODCACHE", "GRADLE_USER_HOME", "npm_config_cache", "PIP_CACHE_DIR", "UV_CACHE_DIR")


def toolchain_caches(real_home: Path, env: Mapping[str, str]) -> list[str]:
    """Folders that builds fill under new names for each version of the code, and can fill again."""
    names = _TOOLCHAINS[".cache/"].split()
    folders = {real_home / ".cache", real_home / env.get("XDG_CACHE_HOME", ".cache")}
    paths = [*(real_home / path for path in _CACHES), *(folder / name for folder in folders for name in names)]
    chosen = [Path(value) for name in _CACHE_VARIABLES if os.path.isabs(value := env.get(name, ""))]
    return sorted(map(os.path.realpath, [*paths, *chosen]))


def toolchain_links(real_home: Path) -> dict[str, Entry]:
    paths = [prefix + name for prefix, names in _TOOLCHAINS.items() for name in names.split()]
    present = [path for path in (*paths, *_VERSION_FILES) if os.path.exists(real_home / path)]
    return with_parents({path: Link(str(real_home / path)) for path in present})
