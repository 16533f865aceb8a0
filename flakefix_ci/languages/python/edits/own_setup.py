"""Gives a brittle test the set-up that it used to borrow from another test."""

import contextlib
import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import libcst as cst
import libcst.matchers as m

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.minimise import minimise
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.python.edits import annotations, imports
from flakefix_ci.languages.python.edits.restore import short_name, writes_the_answer
from flakefix_ci.languages.python.edits.scope import narrow_any_scope, narrow_scope
from flakefix_ci.languages.python.edits.source import (
    Draft,
    Inapplicable,
    Source,
    attempt,
    body_of,
    code,
    comment_lines,
    is_docstring,
    names_in,
)
from flakefix_ci.languages.python.edits.undoing import expression

_MOST_STATEMENTS = 10
_SET_UPS = ("setUpClass", "setup_class", "setUp", "setup_method", "setup")
_FILE_SET_UPS = ("setUpModule", "setup_module", "setup_function")
_YIELDING = m.SimpleStatementLine([m.Expr(m.Yield())])
_ASSERTING = m.Name(m.MatchRegex(r"(assert|fail).*"))
_ASSERT_CALL = m.Call(func=_ASSERTING | m.Attribute(attr=_ASSERTING))
_KEPT_RESULT = m.SimpleStatementLine(
    [m.Assign([m.AssignTarget(m.SaveMatchedNode(m.Name(), "name"))], m.SaveMatchedNode(m.Call(), "call"))]
)


@dataclass(frozen=True, eq=False)
class _Step:
    """A statement of a state-setter."""

    statement: cst.BaseStatement
    setter: Case


def own_setup(context: Context) -> Iterator[Patch]:
    for write in (_request_fixtures, _copy_steps, _set_directly):
        for patch in attempt(partial(write, context)):
            # After the state-setter, the set-up now happens twice, unless they stop sharing what it sets up.
            yield from map(patch.then, narrow_scope(context.on(patch)))
            yield patch
            yield from map(patch.then, narrow_any_scope(context.on(patch)))


def _setters(context: Context) -> list[Case]:
    return [context.inventory.by_id[test] for test in context.reproduction.culprits]


def _fixtures_of(source: Source, case: Case) -> list[str]:
    function = source.function(case.names)
    marks = "".join(code(each) for names in (case.names[:1], case.names) for each in source.get(names).decorators)
    marked = [name for listed in re.findall(r"usefixtures\(([^)]*)", marks) for name in re.findall(r"\w+", listed)]
    parametrized = set(
        re.findall(r"\w+", " ".join(re.findall(r"parametrize\(\s*('.*?'|\".*?\"|[(\[].*?[)\]])", marks)))
    )
    return [
        name
        for name in (*(each.name.value for each in function.params.params), *marked)
        if name not in {"self", *parametrized}
    ]


def _request_fixtures(context: Context) -> Patch:
    """The state-setter may merely be the first to ask for a fixture that this test needs as well."""
    originals, target = Draft(context.read), context.target
    offered = dict.fromkeys(
        name for setter in _setters(context) for name in _fixtures_of(originals[setter.file], setter)
    )

    def requesting(names: Sequence[str]) -> Patch:
        draft = Draft(context.read)
        source = draft[target.file]
        source.decorate(target.names, f"{source.module_name('pytest')}.mark.usefixtures({', '.join(map(repr, names))})")
        return _patch(context, draft)

    missing = [name for name in offered if name not in _fixtures_of(originals[target.file], target)]
    for patch in map(requesting, [[name] for name in missing] + ([missing] if len(missing) > 1 else [])):
        if context.cures(patch):
            return patch
    raise Inapplicable


def _patch(context: Context, draft: Draft) -> Patch:
    setter, test = _setter_names(context), short_name(context.target)
    return draft.patch("own-setup", f"Give {test} its own set-up", f"{test} relied on {setter} having run first.")


def _setter_names(context: Context) -> str:
    names = list(dict.fromkeys(map(short_name, _setters(context))))
    return " and ".join(names) if len(names) < 3 else "other tests"


