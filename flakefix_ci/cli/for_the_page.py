"""What only a local command can tell its run's page: the lines of a race, and how to prove one's own fix."""

from collections.abc import Mapping
from typing import Any

from flakefix_ci.domain.findings import Result
from flakefix_ci.lab.replay import program
from flakefix_ci.repair.job import Job
from flakefix_ci.report.lanes import split_place
from flakefix_ci.secrets import redact, shell_line

_CONTEXT = 4
_CARRIED_OVER = (
    "junit",
    "log",
    "suite",
    "runner",
    "reset",
    "test_timeout",
    "budget",
    "greens",
    "allowlist",
    "runs_dir",
)


def record(job: Job, result: Result, flags: Mapping[str, Any]) -> None:
    timing = result.diagnosis.reproduction.timing if result.diagnosis else None
    if timing and (places := {step.place for step in (*timing.passing, *timing.failing)}):
        job.journal.emit("excerpts", lines={place: _around(job, place) for place in sorted(places)})
    if result.outcome in ("escalated", "rejected", "not-reproduced"):
        command = _prove_command(job.failure.test, flags)
        job.journal.emit("to-prove", command=command, uncommitted=job.base != job.repository.head())


def _around(job: Job, place: str) -> list[tuple[int, str]]:
    path, line = split_place(place)
    # The whole file is redacted, since a secret may span more lines than are kept.
    source = (job.bench.read(path) or b"").decode(errors="replace")
    lines = redact(source).split("\n")
    if len(lines) != source.count("\n") + 1:  # the numbers would be wrong
        return []
    return [(n, text.rstrip()[:300]) for n, text in enumerate(lines, 1) if abs(n - line) <= _CONTEXT]


def _prove_command(test: str, flags: Mapping[str, Any]) -> str:
    words = [*program(), "prove", test]
    for name in _CARRIED_OVER:
        for value in _each(flags.get(name)):
            words += [f"--{name.replace('_', '-')}", value]
    command = _each(flags.get("command"))
    return shell_line([*words, "--", *command] if command else words)


def _each(given: object) -> list[str]:
    return [str(each) for each in (given if isinstance(given, tuple | list) else [given]) if each is not None]
