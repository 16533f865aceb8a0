"""The lanes of a timing flake as a Mermaid diagram, which GitLab draws."""

import re

from flakefix_ci.domain.text import one_line
from flakefix_ci.report.lanes import Lanes, Moment, split_place

_WIDTH = 48
_CLOSING = re.compile("clos|fix|resolv|implement", re.IGNORECASE)
_WASHES = {"passing": "rgba(34, 197, 110, 0.12)", "failing": "rgba(240, 69, 85, 0.12)"}


def diagram(lanes: Lanes) -> str:
    lines = ["sequenceDiagram", *(f"participant a{n} as {_text(name)}" for n, name in enumerate(lanes.actors))]
    every = f"a0,a{len(lanes.actors) - 1}" if lanes.actors[1:] else "a0"
    for name, moments in lanes.runs.items():
        lines += [f"rect {_WASHES[name]}", f"Note over {every}: A {name} run"]
        lines += (f"Note over a{each.lane}: {_note(each, name)}" for each in moments)
        lines.append("end")
    return "\n".join(lines)


def _note(moment: Moment, run: str) -> str:
    step = moment.step
    path, line = split_place(step.place)
    marks = [
        *(["PAUSED BEFORE THIS"] if step.paused else []),
        *(["FAILS"] if moment.decides and run == "failing" else []),
    ]
    where = _text(f"{path.rpartition('/')[2][-30:]}:{line}")
    return f"{_text(step.text)}<br/>{', '.join([*marks, f'{step.ms:.1f} ms', where])}"


def _text(text: str) -> str:
    """Only characters that mean nothing to Mermaid stay; the others become its entities, such as `#59;`."""
    safe = re.sub(r"[^A-Za-z0-9_.,()\[\]=/+'\" ]", lambda found: f"#{ord(found[0])};", one_line(text, _WIDTH) or " ")
    # GitLab would read `close #59;` as an order to close that issue. Other spaces stay, since entities widen a note.
    return safe.replace(" ", "#32;") if _CLOSING.search(safe) or safe.isspace() else safe
