"""Reads the settings: from flags, then FLAKEFIX_* variables, then .flakefix.toml, then defaults."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import is_dataclass, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from flakefix_ci import secrets
from flakefix_ci.config.tables import Settings, Suite
from flakefix_ci.config.values import (
    read_lines,
    read_number,
    read_path,
    read_switch,
    read_text,
    read_whole,
)
from flakefix_ci.domain.errors import UsageError, refuse_newer

FILE = ".flakefix.toml"
VERSION = 1
MAX_FILE_BYTES = 1_000_000
_PREFIX = "FLAKEFIX_"

_Reader = Callable[[object], object]
_Table = TypeVar("_Table")


def load_settings(root: Path, flags: Mapping[str, object] = {}, environ: Mapping[str, str] = os.environ) -> Settings:
    """The settings of the repository at `root`. A flag for a setting in a table has a dotted name."""
    suite_keys = dict(_readers(Suite))
    known = dict(_readers(Settings)) | suite_keys
    document = _read_file(root / FILE)
    secrets.learn([document, flags])
    tables: list[dict[str, object]] = document.pop("suite", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"`suite` in {FILE} must be a list of tables. Start each suite with the line [[suite]].")

    stored = _from_table(document, known, FILE, root, hints=("suite", "version"))
    given = _from_variables(environ, known) | _from_flags(flags, known)
    suites: list[Suite] = []
    for number, table in enumerate(tables if tables else [{}], 1):
        own = _from_table(table, suite_keys, f"[[suite]] {number} of {FILE}", root, above=known)
        suite = _fill(Suite(), stored | own | given)
        if not (own.get("name") if tables else suite.name):
            suite = replace(suite, name=Suite.name if suite.folder == "." else suite.folder)
        if not Path(os.path.realpath(root / suite.folder)).is_relative_to(root.resolve()):
            raise UsageError(f"The suite's folder {suite.folder} is a link out of the repository. Name one inside it.")
        if any(suite.name == other.name for other in suites):
            raise UsageError(f"Two suites in {FILE} are called {suite.name!r}. Give each its own `name`.")
        suites.append(suite)
        secrets.learn(suite.command)
        for folder in {root, root / suite.folder}:
            for path in folder.glob("*.env*"):
                secrets.learn_env_file(path)
    return replace(_fill(Settings(), stored | given), suites=tuple(suites))


def _readers(table: type, prefix: str = "") -> Iterator[tuple[str, _Reader]]:
    """The dotted key of each of a table's settings, and the function that reads its value."""
    for name, hint in get_type_hints(table, include_extras=True).items():
        if isinstance(hint, type) and is_dataclass(hint):
            yield from _readers(hint, f"{prefix}{name}.")
        elif hint != tuple[Suite, ...]:
            yield prefix + name, _reader(hint)


def _reader(hint: Any) -> _Reader:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return _reader(next(each for each in arguments if each is not NoneType))
    if origin is Literal:

        def choice(value: object) -> object:
            if value not in arguments:
                raise ValueError(f"must be one of {', '.join(arguments)}")
            return value

        return choice
    by_type: dict[Any, _Reader] = {
        str: read_text,
        bool: read_switch,
        int: read_whole,
        float: read_number,
        Path: read_path,
        tuple: read_lines,
    }
    return arguments[1] if origin is Annotated else by_type[origin or hint]


def _fill(defaults: _Table, values: Mapping[str, object], prefix: str = "") -> _Table:
    changes = {
        name: _fill(default, values, f"{prefix}{name}.")
        if is_dataclass(default)
        else values.get(prefix + name, default)
        for name, default in vars(defaults).items()
    }
    return type(defaults)(**changes)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes. Check that it is the settings file.")
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Make it a readable file.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Correct it, with straight quotes and plain spaces."
        ) from error
    refuse_newer(document, VERSION, path)
    if str(version := document.pop("version", VERSION)) != str(VERSION):
        raise UsageError(f"`version` in {path} is that of its format, not {version!r}. Write `version = {VERSION}`.")
    return document


def _from_table(
    table: Mapping[str, object],
    known: Mapping[str, _Reader],
    where: str,
    root: Path,
    *,
    prefix: str = "",
    hints: Collection[str] = (),
    above: Collection[str] = (),
) -> dict[str, object]:
    values: dict[str, object] = {}
    for name, value in table.items():
        key = prefix + name
        if key in known:
            values[key] = _read(known[key], value, f"`{key}` in {where}", root)
        elif any(each.startswith(f"{key}.") for each in known):
            if not isinstance(value, dict):
                raise UsageError(f"`{key}` in {where} must be a table. Put its settings under the line [{key}].")
            values |= _from_table(value, known, where, root, prefix=f"{key}.")
        elif key in above:
            raise UsageError(f"`{key}` in {where} applies to every suite. Move it above the first [[suite]].")
        else:
            tables = {each.rpartition(".")[0] for each in known} - {""}
            nearest = _nearest(key, [*known, *tables, *hints])
            raise UsageError(f"Unknown setting {key!r} in {where}. The nearest known one is `{nearest}`.")
    return values


def _from_variables(environ: Mapping[str, str], known: Mapping[str, _Reader]) -> dict[str, object]:
    keys = {key.replace(".", "_").upper(): key for key in known}
    values = {}
    for variable, value in environ.items():
        # CI inputs that were left alone arrive as empty text or an empty list.
        if not variable.startswith(_PREFIX) or value.strip() in ("", "[]"):
            continue
        name = variable.removeprefix(_PREFIX)
        if name not in keys:
            raise UsageError(f"Unknown variable {variable}. The nearest known one is {_PREFIX}{_nearest(name, keys)}.")
        values[keys[name]] = _read(known[keys[name]], value, variable, Path())
    return values


def _from_flags(flags: Mapping[str, object], known: Mapping[str, _Reader]) -> dict[str, object]:
    return {
        key: _read(known[key], value, "--" + re.sub("[._]", "-", key), Path())
        for key, value in flags.items()
        if value not in (None, (), [])
    }


def _read(reader: _Reader, value: object, where: str, folder: Path) -> object:
    """The value in its field's type. A relative path starts from `folder`."""
    try:
        result = reader(value)
    except ValueError as error:
        raise UsageError(f"{where} {error}, but it is {value!r:.80}. Change it, or leave it out.") from None
    return (folder / result).absolute() if isinstance(result, Path) else result


def _nearest(name: str, known: Collection[str]) -> str:
    spellings = {each.lower(): each for each in known}
    return spellings[difflib.get_close_matches(name.lower()[:100], spellings, n=1, cutoff=0)[0]]
