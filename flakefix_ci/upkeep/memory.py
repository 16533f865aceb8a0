"""What an agent last covered: under .git on a laptop, and in the project's package registry in GitLab."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flakefix_ci.domain.errors import InfrastructureError, refuse_newer
from flakefix_ci.hosts.gitlab import ApiError, Client
from flakefix_ci.secrets import redact_data

VERSION = 1
_FILE = "state.json"


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self, name: str) -> bytes | None:
        path = self._path / f"{name}.json"
        return path.read_bytes() if path.is_file() else None

    def write(self, name: str, content: bytes) -> None:
        draft = self._path / f"{name}.part"
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content)
            draft.replace(self._path / f"{name}.json")
        except OSError as error:
            raise InfrastructureError(f"Cannot write in {self._path}: {error.strerror}. Make it writable.") from error


class Registry:
    """Each state is a new version, since a project may forbid duplicates."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def read(self, name: str) -> bytes | None:
        package = f"flakefix-{name}"
        try:
            files = (self._client.package_file(package, each, _FILE) for each in self._client.package_versions(package))
            return next(filter(None, files), None)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            raise InfrastructureError(
                f"{error} The project's package registry must be on too: it holds what {name} last covered."
            ) from None

    def write(self, name: str, content: bytes) -> None:
        version = f"{self._client.context.job}-{hashlib.sha256(content).hexdigest()[:8]}"
        self._client.publish(f"flakefix-{name}", version, _FILE, content)


class Memory:
    def __init__(self, store: Folder | Registry, name: str, *, read_only: bool) -> None:
        self._store, self._name, self._read_only = store, name, read_only
        self.state = self._load()

    def _load(self) -> dict[str, Any]:
        """A damaged state counts as none, which costs only a second reading."""
        try:
            state = json.loads(self._store.read(self._name) or b"{}")
        except (ValueError, RecursionError):
            return {}
        refuse_newer(state, VERSION, f"The record of what {self._name} last covered")
        return state if isinstance(state, dict) and state.pop("version", None) == VERSION else {}

    @property
    def covered(self) -> str | None:
        """The commit up to which all is done. Empty stands for the start of the history, and None for a first run."""
        covered = self.state.get("covered")
        return covered if isinstance(covered, str) else None

    def keep(self, state: Mapping[str, object]) -> None:
        text = json.dumps(redact_data({"version": VERSION, **state}))
        kept = {name: value for name, value in json.loads(text).items() if name != "version"}
        if kept != self.state and not self._read_only:
            self._store.write(self._name, text.encode())
        self.state = kept
