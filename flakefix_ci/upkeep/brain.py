"""`brain-sync`: condenses new commits into this project's page of a team's knowledge repository.

The model only reads. Code adds its entries to the page, so nothing that is there can be changed or lost.
"""

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pathspec import GitIgnoreSpec

from flakefix_ci.agents import Answer, Task, quoted
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.text import many, printable
from flakefix_ci.hosts.gitlab import Client, or_none
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.repair.agents.checkout import Checkout
from flakefix_ci.report.markdown import code, prose
from flakefix_ci.secrets import Screen
from flakefix_ci.upkeep import diffs
from flakefix_ci.upkeep.context import Outcome, RunContext
from flakefix_ci.upkeep.diffs import Piece
from flakefix_ci.upkeep.outbox import Branch, Outbox, Request
from flakefix_ci.upkeep.sync import LOCK_FILES, sync
from flakefix_ci.upkeep.wording import sentence
from flakefix_ci.workspace import AGENT_TRAILER, BRANCH_PREFIX, TRAILER, Remote, Repository
from flakefix_ci.workspace.plumbing import Git

SECTIONS = {
    "architecture": "Architecture",
    "api": "API",
    "conventions": "Conventions",
    "dependencies": "Dependencies",
    "flaky-tests": "Lessons from flaky tests",
}
_VISIBILITY = ("private", "internal", "public")
_LOCKS = GitIgnoreSpec.from_lines(LOCK_FILES)
# A squash drops the trailer, but the merge commit still names the branch.
_FLAKE_FIX = re.compile(rf"^{TRAILER}: |\AMerge branch '{BRANCH_PREFIX}(?!docs-sync'|brain-sync-)", re.MULTILINE)


def brain_sync(context: RunContext, since: str | None) -> Outcome:
    settings, ci_job = context.settings.upkeep.brain, context.ci_job
    if not (settings.project if ci_job else settings.checkout):
        raise UsageError(
            "Name the knowledge repository: in GitLab its path in `upkeep.brain.project`, "
            "and elsewhere its checkout with --checkout or `upkeep.brain.checkout`."
        )
    name = ci_job.context.path if ci_job else context.repository.root.name
    page = settings.page or f"projects/{name}.md"
    if not page.endswith(".md") or any(part[:1] in ("", ".") for part in page.split("/")):
        raise UsageError(f"The page {page} must be a .md file, given from the root. Set `upkeep.brain.page` to one.")
    branch = f"{BRANCH_PREFIX}brain-sync-{re.sub(r'[^A-Za-z0-9_]+', '-', name).strip('-')}"

    @contextmanager
    def outbox() -> Iterator[Outbox]:
        if ci_job:
            with tempfile.TemporaryDirectory(prefix="flakefix-knowledge-") as folder:
                yield _request(ci_job, settings.project.strip("/"), Path(folder).resolve(), branch)
        else:
            assert settings.checkout
            yield Branch(Repository.open(settings.checkout), branch)

    return sync(context, Archivist(context, name, page), since, outbox)


def _request(ci_job: CiJob, path: str, folder: Path, branch: str) -> Request:
    """The knowledge project is on this job's own GitLab, so the token goes nowhere else."""
    context = replace(ci_job.context, project=path)
    ours = ci_job.client.api.get("")
    theirs = or_none(lambda: Client(context, ci_job.client.clock, read_only=True).api.get(""), (403, 404))
    if theirs is None:
        raise UsageError(
            f"The token sees no project {path}. Check `upkeep.brain.project`, a path such as acme/knowledge, "
            "and make the token's user a Developer there."
        )
    if _VISIBILITY.index(theirs["visibility"]) > _VISIBILITY.index(ours["visibility"]):
        raise UsageError(
            f"{path} is {theirs['visibility']}, and this project is {ours['visibility']}. "
            "Name a knowledge repository that is no more visible than the code."
        )
    if theirs.get("empty_repo") or not theirs.get("default_branch"):
        raise UsageError(f"{path} has no commits. Give it a first one, such as a README.")
    context = replace(context, path=theirs["path_with_namespace"], default_branch=theirs["default_branch"])
    git, repository = Git(folder), Repository(folder, folder / ".git")
    git.run("init", "--quiet", "--template=")
    remote = Remote(repository, context.git_url, "flakefix", context.token, context.ca_file)
    base = remote.fetch(context.default_branch)
    git.run("update-ref", "--no-deref", "HEAD", base)
    client = Client(context, ci_job.client.clock, read_only=ci_job.client.read_only)
    return Request(client, remote, repository, base, branch)


