"""The guards on a patch's text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import get_args

from flakefix_ci.domain.findings import Check, Nature
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.domain.rules import Finding, Guard, Reader, Setting, SourceRules
from flakefix_ci.domain.suites import Case
from flakefix_ci.guards.allowlist import Allowlist
from flakefix_ci.languages import rules_for
from flakefix_ci.languages.python.rules import doctests
from flakefix_ci.secrets import adds_secret

MAX_BYTES = 2_000_000
_SHOWN = 5
_PLAIN_FILE = 0o100644
_MODES = {0o120000: "becomes a symbolic link", 0o160000: "becomes a submodule"}
_SOURCE_GUARDS: tuple[Guard, ...] = ("syntax", "tests", "hooks", "assertions", "tampering", "waits")
_RECORDED_OUTPUT = re.compile(r"snap|golden|expect|approved|baseline|\.ambr$|\.out$", re.IGNORECASE)
_DATA = re.compile(r"\.(json|ya?ml|toml|ini|cfg|csv|tsv|xml|txt|rst|md|html|sql|pem)")


def inspect_patch(
    patch: Patch, *, allowlist: Allowlist, read: Reader, target: Case, nature: Nature | None
) -> tuple[Check, ...]:
    """One check for each static guard. `read` gives a file's unpatched content."""
    setting = Setting(read, allowlist.is_test, target, nature)
    edits = [edit for edit in patch.edits if edit.before != edit.after or edit.mode]
    findings = [finding for edit in edits for finding in _file(edit)]
    sources: dict[SourceRules, list[Edit]] = defaultdict(list)
    for edit in edits:
        if edit.after is None or _too_large(edit):
            continue
        if rules := rules_for(edit.path):
            sources[rules].append(edit)
        else:
            findings += _other_file(edit)
    for rules, group in sources.items():
        findings += rules.inspect(group, setting)

    refusals = [refusal for edit in edits if (refusal := allowlist.refusal(edit.path))]
    outright: dict[str, list[str]] = {"paths": refusals, "substance": _emptiness(edits)}
    if path := adds_secret(patch):
        outright["files"] = [f"{path}: a secret is written into it"]
    return tuple(
        _check(guard, outright.get(guard, []), [each for each in findings if each.guard == guard])
        for guard in get_args(Guard)
    )


def pins(patch: Patch) -> tuple[str, ...]:
    """Which of `seed`, `clock` and `zone` the patch newly pins; and `draws`, if fixed values replace random ones."""
    found = {pin for edit in patch.edits if (rules := rules_for(edit.path)) for pin in rules.pins(edit)}
    return tuple(pin for pin in ("seed", "draws", "clock", "zone") if pin in found)


def _too_large(edit: Edit) -> bool:
    return max(len(edit.before or b""), len(edit.after or b"")) > MAX_BYTES


def _file(edit: Edit) -> Iterator[Finding]:
    if edit.after is None:
        yield Finding("files", edit.path, 0, "is deleted")
    elif edit.mode is not None and (edit.before is not None or edit.mode != _PLAIN_FILE):
        yield Finding("files", edit.path, 0, _MODES.get(edit.mode, f"gets the mode {edit.mode:o}"))
    elif edit.before and not edit.after.strip():
        yield Finding("files", edit.path, 0, "is emptied")
    elif _too_large(edit):
        yield Finding("files", edit.path, 0, f"is over {MAX_BYTES:,} bytes, too large to check")


def _other_file(edit: Edit) -> Iterator[Finding]:
    suffix = PurePosixPath(edit.path).suffix
    if b">>> " in (edit.before or b"") and _DATA.fullmatch(suffix):
        before, after = ((side or b"").decode(errors="replace") for side in (edit.before, edit.after))
        yield from doctests.compare(edit.path, before, after, 0)
    elif edit.before is not None and _RECORDED_OUTPUT.search(edit.path) and suffix != ".kts":
        yield Finding("assertions", edit.path, 0, "the recorded output that a test expects is changed")
    elif not _DATA.fullmatch(suffix):
        for guard in _SOURCE_GUARDS:
            yield Finding(guard, edit.path, 0, "there are no rules for this file's language", unchecked=True)
    elif edit.before is not None:
        yield Finding("assertions", edit.path, 0, "this data may hold expected values", unchecked=True)


def _emptiness(edits: Sequence[Edit]) -> list[str]:
    if not edits:
        return ["the patch changes nothing"]
    if all(not _too_large(edit) and (rules := rules_for(edit.path)) and rules.is_cosmetic(edit) for edit in edits):
        return [f"{edit.path}: only comments and layout change" for edit in edits]
    return []


def _check(guard: str, outright: list[str], findings: Sequence[Finding]) -> Check:
    if objections := outright + [str(each) for each in findings if not each.unchecked]:
        return Check(guard, "failed", _listed(objections))
    if findings:
        return Check(guard, "not-run", _listed([str(each) for each in findings]))
    return Check(guard, "passed")


def _listed(lines: list[str]) -> str:
    unique = list(dict.fromkeys(lines))
    return "; ".join(unique[:_SHOWN]) + (f"; and {len(unique) - _SHOWN} more" if len(unique) > _SHOWN else "")
