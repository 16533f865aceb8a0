"""Readers of one setting's value. Each raises ValueError, saying what the value must be."""

import json
import math
import os
import posixpath
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated


def read_text(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("must be text, in quotes")
    return value.strip()


def read_switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("must be true or false")
    return word in ("true", "yes", "on", "1")


def read_whole(value: object, least: int = 0) -> int:
    with suppress(ValueError):
        if (number := int(str(value))) >= least:
            return number
    raise ValueError(f"must be a whole number, {least} or more")


def read_number(value: object) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(str(value))) < math.inf:
            return number
    raise ValueError("must be a number, 0 or more")


def read_duration(value: object) -> float:
    part = r"(\d+(?:\.\d+)?) *(?:(h)(?:ours?|rs?)?|(m)(?:inutes?|ins?)?|(s)(?:econds?|ecs?)?) *"
    text = str(value).strip().lower()
    if re.fullmatch(r"[\d.]+", text):
        text += "s"
    if len(text) < 40 and re.fullmatch(f"(?:{part})+", text):
        seconds = sum(float(number) * (3600 if h else 60 if m else 1) for number, h, m, _ in re.findall(part, text))
        if 0 < seconds <= 30 * 86400:
            return seconds
    raise ValueError('must be a time above zero and up to 30 days, such as 90, "90s", "5m" or "1h"')


def read_path(value: object) -> Path:
    if not (path := value if isinstance(value, Path) else read_text(value)):
        raise ValueError("must be a path")  # An empty one would mean the repository's root.
    return Path(os.path.expanduser(path))


def read_folder(value: object) -> str:
    folder = posixpath.normpath(read_text(str(value) if isinstance(value, Path) else value).replace("\\", "/"))
    if posixpath.isabs(folder) or folder.split("/")[0] == "..":
        raise ValueError('must be a folder inside the repository, given from its root, such as "backend"')
    return folder


def read_items(value: object, split: Callable[[str], list[str]]) -> tuple[str, ...]:
    """A list, or text that holds one: as JSON, which is how CI inputs arrive, or in the form that `split` reads."""
    if isinstance(value, str):
        text = value
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
        if not isinstance(value, list):
            value = split(text)
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) and "\0" not in each for each in value):
        raise ValueError('must be text or a list of texts, such as ["a", "b"]')
    return tuple(value)


def read_lines(value: object) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, read_items(value, str.splitlines))))


def read_patterns(value: object) -> tuple[str, ...]:
    # A comma in brackets is part of the pattern, as in the name of a matrix job: `test: [3.12, postgres]`.
    return read_lines(read_items(value, re.compile(r"(?:\[[^\[\]\n]*\]|[^,\n])+").findall))


def split_words(line: str) -> list[str]:
    try:
        words = shlex.split(line.replace("\\\n", " "))
    except ValueError:
        raise ValueError("must close each of its quotes") from None
    if {"&&", "||", "|", ";", ">", ">>", "2>&1"}.intersection(words):
        raise ValueError("must be one command, without shell operators (`folder` sets where it runs)")
    return ["env", *words] if words and re.match(r"\w+=", words[0]) else words


Seconds = Annotated[float, read_duration]
Count = Annotated[int, lambda value: read_whole(value, least=1)]
Patterns = Annotated[tuple[str, ...], read_patterns]
