"""The tool with which an agent runs a trial. Its trials are in no tally, so they count towards no proof."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from flakefix_ci.agents import Tool, ToolError, quoted
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import FlakefixError, OutOfTime
from flakefix_ci.domain.interruptions import Logpoint
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.trials import Trial, Uses, Watch
from flakefix_ci.lab.recording import Recording
from flakefix_ci.lab.wording import describe
from flakefix_ci.repair.agents.excerpts import failure_text
from flakefix_ci.repair.agents.investigation import Investigation
from flakefix_ci.repair.agents.timeline import timeline
from flakefix_ci.repair.agents.triggers import condition_of, statement_at
from flakefix_ci.resources import resource
from flakefix_ci.secrets import is_secret_field

_SHARE = 0.25
"""Of the time for a proof, which one trial may take."""
_NAME = r"(?:@{0,2}(?!__)[A-Za-z_]\w*)"
_READING = rf"""{_NAME}(?:\.{_NAME}\??|\[(?:-?\d+|:?{_NAME}|"[\w .-]*"|'[\w .-]*')\]|\(\))*"""
_EXPRESSION = re.compile(rf"{_READING}|len\({_READING}\)", re.ASCII)
"""With no arguments and no operators, it cannot name a file, a host or a query of its own."""
_ENVIRONMENTS = frozenset(("environ", "environb", "Environ", "env", "ENV", "getenv"))


def _parameters() -> dict[str, Any]:
    tool, answer = (
        json.loads(resource("schemas", f"{name}.schema.json").read_bytes()) for name in ("experiment", "investigator")
    )
    trigger = answer["properties"]["trigger"]["properties"]
    return {"type": "object", "additionalProperties": False, "properties": tool["properties"] | trigger}


def experiment_tools(case: Investigation, edits: Callable[[], Patch] | None = None) -> tuple[Tool, ...]:
    """For one agent. `edits` gives the fixer's patch so far."""
    if case.job.obstacle or case.pool.settings.experiments <= 0:
        return ()
    description = (
        "Run the flaky test once, now, in the lab. With no arguments it runs alone and undisturbed. "
        f"You get its outcome, logged values and the order of events. You have {case.pool.settings.experiments} runs."
    )
    parameters = _parameters()
    if edits is None:
        del parameters["properties"]["untouched"]
    return (Tool("experiment", description, parameters, _Experiments(case, edits).run),)


class _Experiments:
    def __init__(self, case: Investigation, edits: Callable[[], Patch] | None) -> None:
        self._case, self._edits = case, edits
        self._bench, self._test = case.job.bench, case.job.failure.test
        self._left = case.pool.settings.experiments

    def run(self, asked: dict[str, Any]) -> str:
        bench = self._bench
        if not self._left:
            raise ToolError("You have used all your experiments. Answer from what you have.")
        patch = self._edits() if self._edits and not asked.get("untouched") else UNPATCHED
        try:
            condition = self._condition(asked, patch)
            logpoints = tuple(self._logpoint(each, patch) for each in asked.get("log", ()))
        except ValueError as error:
            raise ToolError(f"It was not run: {error}.") from None
        if lacking := condition.needs - bench.abilities:
            raise ToolError(f"It was not run: this test runner cannot impose {', '.join(sorted(lacking))}.")
        self._left -= 1
        traced = bool(logpoints or condition.edits or asked.get("trace")) and "pause" in bench.abilities
        try:
            with bench.within(min(_SHARE * bench.ample, self._case.pool.time_left)):
                trial = bench.run(condition, patch, watch=Watch(events=traced, logpoints=logpoints), fresh=False)
        except OutOfTime:
            raise ToolError("It did not end in time. Try shorter delays, or fewer tests.") from None
        except FlakefixError as error:
            raise ToolError(quoted("why it could not run", str(error), 4_000)) from None
        heading = f"Run on {'your edits' if patch.edits else 'the untouched code'}, {describe(condition)}."
        return "\n\n".join([heading, *self._account(trial, logpoints, traced=traced), f"{self._left} runs are left."])

    def _condition(self, asked: Mapping[str, Any], patch: Patch) -> Condition:
        diagnosis = self._case.result.diagnosis
        known = diagnosis.reproduction if diagnosis else None
        own = condition_of(asked, self._test, self._bench, known.uses if known else Uses(), patch)
        if not (start := asked.get("start_from")):
            return own
        refuting = [each.counterexample for each in self._case.result.attempts if each.counterexample]
        base = (known and known.failing) if start == "reproduction" else next(reversed(refuting), None)
        if not base:
            raise ValueError(f"there is no {start} to start from")
        for factor, value in own.factors:
            base = base.given(factor, value)
        return replace(base, order=(*own.order[:-1], *base.order), edits=(*base.edits, *own.edits))

    def _logpoint(self, asked: Mapping[str, Any], patch: Patch) -> Logpoint:
        if not _EXPRESSION.fullmatch(expression := asked["expression"].strip()):
            raise ValueError(
                "an expression to log is a name, then only `.name`, `[key]` or `()`; it may stand in `len(...)`"
            )
        # A value that was cut up or encoded would get past the removal of secrets.
        names = re.findall(r"\w+", expression)
        if any(map(is_secret_field, names)) or not _ENVIRONMENTS.isdisjoint(names[:-2]):
            raise ValueError(f"`{expression}` may hold a secret")
        return Logpoint(statement_at(asked, self._test, self._bench, patch), expression)

    def _account(self, trial: Trial, logpoints: tuple[Logpoint, ...], *, traced: bool) -> Iterator[str]:
        test = (trial.condition.order or (self._test,))[-1]
        if (run := trial.of(test)) is None:
            yield f"The test did not run.\n{quoted('output', ' '.join(trial.errors) or trial.output, 4_000)}"
            return
        yield f"Outcome: {run.status}, in {run.seconds:.2f} s."
        if run.status == "failed":
            yield quoted(f"the failure of {test}", failure_text(run.message, run.details), 4_000)
        if not traced:
            return
        paused = {each.statement for each in trial.events if each.mark == "interrupted"}
        reached = {each.statement for each in trial.events}
        for each in trial.condition.edits:
            if each.before not in paused:
                yield f"The pause at {each.before} had no effect: that pass of the statement never came."
        for place in {each.before for each in logpoints} - {x.statement for x in trial.events if x.mark == "logged"}:
            why = "the run ended during its pause, and values are read after it" if place in reached else "it never ran"
            yield f"Nothing was logged at {place}: {why}."
        recording = Recording(trial.events, self._bench.inventory.by_id[test].file)
        yield quoted("the order of events", timeline(recording), 12_000)