def _why(context: Context) -> str:
    named = f"Do not rely on {_setter_names(context)} to do this."
    return named if len(comment_lines(named)) == 1 else "Do not rely on another test to do this."


def _set_directly(context: Context) -> Patch:
    """Where the borrowed state is a variable with a plain value, set it for this test alone."""
    draft, target = Draft(context.read), context.target
    source, lines = draft[target.file], []
    if not 0 < len(context.diagnosis.leaks) <= _MOST_STATEMENTS:
        raise Inapplicable
    for leak in context.diagnosis.leaks:
        if leak.after_source is None or "/" in leak.after_source:  # a path would be one of the scratch copy
            raise Inapplicable
        if writes_the_answer(context, leak, leak.after_source):
            raise Inapplicable
        if leak.kind == "contents":
            container = expression(leak.place, source)
            lines.append(
                f"{container}[:] = {leak.after_source}\n"
                if leak.name == "list"
                else f"{container}.update({leak.after_source})\n"
            )
        elif target.unittest:
            raise Inapplicable
        elif leak.kind == "environment":
            lines.append(f"monkeypatch.setenv({leak.name!r}, {leak.after_source})\n")
        elif leak.kind == "attribute" and "." in (path := expression(leak.place, source, rebinding=True)):
            lenient = ", raising=False" if leak.change == "added" else ""
            lines.append(
                f"monkeypatch.setattr({path.rpartition('.')[0]}, {leak.name!r}, {leak.after_source}{lenient})\n"
            )
        else:
            raise Inapplicable
    source.prepend(target.names, source.parse("".join(lines)))
    if any(line.startswith("monkeypatch.") for line in lines):
        source.add_parameter(target.names, annotations.parameter(source, "monkeypatch"))
    return _patch(context, draft)


def _copy_steps(context: Context) -> Patch:
    originals, passing = Draft(context.read), context.reproduction.passing
    if len(context.reproduction.culprits) > _MOST_STATEMENTS:  # each would add at least one
        raise Inapplicable
    find = _statements if passing and len(passing.order) > 1 else _import_time_statements
    steps = [
        _Step(each, setter)
        for setter in _setters(context)
        for each in find(originals[setter.file], setter, context.target)
    ]

    def cures(chosen: Sequence[_Step]) -> bool:
        return any(map(context.cures, attempt(partial(_with_steps, context, originals, chosen))))

    # A later statement may undo the set-up, or fail out of its own test; so each shorter start is tried too.
    enough = next((steps[:end] for end in range(len(steps), 0, -1)[:30] if cures(steps[:end])), [])
    if not enough or len(needed := minimise(enough, cures)) > _MOST_STATEMENTS:
        raise Inapplicable
    bare = _without_unused_names(needed)
    if bare != list(needed) and cures(bare):  # a name may be what keeps its object alive
        needed = bare
    return _with_steps(context, originals, needed)


def _without_unused_names(steps: Sequence[_Step]) -> list[_Step]:
    """The setter kept a call's result for its own checks, which were not copied."""
    bare = list(steps)
    for index, step in enumerate(steps):
        if not (found := m.extract(step.statement, _KEPT_RESULT)):
            continue
        name, call = cst.ensure_type(found["name"], cst.Name), cst.ensure_type(found["call"], cst.Call)
        if name.value not in names_in(*(later.statement for later in steps[index + 1 :])):
            bare[index] = _Step(cst.SimpleStatementLine([cst.Expr(call)]), step.setter)
    return bare


def _statements(source: Source, setter: Case, target: Case) -> Iterator[cst.BaseStatement]:
    """What the setter does, without what it checks."""
    owner = setter.names[:-1]
    foreign = bool(owner) and (setter.file, owner) != (target.file, target.names[:-1])
    set_ups = [(*owner, name) for name in _SET_UPS if foreign and source.find((*owner, name))]
    if setter.file != target.file:
        set_ups[:0] = [(name,) for name in (*_FILE_SET_UPS, *_fixtures_of(source, setter)) if source.find((name,))]
    for names in (*set_ups, setter.names):
        body = body_of(source.function(names))
        yield from _effects(list(itertools.takewhile(lambda each: not m.matches(each, _YIELDING), body)))


