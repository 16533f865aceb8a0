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
    original = Source(polluter.file, content)
    after_all = "afterAll" if context.inventory.packages & {"jest", "vitest"} else "after"
    # What a group sets up once for all its tests must last until the group ends.
    places = [(block, after_all, "the group") for block in original.blocks(polluter.names[:-1])[1:]]
    for block, hook, when in [(original.widest_block(context, polluter), "afterEach", "each test"), *places]:
        source = Source(polluter.file, content)
        steps = [_undoing(leak, api, source) for leak in leaks]
        body = dict.fromkeys(line for _, lines in steps for line in lines)
        source.add_hook(block, hook, list(body), saving=[line for lines, _ in steps for line in lines])
        yield Patch(source.edits(), f"Undo {labels} after {when}", reason, "restore-state")


def _undoing(leak: Leak, api: str, source: Source) -> tuple[list[str], list[str]]:
    """The lines that save the state, and those that put it back."""
    if leak.kind in ("mock", "setting"):
        return [], [f"{api}.{leak.name}();"]
    if leak.kind == "page":
        return _clearing(leak.name, source)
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


def _clearing(piece: str, source: Source) -> tuple[list[str], list[str]]:
    """A page starts empty. Where a set-up file has filled it, the proof rejects this."""
    if piece == "cookie":
        expiry = "document.cookie = `${cookie.split('=')[0]}=; max-age=0; path=/`;"
        return [], ["for (const cookie of document.cookie.split('; ')) {", source.indent + expiry, "}"]
    if piece == "location":
        saved = saved_name("url", source)
        return [f"const {saved} = window.location.href;"], [f"window.history.replaceState(null, '', {saved});"]
    if piece.endswith("Attributes"):
        element = f"document.{piece.removesuffix('Attributes')}"
        return [], [f"{element}.getAttributeNames().forEach((name) => {element}.removeAttribute(name));"]
    return [], [f"{piece}.clear();" if piece.endswith("Storage") else f"document.{piece}.replaceChildren();"]


def saved_name(name: str, source: Source) -> str:
    words = re.findall(r"[A-Za-z0-9]+", name.lower() if name.isupper() else name)
    return source.unused_name("original" + "".join(word[0].upper() + word[1:] for word in words))
