"""The agents' cycles: investigate, cross-check, select, fix, review and prove, until a patch holds or a budget ends."""

from dataclasses import replace

from flakefix_ci.agents import AgentPool
from flakefix_ci.agents.prompts import NOTES
from flakefix_ci.domain.findings import Attempt, Check, Result
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.protocols import Host
from flakefix_ci.domain.text import one_line
from flakefix_ci.repair.agents import inquiry
from flakefix_ci.repair.agents.checkout import open_checkout
from flakefix_ci.repair.agents.dossier import recon
from flakefix_ci.repair.agents.fixing import Fixer, NotSolved, OutOfReach
from flakefix_ci.repair.agents.investigation import Investigation, objections
from flakefix_ci.repair.agents.predictions import Predictions
from flakefix_ci.repair.examiner import Examiner
from flakefix_ci.repair.job import Job

_MOST_IDLE_CYCLES = 2
_KEPT_FROM_ALL, _KEPT_FROM_INVESTIGATORS = 0.5, 0.35
"""Shares of the budget that is left: for the repair; and, of the rest, for the verifiers."""


def try_agents(job: Job, host: Host, result: Result, examiner: Examiner) -> Result:
    """`verified` but not yet proposed; `escalated`; or `infrastructure` if the model cannot be reached."""
    pool = AgentPool(job.bench.settings.agents, job.journal, job.repository.root)
    with open_checkout(job.repository, job.base) as checkout:
        result = _Team(Investigation(job, pool, checkout, result), host, examiner).work()
    return replace(result, cost_usd=pool.cost_usd, spending=tuple(pool.spending))