def _import_time_statements(source: Source, setter: Case, target: Case) -> Iterator[cst.BaseStatement]:
    return _effects([each for each in source.module.body if isinstance(each, cst.SimpleStatementLine)])


def _effects(body: Sequence[cst.BaseStatement]) -> Iterator[cst.BaseStatement]:
    for statement in body:
        if is_docstring(statement) or (m.findall(statement, m.Return()) and not isinstance(statement, cst.FunctionDef)):
            continue
        checks = m.findall(statement, m.Assert() | _ASSERT_CALL)
        if isinstance(statement, cst.Try) and not statement.handlers:
            yield from _effects(cst.ensure_type(statement.body, cst.IndentedBlock).body)
        elif not checks or isinstance(statement, cst.FunctionDef | cst.ClassDef):
            yield statement.with_changes(leading_lines=[])
        elif isinstance(statement, cst.SimpleStatementLine):
            # The call inside an assertion may be the very thing that sets the state.
            yield from (cst.SimpleStatementLine([cst.Expr(call)]) for call in _outer_calls(statement))
        elif isinstance(block := getattr(statement, "body", None), cst.IndentedBlock):
            with contextlib.suppress(cst.CSTValidationError):
                if inner := list(_effects(block.body)):
                    yield statement.with_changes(leading_lines=[], body=block.with_changes(body=inner))


def _outer_calls(node: cst.CSTNode) -> Iterator[cst.Call]:
    builtin = m.Call(func=m.Name(m.MatchRegex("len|list|str|isinstance|sorted|type|bool|set|dict|tuple|repr")))
    for child in node.children:
        if isinstance(child, cst.Call) and not m.matches(child, _ASSERT_CALL | builtin):
            yield child
        elif not isinstance(child, cst.Lambda | cst.BaseComp):
            yield from _outer_calls(child)


def _bring_along(context: Context, origin: Source, source: Source, names: set[str]) -> None:
    """Import what the copied statements could see in their own file."""
    missing = (names & imports.bound_names(origin.module)) - imports.bound_names(source.module)
    for binding in imports.bindings(origin.module, origin.path):
        if binding.name.partition(".")[0] in missing:
            source.add_import(binding.line, own=True)
    for name in sorted(missing - imports.bound_names(source.module)):
        if not name.lower().startswith("test"):  # importing a test would collect it twice
            source.add_import(f"from {_module_of(context, origin.path)} import {name}", own=True)


def _module_of(context: Context, path: str) -> str:
    """The name under which pytest imports a test file: from the first folder above it that is no package."""
    folder, name = posixpath.split(path.removesuffix(".py"))
    while folder and context.read(f"{folder}/__init__.py") is not None:
        folder, package = posixpath.split(folder)
        name = f"{package}.{name}"
    return name


def _with_steps(context: Context, originals: Draft, steps: Sequence[_Step]) -> Patch:
    if not steps:
        raise Inapplicable
    draft, target = Draft(context.read), context.target
    source = draft[target.file]
    for setter in dict.fromkeys(step.setter for step in steps):
        statements = [step.statement for step in steps if step.setter == setter]
        origin, used = originals[setter.file], names_in(*statements)
        fixtures = [name for name in _fixtures_of(origin, setter) if name in used]
        for name in fixtures:
            source.add_parameter(target.names, annotations.parameter(source, name))
        if setter.file != target.file:
            assigned = imports.bound_names(cst.Module(statements))  # type: ignore[arg-type]
            _bring_along(context, origin, source, used - assigned - set(fixtures))
    first, *rest = (step.statement.deep_clone() for step in steps)
    source.prepend(target.names, [first.with_changes(leading_lines=comment_lines(_why(context))), *rest])
    return _patch(context, draft)