class Archivist:
    def __init__(self, context: RunContext, name: str, page: str) -> None:
        self._context, self._settings, self._name, self._page = context, context.settings.upkeep, name, page
        self._screen = Screen((), ())
        self.title = f"Record what changed in {printable(name)}"
        self.notes: list[str] = []

    def due(self, base: str) -> list[Piece]:
        """Small changes wait until they add up. A fixed flake never waits."""
        context, size = self._context, self._settings.part_size
        changes, messages = context.history.diffs(base, context.head), context.history.messages(base, context.head)
        self._screen = screen = Screen([*(each.text for each in changes), *messages.values()], messages)
        pieces, _ = diffs.cut(
            changes, size, lambda path: context.ignored(path) or _LOCKS.match_file(path), screen.clean
        )
        fixes = {commit for commit, message in messages.items() if _FLAKE_FIX.search(message)}
        if not fixes and sum(piece.changed_lines for piece in pieces) < self._settings.brain.min_lines:
            return []
        told = []
        for commit, message in messages.items():
            if f"\n{AGENT_TRAILER}: " not in message:
                kind = "The fix of a flaky test:\n" if commit in fixes else ""
                told += diffs.of_text(f"commit {commit[:8]}", kind + message, size, screen.clean)
        return told + pieces

    def refusal(self, path: str) -> str | None:
        return None if path == self._page else f"Only {self._page} may change, and not {path}."

    def edit(
        self, checkout: Checkout, part: Sequence[Piece], refusal: Callable[[str], str | None]
    ) -> tuple[Answer, list[str]]:
        path = checkout.root / self._page
        if reason := refusal(self._page) or (path.is_dir() and f"{self._page} is a folder."):
            raise UsageError(f"In the knowledge repository, {reason} Set `upkeep.brain.page` to a plain file.")
        page = path.read_bytes().decode(errors="surrogateescape") if path.exists() else f"# {prose(self._name)}\n"
        if "\0" in page:
            raise UsageError(f"In the knowledge repository, {self._page} is not UTF-8 text. Save it as UTF-8.")
        text = f"{quoted(f'{self._page}, as it stands', page, 40_000)}\n\nWhat has changed:\n\n{diffs.shown(part)}"
        answer = self._context.pool.run(Task("archivist", text, self._settings.brain.agent, cwd=checkout.root))
        date = f"{self._context.repository.commit_time(self._context.head):%Y-%m-%d}"
        reasons = []
        for entry in self._sound(answer.value["entries"] if answer.value else [], part):
            if (fact := sentence(entry["fact"])) not in page:
                source = f"{code(entry['source'])}, as of {code(self._context.head[:8])}"
                page = add(page, SECTIONS[entry["section"]], f"- {date}: {fact} ({source})")
                reasons.append(entry["fact"])
        if reasons:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(page.encode(errors="surrogateescape"))
        return answer, reasons

    def _sound(self, entries: Sequence[Mapping[str, str]], part: Sequence[Piece]) -> list[Mapping[str, str]]:
        labels = {printable(piece.label) for piece in part}
        sourced = [each for each in entries if each["source"] in labels]
        safe = [each for each in sourced if self._screen.passes(f"{each['fact']}\n{each['source']}")]
        for count, why in (
            (len(entries) - len(sourced), "cited nothing shown"),
            (len(sourced) - len(safe), "may hold a secret"),
        ):
            if count:
                self.notes.append(f"Dropped {many(count, 'fact')} that {why}.")
        return safe

    def objection(self, patch: Patch) -> str | None:
        for edit in patch.edits:
            # The last line may gain a line end.
            after = iter((edit.after or b"").splitlines())
            if not all(line in after for line in (edit.before or b"").splitlines()):
                return f"{edit.path} would lose a line, and may only be added to."
        return None


def add(page: str, heading: str, bullet: str) -> str:
    """The page with the bullet at the end of that section, in the page's own line ends."""
    end = "\r\n" if "\r\n" in page else "\n"
    page += end * (not page.endswith("\n"))
    # The fenced code in people's own notes may hold lines that look like headings.
    outline = re.sub(r"(?ms)^(```|~~~).*?^\1", lambda fenced: "x" * len(fenced[0]), page)
    found = re.search(rf"(?mi)^\ufeff?## +{re.escape(heading)}[ \t]*\r?\n", outline)
    if not found:
        return f"{page}{end}## {heading}{end}{end}{bullet}{end}"
    following = re.compile(r"(?m)^#{1,6} ").search(outline, found.end())
    body = page[found.end() : following.start() if following else len(page)]
    at = page.index("\n", found.end() + len(body.rstrip()) - 1) + 1
    return f"{page[:at]}{end * (not body.strip())}{bullet}{end}{page[at:]}"
