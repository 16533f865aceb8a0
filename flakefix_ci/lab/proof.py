"""The evidence that a patch cures a flake: the old code fails, the new code does not, and nothing else is lost."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.findings import Check, Diagnosis, Grade, Proof, Reproduction, Tally
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.protocols import Recorder
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.domain.trials import Request, Trial
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.kind import Candidate, Challenge, Kind
from flakefix_ci.lab.notebook import with_hash_seed
from flakefix_ci.lab.statistics import chance_of_clean_runs, runs_needed
from flakefix_ci.lab.wording import describe

FORCED_RUNS = 5


class Refuted(Exception):
    """A step of the proof failed."""

    def __init__(self, check: Check, counterexample: Condition | None = None) -> None:
        super().__init__(check.detail)
        self.check, self.counterexample = check, counterexample


@dataclass(frozen=True)
class Cure:
    """What the trials of the target test showed. The suite's green runs complete the proof."""

    proof: Proof
    checks: tuple[Check, ...]
    cautions: tuple[str, ...] = ()


def start_forced_runs(bench: Bench, reproduction: Reproduction, patch: Patch) -> None:
    """Those that `Prover` will ask for."""
    done = reproduction.tally.runs if reproduction.minimal and not patch.edits else 0
    for condition in _forced(reproduction, range(done, FORCED_RUNS)):
        bench.ahead(Request(condition, patch))


def _forced(reproduction: Reproduction, runs: Iterable[int]) -> list[Condition]:
    return [with_hash_seed(reproduction.failing, run) for run in runs]


