"""Gives each test its own instance of what a wider fixture or a class's set-up shared."""

import posixpath
from collections.abc import Iterator
from functools import partial

import libcst as cst
import libcst.matchers as m

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.python.edits.source import Draft, Inapplicable, Names, attempt, code

_PER_TEST = {
    "setup_class": "setup_method",
    "teardown_class": "teardown_method",
    "setUpClass": "setUp",
    "tearDownClass": "tearDown",
}
_WIDE_SCOPE = m.Arg(keyword=m.Name("scope"), value=m.SimpleString(m.MatchIfTrue(lambda text: "function" not in text)))


def narrow_scope(context: Context) -> Iterator[Patch]:
    """Of the fixture or class set-up that holds the named state."""
    target = context.target
    for place in filter(None, (leak.place for leak in context.diagnosis.leaks)):
        if place.root == "fixture":
            for path, names in wide_fixtures(context, target):
                if names[-1] == place.name:
                    yield from attempt(partial(_narrow_fixture, context, path, names))
        elif place.file == target.file and len(target.names) > 1 and place.steps[:1] == (f".{target.names[0]}",):
            yield from attempt(partial(_narrow_class, context, target))


def narrow_any_scope(context: Context) -> Iterator[Patch]:
    """Of each one that the test uses, since state inside a C extension or a server has no name."""
    for path, names in wide_fixtures(context, context.target):
        yield from attempt(partial(_narrow_fixture, context, path, names))
    yield from attempt(partial(_narrow_class, context, context.target))


def wide_fixtures(context: Context, case: Case) -> list[tuple[str, Names]]:
    draft = Draft(context.read)
    folders = case.file.split("/")[:-1]
    conftests = [posixpath.join(*folders[:depth], "conftest.py") for depth in range(len(folders) + 1)]
    fixtures: dict[str, tuple[str, Names, cst.FunctionDef]] = {}
    try:
        for path in (*filter(context.read, conftests), case.file):  # the nearest definition wins
            scopes = [((), draft[path].definitions())]
            if path == case.file and (owner := case.names[:-1]):
                scopes.append((owner, list(draft[path].get(owner).body.body)))  # type: ignore[arg-type]
            for prefix, members in scopes:
                for each in members:
                    if isinstance(each, cst.FunctionDef) and "fixture" in _decorators(each):
                        fixtures[each.name.value] = (path, (*prefix, each.name.value), each)
        test = draft[case.file].function(case.names)
    except Inapplicable:
        return []
    used = [
        name
        for name, (_, _, each) in fixtures.items()
        if "autouse=True" in _decorators(each) or name in _decorators(test)
    ]
    used += [each.name.value for each in test.params.params]
    for name in used:  # it grows as it goes
        if name in fixtures:
            used += [each.name.value for each in fixtures[name][2].params.params if each.name.value not in used]
    return [
        fixtures[name][:2]
        for name in dict.fromkeys(used)
        if name in fixtures and any(m.findall(each, _WIDE_SCOPE) for each in fixtures[name][2].decorators)
    ]


def _decorators(function: cst.FunctionDef) -> str:
    return "".join(map(code, function.decorators))


def narrowed(function: cst.FunctionDef) -> cst.FunctionDef:
    decorators = []
    for decorator in function.decorators:
        if isinstance(call := decorator.decorator, cst.Call) and m.findall(call, _WIDE_SCOPE):
            kept = [each for each in call.args if not m.matches(each, _WIDE_SCOPE)]
            last = [each.with_changes(comma=call.args[-1].comma) for each in kept[-1:]]
            decorator = decorator.with_changes(
                decorator=call.with_changes(args=kept[:-1] + last) if kept else call.func
            )
        decorators.append(decorator)
    return function.with_changes(decorators=decorators)


def _narrow_fixture(context: Context, path: str, names: Names) -> Patch:
    draft = Draft(context.read)
    function = draft[path].function(names)
    draft[path].replace(function, narrowed(function))
    reason = f"Tests shared one `{names[-1]}`, so each saw what earlier ones had left in it."
    return draft.patch("narrow-scope", f"Give each test its own {names[-1]}", reason)


def _narrow_class(context: Context, case: Case) -> Patch:
    draft, owner = Draft(context.read), case.names[:-1]
    source = draft[case.file]
    found = [name for name in _PER_TEST if owner and source.find((*owner, name))]
    if not found or any(source.find((*owner, _PER_TEST[name])) for name in found):
        raise Inapplicable
    for name in found:
        function = source.function((*owner, name))
        if not function.params.params:
            raise Inapplicable
        method: cst.CSTNode = function.with_changes(
            decorators=[each for each in function.decorators if code(each.decorator) != "classmethod"]
        )
        for old, new in ((function.params.params[0].name.value, "self"), (name, _PER_TEST[name])):
            method = cst.ensure_type(m.replace(method, m.Name(old), cst.Name(new)), cst.FunctionDef)
        source.replace(function, method)
    reason = f"The tests of {owner[-1]} shared one set-up, so each saw what earlier ones had left in it."
    return draft.patch("narrow-scope", f"Set up {owner[-1]} for each test", reason)
