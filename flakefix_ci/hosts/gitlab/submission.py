"""A patch's way to a merge request: push it, verify it in pipelines, and publish it or withdraw it.

Each step takes a Submission and returns the next one.
"""

import contextlib
import itertools
from dataclasses import dataclass, replace
from urllib.parse import urlencode

from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.domain.findings import Result
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.text import one_line
from flakefix_ci.hosts.commits import trailer
from flakefix_ci.hosts.gitlab import codeowners, posting
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.hosts.gitlab.earlier_work import JOB_TRAILER, PATCH_TRAILER, EarlierWork
from flakefix_ci.hosts.gitlab.ledger import Progress, Record, description, parse
from flakefix_ci.hosts.gitlab.rules import REQUEST
from flakefix_ci.hosts.gitlab.transport import ApiError
from flakefix_ci.hosts.gitlab.values import Item
from flakefix_ci.hosts.gitlab.verification import Verdict, Verification
from flakefix_ci.journal import Journal
from flakefix_ci.report.markdown import render

DRAFT = "Draft: "
_MOST_REVIEWERS = 3
_MOST_LOOKUPS = 10


@dataclass(frozen=True)
class Post:
    """The words of a merge request or an issue."""

    title: str
    body: str
    tests: tuple[str, ...]
    """All that it is about, the investigated one first."""


@dataclass(frozen=True)
class Offer:
    patch: Patch
    message: str
    """Of its commit."""
    post: Post
    progress: Progress


@dataclass(frozen=True)
class Submission:
    """How far this job has got with one flake in GitLab."""

    progress: Progress
    asked: bool = False
    """A person asked for this test, so an earlier issue about it does not stop the work."""
    branch: str = ""
    """Empty until a patch is on it."""
    pushed: str = ""
    """This job's latest commit."""
    request: Item | None = None
    """Our merge request."""
    url: str = ""
    """That of the merge request from our branch, even if a simultaneous job opened it."""
    verdict: Verdict | None = None
    interrupted: bool = False
    refusal: Result | None = None
    """Why the patch that passed is not ours to propose after all."""
    withheld: str = ""
    """Why opening its merge request is left to a person."""

    def earlier_work(self, ci_job: CiJob) -> EarlierWork:
        return EarlierWork(ci_job, self.progress, asked=self.asked, branch=self.branch, pushed=self.pushed)


def push(ci_job: CiJob, submission: Submission, offer: Offer, journal: Journal) -> Submission:
    """Whoever moves the branch has claimed the flake. It is refused if somebody else has."""
    earlier, progress = submission.earlier_work(ci_job), offer.progress
    if refusal := earlier.standing(progress.patch, submission.request):
        return replace(submission, refusal=refusal)
    branch, tip = earlier.branch, earlier.tip
    submission = replace(submission, branch=branch, refusal=None)
    if tip and tip.parents == (progress.base,) and trailer(tip.message, PATCH_TRAILER) == progress.patch:
        return replace(submission, progress=replace(progress, commit=tip.sha))
    message = f"{offer.message}\n{PATCH_TRAILER}: {progress.patch}\n{JOB_TRAILER}: {progress.job}"
    commit = ci_job.repository.commit(progress.base, offer.patch, message, ci_job.client.me.identity)
    try:
        ci_job.remote.push(commit, branch, tip.sha if tip else None, options=["ci.skip"])
    except InfrastructureError:
        now = ci_job.client.tip(branch)
        if now == tip:
            raise
        if now is None or now.sha != commit:
            summary = f"Another job or a person has just pushed {branch}, so it is left alone."
            return replace(submission, refusal=Result("nothing-to-do", summary, branch=branch))
    journal.emit("pushed", branch=branch, commit=commit)
    return replace(submission, progress=replace(progress, commit=commit), pushed=commit)


def verify(ci_job: CiJob, submission: Submission, offer: Offer, journal: Journal) -> Submission:
    """Run the pipelines of the pushed commit. If the job is stopped meanwhile, the patch is kept as a draft."""

    def save_draft(verdict: Verdict) -> Item:
        nonlocal submission
        submission, request = _save(ci_job, submission, offer, verdict)
        return request

    if submission.request:
        running = Verdict("verifying", "Its pipelines are running.", submission.progress.commit, ci_job.settings.greens)
        save_draft(running)
    verification = Verification(ci_job, submission.branch, submission.progress, journal, submission.request, save_draft)
    try:
        verdict = verification.run()
    except KeyboardInterrupt:
        ci_job.client.api.hurry()
        verdict = verification.verdict("verifying", "The job was stopped before the pipelines ended.")
        with contextlib.suppress(ApiError):
            if not _objection(ci_job, submission):
                save_draft(verdict)
        return replace(submission, verdict=verdict, interrupted=True)
    if verdict.red:
        journal.write(f"pipelines/job-{verdict.red.build.id}.log", verdict.red.log)
    abandoned = Result("nothing-to-do", verdict.reason, branch=submission.branch)
    return replace(submission, verdict=verdict, refusal=abandoned if verdict.state == "abandoned" else None)


