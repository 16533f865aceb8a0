"""The host in a CI job: pipelines verify a patch, and a proposal is a merge request."""

import hashlib
import itertools
import re
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.domain.findings import Attempt, Check, Result
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.text import one_line
from flakefix_ci.hosts.commits import commit_message
from flakefix_ci.hosts.gitlab import codeowners
from flakefix_ci.hosts.gitlab.context import TOKEN_VARIABLE
from flakefix_ci.hosts.gitlab.ledger import Progress, Record, description
from flakefix_ci.hosts.gitlab.manners import JOB_TRAILER, PATCH_TRAILER, Manners, trailer
from flakefix_ci.hosts.gitlab.shift import Shift
from flakefix_ci.hosts.gitlab.transport import ApiError
from flakefix_ci.hosts.gitlab.values import Item
from flakefix_ci.hosts.gitlab.verification import Verdict, Verification
from flakefix_ci.journal import Journal

CHECK = "pipelines"
DRAFT = "Draft: "
_MOST_REVIEWERS = 3
_MOST_LOOKUPS = 10


@dataclass(frozen=True)
class Paper:
    title: str
    body: str
    tests: tuple[str, ...]
    """All that it is about, the investigated one first."""


class Papers(Protocol):
    """The words for one flake. Templates lie in another layer."""

    def request(self, result: Result) -> Paper: ...

    def issue(self, result: Result) -> Paper: ...

    def status(self, verdict: Verdict) -> str: ...

    def reported_name(self, test: str) -> str: ...


