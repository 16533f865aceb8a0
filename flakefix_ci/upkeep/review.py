"""`review`: which diffs are due, and the one comment on each."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import quote

from flakefix_ci.agents import Answer
from flakefix_ci.domain.errors import FlakefixError, UsageError
from flakefix_ci.domain.text import many
from flakefix_ci.hosts.gitlab import marker
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.hosts.gitlab.posting import ensure_commit_note, ensure_note
from flakefix_ci.hosts.gitlab.values import Item
from flakefix_ci.report.markdown import render
from flakefix_ci.upkeep import reading
from flakefix_ci.upkeep.context import Finding, Outcome, RunContext, failed, span
from flakefix_ci.upkeep.reading import Review
from flakefix_ci.upkeep.wording import sentence
from flakefix_ci.workspace import BRANCH_PREFIX

TOPIC = "review"
IDLE_DAYS = 14
_MOST_SHOWN = 50


def locally(context: RunContext, since: str | None) -> Outcome:
    """On the default branch, what is new since the last review; on another, all that the branch adds."""
    repository = context.repository
    branch, default = repository.current_branch() or "HEAD", repository.default_branch()
    memory = context.memory_of(f"{TOPIC}-{hashlib.sha256(os.fsencode(branch)).hexdigest()[:12]}")
    earlier = Review.of(memory.state.get("review"))
    fork = None if since or branch == default else _fork(context, default)
    base = fork or context.start(since, memory.covered, first=1)
    if base == context.head or earlier.is_whole(base, context.head):
        findings = earlier.findings if earlier.head == context.head else ()
        return Outcome("nothing-to-do", "No commit is new.", branch, base, context.head, findings=findings)
    memory.keep({**memory.state, "covered": base})
    review, failure = reading.read(context, base, context.head, _intent(context, base), earlier)
    memory.keep({"covered": base if review.unread else context.head, "review": review.as_json()})
    return _outcome(review, failure, branch)


def _fork(context: RunContext, default: str) -> str | None:
    """Where HEAD left the default branch. Its local copy may be behind the remote one, or ahead."""
    latest = None
    for name in (default, f"origin/{default}"):
        with suppress(UsageError):
            fork = context.history.fork(context.repository.resolve(name), context.head)
            if fork and (latest is None or context.history.fork(latest, fork) == latest):
                latest = fork
    return latest


def in_gitlab(context: RunContext, ci_job: CiJob, since: str | None, request: int | None) -> Iterator[Outcome]:
    """The one merge request; or else the default branch's new commits, and each open request that has moved."""
    client, settings = ci_job.client, context.settings.upkeep.review
    if request:
        yield _request(context, ci_job, client.item("merge_requests", request))
        return
    if settings.commits:
        try:
            yield _commits(context, ci_job, since)
        except FlakefixError as error:
            if since or not settings.requests:
                raise
            yield _stopped(error, ci_job.context.default_branch)
    if settings.requests:
        recent = datetime.fromtimestamp(client.clock.now() - IDLE_DAYS * 86400, UTC).isoformat()
        # Listed first, since each comment changes the order of the pages.
        for item in list(client.items("merge_requests", state="opened", scope="all", updated_after=recent)):
            try:
                yield _request(context, ci_job, item)
            except FlakefixError as error:  # One request must not keep the others from their review.
                yield _stopped(error, item.reference)


def _stopped(error: FlakefixError, subject: str) -> Outcome:
    return Outcome("incomplete" if isinstance(error, UsageError) else "infrastructure", str(error), subject)


