"""The values that are known to be secret, and the words that are known not to be."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

from flakefix_ci.secrets.names import looks_secret, name_words

_PASSWORD_IN_URL = re.compile(r"://[^\s/:@]*+:([^\s/]+)@|://[^\s/:@]*+:(?!\d+/)([^\s@]+)@")
_SETTING = re.compile(
    r"""(?<![\w.-])(?: --([\w-]{1,80}+)[ ]+(?!-) | ([\w.-]{1,80}+)(?:=|[ \t]+=[ \t]*) )
    (?=( (?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")+ | [^\s'"]\S* ))""",
    re.VERBOSE,
)
_JSON_SETTING = re.compile(r'"([\w.-]{1,80})": ?"([^"]+)"')
_NAME_LIKE = re.compile(r"[\w ./:-]+")
LONG_WORD = re.compile(r"[A-Za-z0-9+=]{20,}")
_MAX_ENV_FILE = 100_000


@dataclass
class Learnt:
    values: frozenset[str] = frozenset()
    """Secrets from elsewhere than the environment."""
    public: dict[Path, Callable[[str], bool]] = field(default_factory=dict)
    exact: set[str] = field(default_factory=set)


learnt = Learnt()


def learn(source: object) -> None:
    """Take note of the secrets in a shell line, a command (a tuple of words), or a table or list of settings."""
    if isinstance(source, str):
        learnt.values |= set(_embedded(source))
    elif isinstance(source, Mapping | list):
        for each in source.values() if isinstance(source, Mapping) else source:
            learn(each)
    elif isinstance(source, tuple):
        for previous, word in pairwise(map(str, ("", *source))):
            learn(word)
            # A command's word needs no quotes, so a value runs to its end, unless the word is a shell line.
            name, _, value = word.partition("=")
            if re.fullmatch(r"[\w.-]+", name) and not re.fullmatch(r"-\w*c|--reset", previous):
                learnt.values |= set(_in_variable(name_words(name), value))
            if re.fullmatch(r"--[\w-]+", previous) and not word.startswith("-"):
                learnt.values |= set(_in_variable(name_words(previous), word))


def learn_env_file(path: Path) -> None:
    """Tests can load such a file, and print what it holds."""
    if ".env" in path.name and os.path.isfile(path) and os.access(path, os.R_OK):
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            learn(file.read(_MAX_ENV_FILE))


def add_public(place: Path, spells: Callable[[str], bool]) -> None:
    """`spells` says whether a text is there for all to read, as in a project's committed code, paths or branches."""
    learnt.public[place] = cache(spells)


def secret_values() -> frozenset[str]:
    return _in_environment(tuple(os.environ.items())) | learnt.values


@lru_cache(maxsize=1)
def _in_environment(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    return frozenset(each for name, value in variables for each in _in_variable(name, value))


def _in_variable(name: str, value: str) -> Iterator[str]:
    value = value.strip()
    if value and looks_secret(name) and not _is_file(value):
        yield value
        yield from filter(is_random, LONG_WORD.findall(value))
    yield from _embedded(value)


def _embedded(text: str) -> Iterator[str]:
    """Passwords in URLs, and what a DSN, a command or JSON gives to secret names."""
    given = [plain or with_slash for plain, with_slash in _PASSWORD_IN_URL.findall(text)]
    given += [value for name, value in _JSON_SETTING.findall(text) if looks_secret(name_words(name))]
    for flag, name, value in _SETTING.findall(text):
        if not (looks_secret(name_words(flag or name)) or name in ("pwd", "Pwd")):
            continue
        if value[0] in "'\"":
            given += [value[1:-1], re.sub(r"\\(.)", r"\1", value[1:-1])]
        else:  # A semicolon or an ampersand may end it, or be part of it.
            given.append(re.split(r"""[;&]\w+=|[;&,'"]+$""", value)[0])
    for value in given:
        if value and not re.fullmatch(r"\$\{?[A-Z_]+\}?|\$\(.*", value) and not _is_file(value):
            yield from (value, unquote(value))


def _is_file(value: str) -> bool:
    return "/" in value and os.path.exists(value)


def is_random(word: str) -> bool:
    return len(re.findall(r"\d+", word)) > 2


def is_ordinary(text: str) -> bool:
    """Whether others have reason to write it: it is too short to tell, or our code or the project's spells it."""
    if len(text) < 4 or (text.isdecimal() and len(text) < 8):
        return True
    if is_random(text) or not _NAME_LIKE.fullmatch(text):
        return False
    return text in _own_code() or is_public(text)


def is_public(text: str) -> bool:
    return any(spells(text) for spells in learnt.public.values())


@cache
def _own_code() -> str:
    """It spells each key, outcome, marker and trailer that we write, and most default passwords."""
    return "\n".join(path.read_text(encoding="utf-8") for path in Path(__file__).parents[1].rglob("*.py"))
