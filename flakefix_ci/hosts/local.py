"""The hosts on a laptop: a proposal is a branch, or a file."""

import shlex
from dataclasses import replace
from pathlib import Path

from flakefix_ci.domain.errors import FlakefixError
from flakefix_ci.domain.findings import Attempt, Result
from flakefix_ci.hosts.commits import branch_name, commit_message, made_for
from flakefix_ci.workspace import BRANCH_PREFIX, SPARE_PREFIX, Repository


class LocalHost:
    def __init__(self, repository: Repository, base: str) -> None:
        self._repository, self._base = repository, base
        self._source = repository.current_branch() or base
        """What the fix is for: a branch, or on a detached HEAD the commit."""

    def standing(self, test: str) -> Result | None:
        repository = self._repository
        if self._holds_fix(self._source, test):
            summary = f"You are on {self._source}, which holds the fix for this test."
            return Result("nothing-to-do", summary, test, branch=self._source)
        branch = next(filter(self._is_for_source, self._names(test)), None)
        if branch is None:
            return None
        if not repository.is_ours(branch):
            summary = f"Somebody has added commits to {branch}, so it is left alone. Delete or rename it to start anew."
        elif repository.resolve(f"refs/heads/{branch}^") == self._base:
            summary = f"The branch {branch} already holds a fix for this test. Delete it to start anew."
        else:
            return None
        return Result("nothing-to-do", summary, test, branch=branch)

    def verify(self, result: Result, attempt: Attempt) -> Attempt:
        return attempt  # the proof's green runs were local runs already

    def propose(self, result: Result) -> Result:
        try:
            return replace(result, branch=self._put_on_branch(result))
        except FlakefixError as refusal:
            note = f"No branch was made. {refusal} The patch is fix.patch, in the run folder."
            return replace(result, notes=(*result.notes, note))

    def _put_on_branch(self, result: Result) -> str:
        assert result.test is not None
        repository = self._repository
        commit = repository.commit(self._base, result.attempts[-1].patch, commit_message(result, self._source))
        # Tips are read first, so that a branch which another run moves meanwhile is left to it.
        tips = {name: repository.branch_tip(name) for name in self._names(result.test)}
        earlier = [name for name, tip in tips.items() if tip and self._is_for_source(name)]
        refusals = []
        for name in (*earlier, *(name for name, tip in tips.items() if tip is None)):
            try:
                repository.set_branch(name, commit, tips[name])
                return name
            except FlakefixError as refusal:
                refusals.append(refusal)
        raise refusals[0] if refusals else FlakefixError(f"These are taken: {', '.join(tips)}. Delete one.")

    def _names(self, test: str) -> list[str]:
        """In order of preference."""
        names = [branch_name(test), branch_name(test, self._source)]
        return [*names, *(SPARE_PREFIX + name.removeprefix(BRANCH_PREFIX) for name in names)]

    def _holds_fix(self, branch: str, test: str) -> bool:
        return branch.replace(SPARE_PREFIX, BRANCH_PREFIX, 1).startswith(branch_name(test))

    def _is_for_source(self, branch: str) -> bool:
        """Whether the branch exists, and holds no fix that may be meant for another branch than ours."""
        repository = self._repository
        if (tip := repository.branch_tip(branch)) is None:
            return False
        fix = repository.latest_fix(tip, beyond=self._base)
        if source := made_for(repository.message(fix or tip)):
            return source == self._source
        if fix is None:
            return True
        # An earlier release left no mark, so only the commit that the fix stands on can tell.
        parent = repository.resolve(f"{fix}^")
        holders = set(repository.branches_with(parent)) - set(repository.branches_with(fix))
        return parent == self._base or holders == {self._source}


class WorkingTreeHost:
    """For uncommitted work. A branch would hold a copy of it, so the proposal is a file to apply."""

    def __init__(self, repository: Repository, run_dir: Path) -> None:
        self._command = shlex.join(["git", "-C", str(repository.root), "apply", str(run_dir.absolute() / "fix.patch")])

    def standing(self, test: str) -> Result | None:
        return None

    def verify(self, result: Result, attempt: Attempt) -> Attempt:
        return attempt

    def propose(self, result: Result) -> Result:
        note = f"The patch is for your uncommitted work, so it has no branch. Apply it with: {self._command}"
        return replace(result, notes=(*result.notes, note))