def _commits(context: RunContext, ci_job: CiJob, since: str | None) -> Outcome:
    memory, head, branch = context.memory, context.head, ci_job.context.default_branch
    base = context.start(since, memory.covered, first=1)
    if base == head:
        return Outcome("nothing-to-do", "No commit is new.", branch, base, head)
    memory.keep({**memory.state, "covered": base})
    earlier = Review.of(memory.state.get("review"))
    review, failure = reading.read(context, base, head, _intent(context, base), earlier)
    outcome = _outcome(review, failure, branch)
    if _is_news(review, earlier) and not context.dry_run:
        # Kept first, so that a comment which fails to arrive is not paid for twice.
        memory.keep({"covered": base, "review": review.as_json()})
        ensure_commit_note(ci_job.client, head, TOPIC, _comment(review, ci_job))
        outcome = replace(outcome, url=f"{_web(ci_job)}/-/commit/{head}")
        if not review.unread:
            memory.keep({"covered": head})
    return outcome


def _request(context: RunContext, ci_job: CiJob, item: Item) -> Outcome:
    client = ci_job.client

    def nothing(why: str) -> Outcome:
        return Outcome("nothing-to-do", why, item.reference, head=item.sha, url=item.url)

    if item.from_fork or item.branch.startswith(BRANCH_PREFIX) or item.state != "opened":
        return nothing("It is not open, comes from a fork, or is flakefix's own.")
    details = client.api.get(f"merge_requests/{item.iid}")
    if details.get("draft") and not context.settings.upkeep.review.drafts:
        return nothing("It is a draft.")
    refs = details.get("diff_refs") or {}
    if not (refs.get("base_sha") and refs.get("head_sha")):
        return nothing("GitLab has no diff for it yet.")
    base, head = refs["base_sha"], refs["head_sha"]
    notes = (marker.read(TOPIC, note.body) for note in client.notes(item) if note.author == client.me.id)
    version, stored = next(filter(None, notes), (marker.VERSION, {}))
    if version != marker.VERSION:
        return nothing("A later flakefix wrote its review.")
    earlier = Review.of(stored)
    if earlier.is_whole(base, head):
        return nothing("Its review is up to date.")
    if not (context.history.has(base) and context.history.has(head)):
        ci_job.remote.fetch(item.branch, whole=True)
    base, head = context.repository.resolve(base), context.repository.resolve(head)
    review, failure = reading.read(context, base, head, f"{item.title}\n\n{item.description}", earlier)
    if _is_news(review, earlier) and not context.dry_run:
        ensure_note(client, item, TOPIC, f"{marker.write(TOPIC, review.as_json())}\n\n{_comment(review, ci_job)}")
    return replace(_outcome(review, failure, item.reference), url=item.url)


def _is_news(review: Review, earlier: Review) -> bool:
    """A run that could read nothing notifies nobody."""
    return not review.unread or bool(review.read.keys() - earlier.read.keys())


def _intent(context: RunContext, base: str) -> str:
    return "\n\n".join(context.history.messages(base, context.head).values())


def _outcome(review: Review, failure: Answer | None, subject: str) -> Outcome:
    notes = [f"Not read ({reason}): {path}" for path, reason in review.left_out.items()]
    notes += [f"Not read yet: {path}" for path in review.unread]
    if review.unplaced:
        notes.append(f"Dropped {many(review.unplaced, 'finding')} that quoted no line of the diff.")
    summary = f"{many(len(review.findings), 'finding')} in {span(review.base, review.head)}"
    summary += f" so far. {failure.detail} The next run reads the rest." if failure else "."
    ending = failed(failure) if failure else "reviewed"
    return Outcome(ending, summary, subject, review.base, review.head, findings=review.findings, notes=tuple(notes))


def _web(ci_job: CiJob) -> str:
    return f"{ci_job.context.server}/{ci_job.context.path}"


def _comment(review: Review, ci_job: CiJob) -> str:
    def link(finding: Finding) -> str:
        commit = review.base if finding.removed else review.head
        return f"{_web(ci_job)}/-/blob/{commit}/{quote(os.fsencode(finding.path))}#L{finding.line}"

    values = {"span": span(review.base, review.head), "link": link, "sentence": sentence, "many": many}
    return render("review.md.j2", review=review, most=_MOST_SHOWN, **values)