class GitLabHost:
    """For one flake. `progress` says where it was seen, and on which commit patches go."""

    def __init__(self, shift: Shift, progress: Progress, papers: Papers, journal: Journal, *, asked: bool) -> None:
        """If a person `asked` for this test, an earlier issue about it does not stop the work."""
        self._shift, self._client, self._papers, self._journal = shift, shift.client, papers, journal
        self._progress = replace(progress, job=shift.context.job)
        self._manners = Manners(shift, self._progress, asked=asked)
        self._request: Item | None = None
        self._verdict: Verdict | None = None
        self._refusal: Result | None = None
        """Why the patch that passed is not ours to propose after all."""

    @property
    def _branch(self) -> str:
        return self._manners.branch

    def standing(self, test: str) -> Result | None:
        return self._manners.standing() if self._shift.context.token else None

    def verify(self, result: Result, attempt: Attempt) -> Attempt:
        if not self._shift.may_write:
            return _with(attempt, "not-run", self._why_nothing_is_written())
        try:
            return self._verify(result, attempt)
        except InfrastructureError as error:
            # Raised through the loop, it would lose the patch and the account of what was spent.
            self._refusal = Result("infrastructure", str(error))
            return _with(attempt, "not-run", str(error))

    def _verify(self, result: Result, attempt: Attempt) -> Attempt:
        assert attempt.proof is not None
        self._journal.emit("phase", name="verify")
        found = result.diagnosis.reproduction if result.diagnosis else None
        offered = replace(result, outcome="verified", attempts=(*result.attempts, attempt))
        paper = self._papers.request(offered)
        progress = replace(
            self._progress,
            tests=paper.tests,
            polluters=tuple(
                map(self._papers.reported_name, found.culprits if found and found.kind == "victim" else ())
            ),
            patch=self._fingerprint(attempt.patch),
            suite_ran=attempt.proof.greens > 0,
            draft=attempt.draft,
        )
        if earlier := self._manners.withdrawn(progress.patch):
            reason = f"The same patch failed in {earlier.item.reference}. {earlier.progress.reason}"
            return _with(attempt, "failed", reason)
        self._refusal = self._manners.standing(progress.patch, self._request) or self._push(offered, progress)
        if self._refusal:
            return _with(attempt, "not-run", self._refusal.summary)

        def save(verdict: Verdict) -> Item:
            return self._save(paper, attempt.patch, verdict)

        if self._request:
            save(Verdict("verifying", "Its pipelines are running.", self._progress.commit, self._shift.settings.greens))
        verification = Verification(self._shift, self._branch, self._progress, self._journal, self._request, save)
        try:
            verdict = self._verdict = verification.run()
        except KeyboardInterrupt:
            self._client.api.hurry()
            self._verdict = verification.verdict("verifying", "The job was stopped before the pipelines ended.")
            save(self._verdict)
            raise
        if verdict.red:
            self._journal.write(f"pipelines/job-{verdict.red.build.id}.log", verdict.red.log)
            return _with(attempt, "failed", f"{verdict.reason}\n{verdict.red.build.url}")
        if verdict.state == "abandoned":
            self._refusal = Result("nothing-to-do", verdict.reason, branch=self._branch)
        if verdict.state != "verified":
            return replace(_with(attempt, "not-run", verdict.reason), draft=True)
        proof = replace(attempt.proof, greens=attempt.proof.greens or len(verdict.greens))
        return replace(_with(attempt, "passed", f"{len(verdict.greens)} green runs in a row."), proof=proof)

    def propose(self, result: Result) -> Result:
        paper, patch = self._papers.request(result), result.attempts[-1].patch
        self._journal.write("fix.patch", self._shift.repository.diff(self._progress.base, patch))
        kept = f"The patch is in this job's artifacts, as {self._journal.run_dir.name}/fix.patch."
        if not self._shift.may_write:
            self._journal.write("merge-request.md", f"# {paper.title}\n\n{paper.body}")
            return _claiming(replace(result, notes=(*result.notes, f"{self._why_nothing_is_written()} {kept}")))
        try:
            if not (refusal := self._refusal or self._manners.standing(self._progress.patch, self._request)):
                verdict = self._verdict
                assert verdict is not None
                request = self._save(paper, patch, verdict)
                notes = (*result.notes, *verdict.cautions, *filter(None, [unfinished(verdict)]))
                return _claiming(replace(result, branch=self._branch, url=request.url, notes=notes))
        except InfrastructureError as error:
            refusal = Result("infrastructure", str(error))
        notes = (*result.notes, kept)
        return replace(result, outcome=refusal.outcome, summary=refusal.summary, url=refusal.url, notes=notes)

    def conclude(self, result: Result, *, escalate: bool) -> Result:
        """Leave GitLab tidy after the loop, however it ended. `escalate` asks for an issue."""
        verdict, request = self._verdict, self._request
        if request and verdict and verdict.state == "refuted" and not self._refusal:
            request = self._client.item("merge_requests", request.iid)
            if request.state == "opened" and request.sha == verdict.commit:
                withdraw(self._shift, Record(request, self._progress), verdict, self._papers.status(verdict))
        elif request and result.outcome == "cancelled":
            kept = f"The patch is kept as the draft {request.reference}, which a later job resumes."
            return replace(result, summary=f"{result.summary} {kept}", branch=self._branch, url=request.url)
        return self._escalate(result) if escalate else result

    def _why_nothing_is_written(self) -> str:
        if self._shift.context.token:
            return "This is a dry run, so nothing was pushed or opened."
        return (
            f"{TOKEN_VARIABLE} is not set in this job, as on any unprotected branch, so nothing was pushed or opened."
        )

    def _fingerprint(self, patch: Patch) -> str:
        diff = self._shift.repository.diff(self._progress.base, patch)
        changed = re.findall(r"^[+-].*", diff, re.MULTILINE) if "\n@@ " in diff else [diff]
        return hashlib.sha256("\n".join(changed).encode()).hexdigest()[:16]

    def _push(self, result: Result, progress: Progress) -> Result | None:
        """Whoever moves the branch has claimed the flake. Returns a result only if somebody else has."""
        shift, tip = self._shift, self._manners.tip
        if tip and tip.parents == (progress.base,) and trailer(tip, PATCH_TRAILER) == progress.patch:
            self._progress = replace(progress, commit=tip.sha)
            return None
        message = commit_message(result, shift.context.default_branch)
        message += f"\n{PATCH_TRAILER}: {progress.patch}\n{JOB_TRAILER}: {progress.job}"
        me = self._client.me
        identity = (me.name or me.username, me.email) if me.email else None
        commit = shift.repository.commit(progress.base, result.attempts[-1].patch, message, identity)
        try:
            shift.remote.push(commit, self._branch, tip.sha if tip else None, options=["ci.skip"])
        except InfrastructureError:
            now = self._client.tip(self._branch)
            if now == tip:
                raise
            if now is None or now.sha != commit:
                summary = f"Another job or a person has just pushed {self._branch}, so it is left alone."
                return Result("nothing-to-do", summary, branch=self._branch)
        self._progress = replace(progress, commit=commit)
        self._manners.pushed = commit
        self._journal.emit("pushed", branch=self._branch, commit=commit)
        return None

    def _save(self, paper: Paper, patch: Patch, verdict: Verdict) -> Item:
        """Open our merge request, or bring it up to date."""
        assert verdict.state in ("verified", "verifying", "unverifiable")
        progress = replace(self._progress, state=verdict.state)
        text = description(progress, self._papers.status(verdict), paper.body)
        title = DRAFT * (progress.draft or verdict.state != "verified") + paper.title
        # Nobody is asked to review what may yet be withdrawn.
        people = self._reviewers(patch) if verdict.state != "verifying" else {}
        if self._request:
            self._request = self._client.update(self._request, title=title, description=text, **people)
            return self._request
        request, ours = self._shift.ledger.open(
            "merge_requests",
            text,
            lambda record: record.item.branch == self._branch,
            title=title,
            source_branch=self._branch,
            target_branch=self._shift.context.default_branch,
            remove_source_branch=True,
            **people,
        )
        self._request = request if ours else None
        return request

    def _reviewers(self, patch: Patch) -> dict[str, list[int]]:
        return reviewers(self._shift, self._progress.base, [edit.path for edit in patch.edits])

    def _escalate(self, result: Result) -> Result:
        shift, paper = self._shift, self._papers.issue(result)
        if not shift.may_write:
            self._journal.write("issue.md", f"# {paper.title}\n\n{paper.body}")
            return replace(result, notes=(*result.notes, self._why_nothing_is_written()))
        progress = replace(self._progress, tests=paper.tests, state="escalated")
        try:
            issues = shift.ledger.records("issues", state="opened")
            if earlier := next((each for each in issues if each.covers(progress.tests[0])), None):
                self._client.ensure_note(earlier.item, "latest-attempt", paper.body)
                return replace(result, url=earlier.item.url)
            if len(issues) >= shift.settings.gitlab.max_open:
                note = f"No issue was filed, since {len(issues)} of flakefix's are open (`gitlab.max_open`)."
                return replace(result, notes=(*result.notes, note))
            text = description(progress, "", paper.body)
            issue, _ = shift.ledger.open("issues", text, lambda each: each.covers(progress.tests[0]), title=paper.title)
        except ApiError as error:
            return replace(result, notes=(*result.notes, f"No issue was filed. {error}"))
        return replace(result, url=issue.url)


