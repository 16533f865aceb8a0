"""The branch and the commit that carry a fix."""

import re
import textwrap

from flakefix_ci.domain.findings import Result
from flakefix_ci.domain.text import one_line, printable, slug
from flakefix_ci.secrets import redact
from flakefix_ci.workspace import BRANCH_PREFIX, TRAILER


def branch_name(test: str) -> str:
    return BRANCH_PREFIX + slug(test)


def commit_message(result: Result) -> str:
    attempt = result.attempts[-1]
    paragraphs = [attempt.patch.reason, result.summary, *attempt.cautions]
    if proof := attempt.proof:
        paragraphs.append(
            f"Proof ({proof.grade}): failed {proof.before.failures} of {proof.before.runs} runs before, "
            f"{proof.after.failures} of {proof.after.runs} after."
        )
    wrapped = (
        textwrap.fill(printable(" ".join(redact(text).split())), 72, break_long_words=False, break_on_hyphens=False)
        for text in paragraphs
        if text
    )
    message = "\n\n".join(
        [one_line(redact(attempt.patch.title), 72), *wrapped, f"{TRAILER}: {printable(result.test or '')}"]
    )
    return plain_message(message)


def plain_message(message: str) -> str:
    return _inert(redact(message))


def _inert(message: str) -> str:
    """A test's name or output must not skip the pipeline, close an issue or mention anybody."""
    message = re.sub(r"\[(?=(?:ci[ _-]skip|skip[ _-]ci)\])", "[ ", message, flags=re.IGNORECASE)
    return re.sub(r"([#!])(?=\d)|(?<!\w)(@)(?=\w)|(/issues/|/work_items/|\bGL-|\[issue:)(?=\d)", r"\1\2\3 ", message)
