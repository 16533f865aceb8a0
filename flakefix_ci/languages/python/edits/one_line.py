"""Undoes a leak in one line, with the tools that pytest, unittest and Django have for it."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import libcst as cst
import libcst.matchers as m

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.state import Leak
from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.python.edits import annotations
from flakefix_ci.languages.python.edits.restore import Restorer, short_name
from flakefix_ci.languages.python.edits.source import Draft, Inapplicable, Source, attempt, body_of, code, comment
from flakefix_ci.languages.python.edits.undoing import expression

_MOST_FUNCTIONS = 2
_MOST_PIECES = 2
_ASSIGNMENT = m.SimpleStatementLine([m.Assign(targets=[m.AssignTarget(m.Attribute() | m.Subscript())])])
_CHDIR = m.SimpleStatementLine([m.Expr(m.Call(func=m.Attribute(m.Name("os"), m.Name("chdir"))))])

_Writer = Callable[[Source, Case, Sequence[Leak], str], None]


def in_one_line(context: Context) -> Iterator[Patch]:
    diagnosis = context.diagnosis
    if not 0 < len(diagnosis.leaks) <= _MOST_PIECES:
        return
    restorer = Restorer(context)
    cases = restorer.functions(diagnosis.writers if len(diagnosis.reproduction.culprits) > 1 else diagnosis.polluters)

    def patch(write: _Writer) -> Patch:
        draft = Draft(context.read)
        for case in cases:
            write(draft[case.file], case, diagnosis.leaks, f"Undone afterwards, or {restorer.victim} fails.")
        who = short_name(cases[0]) if len(cases) == 1 else "the tests that change it"
        return restorer.patch(draft, f"Restore {restorer.brief} after {who}")

    for write in (_override_settings, _at_the_line, _at_the_start) if 0 < len(cases) <= _MOST_FUNCTIONS else ():
        yield from attempt(partial(patch, write))


def _sides(line: cst.CSTNode) -> tuple[cst.BaseExpression, str]:
    assignment = cst.ensure_type(cst.ensure_type(line, cst.SimpleStatementLine).body[0], cst.Assign)
    value = code(assignment.value)
    bare_tuple = isinstance(assignment.value, cst.Tuple) and not assignment.value.lpar
    return assignment.targets[0].target, f"({value})" if bare_tuple else value


def _override_settings(source: Source, case: Case, leaks: Sequence[Leak], why: str) -> None:
    function = source.function(case.names)
    first, *rest = body_of(function)
    if "django.conf import settings" not in source.module.code or not rest or not m.matches(first, _ASSIGNMENT):
        raise Inapplicable
    target, value = _sides(first)
    if not (found := re.fullmatch(r"settings\.([A-Z_]+)", code(target))):
        raise Inapplicable
    source.replace(function, function.with_changes(body=function.body.with_changes(body=rest)))
    if len(re.findall(r"\bsettings\b", source.module.code)) == 1:
        source.drop_line("from django.conf import settings")
    source.import_name("django.test", "override_settings")
    source.decorate(case.names, f"override_settings({found[1]}={value})")


def _at_the_line(source: Source, case: Case, leaks: Sequence[Leak], why: str) -> None:
    """The line that leaks becomes a call of monkeypatch."""
    function, replaced = source.function(case.names), False

    def rewrite(line: cst.CSTNode, _: object) -> cst.CSTNode:
        nonlocal replaced
        if call := _monkeypatching(line, leaks):
            replaced = True
            return line.with_changes(body=cst.ensure_type(source.parse(f"{call}\n")[0], cst.SimpleStatementLine).body)
        return line

    changed = m.replace(function, _ASSIGNMENT | _CHDIR, rewrite)
    if case.unittest or not replaced:
        raise Inapplicable
    source.replace(function, cst.ensure_type(changed, cst.FunctionDef))
    source.add_parameter(case.names, annotations.parameter(source, "monkeypatch"))
    if not re.search(r"\bos\.", source.module.code):
        source.drop_line("import os")


def _monkeypatching(line: cst.CSTNode, leaks: Sequence[Leak]) -> str:
    names = {word for leak in leaks for word in (leak.name, *re.findall(r"[^\W\d]\w*", leak.label)[-1:])}
    if m.matches(line, _CHDIR):
        call = code(cst.ensure_type(line, cst.SimpleStatementLine).body[0])
        return call.replace("os.", "monkeypatch.", 1) if any(leak.kind == "setting" for leak in leaks) else ""
    target, value = _sides(line)
    if names.isdisjoint(re.findall(r"\w+", code(target))) or "\n" in value:
        return ""
    if isinstance(target, cst.Attribute):
        is_new = any(leak.change == "added" and leak.name == target.attr.value for leak in leaks)
        lenient = ", raising=False" if is_new else ""
        return f"monkeypatch.setattr({code(target.value)}, {target.attr.value!r}, {value}{lenient})"
    subscript = cst.ensure_type(target, cst.Subscript)
    owner, key = code(subscript.value), code(subscript.slice[0])
    return (
        f"monkeypatch.setenv({key}, {value})"
        if owner == "os.environ"
        else f"monkeypatch.setitem({owner}, {key}, {value})"
    )


def _at_the_start(source: Source, case: Case, leaks: Sequence[Leak], why: str) -> None:
    """Where product code does the writing, the state is noted before the test begins."""
    lines = []
    for leak in leaks:
        if leak.kind == "environment" or (leak.kind == "contents" and leak.name == "dict"):
            mapping = (
                f"{source.module_name('os')}.environ" if leak.kind == "environment" else expression(leak.place, source)
            )
            if leak.place and leak.place.root != "module":
                raise Inapplicable
            source.decorate(case.names, f"{source.module_name('unittest.mock')}.patch.dict({mapping})")
        elif leak.kind == "attribute" and leak.change == "changed" and not case.unittest:
            path = expression(leak.place, source, rebinding=True)
            if "." not in path:
                raise Inapplicable
            lines.append(f"monkeypatch.setattr({path.rpartition('.')[0]}, {leak.name!r}, {path})\n")
        else:
            raise Inapplicable
    if lines:
        source.prepend(case.names, source.parse(comment(why) + "".join(lines)))
        source.add_parameter(case.names, annotations.parameter(source, "monkeypatch"))
