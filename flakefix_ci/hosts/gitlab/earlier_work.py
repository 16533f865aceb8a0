"""Whether a flake is ours to work on: asked before anything is spent, before each push, and before proposing."""

from dataclasses import replace

from flakefix_ci.domain.findings import Result
from flakefix_ci.hosts.commits import branch_name, made_for, trailer
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.hosts.gitlab.ledger import Progress, Record
from flakefix_ci.hosts.gitlab.posting import ensure_note
from flakefix_ci.hosts.gitlab.values import Commit, Item
from flakefix_ci.workspace import COMMITTER_EMAIL, TRAILER

JOB_TRAILER = "Flakefix-Job"
PATCH_TRAILER = "Flakefix-Patch"
CLOSED_ISSUE_DAYS = 30


class EarlierWork:
    def __init__(self, ci_job: CiJob, progress: Progress, *, asked: bool, branch: str, pushed: str) -> None:
        """`branch` and `pushed` are this job's own branch and latest commit, once it has any."""
        self._ci_job, self._client, self._progress, self._asked = ci_job, ci_job.client, progress, asked
        self._target = ci_job.context.default_branch
        self.branch = branch or branch_name(progress.tests[0])
        """`standing` changes it if it holds a fix for another target."""
        self._names = (progress.tests[0], *filter(None, [progress.entry]))
        self.tip: Commit | None = None
        """The branch as `standing` last saw it. A push succeeds only if it is still so."""
        self._pushed = pushed

    def standing(self, patch: str = "", own: Item | None = None) -> Result | None:
        """Why there is nothing to do, if so. `patch` is the fingerprint of what we would offer in the request `own`."""
        records = self._ci_job.ledger.records("merge_requests")
        others = [each for each in records if not (own and each.item.iid == own.iid and each.item.state == "opened")]
        return (
            self._requests([each for each in others if each.item.target == self._target], patch)
            or self._holder(records)
            or (None if own else self._cap(others))
            or (None if patch or self._asked else self._issues())
        )

    def withdrawn(self, patch: str) -> Record | None:
        records = self._ci_job.ledger.records("merge_requests", state="closed")
        return next(
            (each for each in records if (each.progress.state, each.progress.patch) == ("withdrawn", patch)), None
        )

    def _requests(self, records: list[Record], patch: str) -> Result | None:
        for record in records:
            item, covered = record.item, record.covers(*self._names)
            if not (covered or (patch and record.progress.patch == patch)):
                continue
            if item.state == "merged":
                # Only a commit that holds the fix can show a relapse.
                if not self._client.contains(self._failing_commit(), item.merged_as):
                    return self._nothing(
                        f"{item.reference} fixed it, and this commit does not have that fix yet.", item
                    )
            elif item.state != "closed":
                if not covered and self._ci_job.may_write:
                    self._join(record)
                return self._nothing(f"{item.reference} already offers {'a' if covered else 'the same'} fix.", item)
            elif record.progress.state != "withdrawn":
                return self._nothing(
                    f"Somebody closed {item.reference}, which means no. To allow a new request, delete the first "
                    "line of its description.",
                    item,
                )
        return None

    def _join(self, record: Record) -> None:
        """One request a cause: add this test to the one that cures it too."""
        progress = replace(record.progress, tests=(*record.progress.tests, self._names[0]))
        if progress.state != "unknown":
            self._ci_job.ledger.amend(record.item, progress)
            names = "\n".join(f"    {' '.join(test.split())}" for test in progress.tests)
            ensure_note(
                self._client, record.item, "tests", f"This patch is the fix for each of these tests:\n\n{names}"
            )

    def _failing_commit(self) -> str:
        return self._client.pipeline(self._progress.origin).sha if self._progress.origin else self._progress.base

    def _holder(self, records: list[Record]) -> Result | None:
        tip = self._client.tip(self.branch)
        if tip and not self._pushed and self._is_for_another_target(tip, records):
            self.branch = branch_name(self._names[0], self._target)
            tip = self._client.tip(self.branch)
        self.tip = tip
        if tip is None or tip.sha == self._pushed:
            return None
        signed = tip.committer_email in (self._client.me.email, COMMITTER_EMAIL) and trailer(tip.message, TRAILER)
        # A fix made on a laptop bears our name too, but no job's.
        job = trailer(tip.message, JOB_TRAILER)
        merged = any(each.item.sha == tip.sha and each.item.state == "merged" for each in records)
        if not (merged or (signed and job.isdecimal()) or any(each.progress.commit == tip.sha for each in records)):
            return self._nothing(f"Somebody has pushed to {self.branch}, so it is left alone. Delete it to start anew.")
        if job.isdecimal() and self._ci_job.is_busy(int(job)):
            return self._nothing(f"Job {job} is verifying a fix on {self.branch}.")
        for item in self._client.items("merge_requests", source_branch=self.branch, state="opened", scope="all"):
            if not item.from_fork and all(each.item.iid != item.iid for each in records):
                return self._nothing(f"Somebody has opened {item.reference} from {self.branch}.", item)
        return None

    def _is_for_another_target(self, tip: Commit, records: list[Record]) -> bool:
        """Its latest request knows best, since a person may have given that another target."""
        targets = (each.item.target for each in records if each.item.branch == self.branch)
        return next(targets, made_for(tip.message)) not in ("", self._target)

    def _cap(self, records: list[Record]) -> Result | None:
        count = sum(each.item.state == "opened" for each in records)
        if count < self._ci_job.settings.gitlab.max_open or self._pushed:
            return None
        return self._nothing(f"{count} merge requests of flakefix's are open. Settle one, or raise `gitlab.max_open`.")

    def _issues(self) -> Result | None:
        for record in self._ci_job.ledger.records("issues"):
            item = record.item
            age = self._client.clock.now() - (item.updated.timestamp() if item.updated else 0)
            if record.covers(*self._names) and (item.state == "opened" or age < CLOSED_ISSUE_DAYS * 86400):
                return self._nothing(f"{item.reference} has the analysis. To try again, run `fix flaky`.", item)
        return None

    def _nothing(self, summary: str, item: Item | None = None) -> Result:
        return Result("nothing-to-do", summary, self._names[0], url=item.url if item else None)
