"""The small cures for a race in product code."""

import re
from collections.abc import Iterator
from functools import partial

import libcst as cst
import libcst.matchers as m

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.python.edits.source import Draft, Inapplicable, Names, attempt, body_of, code, is_docstring

_MAKES_FOLDER = re.compile(r"if not .*\b(exists|isdir|is_dir)\(.*:\s+([^\n]*\b(?:makedirs|\w\.mkdir))\((.*)\)\s*")


def serialise(context: Context, path: str, names: Names) -> Iterator[Patch]:
    for write in (_tolerate_folder, _lock):
        yield from attempt(partial(write, Draft(context.read), path, names, context.reproduction.summary))


def _tolerate_folder(draft: Draft, path: str, names: Names, reason: str) -> Patch:
    source = draft[path]
    for check in m.findall(source.function(names), m.If(orelse=None)):
        found = _MAKES_FOLDER.fullmatch(code(check.with_changes(leading_lines=[])))
        if found and found[2] != "os.mkdir" and isinstance(check, cst.If):
            call = source.parse(f"{found[2]}({', '.join(filter(None, (found[3], 'exist_ok=True')))})\n")[0]
            source.replace(check, call.with_changes(leading_lines=check.leading_lines))
            return draft.patch("serialise", f"Let {names[-1]} find its folder made already", reason)
    raise Inapplicable


def _lock(draft: Draft, path: str, names: Names, reason: str) -> Patch:
    source = draft[path]
    function = source.function(names)
    if m.findall(function, m.Yield()) or re.search(r"(?i)with [\w.]*lock|\.acquire\(", code(function)):
        raise Inapplicable  # a second lock may deadlock with the first
    is_method = [each.name.value for each in function.params.params[:1]] == ["self"]
    # A lock of a thread's own kind can be taken again by a call that it makes.
    module, kind, opening = (
        ("asyncio", "Lock", "async with") if function.asynchronous else ("threading", "RLock", "with")
    )
    name = source.unused_name("_lock" if is_method else f"_{names[-1].strip('_')}_lock")
    lock = f"self.{name}" if is_method else name
    made = source.parse(f"{lock} = {source.module_name(module)}.{kind}()\n")[0]

    function = source.function(names)
    body = body_of(function)
    start = int(is_docstring(body[0]))
    block = source.parse(f"{opening} {lock}:\n    pass\n")[0].with_changes(body=cst.IndentedBlock(body[start:]))
    source.set_body(function, [*body[:start], block])
    if is_method:
        constructor = source.function((*names[:-1], "__init__"))
        source.set_body(constructor, [*body_of(constructor), made])
    else:
        source.after_imports([made])
    return draft.patch("serialise", f"Let one caller at a time into {names[-1]}", reason)
