"""The loop's host in a CI job: pipelines verify a patch, and a proposal is a merge request."""

from dataclasses import replace
from typing import Literal

from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.domain.findings import Attempt, Check, Result
from flakefix_ci.hosts.commits import commit_message, fingerprint
from flakefix_ci.hosts.gitlab import submission as steps
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.hosts.gitlab.context import TOKEN_VARIABLE
from flakefix_ci.hosts.gitlab.submission import Offer, Submission
from flakefix_ci.journal import Journal
from flakefix_ci.repair.ci.write_up import WriteUp

CHECK = "pipelines"


class GitLabHost:
    """For one flake. It turns the loop's results into offers, and GitLab's answers into checks and results."""

    def __init__(self, ci_job: CiJob, submission: Submission, write_up: WriteUp, journal: Journal) -> None:
        self._ci_job, self._submission, self._write_up, self._journal = ci_job, submission, write_up, journal

    def standing(self, test: str) -> Result | None:
        return self._submission.earlier_work(self._ci_job).standing() if self._ci_job.context.token else None

    def verify(self, result: Result, attempt: Attempt) -> Attempt:
        ci_job, journal = self._ci_job, self._journal
        if not ci_job.may_write:
            return _with(attempt, "not-run", self._why_nothing_is_written())
        journal.emit("phase", name="verify")
        try:
            offer = self._offer(replace(result, outcome="verified", attempts=(*result.attempts, attempt)))
            if earlier := self._submission.earlier_work(ci_job).withdrawn(offer.progress.patch):
                reason = f"The same patch failed in {earlier.item.reference}. {earlier.progress.reason}"
                return _with(attempt, "failed", reason)
            self._submission = steps.push(ci_job, self._submission, offer, journal)
            if refusal := self._submission.refusal:
                return _with(attempt, "not-run", refusal.summary)
            self._submission = steps.verify(ci_job, self._submission, offer, journal)
        except InfrastructureError as error:
            # Raised through the loop, it would lose the patch and the account of what was spent.
            self._submission = replace(self._submission, refusal=Result("infrastructure", str(error)))
            return _with(attempt, "not-run", str(error))
        if self._submission.interrupted:
            raise KeyboardInterrupt
        return _judged(attempt, self._submission)

    def propose(self, result: Result) -> Result:
        offer = self._offer(result)
        self._journal.write("fix.patch", self._ci_job.repository.diff(offer.progress.base, offer.patch))
        kept = f"The patch is in this job's artifacts, as {self._journal.run_dir.name}/fix.patch."
        if not self._ci_job.may_write:
            self._journal.write("merge-request.md", f"# {offer.post.title}\n\n{offer.post.body}")
            return _claiming(replace(result, notes=(*result.notes, f"{self._why_nothing_is_written()} {kept}")))
        try:
            self._submission = done = steps.publish(self._ci_job, self._submission, offer)
        except InfrastructureError as error:
            done = replace(self._submission, refusal=Result("infrastructure", str(error)))
        if refusal := done.refusal:
            notes = (*result.notes, kept)
            return replace(result, outcome=refusal.outcome, summary=refusal.summary, url=refusal.url, notes=notes)
        if done.withheld:
            return _claiming(steps.hand_over(self._ci_job, done, offer.post, result))
        assert done.verdict is not None
        notes = (*result.notes, *done.verdict.cautions, *filter(None, [steps.unfinished(done.verdict)]))
        return _claiming(replace(result, branch=done.branch, url=done.url, notes=notes))

    def conclude(self, result: Result, *, escalate: bool) -> Result:
        """Leave GitLab tidy after the loop, however it ended. `escalate` asks for an issue."""
        done = self._submission
        steps.withdraw_if_refuted(self._ci_job, done)
        if done.request and result.outcome == "cancelled" and not (done.verdict and done.verdict.state == "refuted"):
            kept = f"The patch is kept as the draft {done.request.reference}, which a later job resumes."
            return replace(result, summary=f"{result.summary} {kept}", branch=done.branch, url=done.request.url)
        if not escalate:
            return result
        post = self._write_up.issue(result)
        if not self._ci_job.may_write:
            self._journal.write("issue.md", f"# {post.title}\n\n{post.body}")
            return replace(result, notes=(*result.notes, self._why_nothing_is_written()))
        return steps.file_issue(self._ci_job, done.progress, post, result)

    def _offer(self, result: Result) -> Offer:
        attempt, progress = result.attempts[-1], self._submission.progress
        assert attempt.proof is not None
        post, found = self._write_up.request(result), result.diagnosis.reproduction if result.diagnosis else None
        progress = replace(
            progress,
            tests=post.tests,
            polluters=tuple(map(self._write_up.reported_name, found.culprits))
            if found and found.kind == "victim"
            else (),
            patch=fingerprint(self._ci_job.repository.diff(progress.base, attempt.patch)),
            suite_ran=attempt.proof.greens > 0,
            draft=attempt.draft,
        )
        return Offer(attempt.patch, commit_message(result, self._ci_job.context.default_branch), post, progress)

    def _why_nothing_is_written(self) -> str:
        if self._ci_job.context.token:
            return "This is a dry run, so nothing was pushed or opened."
        return (
            f"{TOKEN_VARIABLE} is not set in this job, as on any unprotected branch, so nothing was pushed or opened."
        )


def _judged(attempt: Attempt, submission: Submission) -> Attempt:
    verdict = submission.verdict
    assert verdict is not None and attempt.proof is not None
    if verdict.red:
        return _with(attempt, "failed", f"{verdict.reason}\n{verdict.red.build.url}")
    if verdict.state != "verified":
        return replace(_with(attempt, "not-run", verdict.reason), draft=True)
    proof = replace(attempt.proof, greens=attempt.proof.greens or len(verdict.greens))
    return replace(_with(attempt, "passed", f"{len(verdict.greens)} green runs in a row."), proof=proof)


def _claiming(result: Result) -> Result:
    """A patch that neither the lab nor a pipeline has seen green is not verified."""
    proof = result.attempts[-1].proof
    if proof and proof.greens:
        return result
    return replace(result, outcome="escalated", summary=f"{result.summary} There is a patch, but it is not verified.")


def _with(attempt: Attempt, status: Literal["passed", "failed", "not-run"], detail: str) -> Attempt:
    check = Check(CHECK, status, detail)
    return replace(attempt, checks=(*attempt.checks, check), proof=None if status == "failed" else attempt.proof)
