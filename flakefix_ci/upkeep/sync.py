"""What docs-sync and brain-sync share: read the new commits in parts, edit an isolated tree, offer the edits."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Protocol

from flakefix_ci.agents import Answer
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.text import many, one_line
from flakefix_ci.hosts.commits import plain_message
from flakefix_ci.repair.agents.checkout import Checkout, open_checkout
from flakefix_ci.report.markdown import render
from flakefix_ci.secrets import adds_secret
from flakefix_ci.upkeep import diffs
from flakefix_ci.upkeep.context import Ending, Outcome, RunContext, failed, span
from flakefix_ci.upkeep.diffs import Piece
from flakefix_ci.upkeep.outbox import Declined, LeftAlone, Offer, Outbox
from flakefix_ci.upkeep.wording import sentence
from flakefix_ci.workspace import AGENT_TRAILER
from flakefix_ci.workspace.history import History
from flakefix_ci.workspace.plumbing import parents

LOCK_FILES = ("*.lock", "package-lock.json", "pnpm-lock.yaml", "go.sum")
_SINCE = "Flakefix-Since"


class Editor(Protocol):
    title: str
    notes: list[str]
    """What a person should know about this run."""

    def due(self, base: str) -> list[Piece]:
        """What to read of the commits after `base`. Nothing, if they call for no model."""

    def refusal(self, path: str) -> str | None:
        """Why that file may not change."""

    def edit(
        self, checkout: Checkout, part: Sequence[Piece], refusal: Callable[[str], str | None]
    ) -> tuple[Answer, list[str]]:
        """Change the checkout's files, and give a line on each change."""

    def objection(self, patch: Patch) -> str | None:
        """Why that content may not be offered."""


@dataclass
class _Work:
    since: str
    """Where the commits start that the whole offer accounts for."""
    patch: Patch = UNPATCHED
    reasons: list[str] = field(default_factory=list)
    stale: bool = False
    """Whether what was waiting no longer applies, and so is made anew."""


def sync(
    context: RunContext, editor: Editor, since: str | None, open_outbox: Callable[[], AbstractContextManager[Outbox]]
) -> Outcome:
    memory, head = context.memory, context.head
    base = context.start(since, memory.covered, context.settings.upkeep.history)
    if base == head:
        return Outcome("nothing-to-do", "No commit is new.", base=base, head=head)
    # Pinned before anything can fail, or a first run's range would slide as commits arrive.
    memory.keep({"covered": base} if since or memory.covered != base else memory.state)
    if not (pieces := editor.due(base)):
        return Outcome("nothing-to-do", f"Nothing in {span(base, head)} calls for it yet.", base=base, head=head)
    try:
        with open_outbox() as outbox:
            outcome = _sync(context, editor, outbox, base, pieces)
    except (LeftAlone, Declined) as reason:
        if isinstance(reason, Declined):
            memory.keep({"covered": head})
        outcome = Outcome("nothing-to-do", str(reason))
    return replace(outcome, base=base, head=head, notes=tuple(editor.notes))


