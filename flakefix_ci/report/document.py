"""A result as the JSON document of schemas/result.schema.json. Every other view is made from that."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from flakefix_ci.domain.findings import Attempt, Diagnosis, Result
from flakefix_ci.domain.patches import Patch
from flakefix_ci.journal import plain
from flakefix_ci.secrets import redact_data

VERSION = 1
Document = dict[str, Any]


def document(result: Result, *, run_dir: Path, commit: str, seconds: float, diff: Callable[[Patch], str]) -> Document:
    fix = result.attempts[-1] if result.outcome == "verified" and result.attempts else None
    found: Document = plain(
        {
            "version": VERSION,
            "outcome": result.outcome,
            "summary": result.summary,
            "test": result.test,
            "commit": commit,
            "reproduction": result.diagnosis and _reproduction(result.diagnosis),
            "proof": fix and fix.proof,
            "branch": result.branch,
            "url": result.url,
            "draft": bool(fix and fix.draft),
            "cautions": fix.cautions if fix else (),
            "attempts": [_attempt(attempt, diff) for attempt in result.attempts],
            "experiments": [{"name": each.name, **plain(each.tally), "note": each.note} for each in result.experiments],
            "notes": result.notes,
            "run_dir": run_dir,
            "cost_usd": result.cost_usd,
            "agents": result.spending,
            "hypotheses": result.hypotheses,
            "digest": next((each.cause for each in reversed(result.hypotheses) if each.chosen), ""),
            "seconds": round(seconds, 1),
        }
    )
    # Before any view escapes or shortens a secret beyond recognition.
    return dict(redact_data(found))


def _reproduction(diagnosis: Diagnosis) -> Document:
    found = diagnosis.reproduction
    failure, timing = found.failure, found.timing
    return {
        "kind": found.kind,
        "culprits": found.culprits,
        "replay": found.replay,
        "summary": found.summary,
        "fails_with": found.failing.as_data(),
        "passes_with": found.passing and found.passing.as_data(),
        **plain(found.tally),
        "minimal": found.minimal,
        "failure": {
            "message": failure.message,
            "file": failure.signature.file if failure.signature else "",
            "line": failure.line,
            "details": failure.details,
        },
        "state": [
            {name: getattr(leak, name) for name in ("kind", "label", "change", "before", "after")}
            for leak in diagnosis.leaks
        ],
        "writers": diagnosis.writers,
        "sites": [str(each.before) for each in found.failing.edits],
        "slack_ms": timing and round(1000 * timing.slack),
        "fault_in": timing and timing.fault_in,
        "events": {"passing": timing.passing, "failing": timing.failing} if timing else None,
    }


def _attempt(attempt: Attempt, diff: Callable[[Patch], str]) -> Document:
    patch = attempt.patch
    return {
        "title": patch.title,
        "reason": patch.reason,
        "author": patch.author,
        "diff": diff(patch),
        "proved": attempt.proof is not None,
        "checks": attempt.checks,
    }