class Prover:
    """Proves patches for one flake. It remembers the old code's record, and how many patches have had their chance."""

    def __init__(
        self,
        kinds: Sequence[Kind],
        bench: Bench,
        test: str,
        diagnosis: Diagnosis | None,
        searched: Tally,
        recorder: Recorder,
    ) -> None:
        self.bench, self.test, self.diagnosis, self.recorder = bench, test, diagnosis, recorder
        self._kinds, self._searched = kinds, searched
        self._before: Tally | None = None
        self._attempts = 0

    def cure(self, patch: Patch) -> Cure:
        """Raises Refuted if the patched test fails, or does not run, under any condition."""
        if self.diagnosis is None:
            luck = chance_of_clean_runs(self._searched, self.bench.settings.greens)
            check = Check("reproducing condition", "not-run", "The failure was never reproduced.")
            return Cure(Proof("green-runs", self._searched, Tally(), chance=luck), (check,))
        reproduction = self.diagnosis.reproduction
        self._require("reproducing condition", self._recall(reproduction.failing, patch))
        before = self._old_record(reproduction)
        grade, runs = self._grade(reproduction, before)
        unseen, cautions = self._unseen(patch, self.diagnosis)
        for condition in self.bench.side_by_side(_forced(reproduction, range(runs)), partial(Request, patch=patch)):
            self._require("reproducing condition", self._run(condition, patch, fresh=True))
        chance = None if grade == "forced" else chance_of_clean_runs(before, runs)
        counts = f"Failed {before.failures} of {before.runs} runs before, 0 of {runs} after."
        checks = [Check("reproducing condition", "passed", counts)]
        if unseen.runs:
            checks.append(Check("unseen conditions", "passed", f"Passed all {unseen.runs}."))
        if reproduction.uses.lasting_services and not self.bench.suite.reset:
            cautions.append(
                "The trials shared a database that no `reset` command restored, so they were not independent."
            )
        return Cure(Proof(grade, before, Tally(0, runs), unseen, chance=chance), tuple(checks), tuple(cautions))

    def survives_second_run(self, patch: Patch) -> bool:
        """Whether an order-dependent test, once patched, also copes with what it leaves behind itself."""
        if self.diagnosis is None or not self.diagnosis.reproduction.cause.by_order or self.test == OUTSIDE:
            return True
        twice = replace(self.diagnosis.reproduction.failing, order=(self.test,) * 2)
        return not self.bench.can(twice) or self._recall(twice, patch).passed(self.test)

    def _old_record(self, reproduction: Reproduction) -> Tally:
        if self._before is None:
            self._before = reproduction.tally if reproduction.minimal else Tally()
            while self._before.runs < FORCED_RUNS:
                execution = self.bench.run(with_hash_seed(reproduction.failing, self._before.runs)).of(self.test)
                self._before = self._before.plus(
                    bool(execution and execution.signature == reproduction.failure.signature)
                )
        return self._before

    def _grade(self, reproduction: Reproduction, before: Tally) -> tuple[Grade, int]:
        independent = bool(self.bench.suite.reset) or not reproduction.uses.lasting_services
        # Load only makes a failure likelier, however often it was seen.
        if before.failures == before.runs and reproduction.certain and independent and not reproduction.failing.loaded:
            return "forced", FORCED_RUNS
        self._attempts += 1
        affordable = int(self.bench.time_left / 2 / self.bench.run(reproduction.failing).seconds)
        if before.failures and (needed := runs_needed(before, self._attempts)) <= affordable:
            return "statistical", needed
        return "green-runs", min(affordable, 100)

    def _unseen(self, patch: Patch, diagnosis: Diagnosis) -> tuple[Tally, list[str]]:
        reproduction = diagnosis.reproduction
        candidate = Candidate(self.bench, patch, diagnosis, self.recorder)
        runs, cautions = 0, []
        for challenge in (each for kind in self._kinds for each in kind.challenges(candidate)):
            for condition in self._affordable(challenge, patch):
                trial = self._run(condition, patch, challenge.fresh)
                if trial.failed(self.test) or (trial.of(self.test) and not trial.passed(self.test)):
                    cautions += self._weigh(trial, patch, reproduction)
                runs += trial.passed(self.test)
        if not reproduction.harms_itself and not self.survives_second_run(patch):
            cautions.append("The patched test fails on a second run in one process.")
        return Tally(0, runs), list(dict.fromkeys(cautions))

    def _affordable(self, challenge: Challenge, patch: Patch) -> Iterator[Condition]:
        end, conditions = time.monotonic() + challenge.seconds, filter(self.bench.can, challenge.conditions)
        request = partial(Request, patch=patch, fresh=challenge.fresh)
        yield from self.bench.side_by_side(itertools.islice(conditions, challenge.least), request)
        if time.monotonic() < end:
            rest = self.bench.side_by_side(conditions, request)
            yield from itertools.takewhile(lambda _: time.monotonic() < end, rest)

    def _weigh(self, trial: Trial, patch: Patch, reproduction: Reproduction) -> list[str]:
        """A failure under an unseen condition refutes the patch, unless it is a different one that will not repeat."""
        execution = trial.of(self.test)
        assert execution is not None
        original = reproduction.failure.signature
        same = execution.signature is not None and execution.signature == original
        if same and not trial.forked:
            raise self._refutation("unseen conditions", trial)
        for _ in range(2):
            self._require("unseen conditions", self._run(trial.condition, patch, fresh=True))
        return [f"It failed once {describe(trial.condition)}, and passed two repeats: {execution.message}"]

    def _require(self, step: str, trial: Trial) -> None:
        condition = trial.condition
        ran = {each.test for each in trial.executions if each.status != "skipped"}
        if not trial.passed(self.test):
            raise self._refutation(step, trial)
        # A polluter that no longer runs would cure its victim too. But an id may also change by itself.
        missing = (set(condition.order) & self.bench.durations.keys()) - ran
        if missing and any(each.test in missing for each in self.bench.run(condition).executions):
            raise self._refutation(step, trial)

    def _run(self, condition: Condition, patch: Patch, fresh: bool) -> Trial:
        return self._recorded(self.bench.run(condition, patch, fresh=fresh))

    def _recall(self, condition: Condition, patch: Patch) -> Trial:
        return self._recorded(self.bench.recall(condition, patch))

    def _recorded(self, trial: Trial) -> Trial:
        verdict = "passes" if trial.passed(self.test) else "fails"
        self.recorder.emit("trial", experiment="proof", condition=describe(trial.condition), verdict=verdict)
        return trial

    def _refutation(self, step: str, trial: Trial) -> Refuted:
        where = describe(trial.condition)
        failure = next((each for each in trial.executions if each.test == self.test and each.status == "failed"), None)
        if failure:
            return Refuted(Check(step, "failed", f"The test still fails {where}: {failure.message}"), trial.condition)
        return Refuted(Check(step, "failed", f"A test no longer runs {where}. {' '.join(trial.errors)}".strip()))
