"""Runs code before and after tests, as a fixture in pytest's style or a clean-up in unittest's."""

import textwrap
from collections.abc import Iterable, Sequence

from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.python.edits import annotations
from flakefix_ci.languages.python.edits.source import Inapplicable, Names, Source, body_of
from flakefix_ci.languages.python.edits.undoing import Undoing


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _declarations(undoings: Sequence[Undoing]) -> list[str]:
    names = [each.own_global for each in undoings if each.own_global]
    return [f"global {', '.join(names)}"] if names else []


def fixture_text(source: Source, name: str, undoings: Sequence[Undoing], options: str, method: bool) -> str:
    fixtures = dict.fromkeys(annotations.parameter(source, each.fixture) for each in undoings if each.fixture)
    parameters = ["self", *fixtures] if method else list(fixtures)
    body = _lines(
        [
            *_declarations(undoings),
            *(line for each in undoings for line in each.save),
            "yield",
            *(line for each in undoings for line in each.restore),
        ]
    )
    decorator = f"@{source.module_name('pytest')}.fixture" + (f"({options})" if options else "")
    header = f"def {name}({', '.join(parameters)}){annotations.yields_nothing(source)}"
    return f"{decorator}\n{header}:\n{textwrap.indent(body, '    ')}"


def cleanup_text(source: Source, name: str, undoings: Sequence[Undoing]) -> str:
    if any(each.fixture for each in undoings):
        raise Inapplicable
    if all(each.cleanups for each in undoings):
        return _lines(f"self.addCleanup({line})" for each in undoings for line in each.cleanups)
    restore = _lines([*_declarations(undoings), *(line for each in undoings for line in each.restore)])
    save = _lines(line for each in undoings for line in each.save)
    header = f"def {name}(){annotations.returns_nothing(source)}"
    function = f"{header}:\n{textwrap.indent(restore, '    ')}\nself.addCleanup({name})\n"
    return (f"{save}\n" if save else "") + function


def reset_text(undoings: Sequence[Undoing]) -> str:
    if not all(each.reset for each in undoings):
        raise Inapplicable
    return _lines([*_declarations(undoings), *(line for each in undoings for line in each.reset)])


def around_tests(source: Source, cases: Sequence[Case], name: str, undoings: Sequence[Undoing]) -> None:
    """Around those test functions alone."""
    name = source.unused_name(name)
    plain = [case.names for case in cases if not case.unittest]
    for case in cases:
        source.function(case.names)
        if case.unittest:
            source.prepend(case.names, source.parse(cleanup_text(source, name, undoings)))
        else:
            source.decorate(case.names, f"{source.module_name('pytest')}.mark.usefixtures({name!r})")
    if plain:
        first = next(each.name.value for each in source.definitions() if any(each.name.value == n[0] for n in plain))
        source.add_definition(source.parse(fixture_text(source, name, undoings, "", False))[0], before=first)


def around_group(source: Source, cases: Sequence[Case], name: str, undoings: Sequence[Undoing]) -> None:
    """Around every test of their class or, if they have no class in common, of their file."""
    name = source.unused_name(name)
    owners = list(dict.fromkeys(case.names[:-1] for case in cases))
    if all(case.unittest for case in cases):
        for owner in owners:
            _in_set_up(source, owner, cleanup_text(source, name, undoings))
    elif len(owners) == 1 and owners[0]:
        source.add_member(owners[0], source.parse(fixture_text(source, name, undoings, "autouse=True", True))[0])
    else:
        around_file(source, name, undoings)


def around_file(source: Source, name: str, undoings: Sequence[Undoing], scope: str = "") -> None:
    options = "autouse=True" + (f", scope={scope!r}" if scope else "")
    source.add_definition(source.parse(fixture_text(source, source.unused_name(name), undoings, options, False))[0])


def in_teardown(source: Source, cases: Sequence[Case], _: str, undoings: Sequence[Undoing]) -> None:
    """At the end of the one that their class or file has already."""
    if any(each.fixture for each in undoings):
        raise Inapplicable
    for owner in dict.fromkeys(case.names[:-1] for case in cases):
        names = ("tearDown", "teardown_method") if owner else ("teardown_function",)
        teardown = source.function((*owner, next((name for name in names if source.find((*owner, name))), "")))
        source.set_body(teardown, [*body_of(teardown), *source.parse(reset_text(undoings))])


def _in_set_up(source: Source, owner: Names, text: str) -> None:
    if source.find((*owner, "setUp")):
        source.prepend((*owner, "setUp"), source.parse(text))
    else:
        body = textwrap.indent(f"{text}super().setUp()\n", "    ")
        source.add_member(owner, source.parse(f"def setUp(self){annotations.returns_nothing(source)}:\n{body}")[0])
