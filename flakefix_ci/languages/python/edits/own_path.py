"""Moves a test's file to `tmp_path`, and drops the clean-up that pytest then does by itself."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import libcst as cst
import libcst.matchers as m

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.python.edits import annotations
from flakefix_ci.languages.python.edits.source import Draft, Inapplicable, Names, Source, attempt, body_of, code


def own_path(context: Context, name: str) -> Iterator[Patch]:
    literal = m.SimpleString(m.MatchIfTrue(lambda text: text[1:-1].rpartition("/")[2] == name))

    def write(form: str) -> Patch:
        draft = Draft(context.read)
        source = draft[context.target.file]
        path = code(source.parse(form.format(repr(name)))[0]).strip()
        for names in _users(source, literal):
            function = source.function(names)
            moved = m.replace(function, literal, cst.parse_expression(path))
            source.replace(function, cst.ensure_type(moved, cst.FunctionDef))
            function = source.function(names)
            variables = re.findall(rf"(?m)^\s*([\w.]+) = (?:[\w.]+\()?{re.escape(path)}\)?$", code(function))
            source.set_body(function, _without_clean_up(body_of(function), [path, *variables]))
            source.add_parameter(names, annotations.parameter(source, "tmp_path"))
        source.drop_if_unused("import os")
        source.drop_if_unused("import shutil")
        return draft.patch("own-path", f"Give each test its own {name}", context.reproduction.summary)

    for form in ("tmp_path / {}", "str(tmp_path / {})") if not context.target.unittest else ():
        yield from attempt(partial(write, form))


def _users(source: Source, literal: m.SimpleString) -> list[Names]:
    """The tests and fixtures that name the path. Nothing else can ask for `tmp_path`."""
    functions: dict[Names, cst.FunctionDef] = {}
    for each in source.definitions():
        if isinstance(each, cst.FunctionDef):
            functions[each.name.value,] = each
        else:
            methods = (member for member in body_of(each) if isinstance(member, cst.FunctionDef))
            functions |= {(each.name.value, method.name.value): method for method in methods}
    users = [
        names for names, function in functions.items() if m.findall(function, literal) and _gets_fixtures(function)
    ]
    within = sum(len(m.findall(source.function(names).body, literal)) for names in users)
    if within != len(m.findall(source.module, literal)):
        raise Inapplicable
    return users


def _gets_fixtures(function: cst.FunctionDef) -> bool:
    return function.name.value.startswith("test") or any("fixture" in code(each) for each in function.decorators)


def _without_clean_up(body: Sequence[cst.BaseStatement], spellings: Sequence[str]) -> list[cst.BaseStatement]:
    path = "(?:{})".format("|".join(map(re.escape, spellings)))
    guard = rf"if (?:os\.path\.\w+\({path}\)|{path}\.\w+\(\)):|with [\w.]*suppress\(.*\):"
    removal = rf"(?:os\.remove|os\.unlink|shutil\.rmtree)\({path}(?:, \w+=True)?\)|{path}\.unlink\(.*\)"

    def removes(statement: cst.BaseStatement) -> bool:
        return re.fullmatch(rf"(?:(?:{guard})\s+)?(?:{removal})", code(statement).strip()) is not None

    *start, last = body
    if isinstance(last, cst.Try) and last.finalbody and not last.handlers:
        if all(map(removes, cst.ensure_type(last.finalbody.body, cst.IndentedBlock).body)):
            first, *rest = cst.ensure_type(last.body, cst.IndentedBlock).body
            return _returning([*start, first.with_changes(leading_lines=last.leading_lines), *rest])
    elif start and removes(last):
        return _returning(start)
    return list(body)


def _returning(body: list[cst.BaseStatement]) -> list[cst.BaseStatement]:
    """A fixture with nothing left to do after its `yield` returns."""
    *start, last = body
    if not (found := re.fullmatch(r"yield (.+)", code(last).strip())):
        return body
    value = found[1]
    if start and (bound := re.fullmatch(rf"{re.escape(value)} = (.+)", code(start[-1]).strip())):
        value, last = bound[1], start.pop()
    return [*start, last.with_changes(body=[cst.Return(cst.parse_expression(value))])]
