"""Undoes, after each test, the leaks that the lab found to be decisive."""

import json
import re
from collections.abc import Iterator

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.state import Leak
from flakefix_ci.languages.javascript.edits.source import Source

_IDENTIFIER = re.compile(r"[A-Za-z_$][\w$]*")


def restore_leaks(context: Context) -> Iterator[Patch]:
    leaks = context.diagnosis.leaks
    if not leaks:
        return
    polluter = context.inventory.by_id[context.reproduction.culprits[0]]
    content = context.read(polluter.file) or b""
    api = "vi" if "vitest" in context.inventory.packages else "jest"
    labels = " and ".join(leak.label for leak in leaks)
    who = f"“{polluter.id.partition('::')[2]}”" if len(context.reproduction.culprits) == 1 else "other tests"
    reason = f"The test fails after {who}. Undoing {labels} makes it pass there."
    # What a group sets up once for all its tests must last until the group ends.
    for depth, block in enumerate(Source(polluter.file, content).blocks(polluter.names[:-1])):
        source = Source(polluter.file, content)
        hook, when = ("afterAll", "the group") if depth else ("afterEach", "each test")
        steps = [_undoing(leak, api, source) for leak in leaks]
        body = dict.fromkeys(line for _, lines in steps for line in lines)
        source.add_hook(block, hook, list(body), saving=[line for lines, _ in steps for line in lines])
        yield Patch(source.edits(), f"Undo {labels} after {when}", reason, "restore-state")


def _undoing(leak: Leak, api: str, source: Source) -> tuple[list[str], list[str]]:
    """The lines that save the state, and those that put it back."""
    if leak.kind in ("mock", "setting"):
        return [], [f"{api}.{leak.name}();"]
    stub, unstub, owner = {
        "environment": ("stubEnv", "unstubAllEnvs", "process.env"),
        "attribute": ("stubGlobal", "unstubAllGlobals", "globalThis"),
    }[leak.kind]
    if re.search(rf"vi\.{stub}\(\s*.{re.escape(leak.name)}\b".encode(), source.content):
        return [], [f"vi.{unstub}();"]
    place = f"{owner}.{leak.name}" if _IDENTIFIER.fullmatch(leak.name) else f"{owner}[{json.dumps(leak.name)}]"
    saved = saved_name(leak.name, source)
    restore = [f"{place} = {saved};"]
    if leak.kind == "environment":  # which would store the text "undefined"
        restore = [f"if ({saved} === undefined) delete {place};", f"else {place} = {saved};"]
    return [f"const {saved} = {place};"], restore


def saved_name(name: str, source: Source) -> str:
    words = re.findall(r"[A-Za-z0-9]+", name.lower() if name.isupper() else name)
    return source.unused_name("original" + "".join(word[0].upper() + word[1:] for word in words))