class _Team:
    def __init__(self, case: Investigation, host: Host, examiner: Examiner) -> None:
        self.case, self.job, self.host, self.examiner = case, case.job, host, examiner
        self.settings = case.pool.settings
        self._predictions = Predictions(case.job)
        self._stumble = ""
        """Why the latest cycle gave no fix."""
        self._standing: inquiry.Lead | None = None
        """A diagnosis that an experiment supports, whose patch was rejected."""

    def work(self) -> Result:
        case, idle = self.case, 0
        self._brief()
        for cycle in range(1, self.settings.cycles + 1):
            case.cycle, case.answers = cycle, []
            self.job.journal.emit("cycle", number=cycle, of=self.settings.cycles)
            try:
                changed = self._cycle()
            except OutOfReach as proposal:
                return self._ended(f"The cure lies outside the files that flakefix may edit. {proposal}")
            if case.result.attempts and case.result.attempts[-1].proof:
                return replace(case.result, outcome="verified")
            self.job.journal.emit("cycle-failed", number=cycle, changed=changed, why=self._stumble)
            if halt := case.pool.halt:
                return self._ended(halt.detail, outage=halt.status == "no-access")
            # The others can be spared, but without a fixer each further investigation is wasted.
            needed = case.answers[-1:] if case.pool.spending[-1].role == "fixer" else case.answers
            if all(answer.status == "unavailable" for answer in needed):
                return self._ended(needed[0].detail, outage=True)
            idle = 0 if changed else idle + 1
            if idle == _MOST_IDLE_CYCLES:
                return self._ended(f"Two cycles in a row brought no new patch. {self._stumble}")
        return self._ended(f"The agents used all their cycles ({self.settings.cycles}). {self._stumble}")

    def _brief(self) -> None:
        self.job.phase("recon")
        self.case.dossier = recon(self.job, self.case.result, self.case.checkout)

    def _cycle(self) -> bool:
        """Whether it came up with a finished patch that had not been tried."""
        case, lead, again = self.case, self._standing, self._standing is not None
        self._standing = None
        if self.settings.team == "full" and not (lead := lead or self._diagnose()):
            failed = [answer.detail for answer in case.answers if answer.value is None]
            self._stumble = " ".join(["No hypothesis survived.", *failed[:1]])
            return False
        fixer = Fixer(case, lead)
        try:
            if self._is_repeat(fixer.carry_out(again=again)):
                return False
        except NotSolved as unsolved:
            self._stumble = str(unsolved)
            if unsolved.patch.edits:
                self._add(Attempt(unsolved.patch, (*unsolved.checks, Check("plan", "failed", str(unsolved)))))
            elif lead:
                lead.remark(self._stumble)
                cycle = lead.hypothesis.cycle
                others = [each for each in case.result.hypotheses if not (each.chosen and each.cycle == cycle)]
                case.result = replace(case.result, hypotheses=(*others, lead.hypothesis))
            if fixer.checkpoint.edits:
                case.note(f"Cycle {case.cycle}'s finished steps are in checkpoints/cycle-{case.cycle}.patch, unproved.")
            return False
        review = fixer.review()
        if self._is_repeat(fixer.checkpoint):
            return False
        attempt = Attempt(fixer.checkpoint, review) if objections(review) else self._prove(fixer, review)
        self._add(attempt)
        self._standing = lead if case.settled else None
        self._stumble = f"The last patch was rejected by {one_line(objections(attempt.checks), 300)}"
        if attempt.proof and fixer.lesson:
            case.note(f"A line for {NOTES}, which every run reads: {one_line(fixer.lesson, 400)}")
        return True

    def _diagnose(self) -> inquiry.Lead | None:
        case, known = self.case, self.case.result
        cause = case.settled if case.cycle == 1 else None  # a later investigation follows a plan that led nowhere
        # A bug in the product needs a plan first, since its files may be closed to the fixer.
        if cause and not (cause.timing and cause.timing.fault_in == "product"):
            return inquiry.labs_own(case, cause)
        with case.pool.reserving(_KEPT_FROM_ALL):
            with case.pool.reserving(0 if cause else _KEPT_FROM_INVESTIGATORS):
                leads = inquiry.investigate(case, self._predictions, cause)
            if case.result.diagnosis is not known.diagnosis:
                self.examiner = Examiner(self.job, case.result, self.host)
                case.dossier = recon(self.job, case.result, case.checkout)
            if not cause:
                inquiry.cross_check(case, leads)
            chosen = inquiry.select(case, leads)
        hypotheses = [lead.hypothesis for lead in leads]
        for hypothesis in hypotheses:
            self.job.journal.emit("hypothesis", **vars(hypothesis))
        case.result = replace(case.result, hypotheses=(*case.result.hypotheses, *hypotheses))
        if chosen and (refusals := list(filter(None, map(self.job.allowlist.refusal, chosen.files)))):
            if chosen.hypothesis.diff:
                self.job.journal.write("proposed.patch", chosen.hypothesis.diff)
            raise OutOfReach(
                f"{'; '.join(refusals)}. The proposed change: {' '.join(chosen.hypothesis.steps)} "
                "Make it by hand, or add product code to `allowlist`."
            )
        return chosen

    def _is_repeat(self, patch: Patch) -> bool:
        """A second proof of the same patch would only be a second chance to be lucky."""
        finished = (each for each in self.case.result.attempts if all(check.name != "plan" for check in each.checks))
        if repeat := any(each.patch.edits == patch.edits for each in finished):
            self._stumble = "The fixer repeated a patch that had been rejected."
        return repeat

    def _prove(self, fixer: Fixer, review: tuple[Check, ...]) -> Attempt:
        self.job.phase("prove")
        attempt = self.examiner.examine(fixer.checkpoint)
        if attempt.proof and attempt.proof.grade == "green-runs" and not review:
            review = (fixer.opinion(),)
        attempt = replace(attempt, checks=(*review, *attempt.checks))
        if objections(review):
            return replace(attempt, proof=None)
        if any(check.status == "not-run" for check in review):
            caution = "This patch needs the reviewer, which gave no verdict."
            return replace(attempt, draft=True, cautions=(*attempt.cautions, caution))
        return attempt

    def _add(self, attempt: Attempt) -> None:
        self.case.result = replace(self.case.result, attempts=(*self.case.result.attempts, attempt))

    def _ended(self, why: str, *, outage: bool = False) -> Result:
        result = self.case.result
        summary = f"{result.summary} {why}".strip()
        return replace(result, outcome="infrastructure" if outage else "escalated", summary=summary)
