"""Tries the remedies in turn, until one is proved."""

import contextlib
import itertools
from collections.abc import Iterator

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.errors import OutOfTime
from flakefix_ci.domain.findings import Attempt, Diagnosis, Failure
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.kinds import KINDS, diagnose, kind_of
from flakefix_ci.lab.search import Search
from flakefix_ci.languages import editor_for
from flakefix_ci.repair.examiner import Examiner
from flakefix_ci.repair.formatting import Formatting
from flakefix_ci.repair.job import Job

_MOST_LAYERS = 3
"""A test may have several polluters with a leak each, and other tests may rely on a leak."""
_MOST_ATTEMPTS = 12


def try_remedies(job: Job, diagnosis: Diagnosis, examiner: Examiner) -> tuple[Attempt, ...]:
    """Every attempt made. If one was proved, it is the last."""
    attempts: list[Attempt] = []
    with job.bench.within(2 * job.bench.ample), contextlib.suppress(OutOfTime):
        for attempt in itertools.islice(_Remedies(job, examiner).attempts(diagnosis, UNPATCHED, 1), _MOST_ATTEMPTS):
            attempts.append(attempt)
            if attempt.proof:
                break
    return tuple(attempts)


def propose(context: Context) -> Iterator[Patch]:
    """What the cause's kind asks for, as the test's language writes it."""
    seen = set()
    for patch in kind_of(context.reproduction.cause).remedies(editor_for(context)):
        if patch.edits and patch.edits not in seen and all(context.editable(edit.path) for edit in patch.edits):
            seen.add(patch.edits)
            yield patch


class _Remedies:
    def __init__(self, job: Job, examiner: Examiner) -> None:
        self.job, self.examiner = job, examiner
        self._counterexamples: list[Condition] = []
        self._formatting = Formatting(job.bench)

    def attempts(self, diagnosis: Diagnosis, beneath: Patch, layer: int) -> Iterator[Attempt]:
        partial: tuple[Patch, Condition] | None = None
        for patch in self._candidates(diagnosis, beneath):
            if not all(self._passes(each, patch) for each in self._counterexamples):
                continue
            attempt = self.examiner.examine(patch)
            yield attempt
            if attempt.counterexample:
                self._counterexamples.append(attempt.counterexample)
                # A later remedy covers more tests: a better start if the target is uncured, a worse if it broke one.
                if partial is None or attempt.counterexample.order[-1] == self.job.failure.test:
                    partial = (patch, attempt.counterexample)
        if partial and layer < _MOST_LAYERS and (remaining := self._diagnose_remainder(*partial)):
            yield from self.attempts(remaining, partial[0], layer + 1)

    def _candidates(self, diagnosis: Diagnosis, beneath: Patch) -> Iterator[Patch]:
        """Remedies that cure the known failure. Those that leave the test unable to run twice come last."""
        job = self.job
        context = Context(
            diagnosis,
            job.bench.inventory,
            job.bench.read,
            editable=lambda path: job.allowlist.refusal(path) is None,
            is_test=job.allowlist.is_test,
            files=job.bench.files,
            cures=lambda patch: self._passes(diagnosis.reproduction.failing, patch),
        ).on(beneath)
        second_best = []
        for remedy in propose(context):
            patch = self._formatting.apply(beneath.then(remedy), editor_for(context).formatters)
            if not self._passes(diagnosis.reproduction.failing, patch):
                job.journal.emit("dropped", title=remedy.title, author=remedy.author)
            elif self.examiner.prover.survives_second_run(patch):
                yield patch
            else:
                second_best.append(patch)
        yield from second_best

    def _passes(self, condition: Condition, patch: Patch) -> bool:
        return self.job.bench.recall(condition, patch).passed(condition.order[-1])

    def _diagnose_remainder(self, patch: Patch, condition: Condition) -> Diagnosis | None:
        """Why the target still fails; or why another test leant on what the patch took away."""
        bench, test = self.job.bench, condition.order[-1]
        if test == self.job.failure.test:
            found = Search(KINDS, bench, Failure(test), self.job.journal, patch).trigger(
                condition, "what the patch leaves"
            )
            return diagnose(bench, found, patch) if found else None
        with bench.within(min(bench.time_left, bench.budget / 4)):
            found = Search(KINDS, bench, Failure(test), self.job.journal).run().reproduction
        return diagnose(bench, found) if found else None