def publish(ci_job: CiJob, submission: Submission, offer: Offer) -> Submission:
    """Open the merge request, or bring it up to date, unless somebody has got in the way meanwhile."""
    refusal = submission.refusal or submission.earlier_work(ci_job).standing(
        submission.progress.patch, submission.request
    )
    if refusal:
        return replace(submission, refusal=refusal)
    if objection := _objection(ci_job, submission):
        return replace(submission, withheld=objection)
    assert submission.verdict is not None
    return _save(ci_job, submission, offer, submission.verdict)[0]


def _objection(ci_job: CiJob, submission: Submission) -> str:
    """Opening a merge request starts its pipeline."""
    if submission.request:
        return ""
    return ci_job.forecast(submission.branch, submission.progress.commit).objection(REQUEST)


def hand_over(ci_job: CiJob, submission: Submission, post: Post, result: Result) -> Result:
    """File an issue in place of the merge request that is withheld."""
    context, branch, reason = ci_job.context, submission.branch, submission.withheld
    url = f"{context.server}/{context.path}/-/merge_requests/new?{urlencode({'merge_request[source_branch]': branch})}"
    top = render("withheld.md.j2", branch=branch, reason=reason, url=url, verdict=submission.verdict)
    result = replace(result, branch=branch, notes=(*result.notes, f"No merge request was opened. {reason}"))
    return file_issue(ci_job, submission.progress, replace(post, body=f"{top}\n{post.body}"), result)


def _save(ci_job: CiJob, submission: Submission, offer: Offer, verdict: Verdict) -> tuple[Submission, Item]:
    assert verdict.state in ("verified", "verifying", "unverifiable")
    progress, branch = replace(submission.progress, state=verdict.state), submission.branch
    title = DRAFT + offer.post.title if progress.draft or verdict.state != "verified" else offer.post.title
    fields: dict[str, object] = {"title": title, "description": description(progress, status(verdict), offer.post.body)}
    if verdict.state != "verifying":  # Nobody is asked to review what may yet be withdrawn.
        fields |= reviewers(ci_job, progress.base, [edit.path for edit in offer.patch.edits])
    if submission.request:
        request = ci_job.client.update(submission.request, **fields)
        return replace(submission, request=request, url=request.url), request

    def twins() -> list[Item]:
        return [x.item for x in ci_job.ledger.records("merge_requests", state="opened") if x.item.branch == branch]

    request = posting.open_merge_request(ci_job.client, branch, twins, **fields)
    ours = any(record.progress.job == progress.job for record in parse(request))
    return replace(submission, request=request if ours else None, url=request.url), request


def withdraw_if_refuted(ci_job: CiJob, submission: Submission) -> None:
    verdict = submission.verdict
    if submission.request and verdict and verdict.state == "refuted" and not submission.refusal:
        request = ci_job.client.item("merge_requests", submission.request.iid)
        if request.state == "opened" and request.sha == verdict.commit:
            withdraw(ci_job, Record(request, submission.progress), verdict)


def withdraw(ci_job: CiJob, record: Record, verdict: Verdict) -> None:
    """Close our own draft. Its marker tells that from a person's no."""
    progress = replace(record.progress, state="withdrawn", reason=one_line(verdict.reason, 500))
    ci_job.ledger.amend(record.item, progress, status(verdict), state_event="close")


def file_issue(ci_job: CiJob, progress: Progress, post: Post, result: Result) -> Result:
    """The result with the address of its issue, or a note on why there is none."""
    client, test = ci_job.client, post.tests[0]

    def twins() -> list[Item]:
        return [each.item for each in ci_job.ledger.records("issues", state="opened") if each.covers(test)]

    try:
        issues = ci_job.ledger.records("issues", state="opened")
        if earlier := next((each.item for each in issues if each.covers(test)), None):
            posting.ensure_note(client, earlier, "latest-attempt", post.body)
            return replace(result, url=earlier.url)
        if len(issues) >= ci_job.settings.gitlab.max_open:
            note = f"No issue was filed, since {len(issues)} of flakefix's are open (`gitlab.max_open`)."
            return replace(result, notes=(*result.notes, note))
        text = description(replace(progress, tests=post.tests, state="escalated"), "", post.body)
        return replace(result, url=posting.open_issue(client, twins, title=post.title, description=text).url)
    except ApiError as error:
        return replace(result, notes=(*result.notes, f"No issue was filed. {error}"))


def reviewers(ci_job: CiJob, commit: str, paths: list[str]) -> dict[str, list[int]]:
    """The field that asks the files' owners for a review, if they have any. The Free tier keeps the first."""
    names = codeowners.owners(lambda path: ci_job.repository.read(commit, path), paths)[:_MOST_LOOKUPS]
    try:
        users = filter(None, map(ci_job.client.user, names))
        ids = [user.id for user in itertools.islice(users, _MOST_REVIEWERS)]
    except ApiError:
        ids = []  # A request without a reviewer is better than none.
    return {"reviewer_ids": ids} if ids else {}


def status(verdict: Verdict) -> str:
    return render("status.md.j2", verdict=verdict)


def unfinished(verdict: Verdict) -> str:
    if verdict.state == "verified":
        return ""
    later = " A later job resumes it." if verdict.state == "verifying" else ""
    return f"It is a draft, with {len(verdict.greens)} of {verdict.needed} green pipeline runs. {verdict.reason}{later}"
