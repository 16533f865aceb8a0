"""System prompts, from ours and the project's files; and untrusted text, marked as data."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from flakefix_ci.agents.gate import is_hidden
from flakefix_ci.agents.task import Task
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.resources import resource

FOLDER = ".flakefix"
NOTES = f"{FOLDER}/notes.md"
MAX_FILE_BYTES = 50_000


def system_prompt(task: Task, root: Path) -> str:
    role = task.role if task.shared else task.name
    parts = [f"Role: {role}", _ours("ground-rules"), *_prompts(task.prompts or (task.role,), root)]
    if notes := project_text(root, NOTES):
        parts.append(f"# The maintainers' notes on this project\n\n{notes}")
    return "\n\n".join(filter(None, parts))


def user_prompt(task: Task, root: Path) -> str:
    """All that follows the shared text."""
    role = [f"Role: {task.name}"] if task.shared else []
    return "\n\n".join(filter(None, [*role, *_prompts(task.lenses, root), task.text]))


def _prompts(names: Iterable[str], root: Path) -> Iterator[str]:
    """A project's `prompts/NAME.md` replaces ours, and its `prompts/NAME.extra.md` follows it."""
    for name in names:
        yield project_text(root, f"{FOLDER}/prompts/{name}.md") or _ours(name)
        yield project_text(root, f"{FOLDER}/prompts/{name}.extra.md")


def _ours(name: str) -> str:
    return resource("prompts", f"{name}.md").read_text(encoding="utf-8").strip()


def project_text(root: Path, name: str) -> str:
    """One of the project's own files for agents. Empty if there is none."""
    path = Path(os.path.realpath(root / name))
    if not path.is_relative_to(root.resolve()):
        raise UsageError(f"{name} is a link out of the repository. Make it a plain file.")
    if is_hidden(path.relative_to(root.resolve()).as_posix()):
        raise UsageError(f"{name} is a link to a file that may hold secrets. Make it a plain file.")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{name} is over {MAX_FILE_BYTES:,} bytes, and is sent with every request. Shorten it.")
        text = path.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror}. Make it a readable file.") from error
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    return text.strip()


def quoted(label: str, text: str, limit: int = 20_000) -> str:
    """Untrusted text in a <data> element that it cannot close. Past `limit` characters, its middle is left out."""
    if (excess := len(text) - limit) > 0:
        head = limit // 2
        text = f"{text[:head]}\n[{excess} characters left out]\n{text[head + excess :]}"
    label = re.sub(r'["<>\s]+', " ", label)[:300]
    body = re.sub(r"<(?=\s{0,20}/?\s{0,20}data\b)", "&lt;", text.strip("\n"), flags=re.IGNORECASE)
    return f'<data label="{label}">\n{body}\n</data>'
