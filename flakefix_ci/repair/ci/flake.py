"""One flake of a CI job, through the repair loop to a merge request or an issue."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from flakefix_ci.config import Settings
from flakefix_ci.domain.findings import Result
from flakefix_ci.domain.reports import plain_name
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.hosts.gitlab.ledger import Progress
from flakefix_ci.hosts.gitlab.submission import Submission
from flakefix_ci.hosts.gitlab.values import family
from flakefix_ci.journal import Journal
from flakefix_ci.lab.bench import DEFAULT_BUDGET
from flakefix_ci.repair import loop
from flakefix_ci.repair.ci.benches import Benches, Located
from flakefix_ci.repair.ci.host import GitLabHost
from flakefix_ci.repair.ci.results import Results, why_stopped
from flakefix_ci.repair.ci.triage import Sighting
from flakefix_ci.repair.ci.write_up import WriteUp
from flakefix_ci.repair.job import Job
from flakefix_ci.repair.records import found_before, keeping

_UNSURE = (
    "It failed once and was not run again, so it may be really broken, and no money was spent on it. "
    "If it is flaky, run `fix flaky`."
)
_NOT_HERE = "It was seen on another branch and nothing shows it on the default one, so it is left to its author."


@dataclass(frozen=True)
class Terms:
    """What holds for every flake of a job."""

    pipeline: int | None = None
    """The one in which they failed. By default, each sighting's own."""
    known: Mapping[str, Any] = field(default_factory=dict)
    """Fields of a Failure that no report gives."""
    may_file: bool = True


@dataclass(frozen=True)
class Repairer:
    ci_job: CiJob
    benches: Benches
    results: Results
    terms: Terms

    def standing(self, lead: Sighting) -> Result | None:
        """Asked before the tests are even collected, since most red pipelines show a flake that is known."""
        if not self.ci_job.context.token or not lead.report.tests:
            return None
        return self._submission(lead.entry.id, lead).earlier_work(self.ci_job).standing()

    def repair(self, located: Located, group: Sequence[Sighting], others: Sequence[Sighting]) -> dict[str, bool]:
        """Record the result for the first of the group. Returns which other failures its fix cures, and which not."""
        located = replace(located, failure=replace(located.failure, **self.terms.known))
        cured: dict[str, bool] = {}

        def work(journal: Journal) -> Result:
            return self._repair(located, group, others, journal, cured)

        self.results.record(located.failure.test, work, self.benches.base, tuple(located.bench.sandbox.notes))
        return cured

    def _repair(
        self,
        located: Located,
        group: Sequence[Sighting],
        others: Sequence[Sighting],
        journal: Journal,
        cured: dict[str, bool],
    ) -> Result:
        ci_job, lead, failure, obstacle = self.ci_job, group[0], located.failure, located.obstacle
        known_here = not self.benches.elsewhere or plain_name(lead.entry.id) in ci_job.history.flaky
        unsure = not known_here or (bool(obstacle) and lead.verdict == "suspect" and not ci_job.asked)
        job = Job(
            failure, ci_job.repository, self.benches.base, located.bench, journal, obstacle, must_reproduce=unsure
        )
        write_up = WriteUp(job, group, others, ci_job.context.job_url)
        host = GitLabHost(ci_job, self._submission(failure.test, lead), write_up, journal)
        located.bench.settings = self._rationed()
        try:
            result = loop.fix(job, host, agents=self.terms.may_file and self._may_spend())
        except KeyboardInterrupt as interrupt:
            stopped = replace(found_before(interrupt, failure.test), outcome="cancelled", summary=why_stopped(ci_job))
            with keeping(stopped):
                return host.conclude(stopped, escalate=False)
        if result.outcome == "broken" and lead.verdict == "flaky" and known_here and not obstacle:
            obstacle = f"The test passes in CI at times, and never in this job. {result.summary}"
            return self._repair(replace(located, obstacle=obstacle), group, others, journal, cured)
        if result.outcome == "verified" or result.url:
            cured.update(write_up.cured)
        if unsure and result.outcome == "not-reproduced":
            return replace(result, notes=(*result.notes, _UNSURE if known_here else _NOT_HERE))
        with keeping(result):
            return host.conclude(result, escalate=self.terms.may_file and _deserves_an_issue(result, obstacle))

    def _submission(self, test: str, lead: Sighting) -> Submission:
        progress = Progress(
            (test,),
            entry=lead.entry.id if lead.report.tests else "",
            job_name=family(lead.build.name) if lead.build else "",
            origin=self.terms.pipeline or (lead.build.pipeline.id if lead.build else 0),
            base=self.benches.base,
            job=self.ci_job.context.job,
        )
        return Submission(progress, asked=self.ci_job.asked)

    def _may_spend(self) -> bool:
        """An escalation that cannot be filed leaves no trace, and each red pipeline would pay for it anew."""
        ci_job = self.ci_job
        if ci_job.asked or not ci_job.context.token:
            return True
        count = len(ci_job.ledger.records("issues", state="opened"))
        if full := count >= ci_job.settings.gitlab.max_open:
            self.results.log.say(f"No agent will run, since {count} issues of flakefix's are open (`gitlab.max_open`).")
        return not full

    def _rationed(self) -> Settings:
        """The caps are the job's, not each flake's; and the search must leave time for the proof and the pipelines."""
        settings, left = self.ci_job.settings, self.ci_job.time_left
        dollars = max(0.0, settings.agents.dollars - self.results.cost_usd)
        agents = replace(settings.agents, dollars=dollars, time=min(settings.agents.time, left))
        budget = left / 3 if left / 3 < (settings.budget or DEFAULT_BUDGET) else settings.budget
        return replace(settings, agents=agents, budget=budget)


def _deserves_an_issue(result: Result, obstacle: str) -> bool:
    proved = bool(result.attempts and result.attempts[-1].proof)
    # With no lab and no model, an issue would say nothing that the red job does not.
    informative = not obstacle or bool(result.attempts or result.cost_usd)
    return result.outcome in ("escalated", "not-reproduced") and informative and not proved
