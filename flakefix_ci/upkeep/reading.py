"""The review of one diff: every part is read, and every finding is checked against the lines that were shown."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from flakefix_ci.agents import Answer, Task, quoted
from flakefix_ci.domain.text import one_line, printable
from flakefix_ci.repair.agents.checkout import open_checkout
from flakefix_ci.secrets import redact
from flakefix_ci.upkeep import diffs
from flakefix_ci.upkeep.context import Finding, RunContext
from flakefix_ci.upkeep.diffs import Piece

SEVERITIES = ("high", "medium", "low")


@dataclass
class Review:
    base: str = ""
    head: str = ""
    read: dict[str, list[Finding]] = field(default_factory=dict)
    """The findings in each piece that has been read, by its key."""
    unread: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    unplaced: int = 0
    """Findings that were dropped, because the diff has no such line."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        found = dict.fromkeys(each for findings in self.read.values() for each in findings)
        return tuple(sorted(found, key=lambda each: (SEVERITIES.index(each.severity), each.path, each.line)))

    def is_whole(self, base: str, head: str) -> bool:
        return (self.base, self.head) == (base, head) and not self.unread

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def of(cls, stored: Any) -> Self:
        """An empty review, if what is stored is damaged."""
        try:
            read = {key: [Finding(**each) for each in found] for key, found in stored["read"].items()}
            review = cls(**{**stored, "read": read})
            _ = review.findings
        except (LookupError, TypeError, AttributeError, ValueError):
            return cls()
        return review


def read(context: RunContext, base: str, head: str, intent: str, earlier: Review) -> tuple[Review, Answer | None]:
    """The review, and the failure that left part of the diff unread, if one did."""
    settings = context.settings.upkeep
    pieces, left_out = diffs.cut(context.history.diffs(base, head), settings.part_size, context.ignored)
    same = (earlier.base, earlier.head) == (base, head)
    review = Review(base, head, left_out=left_out, unplaced=earlier.unplaced * same)
    for piece in pieces:
        # A new commit may have mended a finding from another file, so only clean pieces outlive one.
        if piece.key in earlier.read and (same or not earlier.read[piece.key]):
            review.read[piece.key] = earlier.read[piece.key]
    parts = diffs.parts((piece for piece in pieces if piece.key not in review.read), settings.part_size)
    failure = context.pool.halt if parts else None
    if parts and not failure:
        files = "\n".join(map(printable, dict.fromkeys([*(piece.label for piece in pieces), *left_out])))
        background = f"{quoted('what its author says', intent, 6000)}\n\n{quoted('all changed files', files, 6000)}"
        with open_checkout(context.repository, head) as checkout:
            for number, part in enumerate(parts, 1):
                text = f"{background}\n\nReview part {number} of {len(parts)} of the diff:\n\n{diffs.shown(part)}"
                task = Task("code-reviewer", text, settings.review.agent, f"part {number}", cwd=checkout.root)
                answer = context.pool.run(task)
                if answer.value is not None:
                    _take(review, part, answer.value["findings"])
                    continue
                failure = answer
                if context.pool.halt or answer.status == "unavailable":
                    break
    review.unread = list(dict.fromkeys(piece.label for piece in pieces if piece.key not in review.read))
    return review, failure


def _take(review: Review, part: Sequence[Piece], claims: Sequence[Mapping[str, Any]]) -> None:
    review.read |= {piece.key: [] for piece in part}
    for claim in claims:
        if placed := place(claim, part):
            review.read[placed[0].key].append(placed[1])
        else:
            review.unplaced += 1


def place(claim: Mapping[str, Any], part: Sequence[Piece]) -> tuple[Piece, Finding] | None:
    """The line that holds the claim's quotation. Models miscount, so the number only chooses between such lines."""
    quotation = " ".join(claim["quote"].strip().partition("\n")[0].split())
    matches = [
        (piece, line)
        for piece in part
        if claim["file"] in (piece.label, printable(piece.label))
        for line in piece.lines
        if quotation and line.sign != "@" and quotation in " ".join(line.text.split())
    ]
    if not matches:
        return None
    piece, line = min(
        matches, key=lambda each: ((each[1].sign == "-") != claim["removed"], abs(each[1].number - claim["line"]))
    )
    removed = line.sign == "-"
    where = (piece.old_path if removed else piece.label, line.number, removed, one_line(line.text, 300))
    return piece, Finding(*where, claim["severity"], redact(claim["problem"]), redact(claim["remedy"]))
