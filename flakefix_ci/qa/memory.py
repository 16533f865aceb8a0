"""What one QA run leaves for the next: plans, and when each flow last ran. Losing it costs only a new plan."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from flakefix_ci.config import refuse_newer
from flakefix_ci.domain.errors import InfrastructureError

VERSION = 1
_TURNS = "turns.json"


class Turn(NamedTuple):
    run: int
    commit: str


class Memory:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def keep(self, name: str, text: str) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / ".gitignore").write_text("*\n")
            (self.folder / name).write_text(text, encoding="utf-8")
        except OSError as error:
            raise InfrastructureError(
                f"Cannot write in {self.folder}: {error.strerror}. Set `runs_dir` to a writable folder."
            ) from error

    def turns(self) -> dict[str, Turn]:
        try:
            stored = json.loads((self.folder / _TURNS).read_bytes())
            refuse_newer(stored, VERSION, self.folder / _TURNS)
            return {flow: Turn(int(run), str(commit)) for flow, (run, commit) in stored["flows"].items()}
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return {}

    def ran(self, flows: Iterable[str], commit: str) -> None:
        turns = self.turns()
        turns |= dict.fromkeys(flows, Turn(1 + max((each.run for each in turns.values()), default=0), commit))
        self.keep(_TURNS, json.dumps({"version": VERSION, "flows": turns}) + "\n")
