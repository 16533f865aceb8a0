"""One CI job's work, as its list of phases: evidence, triage, repair, publish."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from flakefix_ci.config import Suite
from flakefix_ci.domain.findings import Result
from flakefix_ci.hosts.gitlab import resume
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.hosts.gitlab.ledger import Record
from flakefix_ci.repair.ci.benches import Benches
from flakefix_ci.repair.ci.evidence import Recon, recon
from flakefix_ci.repair.ci.flake import Repairer, Terms
from flakefix_ci.repair.ci.grouping import group
from flakefix_ci.repair.ci.results import MOST_RESULTS, Results
from flakefix_ci.repair.ci.triage import Sighting, named
from flakefix_ci.report.document import Document
from flakefix_ci.report.joblog import JobLog
from flakefix_ci.workspace import BRANCH_PREFIX

_LEAST_SECONDS = 30.0


@dataclass(frozen=True)
class Assignment:
    """Work that was chosen elsewhere, in place of this pipeline's failures."""

    drafts: Sequence[Record] = ()
    sightings: Sequence[Sighting] = ()
    """Of one cause."""
    terms: Terms = field(default_factory=Terms)


def run_pipeline(ci_job: CiJob, suites: Sequence[Suite], log: JobLog) -> list[Document]:
    """At least one result."""
    context = ci_job.context
    with Results(ci_job, log) as results:
        if _is_foreign(ci_job, results):
            return results.documents
        _finish_drafts(ci_job, resume.waiting(ci_job) if ci_job.may_write else (), results)

        log.section("Recon")
        found = recon(ci_job, context.pipeline, suites)
        for note in found.notes:
            log.say(note)

        log.section("Triage")
        name = ci_job.settings.gitlab.test
        sightings = named(found.sightings, name) if name else found.sightings
        elsewhere = context.token and context.ref != context.default_branch and sightings
        with Benches(ci_job, suites, log, ci_job.remote.fetch(context.default_branch) if elsewhere else "") as benches:
            if found.blind and not name:
                sightings = list(benches.run_suites())
            for each in sightings[:MOST_RESULTS]:
                log.say(f"{each.verdict}: {each.entry.id}. {each.why}")

            flaky = group([each for each in sightings if each.verdict != "broken"])
            terms = Terms(None if found.earlier and not name else context.pipeline)
            _repair(Repairer(ci_job, benches, results, terms), flaky)
            for result in _left_alone(sightings, found, dismissed=not name):
                results.state(result, benches.base)
        if not results.documents:
            results.state(_nothing_failed(found))
    return results.documents


def run_assignment(ci_job: CiJob, suites: Sequence[Suite], log: JobLog, given: Assignment) -> list[Document]:
    """At least one result."""
    with Results(ci_job, log) as results, Benches(ci_job, suites, log) as benches:
        if _is_foreign(ci_job, results):
            return results.documents
        _finish_drafts(ci_job, given.drafts, results)
        _repair(Repairer(ci_job, benches, results, given.terms), [list(given.sightings)] if given.sightings else [])
        if not results.documents:
            results.state(Result("nothing-to-do", "It has been settled meanwhile."))
    return results.documents


def _is_foreign(ci_job: CiJob, results: Results) -> bool:
    context = ci_job.context
    if foreign := context.from_fork or context.ref.startswith(BRANCH_PREFIX):
        whose = "a fork" if context.from_fork else "one of flakefix's own branches"
        results.state(Result("nothing-to-do", f"This is a pipeline of {whose}."))
    return foreign


def _finish_drafts(ci_job: CiJob, drafts: Sequence[Record], results: Results) -> None:
    for record in drafts:
        results.record(record.progress.tests[0], partial(resume.resume, ci_job, record))


def _repair(repairer: Repairer, queue: list[list[Sighting]]) -> None:
    """One investigation for each group. Its fix may cure failures of other groups, or leave some of its own."""
    ci_job, results, base = repairer.ci_job, repairer.results, repairer.benches.base
    left = most = ci_job.settings.gitlab.max_flakes
    while queue and len(results.documents) < MOST_RESULTS:
        members = queue.pop(0)
        if standing := repairer.standing(members[0]):
            results.state(standing, base)
        elif left <= 0 or ci_job.time_left < _LEAST_SECONDS:
            limit = f"{most} investigations (`gitlab.max_flakes`)" if left <= 0 else "time"
            summary = f"This job has had its {limit}. It leaves this failure and {len(queue)} more to a later one."
            results.state(Result("nothing-to-do", summary, members[0].entry.id), base)
            break
        elif isinstance(located := repairer.benches.locate(members[0]), Result):
            results.state(located, base)
        else:
            left -= 1
            cured = repairer.repair(located, members, [each for rest in queue for each in rest])
            uncured = [each for each in members[1:] if cured.get(each.entry.id) is False]
            remaining = ([each for each in rest if not cured.get(each.entry.id)] for rest in (*queue, uncured))
            queue = list(filter(None, remaining))


def _left_alone(sightings: Sequence[Sighting], found: Recon, *, dismissed: bool) -> list[Result]:
    advice = "It is left to its author. If it is flaky after all, run `fix flaky` with its name."
    results = []
    for lead, *rest in group([each for each in sightings if each.verdict == "broken"])[:MOST_RESULTS]:
        more = f" So did {len(rest)} more." if rest else ""
        results.append(Result("broken", f"{lead.why}{more} {advice}", lead.entry.id))
    return results + found.dismissed[:MOST_RESULTS] if dismissed else results


def _nothing_failed(found: Recon) -> Result:
    unseen = "No test failed in one run of the suite here. Name the flaky one in FLAKEFIX_TEST."
    seen = f"No test failed or flaked{', here or lately on the default branch' if found.earlier else ''}."
    return Result("nothing-to-do", unseen if found.blind else seen, notes=found.notes)
