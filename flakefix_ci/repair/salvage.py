"""The patches of a run that was cut short, read back from its events."""

from collections.abc import Iterable

from flakefix_ci.journal import Event
from flakefix_ci.report.document import Document


def attempts(events: Iterable[Event]) -> list[Document]:
    """As a result lists them, in the order tried."""
    found: list[Document] = []
    for event in events:
        match event:
            case {"event": "patch" | "diff", "title": title, "diff": diff} if diff:
                if found and found[-1]["diff"] == diff:  # an agent's last step, now put to the proof
                    found.pop()
                said = {"title": title, "reason": event.get("reason", ""), "author": event.get("author", "agents")}
                found.append({**said, "diff": diff, "proved": False, "checks": []})
            case {"event": "check", "name": name, "status": status, "detail": detail} if found:
                found[-1]["checks"].append({"name": name, "status": status, "detail": detail})
            case {"event": "tried", "checks": checks} if found:
                found[-1]["checks"] += checks
            case {"event": "verdict", "proof": proof, "objections": objections} if found:
                found[-1]["proved"] = proof is not None
                found[-1]["checks"] += [each for each in objections if each not in found[-1]["checks"]]
    return found


def best(tried: list[Document]) -> Document | None:
    """A proved one; else one that nothing has refuted; else the one that got furthest. The latest wins a tie."""

    def merit(attempt: Document) -> tuple[bool, bool, int]:
        statuses = [check["status"] for check in attempt["checks"]]
        return attempt["proved"], "failed" not in statuses, statuses.count("passed")

    return max((each for each in reversed(tried) if each["diff"]), key=merit, default=None)