def reviewers(shift: Shift, commit: str, paths: list[str]) -> dict[str, list[int]]:
    """The field that asks the files' owners for a review, if they have any."""
    names = codeowners.owners(lambda path: shift.repository.read(commit, path), paths)[:_MOST_LOOKUPS]
    try:
        users = filter(None, map(shift.client.user, names))
        ids = [user.id for user in itertools.islice(users, _MOST_REVIEWERS)]
    except ApiError:
        ids = []  # A request without a reviewer is better than none.
    return {"reviewer_ids": ids} if ids else {}


def withdraw(shift: Shift, record: Record, verdict: Verdict, status: str) -> None:
    """Close our own draft. Its marker tells that from a person's no."""
    progress = replace(record.progress, state="withdrawn", reason=one_line(verdict.reason, 500))
    shift.ledger.amend(record.item, progress, status, state_event="close")


def unfinished(verdict: Verdict) -> str:
    if verdict.state == "verified":
        return ""
    later = " A later job resumes it." * (verdict.state == "verifying")
    return f"It is a draft, with {len(verdict.greens)} of {verdict.needed} green pipeline runs. {verdict.reason}{later}"


def _claiming(result: Result) -> Result:
    """A patch that neither the lab nor a pipeline has seen green is not verified."""
    proof = result.attempts[-1].proof
    if proof and proof.greens:
        return result
    return replace(result, outcome="escalated", summary=f"{result.summary} There is a patch, but it is not verified.")


def _with(attempt: Attempt, status: Literal["passed", "failed", "not-run"], detail: str) -> Attempt:
    check = Check(CHECK, status, detail)
    return replace(attempt, checks=(*attempt.checks, check), proof=None if status == "failed" else attempt.proof)
