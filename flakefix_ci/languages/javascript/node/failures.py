"""Turns a JavaScript error into a failed execution."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from flakefix_ci.domain.trials import Execution, Signature
from flakefix_ci.junit.logs import plain
from flakefix_ci.languages.common.records import Frame, place, raised_at, source_line

Error = Mapping[str, str]
"""As the probe sends it: `name`, `message`, `stack` and perhaps `diff`."""

_TIMED_OUT = re.compile(
    r"(?:Error: )?(?:(?:Exceeded t|Test t|T)imeout of|(?:Test|Hook) timed out in|test timed out after) \d"
)
_MOST_DETAILS = 8000


def failure(test: str, own_file: str, errors: Sequence[Error], root: Path, seconds: float = 0) -> Execution:
    """The first error decides."""
    first = errors[0]
    message, frames = _message(first, root), _frames(first, root)
    file, line = place(frames, own_file)
    statement = source_line(root / file, line)
    signature = Signature("hang") if _TIMED_OUT.match(message) else Signature(first["name"], file, statement)
    details = "\n\n".join(_account(error, root) for error in errors)[:_MOST_DETAILS]
    return raised_at(Execution(test, "failed", seconds, signature, message, details, line), frames, root)


def _message(error: Error, root: Path) -> str:
    text = plain(error["message"] if error["stack"] else error["message"].partition("\n    at ")[0])
    text = text.replace(f"{root}/", "").strip()[:2000]
    return text if text.startswith(error["name"]) else f"{error['name']}: {text}"


def _frames(error: Error, root: Path) -> list[Frame]:
    """Jest turns an error of `node:assert` into a message that ends with its stack."""
    pattern = rf"^\s*at .*?(file://)?{re.escape(str(root))}/(.+?):(\d+):\d+\)?$"
    found = re.findall(pattern, plain(error["stack"] or error["message"]), re.MULTILINE)
    return [(unquote(file) if url else file, int(line)) for url, file, line in found if "node_modules/" not in file]


def _account(error: Error, root: Path) -> str:
    frames = (f"    at {file}:{line}: {source_line(root / file, line)[:200]}" for file, line in _frames(error, root))
    return "\n".join(filter(None, (_message(error, root), plain(error.get("diff") or ""), *frames)))
