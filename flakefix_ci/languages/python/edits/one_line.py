"""Undoes a leak in one line of the polluter, with the tools that pytest, unittest and Django have for it."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.state import Leak
from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.python.edits import annotations, imports
from flakefix_ci.languages.python.edits.copies import copy_shared_data
from flakefix_ci.languages.python.edits.leaking_line import monkeypatch_the_line, override_settings
from flakefix_ci.languages.python.edits.restore import Restorer, short_name
from flakefix_ci.languages.python.edits.source import Draft, Inapplicable, Source, attempt, comment, names_in
from flakefix_ci.languages.python.edits.undoing import expression, is_empty, undoings

_MOST_FUNCTIONS = 2
_MOST_PIECES = 2
_NO_CHANGE_YET = comment("So that it is put back afterwards.")

_Writer = Callable[[Source, Case, Sequence[Leak]], None]


def in_one_line(context: Context) -> Iterator[Patch]:
    leaks = context.diagnosis.leaks
    if not 0 < len(leaks) <= _MOST_PIECES:
        return
    restorer = Restorer(context)
    cases = restorer.polluters
    if not 0 < len(cases) <= _MOST_FUNCTIONS:
        return

    def patch(write: _Writer, title: str) -> Patch:
        draft = Draft(context.read)
        for case in cases:
            write(draft[case.file], case, leaks)
        who = short_name(cases[0]) if len(cases) == 1 else "the tests that change it"
        return restorer.patch(draft, title.format(state=restorer.brief, who=who))

    if all(leak.place and leak.place.file and context.is_test(leak.place.file) for leak in leaks):
        yield from attempt(partial(patch, copy_shared_data, "Use a copy of {state} in {who}"))
    for write in (override_settings, monkeypatch_the_line, _at_the_start):
        yield from attempt(partial(patch, write, "Restore {state} after {who}"))


def _at_the_start(source: Source, case: Case, leaks: Sequence[Leak]) -> None:
    """Where product code does the writing, the undoing is arranged before the test begins."""
    lines = []
    for leak in leaks:
        if leak.place and leak.place.root != "module":
            raise Inapplicable
        if mapping := _mapping(leak, source):
            source.decorate(case.names, f"{_patch(source)}.dict({mapping})")
        elif case.unittest and _is_own_global(leak, source):
            source.decorate(case.names, f"{_patch(source)}(__name__ + '.{leak.name}', {leak.before_source})")
        elif case.unittest:
            lines += [f"self.addCleanup({each})" for each in _cleanups(leak, source)]
        else:
            lines += _with_pytest(leak, source)
    if any(leak.kind == "reload" for leak in leaks):
        source.explain(case.names, "Undo the reload, which replaces what other tests have imported.")
    if not lines:
        return
    text = "".join(f"{line}\n" for line in lines)
    for fixture in dict.fromkeys(re.findall(r"(?m)^(monkeypatch|request)\.", text)):
        if _means_something_else(source, case, fixture):
            raise Inapplicable
        source.add_parameter(case.names, annotations.parameter(source, fixture))
    source.prepend(case.names, source.parse(text))


def _is_own_global(leak: Leak, source: Source) -> bool:
    """One of the test's file, whose first value can be written out."""
    changed = leak.kind == "attribute" and leak.change == "changed" and leak.before_source is not None
    return changed and expression(leak.place, source, rebinding=True) == leak.name


def _means_something_else(source: Source, case: Case, name: str) -> bool:
    function = source.function(case.names)
    return name in names_in(function.body) - names_in(function.params)


def _patch(source: Source) -> str:
    known = imports.spelling(source.module, source.path, "unittest.mock", "", "patch")
    return known or f"{source.module_name('unittest.mock')}.patch"


def _mapping(leak: Leak, source: Source) -> str:
    if leak.kind == "environment":
        return f"{source.module_name('os')}.environ"
    if leak.kind == "reload":
        return f"vars({expression(leak.place, source)})"
    return expression(leak.place, source) if leak.kind == "contents" and leak.name == "dict" else ""


def _cleanups(leak: Leak, source: Source) -> Sequence[str]:
    """Arguments of addCleanup calls."""
    if is_empty(leak) and leak.kind == "contents":
        return [f"{expression(leak.place, source)}.clear"]
    # A copy may stand in for an object's member for good. A module's is often imported by name, so it must stay.
    if leak.kind == "contents" and leak.place and len(leak.place.steps) > 1:
        return [f"setattr, {_swap(leak, source)}"]
    if cleanups := undoings([leak], source)[0].cleanups:
        return cleanups
    raise Inapplicable


def _with_pytest(leak: Leak, source: Source) -> list[str]:
    if leak.kind == "attribute" and leak.change == "changed":
        path = expression(leak.place, source, rebinding=True)
        owner = path.rpartition(".")[0]
        method = f"setattr({owner}" if owner else "setitem(globals()"
        return [f"{_NO_CHANGE_YET}monkeypatch.{method}, {leak.name!r}, {path})"]
    if leak.kind == "contents" and is_empty(leak):
        return [f"request.addfinalizer({expression(leak.place, source)}.clear)"]
    if leak.kind == "contents":
        return [f"monkeypatch.setattr({_swap(leak, source)})"]
    [undoing] = undoings([leak], source)
    if leak.kind == "logger" and leak.part in ("handlers", "filters"):
        return [f"monkeypatch.setattr({undoing.cleanups[0].removeprefix('setattr, ')})"]
    if len(undoing.save) > 1 or len(undoing.restore) != 1 or re.search(r" = |\n", call := undoing.restore[0]):
        raise Inapplicable
    function = call.removesuffix("()") if call.endswith("()") else f"lambda: {call}"
    return [*undoing.save, f"request.addfinalizer({function})"]


def _swap(leak: Leak, source: Source) -> str:
    """Arguments of setattr that put a copy in the place of a list or a set."""
    path = expression(leak.place, source)
    owner, _, name = path.rpartition(".")
    if not owner or not name.isidentifier() or leak.name not in ("list", "set"):
        raise Inapplicable
    return f"{owner}, {name!r}, {leak.name}({path})"
