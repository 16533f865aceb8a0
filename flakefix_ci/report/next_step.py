"""What the reader of a finished run should do now."""

import shlex
from dataclasses import dataclass

from flakefix_ci.report.view import RunView

_APPLY = "Apply it with: "
_UNFIXED = {
    "escalated": "Your code is unchanged. The hand-off has the evidence, for you or a coding agent. Edit the code, "
    "and put your uncommitted edits to the proof:",
    "rejected": "Your code is unchanged. Meet the objection under Proof in your working tree, and put your uncommitted "
    "edits to the proof:",
    "not-reproduced": "Your code is unchanged. Run flakefix again with the failing run's report (`--junit`) and log "
    "(`--log`), or with a longer `--budget`. If you know the cause, edit the code and put your uncommitted edits to "
    "the proof:",
}
_OTHERS = {
    "broken": "Your code is unchanged. Mend this test as you would any that always fails.",
    "infrastructure": "Mend what the message above names, and run flakefix again.",
    "cancelled": "To start anew, run the same command again.",
    "not-started": "Correct the command, and run it again.",
}


@dataclass(frozen=True)
class NextStep:
    text: str
    commands: tuple[str, ...] = ()


def next_step(run: RunView) -> NextStep | None:
    if run.outcome == "verified":
        return _take_the_fix(run)
    if run.outcome in _UNFIXED and run.test:
        first = "The flake is in uncommitted work. Commit that first, since a proof compares with HEAD. "
        text = first + _UNFIXED[run.outcome] if run.uncommitted else _UNFIXED[run.outcome]
        return NextStep(text, (run.prove or shlex.join(["flakefix", "prove", run.test]),))
    return NextStep(_OTHERS[run.outcome]) if run.outcome in _OTHERS else None


def _take_the_fix(run: RunView) -> NextStep | None:
    caution = "It is a draft, so weigh the notes above first. " if run.draft else ""
    if run.url:
        return NextStep(f"{caution}Review the fix in GitLab. flakefix never merges.")
    if run.branch:
        commands = tuple(shlex.join(["git", verb, run.branch]) for verb in ("show", "merge"))
        return NextStep(
            f"{caution}The fix is on a branch of its own, and yours is unchanged. Read it, then merge it:", commands
        )
    if commands := tuple(note.partition(_APPLY)[2] for note in run.notes if _APPLY in note):
        return NextStep(f"{caution}Your files are unchanged. Apply the fix:", commands)
    return None
