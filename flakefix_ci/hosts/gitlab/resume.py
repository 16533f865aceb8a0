"""Finishes the verification of drafts that an earlier job had no time for."""

from dataclasses import replace

from flakefix_ci.domain.findings import Result
from flakefix_ci.domain.protocols import Recorder
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.hosts.gitlab.ledger import Record, parse
from flakefix_ci.hosts.gitlab.submission import DRAFT, reviewers, status, unfinished, withdraw
from flakefix_ci.hosts.gitlab.verification import Verification


def waiting(ci_job: CiJob) -> list[Record]:
    """Oldest first, without those that a person has pushed to or another job is at."""
    return [
        each
        for each in reversed(ci_job.ledger.records("merge_requests", state="opened"))
        if each.progress.state == "verifying"
        and each.item.sha == each.progress.commit
        and not ci_job.is_busy(each.progress.job)
    ]


def resume(ci_job: CiJob, record: Record, recorder: Recorder) -> Result:
    progress = replace(record.progress, job=ci_job.context.job)
    item = ci_job.ledger.amend(record.item, progress)
    recorder.emit("phase", name="verify")
    verdict = Verification(ci_job, item.branch, progress, recorder, item, lambda _: item).run()
    result = Result("nothing-to-do", verdict.reason, progress.tests[0], branch=item.branch, url=item.url)
    if verdict.state == "abandoned":
        return result
    item = ci_job.client.item("merge_requests", item.iid)  # A person may have edited it meanwhile.
    progress = next((each.progress for each in parse(item)), progress)
    if verdict.state == "refuted":
        withdraw(ci_job, Record(item, progress), verdict)
        return replace(result, outcome="rejected", summary=f"The draft {item.reference} is withdrawn. {verdict.reason}")
    fields: dict[str, object] = {}
    if verdict.state != "verifying" and not item.has_reviewers:
        fields |= reviewers(ci_job, ci_job.repository.head(), ci_job.client.changed_paths(item))
    if verdict.state == "verified" and not progress.draft:
        fields["title"] = item.title.removeprefix(DRAFT)
    ci_job.ledger.amend(item, replace(progress, state=verdict.state), status(verdict), **fields)
    if verdict.state != "verified":
        return replace(result, outcome="escalated", summary=f"{item.reference} is not verified. {unfinished(verdict)}")
    summary = f"{item.reference} has had its {len(verdict.greens)} green pipeline runs."
    if progress.draft:
        summary += " It stays a draft, for the reason that it gives."
    return replace(result, outcome="verified", summary=summary, notes=verdict.cautions)
