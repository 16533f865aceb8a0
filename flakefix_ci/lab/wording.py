"""Conditions in words."""

from flakefix_ci.domain.findings import Tally
from flakefix_ci.domain.trials import Condition


def describe(condition: Condition) -> str:
    """A phrase that can follow "fails" or "passes"."""
    *before, test = condition.order or ("",)
    parts = []
    if before == [test]:
        parts.append("on its second run in one process")
    elif before:
        parts.append("after " + (" and ".join(before) if len(before) <= 3 else f"{len(before)} other tests"))
    if 0 < len(condition.imports) <= 3 and not before:
        files = " and ".join(each.partition("::")[0] for each in condition.imports)
        parts.append(f"once {files} {'is' if len(condition.imports) == 1 else 'are'} loaded")
    elif condition.imports and not before:
        parts.append("once the other test files are loaded")
    for value, words in (
        (condition.hash_seed is not None, f"with PYTHONHASHSEED={condition.hash_seed}"),
        (condition.seed is not None, f"with random seed {condition.seed}"),
        (condition.shuffle is not None, f"under the runner's shuffle seed {condition.shuffle}"),
        (condition.clock, f"at {condition.clock}"),
        (condition.timezone, f"in the time zone {condition.timezone}"),
        (condition.oversleep, f"when each sleep overruns by {condition.oversleep:g} s"),
        (condition.thread_lag, f"when background threads and tasks run {condition.thread_lag:g} s late"),
        (condition.latency, f"when responses come {condition.latency:g} s late"),
        (condition.cpu_load, "on a busy CPU"),
        (condition.busy_ports, f"while port {', '.join(map(str, condition.busy_ports))} is in use"),
        (condition.busy_paths, f"when {', '.join(condition.busy_paths)} already exists"),
    ):
        if value:
            parts.append(words)
    return " ".join(parts) or ("alone" if test else "in the whole suite")


def with_cause(failing: Condition, tally: Tally, control: Condition | None, *, steady: bool = True) -> str:
    """`steady`: the control passed every time."""
    how = "Fails" if tally.failures == tally.runs else f"Fails in {tally.failures} of {tally.runs} runs"
    if control is None:
        return f"{how} {describe(failing)}."
    return f"{how} {describe(failing)}; {'passes' if steady else 'fails less often'} {describe(control)}."


def without_cause(failing: Condition, tally: Tally, *, imposed: bool) -> str:
    """The tally leaves out the failure that the search came upon."""
    where = describe(failing)
    if tally.failures:
        seen = f"Fails in {tally.failures} of {tally.runs} runs {where}, with nothing changed between them."
    elif tally.runs:
        seen = f"Failed {where}, but in 0 of {tally.runs} repeats."
    else:
        seen = f"Failed once {where}, and was not repeated."
    return f"{seen} The trials do not show that this condition is the cause." if imposed else seen
