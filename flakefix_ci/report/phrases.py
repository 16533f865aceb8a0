"""Sentences about a result document that every view shares."""

import re

from flakefix_ci.domain.text import many
from flakefix_ci.report.document import Document

_GRADES = {
    "forced": "under the reproducing condition, in fresh processes",
    "statistical": "enough runs for 95% confidence",
    "green-runs": "green runs only, which prove little",
}


def proof_lines(proof: Document) -> list[str]:
    before, after, unseen = proof["before"], proof["after"], proof["unseen"]
    lines = [f"{proof['grade']}: {_GRADES[proof['grade']]}"]
    if after["runs"]:
        lines.append(
            f"failed {before['failures']} of {before['runs']} runs before, {after['failures']} of {after['runs']} after"
        )
    if unseen["runs"]:
        lines.append(f"passed {unseen['runs']} further conditions that the patch's author never saw")
    lines.append(f"{many(proof['greens'], 'green run')} of the suite in a row")
    if proof["chance"] is not None:
        lines.append(
            f"a patch that changes nothing would have done as well with a chance of {percent(proof['chance'])}"
        )
    return lines


def beyond_cause(summary: str, cause: str) -> str:
    """A result's summary starts with its reproduction's, which each view shows under a heading of its own."""
    return summary.removeprefix(cause).strip()


def split_code(text: object) -> list[str]:
    """Words and quoted code by turns, starting with words. Code is what stands by itself between backticks."""
    return re.split(r"(?<![^\s(])`([^`\n]+)`(?![^\s.,;:)])", str(text))


def percent(chance: float) -> str:
    return "under 0.1%" if chance < 0.001 else f"{chance:.1%}"


def state_line(piece: Document) -> str:
    if piece["change"] == "changed":
        return f"{piece['label']} changes from {piece['before']} to {piece['after']}"
    return f"{'left behind' if piece['change'] == 'added' else 'removed'}: {piece['label']}"


def event_lines(found: Document) -> list[str]:
    """The order of events in a passing and a failing run. Results of version 1 may lack them."""
    lines = []
    for run, steps in (found.get("events") or {}).items():
        lines += [f"In a {run} run:"] if steps else []
        for step in steps:
            text = f"{step['text']}   <- paused here" if step["paused"] else step["text"]
            lines.append(f"{step['ms']:7.1f} ms  {step['actor']:11} {step['place']}  {text}")
    return lines


def objection(attempt: Document) -> str:
    return next((f"{each['name']}: {each['detail']}" for each in attempt["checks"] if each["status"] == "failed"), "")


def agent_name(agent: Document) -> str:
    return f"{agent['role']} ({agent['focus']})" if agent["focus"] else str(agent["role"])


def cost_lines(result: Document) -> list[str]:
    """The total, then each agent's share. Nothing if no agent ran."""
    costs: dict[str, list[float]] = {}
    for each in result["agents"]:
        costs.setdefault(f"{agent_name(each)}, {each['model']}", []).append(each["cost_usd"])
    shares = [
        f"${sum(runs):.2f} {name}" + (f", {len(runs)} runs" if len(runs) > 1 else "") for name, runs in costs.items()
    ]
    return [f"${result['cost_usd']:.2f} in all, by the SDK's estimate", *shares] if shares else []
