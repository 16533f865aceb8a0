"""Each event as one line of a page's log."""

import json
from typing import NamedTuple

from flakefix_ci.journal import Event
from flakefix_ci.report.phrases import agent_name

_ENVELOPE = ("version", "seq", "time", "event")
_TONES = {"passed": "good", "passes": "good", "failed": "bad", "fails": "bad"}


class Line(NamedTuple):
    seconds: float
    kind: str
    text: str
    tone: str = ""


def _plainly(event: Event) -> str:
    """The fields of an event that has no wording of its own."""
    return "  ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in event.items()
        if name not in _ENVELOPE and value not in (None, "", [])
    )


def worded(event: Event) -> tuple[str, str]:
    """The event's text and tone."""
    try:
        return _worded(event)
    except KeyError:
        return _plainly(event), ""


def _worded(event: Event) -> tuple[str, str]:
    match event:
        case {"event": "start", "test": test, "commit": str(commit)}:
            return f"{test} at {commit[:8]}", ""
        case {"event": "phase", "name": name}:
            return str(name), "accent"
        case {"event": "trial", "verdict": str(verdict), "condition": condition}:
            return f"{'is inconclusive' if verdict == 'other' else verdict} {condition}", _TONES.get(verdict, "")
        case {"event": "experiment", "name": name, "tally": {"failures": failures, "runs": runs}, "note": note}:
            return f"{name}: failed {failures} of {runs}. {note}", ""
        case {"event": "reproduced", "summary": summary}:
            return str(summary), "accent"
        case {"event": "diagnosed", "state": list(state)}:
            return ", ".join(map(str, state)) or "no state named", ""
        case {"event": "dropped", "title": title}:
            return f"{title}: does not cure it", ""
        case {"event": "patch", "title": title}:
            return str(title), "accent"
        case {"event": "check", "name": name, "status": str(status), "detail": detail}:
            return f"{name}: {status}. {detail}", _TONES.get(status, "warn")
        case {"event": "green", "streak": streak, "needed": needed}:
            return f"{streak} of {needed} suite runs in a row", "good" if streak else "warn"
        case {"event": "verdict", "title": title, "proof": proof}:
            return (f"proved: {title}", "good") if proof else (f"rejected: {title}", "bad")
        case {"event": "agent-started", "model": model}:
            return f"{agent_name(event)} starts on {model}", "accent"
        case {"event": "agent-tool", "tool": tool, "subject": subject, "refused": refused}:
            return f"{agent_name(event)}: {tool} {subject}{' (refused)' if refused else ''}", "warn" if refused else ""
        case {"event": "agent-retry", "status": status}:
            return f"{agent_name(event)} tries the API again after {status}", "warn"
        case {"event": "agent-finished", "status": status, "detail": detail}:
            return f"{agent_name(event)}: {status}. {detail}", "good" if status == "answered" else "warn"
        case {"event": "cycle", "number": number, "of": most}:
            return f"{number} of at most {most}", "accent"
        case {"event": "cycle-failed" | "rollback", "why": why}:
            return str(why), "warn"
        case {"event": "hypothesis", "focus": focus, "verdict": verdict, "cause": cause}:
            return f"{focus} ({verdict}): {cause}", ""
        case {"event": "selected", "focus": focus, "how": how, "reason": reason}:
            return f"{focus} ({how}). {reason}", "accent"
        case {"event": "diff", "step": step, "try": number, "title": title}:
            return f"{step}, try {number}: {title}", ""
        case {"event": "tried", "step": step, "passed": passed}:
            return (f"{step} passes its checks", "good") if passed else (f"{step} fails its checks", "bad")
        case {"event": "checkpoint", "step": step, "record": record}:
            return f"{step} is kept in {record}", ""
        case {"event": "review", "status": str(status), "detail": detail}:
            return f"{status}. {detail}", _TONES.get(status, "warn")
        case {"event": "pushed", "branch": branch, "commit": str(commit)}:
            return f"{commit[:8]} to {branch}", ""
        case {"event": "pipeline-started", "url": url}:
            return str(url), ""
        case {"event": "pipeline-green", "streak": streak, "needed": needed}:
            return f"{streak} of {needed} pipelines in a row", "good"
        case {"event": "excerpts", "lines": dict(lines)}:
            return f"kept the code around {', '.join(lines)}", ""
        case {"event": "to-prove", "command": command}:
            return str(command), ""
        case {"event": "result", "result": {"outcome": outcome, "summary": summary}}:
            return f"{outcome}. {summary}", "accent"
    return _plainly(event), ""
