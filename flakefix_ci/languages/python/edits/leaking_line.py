"""Rewrites the line that leaks, so that monkeypatch or Django undoes it."""

import re
from collections.abc import Sequence

import libcst as cst
import libcst.matchers as m

from flakefix_ci.domain.state import Leak
from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.python.edits import annotations
from flakefix_ci.languages.python.edits.source import Inapplicable, Source, body_of, code

_MEMBER = m.Attribute() | m.Subscript()
_ASSIGNMENT = m.Assign(targets=[m.AssignTarget(_MEMBER)])
_WRITE = _ASSIGNMENT | m.Del(_MEMBER) | m.Expr(m.Call())


def override_settings(source: Source, case: Case, leaks: Sequence[Leak]) -> None:
    function = source.function(case.names)
    first, *rest = body_of(function)
    if "django.conf import settings" not in source.module.code or not rest:
        raise Inapplicable
    if not m.matches(first, m.SimpleStatementLine([_ASSIGNMENT])):
        raise Inapplicable
    assignment = cst.ensure_type(cst.ensure_type(first, cst.SimpleStatementLine).body[0], cst.Assign)
    if not (found := re.fullmatch(r"settings\.([A-Z_]+)", code(assignment.targets[0].target))):
        raise Inapplicable
    source.set_body(function, rest)
    source.drop_if_unused("from django.conf import settings")
    source.import_name("django.test", "override_settings")
    source.decorate(case.names, f"override_settings({found[1]}={_as_argument(assignment.value)})")


def monkeypatch_the_line(source: Source, case: Case, leaks: Sequence[Leak]) -> None:
    function = source.function(case.names)

    def rewrite(statement: cst.CSTNode, _: object) -> cst.CSTNode:
        if call := _monkeypatching(statement, leaks):
            return cst.ensure_type(source.parse(f"monkeypatch.{call}\n")[0], cst.SimpleStatementLine).body[0]
        return statement

    changed = cst.ensure_type(m.replace(function, _WRITE, rewrite), cst.FunctionDef)
    if case.unittest or code(changed) == code(function):
        raise Inapplicable
    source.replace(function, changed)
    source.add_parameter(case.names, annotations.parameter(source, "monkeypatch"))
    source.drop_if_unused("import os")
    source.drop_if_unused("import sys")


def _monkeypatching(statement: cst.CSTNode, leaks: Sequence[Leak]) -> str:
    """The call of one of monkeypatch's methods that does the same, if the statement writes to leaked state."""
    if isinstance(statement, cst.Assign):
        return _setting(statement.targets[0].target, _as_argument(statement.value), leaks)
    if isinstance(statement, cst.Del):
        return f"del{member})" if (member := _member(statement.target, leaks)) else ""
    call = cst.ensure_type(cst.ensure_type(statement, cst.Expr).value, cst.Call)
    labels = {leak.label for leak in leaks}
    if any(each.star for each in call.args):
        return ""
    match code(call.func), [_as_argument(each.value) for each in call.args]:
        case "os.chdir", [folder] if "the working directory" in labels:
            return f"chdir({folder})"
        case "sys.path.insert", ["0", folder] if "sys.path" in labels:
            return f"syspath_prepend({folder})"
        case "os.environ.pop", [key, "None"] if any(leak.name == key[1:-1] for leak in leaks):
            return f"delenv({key}, raising=False)"
    return ""


def _setting(target: cst.BaseExpression, value: str, leaks: Sequence[Leak]) -> str:
    if not (member := _member(target, leaks)):
        return ""
    name = target.attr.value if isinstance(target, cst.Attribute) else None
    is_new = any(leak.change == "added" and leak.name == name for leak in leaks)
    return f"set{member}, {value}, raising=False)" if is_new else f"set{member}, {value})"


def _member(target: cst.BaseExpression, leaks: Sequence[Leak]) -> str:
    """What follows `set` or `del` in a call of monkeypatch, up to the value."""
    names = {word for leak in leaks for word in (leak.name, *re.findall(r"[^\W\d]\w*", leak.label)[-1:])}
    if names.isdisjoint(re.findall(r"\w+", code(target))):
        return ""
    if isinstance(target, cst.Attribute):
        return f"attr({code(target.value)}, {target.attr.value!r}"
    if not m.matches(target, m.Subscript(slice=[m.SubscriptElement(m.Index())])):
        return ""
    subscript = cst.ensure_type(target, cst.Subscript)
    owner, key = code(subscript.value), code(subscript.slice[0])
    return f"env({key}" if owner == "os.environ" else f"item({owner}, {key}"


def _as_argument(value: cst.BaseExpression) -> str:
    continued = m.SimpleWhitespace(m.MatchIfTrue(lambda text: "\\" in text))
    text = code(cst.ensure_type(m.replace(value, continued, cst.SimpleWhitespace(" ")), type(value)))
    return f"({text})" if isinstance(value, cst.Tuple) and not value.lpar else text