def _sync(context: RunContext, editor: Editor, outbox: Outbox, base: str, pieces: list[Piece]) -> Outcome:
    memory, head = context.memory, context.head
    waiting = outbox.waiting(head)
    work = _resume(context, outbox, waiting, base) if waiting else _Work(base)
    stored = memory.state.get("read")
    read = set(map(str, stored)) if isinstance(stored, list) and not work.stale else set()
    if work.stale:
        base, pieces = work.since, editor.due(work.since)
    parts = diffs.parts((piece for piece in pieces if piece.key not in read), context.settings.upkeep.part_size)
    tracked = set(outbox.repository.files(outbox.base))
    failure: tuple[Ending, str] | None = None
    with open_checkout(outbox.repository, outbox.base) as checkout:

        def refusal(path: str) -> str | None:
            if (path in tracked and path not in checkout.files) or not tracked.isdisjoint(parents(path)):
                return f"{path} is a link, lies behind one, or may hold secrets."
            if reason := editor.refusal(path):
                return reason
            reason = outbox.repository.uncommittable(outbox.base, path)
            return reason and f"{reason}."

        checkout.reset(work.patch)
        work.patch = earlier = checkout.changes()
        for part in parts:
            answer, reasons = editor.edit(checkout, part, refusal)
            if answer.value is None:
                failure = failed(answer), answer.detail
                break
            patch = checkout.changes()
            if objection := objection_to(patch, refusal) or editor.objection(patch):
                failure = "refused", objection
                break
            work.reasons += reasons if patch != work.patch else []
            work.patch = patch
            read.update(piece.key for piece in part)

    outcome = Outcome("nothing-to-do", f"{span(base, head)} needs no edit.")
    if work.patch.edits and work.patch != earlier:
        outcome = _offer(context, editor, outbox, work, covered="" if failure else head)
    elif waiting and not (work.patch.edits or failure or context.dry_run):
        outbox.withdraw()
        outcome = replace(outcome, summary=f"{outcome.summary} What waited on {outbox.branch} is withdrawn.")
    if not failure:
        memory.keep({"covered": head})
        return outcome
    if not work.stale or outcome.branch:
        memory.keep({"covered": base, "read": sorted(read)})
    done = f" {outcome.summary}" if outcome.outcome == "proposed" else ""
    return replace(outcome, outcome=failure[0], summary=f"{failure[1]} The next run tries that part again.{done}")


def objection_to(patch: Patch, refusal: Callable[[str], str | None]) -> str | None:
    """The check on what really changed, behind the one on each tool call."""
    for edit in patch.edits:
        if reason := refusal(edit.path):
            return reason
        if edit.before and edit.before.strip() and not (edit.after or b"").strip():
            return f"{edit.path} was deleted or emptied."
    path = adds_secret(patch)
    return path and f"The edit of {path} holds what looks like a secret."


def _resume(context: RunContext, outbox: Outbox, waiting: str, base: str) -> _Work:
    """The waiting commit's edits, laid on today's files. If they conflict, their whole range is due again."""
    message, history = outbox.repository.message(waiting), History(outbox.repository)
    found = re.findall(rf"^{_SINCE}: (\w+)$", message, re.MULTILINE)
    start = found[-1] if found else base
    since = context.history.fork(start, base) if base and context.history.has(start) else None
    since = "" if start == "start" else since or base
    parent = history.before(waiting, 1)
    try:
        # Otherwise the commits of another branch would come along.
        if parent and history.fork(parent, outbox.base) == parent:
            reasons = re.findall(r"^- (.+)", message, re.MULTILINE)
            return _Work(since, outbox.repository.patch(outbox.base, waiting), reasons)
    except UsageError:
        pass
    return _Work(since, stale=True)


def _offer(context: RunContext, editor: Editor, outbox: Outbox, work: _Work, covered: str) -> Outcome:
    patch, source = replace(work.patch, title=editor.title), span(work.since, context.head)
    reasons = list(dict.fromkeys(one_line(" ".join(each.split()), 600) for each in work.reasons))
    trailers = f"{AGENT_TRAILER}: {context.agent}\n{_SINCE}: {work.since or 'start'}"
    message = plain_message("\n\n".join([patch.title, "\n".join(f"- {each}" for each in reasons), trailers]))
    values = {"agent": context.agent, "span": source, "reasons": reasons, "sentence": sentence}
    description = render("upkeep-request.md.j2", paths=[edit.path for edit in patch.edits], **values)
    kept = context.pool.journal.write("changes.patch", outbox.repository.diff(outbox.base, patch))
    summary = f"Edited {many(len(patch.edits), 'file')} for {source}."
    if context.dry_run:
        return Outcome("proposed", f"{summary} This is a dry run, so the edits are only in {kept}.")
    url = outbox.send(Offer(patch, message, description, covered))
    return Outcome("proposed", summary, branch=outbox.branch, url=url)
