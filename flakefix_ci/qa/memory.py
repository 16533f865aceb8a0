"""What one QA run leaves for the next: plans, and when each flow last ran. Losing it costs only a new plan."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from flakefix_ci.journal import ignored_folder
from flakefix_ci.stored import decode, encode

VERSION = 1
_TURNS = "turns.json"


class Turn(NamedTuple):
    run: int
    commit: str


@dataclass(frozen=True)
class _Turns:
    flows: dict[str, Turn]
    version: int = VERSION


class Memory:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def keep(self, name: str, text: str) -> None:
        (ignored_folder(self.folder) / name).write_text(text, encoding="utf-8")

    def turns(self) -> dict[str, Turn]:
        try:
            return decode(_Turns, (self.folder / _TURNS).read_bytes(), self.folder / _TURNS).flows
        except (OSError, ValueError):
            return {}

    def ran(self, flows: Iterable[str], commit: str) -> None:
        turns = self.turns()
        turns |= dict.fromkeys(flows, Turn(1 + max((each.run for each in turns.values()), default=0), commit))
        self.keep(_TURNS, encode(_Turns(turns)).decode())
