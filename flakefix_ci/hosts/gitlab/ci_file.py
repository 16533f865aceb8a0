"""The project's .gitlab-ci.yml, as far as it can be read without GitLab: local includes, `extends` and `!reference`."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.text import one_line

FILE = ".gitlab-ci.yml"
COMPONENT = "gitlab-ci-component"
BUTTON_INPUTS = "button-inputs"
MAX_BYTES = 2_000_000
MAX_VALUES = 1_000_000
_MAX_INCLUDES = 150
_INHERITED = ("image", "services", "cache", "before_script", "after_script", "artifacts")
_NOT_JOBS = {"default", "include", "stages", "variables", "workflow", "spec", *_INHERITED[:-1]}

Table = dict[str, Any]


@dataclass(frozen=True)
class CiFile:
    config: Table
    """With every `extends` and `!reference` resolved, where its target is in this repository."""
    components: tuple[Table, ...] = ()
    """The inputs of each include of our component."""
    unseen: bool = False
    """Whether it includes files from elsewhere, which may add jobs or change these."""
    includes: tuple[Table, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Of one document, as it stands. None if that is not valid."""
        try:
            return cls(table(_Resolver({}).copy(yaml.load(text, _Loader), keep_references=True)))
        except (yaml.YAMLError, ValueError, RecursionError, UsageError):
            return None

    @classmethod
    def read(cls, root: Path) -> Self | None:
        if not (root / FILE).exists():
            return None
        try:
            includes: list[Table] = []
            config = _Resolver(_load(root, root / FILE, includes, set())).resolve()
        except RecursionError:
            raise UsageError(
                f"{FILE} refers to itself, or nests too deeply. Check it in the pipeline editor."
            ) from None
        ours = [each for each in includes if _is_ours(each)]
        inputs = tuple(table(each.get("inputs")) for each in ours)
        unseen = any("local" not in each and not _is_ours(each, f"{COMPONENT}|{BUTTON_INPUTS}") for each in includes)
        return cls(config, inputs, unseen, tuple(includes))

    @property
    def jobs(self) -> dict[str, Table]:
        defaults = self.config | table(self.config.get("default"))
        inherited = {key: defaults[key] for key in _INHERITED if key in defaults}
        return {
            name: (inherited if table(job.get("inherit")).get("default", True) is True else {}) | job
            for name, job in self.config.items()
            if isinstance(job, dict) and name not in _NOT_JOBS and not name.startswith(".")
        }

    def variables(self, job: Table) -> dict[str, str]:
        given = table(self.config.get("variables")) | table(job.get("variables"))
        return {name: str(each.get("value", "") if isinstance(each, dict) else each) for name, each in given.items()}


def is_our_job(name: str) -> bool:
    return name.startswith(("flakefix:", "fix flaky"))


def table(value: object) -> Table:
    return value if isinstance(value, dict) else {}


def items(value: object) -> list[Any]:
    """GitLab takes one item for a list of one, and flattens lists in lists."""
    if isinstance(value, list):
        return [item for each in value for item in items(each)]
    return [] if value is None else [value]


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> Table:
    both = (key for key in over if isinstance(over[key], dict) and isinstance(base.get(key), dict))
    return {**base, **over, **{key: merged(base[key], over[key]) for key in both}}


def _is_ours(include: Table, names: str = COMPONENT) -> bool:
    places = (items(include.get(key)) for key in ("component", "file", "local", "remote"))
    return any(re.search(rf"/({names})(@|\.yml)", str(place)) for place in itertools.chain(*places))


class _Reference(tuple[str, ...]):
    """The path that a `!reference` tag names."""


class _Loader(yaml.SafeLoader):
    pass


_Loader.add_constructor("!reference", lambda loader, node: _Reference(map(str, loader.construct_sequence(node))))  # type: ignore[arg-type]


def _load(root: Path, path: Path, includes: list[Table], seen: set[Path]) -> Table:
    name = path.relative_to(root)
    seen.add(path)
    try:
        if path.stat().st_size > MAX_BYTES or len(seen) > _MAX_INCLUDES:
            raise UsageError(f"{name} is over {MAX_BYTES:,} bytes, or past {_MAX_INCLUDES} includes. Make it smaller.")
        documents = [each for each in yaml.load_all(path.read_bytes(), _Loader) if each is not None]
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror}. Make it a readable file.") from error
    except (yaml.YAMLError, ValueError) as error:
        reason = one_line(" ".join(str(error).split()), 300)
        raise UsageError(f"{name} is not valid YAML: {reason}. Correct it, and save it as UTF-8.") from error
    if documents and not isinstance(documents[-1], dict):
        raise UsageError(f"{name} is not a mapping of jobs and keywords. Check it in the pipeline editor.")
    # The copy has no aliases, so whatever walks it later does so in bounded time.
    own: Table = _Resolver({}).copy(documents[-1] if documents else {}, keep_references=True)
    config: Table = {}
    for each in items(own.get("include")):
        include = {"remote" if "://" in each else "local": each} if isinstance(each, str) else table(each)
        includes.append(include)
        pattern = str(include.get("local", "")).lstrip("/").replace("**.", "**/*.")
        if pattern and not _is_ours(include):
            for found in _matches(root, pattern):
                if found not in seen:
                    config = merged(config, _load(root, found, includes, seen))
    return merged(config, own)


def _matches(root: Path, pattern: str) -> Iterator[Path]:
    try:
        found = sorted(root.glob(pattern))
    except (ValueError, IndexError):
        return
    yield from (path for path in found if path.is_file() and path.resolve().is_relative_to(root.resolve()))


class _Resolver:
    def __init__(self, config: Table) -> None:
        self._config = config
        self._extended: Table = {}
        self._values = itertools.count()

    def resolve(self) -> Table:
        return {name: self.copy(self._extend(name)) for name in self._config}

    def _extend(self, name: str) -> Any:
        if name not in self._extended:
            job = self._config.get(name)
            base: Table = {}
            for parent in items(table(job).get("extends")):
                base = merged(base, table(self._extend(str(parent))))
            self._extended[name] = merged(base, job) if isinstance(job, dict) else job
        return self._extended[name]

    def copy(self, value: Any, keep_references: bool = False) -> Any:
        if next(self._values) > MAX_VALUES:
            raise UsageError(f"{FILE} expands to more than {MAX_VALUES:,} values. Use fewer nested aliases.")
        if isinstance(value, _Reference) and not keep_references:
            target = self._extend(value[0]) if value else None
            for key in value[1:]:
                target = table(target).get(key)
            return self.copy(target)
        if isinstance(value, dict):
            return {str(key): self.copy(each, keep_references) for key, each in value.items()}
        return [self.copy(each, keep_references) for each in value] if isinstance(value, list) else value
