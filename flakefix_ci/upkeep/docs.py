"""`docs-sync`: brings the documentation in line with the code's new commits."""

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from pathspec import GitIgnoreSpec

from flakefix_ci.agents import Answer, Task, quoted
from flakefix_ci.config.test_paths import TESTS
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.text import printable
from flakefix_ci.repair.agents.checkout import Checkout
from flakefix_ci.secrets import REDACTED, redact
from flakefix_ci.upkeep import diffs
from flakefix_ci.upkeep.context import Outcome, RunContext, matcher
from flakefix_ci.upkeep.diffs import Piece
from flakefix_ci.upkeep.outbox import Branch, Outbox, Request
from flakefix_ci.upkeep.sync import LOCK_FILES, sync
from flakefix_ci.workspace import BRANCH_PREFIX

BRANCH = f"{BRANCH_PREFIX}docs-sync"
_SUFFIXES = (".md", ".markdown", ".rst", ".adoc")
# Markdown that programs obey or tests compare, that is somebody else's, or that records the past.
_OFF_LIMITS = """.* claude.md claude.*.md /agents.md gemini.md skill.md prompts/ fixtures/ node_modules/ vendor/
    third_party/ licen[cs]e.* licen[cs]e-* copying.* notice.* changelog.* changes.*"""
_NOT_DOCUMENTATION = GitIgnoreSpec.from_lines([*_OFF_LIMITS.split(), *(each for each in TESTS if each.endswith("/"))])
_UNREAD = GitIgnoreSpec.from_lines([*LOCK_FILES, *(f"*{suffix}" for suffix in _SUFFIXES)])


def docs_sync(context: RunContext, since: str | None) -> Outcome:
    def outbox() -> nullcontext[Outbox]:
        if ci_job := context.ci_job:
            return nullcontext(Request(ci_job.client, ci_job.remote, context.repository, context.head, BRANCH))
        return nullcontext(Branch(context.repository, BRANCH))

    return sync(context, Writer(context), since, outbox)


class Writer:
    title = "Bring the documentation in line with the code"

    def __init__(self, context: RunContext) -> None:
        self._context, self._settings = context, context.settings.upkeep
        self._paths = matcher(self._settings.docs.paths, "upkeep.docs.paths")
        self.notes: list[str] = []

    def due(self, base: str) -> list[Piece]:
        """Edits of documentation alone call for nothing, so a merged request of ours starts no next one."""
        context = self._context
        changes = context.history.diffs(base, context.head)
        return diffs.cut(changes, self._settings.part_size, lambda p: context.ignored(p) or _UNREAD.match_file(p))[0]

    def refusal(self, path: str) -> str | None:
        lower = path.lower()
        if not lower.endswith(_SUFFIXES) or _NOT_DOCUMENTATION.match_file(lower) or path.endswith("/AGENTS.md"):
            return f"{path} is not documentation."
        return None if self._paths(path) else f"{path} is outside `upkeep.docs.paths`."

    def edit(
        self, checkout: Checkout, part: Sequence[Piece], refusal: Callable[[str], str | None]
    ) -> tuple[Answer, list[str]]:
        pages = "\n".join(printable(path) for path in sorted(checkout.files) if not refusal(path))
        text = f"{quoted('the pages that you may edit', pages)}\n\nThe code has changed:\n\n{diffs.shown(part)}"
        settings = self._settings.docs
        task = Task("docs-writer", text, settings.agent, cwd=checkout.root, writable=("*",), refusal=refusal)
        answer = self._context.pool.run(task)
        edited = {edit.path for edit in checkout.changes().edits}
        claims = answer.value["edits"] if answer.value else []
        return answer, [f"`{each['file']}`: {each['reason']}" for each in claims if each["file"] in edited]

    def objection(self, patch: Patch) -> str | None:
        for edit in patch.edits:
            # Word by word, since a page may well show a URL or a header with a made-up password.
            before, after = (
                set(re.split(r"[\s:@]+", (each or b"").decode(errors="replace"))) for each in (edit.before, edit.after)
            )
            added = " ".join(after - before)
            if REDACTED in redact(added):
                return f"The edit of {edit.path} holds what looks like a secret."
        return None
