"""The guards and the proof, the same for every patch, whoever wrote it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError, OutOfTime
from flakefix_ci.domain.findings import Attempt, Check, Result, Tally
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.protocols import Host
from flakefix_ci.guards import exercise_patch, inspect_patch
from flakefix_ci.guards.crashes import inputs_kept
from flakefix_ci.guards.involved import patched_tests, related_tests
from flakefix_ci.kinds import KINDS
from flakefix_ci.lab.other_orders import OtherOrders
from flakefix_ci.lab.proof import Prover, Refuted
from flakefix_ci.lab.regression import Regression
from flakefix_ci.repair.ahead import can_run_ahead, start_trials
from flakefix_ci.repair.doubts import Doubts
from flakefix_ci.repair.job import Job

_NEED_TESTS = ("collection", "assertions-run", "faults-caught", "suite")


class Examiner:
    def __init__(self, job: Job, result: Result, host: Host | None = None) -> None:
        """`result` holds what the lab found. The host has the last word on a patch that passes everything here."""
        self.job, self._result, self._host = job, result, host
        diagnosis, tallies = result.diagnosis, [each.tally for each in result.experiments]
        searched = Tally(sum(each.failures for each in tallies), sum(each.runs for each in tallies))
        self.reproduction = diagnosis.reproduction if diagnosis else None
        self.prover = Prover(KINDS, job.bench, job.failure.test, diagnosis, searched, job.journal)
        self._regression = Regression(job.bench, job.failure.test, job.journal)
        self._orders = OtherOrders(job.bench, job.journal)
        self._doubts = Doubts(job, diagnosis)
        self._faults: dict[Any, Any] = {}

    def examine(self, patch: Patch) -> Attempt:
        """Cheapest step first, stopping at the first objection."""
        job, checks = self.job, list[Check]()
        job.journal.emit("patch", title=patch.title, author=patch.author, diff=job.repository.diff(job.base, patch))
        try:
            with job.bench.within(job.bench.ample):
                attempt = self._steps(patch, checks)
        except Refuted as refuted:
            attempt = Attempt(patch, tuple(checks), counterexample=refuted.counterexample)
            if refuted.check not in checks:
                attempt = replace(attempt, checks=(*checks, *self._recorded([refuted.check])))
        except OutOfTime:
            late = Check("time", "failed", "The proof did not finish in time. Raise `budget`.")
            attempt = Attempt(patch, (*checks, *self._recorded([late])))
        job.bench.lanes.abandon(patch)
        if attempt.proof and self._host:
            attempt = self._host.verify(self._result, attempt)
        job.journal.emit("verdict", title=patch.title, proof=attempt.proof, objections=attempt.objections)
        return attempt

    def _steps(self, patch: Patch, checks: list[Check]) -> Attempt:
        job, bench, reproduction = self.job, self.job.bench, self.reproduction

        def require(found: Iterable[Check]) -> None:
            checks.extend(self._recorded(found))
            if objection := next((check for check in checks if check.status == "failed"), None):
                raise Refuted(objection)

        nature = reproduction.cause.nature if reproduction else None
        require(inspect_patch(patch, allowlist=job.allowlist, read=bench.read, target=job.target, nature=nature))
        self._start_ahead(patch)
        cure = self.prover.cure(patch)
        require(cure.checks)
        if reproduction:
            require(inputs_kept(bench, patch, reproduction, job.allowlist.is_test))
        require(bench.commands.check(line, patch) for line in bench.suite.checks)
        cautions: tuple[str, ...] = ()
        if job.obstacle:
            require(Check(name, "not-run", job.obstacle) for name in _NEED_TESTS)
        else:
            suite, cautions = self._regression.greens(patch, bench.settings.greens)
            require([suite])
            require(self._other_orders(patch))
            require(self._exercise(patch))

        proof = replace(cure.proof, greens=0 if job.obstacle else bench.settings.greens)
        doubts = self._doubts.about(patch, checks)
        cautions = (*doubts, *filter(None, [patch.caution]), *cure.cautions, *cautions)
        return Attempt(patch, tuple(checks), proof, cautions, draft=bool(doubts) or proof.grade == "green-runs")

    def _start_ahead(self, patch: Patch) -> None:
        bench, found = self.job.bench, self.reproduction
        if found and can_run_ahead(bench, found) and bench.recall(found.failing, patch).passed(found.test):
            self._regression.start(patch, bench.settings.greens)  # the longest go first
            start_trials(bench, found, patch)

    def _other_orders(self, patch: Patch) -> Iterator[Check]:
        bench, diagnosis = self.job.bench, self._result.diagnosis
        culprits = diagnosis.reproduction.culprits if diagnosis else ()
        edited = patched_tests(bench, patch, ())
        involved = patched_tests(bench, patch, (*culprits[:2], self.job.failure.test))
        state = (leak.label for leak in diagnosis.leaks) if diagnosis else ()
        related = related_tests(bench, patch, (*edited, *involved), state)
        return self._orders.check(patch, edited, involved, [*(diagnosis.writers if diagnosis else ()), *related])

    def _exercise(self, patch: Patch) -> tuple[Check, ...]:
        job, reproduction = self.job, self.reproduction
        passing = reproduction.passing if reproduction else Condition(order=(job.failure.test,))
        failing = reproduction.failing if reproduction else None
        try:
            return exercise_patch(
                job.bench, patch, test=job.failure.test, passing=passing, failing=failing, cache=self._faults
            )
        except InfrastructureError as error:
            job.bench.collect(Patch())  # if the untouched code cannot be collected either, the fault is not the patch's
            return (Check("collection", "failed", str(error)),)

    def _recorded(self, checks: Iterable[Check]) -> list[Check]:
        found = list(checks)
        for check in found:
            self.job.journal.emit("check", name=check.name, status=check.status, detail=check.detail)
        return found
