"""Puts an investigator's predicted trigger to the test."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import OutOfTime
from flakefix_ci.domain.findings import INTERMITTENT, Reproduction, Result
from flakefix_ci.domain.trials import Uses, Watch
from flakefix_ci.kinds import KINDS, diagnose
from flakefix_ci.lab.replay import replay_command
from flakefix_ci.lab.search import Search
from flakefix_ci.lab.wording import describe
from flakefix_ci.repair.agents.triggers import condition_of
from flakefix_ci.repair.job import Job

_SHARE = 0.25
"""Of the time for a proof, which one prediction may take."""


@dataclass(frozen=True)
class Tried:
    remark: str
    confirmed: bool = False


class Predictions:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._tried: dict[Condition, Tried] = {}

    def put_to_test(self, trigger: Mapping[str, Any], focus: str, result: Result) -> tuple[Tried, Result]:
        """What came of it, and the result with the experiment added. A surer reproduction replaces the known one."""
        job, bench, test = self.job, self.job.bench, self.job.failure.test
        if job.obstacle:
            return Tried("Its trigger was not tried, since the tests cannot run here."), result
        known = result.diagnosis.reproduction if result.diagnosis else None
        try:
            condition = condition_of(trigger, test, bench, known.uses if known else Uses())
        except ValueError as error:
            return Tried(f"Its trigger was refused: {error}"), result
        if condition in self._tried:
            return self._tried[condition], result
        if not (condition.factors or condition.needs):
            return Tried("It predicted no trigger."), result
        if not bench.can(condition):
            return Tried(f"This test runner cannot run the test {describe(condition)}."), result
        if known and known.certain and _repeats(condition, known):
            return Tried("Its trigger only repeats what the lab had found, so it confirms nothing."), result

        name = f"predicted by the {focus} investigator"
        search = Search(KINDS, bench, job.failure, job.journal)
        search.book.signature = known.failure.signature if known else None
        try:
            with bench.within(_SHARE * bench.ample):
                # The proof needs to know whether the trials share a database.
                search.confirmer.uses = (
                    known.uses if known else bench.run(search.confirmer.base, watch=Watch(uses=True)).uses
                )
                found = search.trigger(condition, name)
        except OutOfTime:
            found = None
        tallies = (
            replace(each, note=each.note or f"Run {describe(condition)}.")
            for each in search.book.experiments
            if each.name == name
        )
        result = replace(result, experiments=(*result.experiments, *tallies))
        # A test that fails by chance anyway confirms nothing by failing once more.
        confirmed = found is not None and found.cause != INTERMITTENT
        outcome = f"made the test fail. {found.summary}" if found and confirmed else "did not make it fail at will."
        self._tried[condition] = Tried(f"Running it {describe(condition)} {outcome}", confirmed)
        if found and (known is None or (found.certain and not known.certain)):
            result = self._adopt(found, result)
        return self._tried[condition], result

    def _adopt(self, found: Reproduction, result: Result) -> Result:
        bench, journal = self.job.bench, self.job.journal
        found = replace(found, replay=replay_command(bench, found))
        journal.emit("reproduced", kind=found.kind, summary=found.summary, replay=found.replay)
        with bench.within(_SHARE * bench.ample):
            diagnosis = diagnose(bench, found)
        journal.emit("diagnosed", state=[leak.label for leak in diagnosis.leaks], writers=diagnosis.writers)
        return replace(result, outcome="reproduced", summary=found.summary, diagnosis=diagnosis)


def _repeats(condition: Condition, known: Reproduction) -> bool:
    failing = known.failing
    covers = condition.needs >= failing.needs and condition.variables.keys() >= failing.variables.keys()
    return covers and set(condition.order) >= set(failing.order)
