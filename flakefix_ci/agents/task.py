"""What an agent is asked, and what comes back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from flakefix_ci.config import Role
from flakefix_ci.domain.errors import InfrastructureError

Status = Literal[
    "answered",
    "no-answer",  # it ended in prose, or never met its schema
    "turns",
    "timeout",
    "budget",  # the pool's dollars or time ran out
    "no-access",  # the credentials are missing or were refused
    "unavailable",  # the API failed, or the agent's process did
    "cancelled",
]


@dataclass(frozen=True)
class Image:
    data: bytes
    media_type: str = "image/png"


class ToolError(Exception):
    """Raised by a tool's handler, to tell the model what was wrong with its call."""


@dataclass(frozen=True)
class Tool:
    """A function that the model may call, as `mcp__flakefix__<name>`."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    """A JSON schema of type `object`."""
    handler: Callable[[dict[str, Any]], str | Sequence[str | Image]]
    """Runs in the thread that called the pool, one call at a time. It must bound its own time."""


@dataclass(frozen=True)
class Task:
    role: str
    text: str
    """The user message. Put untrusted parts through `quoted`."""
    settings: Role = field(default_factory=Role)
    """The model, turn limit, timeout and built-in tools."""
    focus: str = ""
    """Tells apart agents of one role."""
    prompts: tuple[str, ...] = ()
    """The files of prompts/ that make its system prompt, without `.md`. By default the role's name."""
    schema: str = ""
    """The file of schemas/ that its answer must meet, without `.schema.json`. By default the role's name."""
    cwd: Path | None = None
    """The only folder that it can read. By default an empty one."""
    writable: tuple[str, ...] = ()
    """Gitignore patterns, from `cwd`, of the files that Edit and Write may touch."""
    refusal: Callable[[str], str | None] = lambda path: None
    """Why a writable path may not be touched after all."""
    tools: tuple[Tool, ...] = ()
    images: tuple[Image, ...] = ()
    shared: str = ""
    """Text that other agents of its role get too. It goes before all that differs, so the prompt cache serves it."""
    lenses: tuple[str, ...] = ()
    """Files of prompts/ that follow `shared`."""

    @property
    def name(self) -> str:
        return f"{self.role}/{self.focus}" if self.focus else self.role


@dataclass(frozen=True)
class Answer:
    status: Status
    value: dict[str, Any] | None = None
    """Valid against the task's schema if the status is `answered`, and otherwise None. Its text is untrusted."""
    detail: str = ""
    """What went wrong, and the remedy."""
    cost_usd: float = 0.0
    model: str = ""

    def require(self) -> dict[str, Any]:
        """The value, for a caller that cannot go on without it."""
        if self.value is None:
            raise InfrastructureError(self.detail)
        return self.value
