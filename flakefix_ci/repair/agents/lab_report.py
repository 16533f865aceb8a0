"""What the lab found, and what it could not try, in words for the agents."""

from collections.abc import Iterator

from flakefix_ci.domain.factors import LATENCY
from flakefix_ci.domain.findings import Diagnosis, Result, Timing
from flakefix_ci.domain.interruptions import duration
from flakefix_ci.domain.trials import Uses
from flakefix_ci.kinds import KINDS
from flakefix_ci.lab.wording import describe
from flakefix_ci.repair.job import Job


def findings(job: Job, result: Result) -> Iterator[str]:
    if job.obstacle:
        yield f"No experiment was possible, and no trigger can be tried: {job.obstacle}"
        return
    yield from _reproduced(result.diagnosis) if result.diagnosis else [f"Not reproduced. {result.summary}"]
    yield "Experiments (those that found nothing are evidence too):"
    for each in result.experiments:
        yield f"- {each.name}: failed {each.tally.failures} of {each.tally.runs}. {each.note}"
    yield from result.notes
    possible = [factor.name for kind in KINDS for factor in kind.factors if not factor.variable] + ["order", "pause"]
    if lacking := [name for name in dict.fromkeys(possible) if name not in job.bench.abilities]:
        yield f"Neither the lab nor your experiments can impose these here: {', '.join(lacking)}."
    if LATENCY.name in job.bench.abilities:
        yield "Code that runs in the browser cannot be paused or logged. Hold up its requests with `latency`."
    yield "The lab never has CI's other jobs, its shared services or its network."


def _reproduced(diagnosis: Diagnosis) -> Iterator[str]:
    found = diagnosis.reproduction
    yield f"Reproduced, as kind `{found.kind}`, in {found.tally.failures} of {found.tally.runs} runs. {found.summary}"
    for pause in found.failing.edits:
        yield f"The {'await' if pause.before.yields else 'statement'} at {pause.before} is `{pause.before.text}`."
    if found.timing:
        yield from _timing(found.timing)
    for leak in diagnosis.leaks:
        yield f"Undoing this flips the test: {leak.label} was {leak.change} ({leak.before} -> {leak.after})"
    if diagnosis.writers:
        yield f"Tests seen to write that state: {', '.join(diagnosis.writers[:20])}"
    if used := [f"{key}={value}" for key, value in vars(found.uses).items() if value != getattr(Uses(), key)]:
        yield f"The test was seen to use: {', '.join(used)}"
    yield f"A fix must pass {describe(found.failing)}, and under conditions of that kind that you will not see."


def _timing(timing: Timing) -> Iterator[str]:
    yield f"The least pause that failed it: {duration(timing.slack)}."
    if timing.fault_in:
        yield f"The order of events suggests that the {timing.fault_in} is at fault. That is a guess: check it."
    for run, steps in (("passing", timing.passing), ("failing", timing.failing)):
        if not steps:
            yield f"No {run} run could be recorded."
        else:
            yield f"In a {run} run:"
            yield from (f"{x.ms:8.1f} ms  {x.actor}  {x.place}  {'PAUSED before ' * x.paused}{x.text}" for x in steps)
