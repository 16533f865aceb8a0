"""Lets a test work on a copy of the data that it shares with others."""

from collections.abc import Iterator, Sequence
from functools import partial

import libcst as cst
import libcst.matchers as m

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.state import Leak
from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.python.edits.restore import short_name
from flakefix_ci.languages.python.edits.source import Draft, Inapplicable, Source, attempt, code, comment
from flakefix_ci.languages.python.edits.undoing import expression

_CONTAINERS = ("list", "dict", "set")


def copy_parameter(context: Context) -> Iterator[Patch]:
    """A parametrize value is made once, at import, and shared by every run and every test that names it."""
    places = [leak.place for leak in context.diagnosis.leaks if leak.place and leak.place.root == "parameter"]
    names = dict.fromkeys(place.name for place in places)

    def write(method: str) -> Patch:
        draft = Draft(context.read)
        case = context.inventory.by_id[context.reproduction.culprits[0]]
        source = draft[case.file]
        lines = "".join(f"{name} = {source.module_name('copy')}.{method}({name})\n" for name in names)
        source.prepend(case.names, source.parse(comment("Every run gets the same object.") + lines))
        reason = "The parameter is made once and shared between runs, so this test works on a copy."
        return draft.patch("copy-parameter", f"Copy the shared parameter of {short_name(case)}", reason)

    if places and not any(place.steps for place in places):
        yield from attempt(partial(write, "copy"))
    if places:
        yield from attempt(partial(write, "deepcopy"))


def copy_shared_data(source: Source, case: Case, leaks: Sequence[Leak]) -> None:
    """Where the test hands a constant of the suite to code that changes it, or copies it too shallowly."""
    for name in dict.fromkeys(_constant(leak, source) for leak in leaks):
        inside = [leak for leak in leaks if _constant(leak, source) == name]
        nested = any(leak.kind != "contents" or expression(leak.place, source) != name for leak in inside)
        function = source.function(case.names)
        shallow = m.findall(function, _shallow_copy(name))
        if nested and shallow:
            changed = m.replace(function, _shallow_copy(name), _deep_copy(source, function, name))
        elif nested or inside[0].name not in _CONTAINERS:
            changed = function.deep_replace(_handed_on(function, name), _deep_copy(source, function, name))
        else:
            changed = function.deep_replace(
                _handed_on(function, name), cst.parse_expression(f"{inside[0].name}({name})")
            )
        source.replace(source.function(case.names), cst.ensure_type(changed, cst.FunctionDef))


def _constant(leak: Leak, source: Source) -> str:
    """The file's own name for the object that holds the leak."""
    if leak.place is None or leak.place.root != "module" or leak.kind not in ("contents", "attribute"):
        raise Inapplicable
    if leak.kind == "attribute" and len(leak.place.steps) < 2:  # the name itself was bound anew
        raise Inapplicable
    name = expression(leak.place, source).removesuffix("".join(leak.place.steps[1:]))
    if not name.isidentifier():
        raise Inapplicable
    return name


def _shallow_copy(name: str) -> m.OneOf[m.Call | m.Subscript]:
    copier = m.Attribute(m.Name("copy"), m.Name("copy")) | m.Name(m.MatchRegex("copy|list|dict"))
    return m.OneOf(
        m.Call(func=copier, args=[m.Arg(m.Name(name), star="")]),
        m.Call(func=m.Attribute(m.Name(name), m.Name("copy")), args=[]),
        m.Subscript(m.Name(name), [m.SubscriptElement(m.Slice(lower=None, upper=None, step=None))]),
    )


def _deep_copy(source: Source, function: cst.FunctionDef, name: str) -> cst.BaseExpression:
    imported_there = any(code(each) == "import copy" for each in m.findall(function, m.Import()))
    return cst.parse_expression(f"{'copy' if imported_there else source.module_name('copy')}.deepcopy({name})")


def _handed_on(function: cst.FunctionDef, name: str) -> cst.CSTNode:
    """The one mention of the name. With a second, the test could be looking at what became of the first."""
    mentions = m.findall(function, m.Name(name))
    if len(mentions) != 1 or not m.findall(function, m.Arg(m.Name(name)) | m.Assign(value=m.Name(name))):
        raise Inapplicable
    return mentions[0]
