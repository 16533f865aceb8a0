"""The branch and the commit that carry a fix."""

import hashlib
import re
import textwrap
from urllib.parse import quote, unquote

from flakefix_ci.domain.findings import Result
from flakefix_ci.domain.text import one_line, printable, slug
from flakefix_ci.secrets import redact
from flakefix_ci.workspace import BRANCH_PREFIX, TRAILER

_SOURCE_TRAILER = "Flakefix-Branch"


def branch_name(test: str, source: str = "") -> str:
    """With `source`, the name for that branch's fix when the plain one holds another's."""
    name = BRANCH_PREFIX + slug(test)
    return f"{name}-for-{slug(source)}" if source else name


def trailer(message: str, name: str) -> str:
    found = re.findall(rf"^{name}: (.*)", message, re.MULTILINE)
    return str(found[-1]).strip() if found else ""


def made_for(message: str) -> str:
    """The branch that a commit of ours is a fix for, if it says."""
    return unquote(trailer(message, _SOURCE_TRAILER).replace(" ", ""))  # `_inert` may have added spaces


def commit_message(result: Result, source: str) -> str:
    attempt = result.attempts[-1]
    reason = attempt.patch.reason  # a remedy's may be the cause itself
    paragraphs = [reason, "" if result.summary in reason else result.summary, *attempt.cautions]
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
    return f"{plain_message(message)}\n{_SOURCE_TRAILER}: {_inert(quote(source, errors='replace'))}"


def fingerprint(diff: str) -> str:
    """The same for the same changed lines, wherever they lie."""
    changed = re.findall(r"^[+-].*", diff, re.MULTILINE) if "\n@@ " in diff else [diff]
    return hashlib.sha256("\n".join(changed).encode()).hexdigest()[:16]


def plain_message(message: str) -> str:
    return _inert(redact(message))


def _inert(message: str) -> str:
    """A test's name or output must not skip the pipeline, close an issue or mention anybody."""
    message = re.sub(r"\[(?=(?:ci[ _-]skip|skip[ _-]ci)\])", "[ ", message, flags=re.IGNORECASE)
    return re.sub(r"([#!])(?=\d)|(?<!\w)(@)(?=\w)|(/issues/|/work_items/|\bGL-|\[issue:)(?=\d)", r"\1\2\3 ", message)
