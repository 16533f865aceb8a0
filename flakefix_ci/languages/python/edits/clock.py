"""Pins the clock: in the test's own data if that is enough, else with what the project already has."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import partial

import libcst as cst
import libcst.matchers as m

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.python.edits import imports
from flakefix_ci.languages.python.edits.restore import short_name
from flakefix_ci.languages.python.edits.source import Draft, Inapplicable, Source, attempt, code

_READING = m.Call(func=m.Attribute(attr=m.Name("now") | m.Name("utcnow") | m.Name("today")))
_DECLARATIONS = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "tox.ini",
    "Pipfile",
    "requirements-dev.txt",
    "requirements-test.txt",
    "requirements.txt",
)
_FREEZERS = {"freezegun": "{}.freeze_time({!r})", "time_machine": "{}.travel({!r}, tick=False)"}
_WHY = "The outcome depends on the date and time, so they are the same on every run."


def pin_clock(context: Context, moment: datetime) -> Iterator[Patch]:
    for write in (_fixed_data, _freezer, _patched_readers):
        draft = Draft(context.read)
        yield from attempt(partial(_finish, context, draft, partial(write, context, draft, moment)))


def _finish(context: Context, draft: Draft, write: partial[None]) -> Patch:
    write()
    test = short_name(context.target)
    return draft.patch("pin-clock", f"Pin the clock of {test}", f"{test} passes or fails with the date and time.")


def _numbers(moment: datetime, kind: str) -> str:
    parts = moment.timetuple()[: 3 if kind == "date" else 6 if moment.second else 5]
    return ", ".join(map(str, parts))


def _fixed_data(context: Context, draft: Draft, moment: datetime) -> None:
    source = draft[context.target.file]
    function = source.function(context.target.names)

    def fixed(node: cst.CSTNode, _: object) -> cst.CSTNode:
        call = cst.ensure_type(node, cst.Call)
        owner = code(cst.ensure_type(call.func, cst.Attribute).value)
        kind = owner.rpartition(".")[2]
        zone = "".join(f", tzinfo={code(each.value)}" for each in call.args)
        return (
            cst.parse_expression(f"{owner}({_numbers(moment, kind)}{zone})") if kind in ("date", "datetime") else call
        )

    pinned = cst.ensure_type(m.replace(function, _READING, fixed), cst.FunctionDef)
    if pinned.deep_equals(function):
        raise Inapplicable
    source.replace(function, pinned)
    source.explain(context.target.names, _WHY)


def _freezer(context: Context, draft: Draft, moment: datetime) -> None:
    """Only with a package that is both installed and asked for by the project."""
    mentions = b"".join(context.read(path) or b"" for path in (*_DECLARATIONS, *context.inventory.files))
    for package, call in _FREEZERS.items():
        if package in context.inventory.packages and re.search(package.replace("_", "[-_]").encode(), mentions):
            source = draft[context.target.file]
            source.decorate(context.target.names, call.format(source.module_name(package), str(moment)))
            source.explain(context.target.names, _WHY)
            return
    raise Inapplicable


def _patched_readers(context: Context, draft: Draft, moment: datetime) -> None:
    """Replace the clock under each name by which the project's modules read it."""
    readers, targets = Draft(context.read), dict[str, str]()
    for module, _, path in (each.partition(":") for each in context.reproduction.uses.clock_readers):
        own = path == context.target.file  # its module's name depends on how pytest imports it
        targets |= dict(_clock_names(readers[path], "{__name__}" if own else module))
    if not targets:
        raise Inapplicable
    source, names = draft[context.target.file], context.target.names
    patch = f"{source.module_name('unittest.mock')}.patch"
    fakes = {kind: _fake(source, kind, moment, names[0]) for kind in dict.fromkeys(targets.values())}
    for target, kind in targets.items():
        source.decorate(names, f"{patch}({'f' if '{' in target else ''}{target!r}, {fakes[kind]})")
    source.explain(names, _WHY)


def _clock_names(source: Source, module: str) -> Iterator[tuple[str, str]]:
    text = source.module.code
    for binding in imports.bindings(source.module, source.path):
        name = re.escape(binding.name)
        for target, suffix, kind in (
            ("datetime.datetime", r"\.(now|utcnow|today)\(", "datetime"),
            ("datetime.date", r"\.today\(", "date"),
            ("time.time", r"\(", "time"),
        ):
            package, _, member = target.partition(".")
            if binding.target == target and re.search(rf"\b{name}{suffix}", text):
                yield f"{module}.{binding.name}", kind
            elif binding.target == package and re.search(rf"\b{name}\.{member}{suffix}", text):
                yield target, kind


def _fake(source: Source, kind: str, moment: datetime, before: str) -> str:
    if kind == "time":
        return f"lambda: {(moment - datetime(1970, 1, 1)).total_seconds()}"
    base = (
        imports.spelling(source.module, source.path, "datetime", "", kind) or f"{source.module_name('datetime')}.{kind}"
    )
    name, numbers = source.unused_name(f"Fixed{kind.title()}"), _numbers(moment, kind)
    methods = f"    @classmethod\n    def today(cls):\n        return cls({numbers})\n"
    if kind == "datetime":
        methods = f"    @classmethod\n    def now(cls, tz=None):\n        return cls({numbers}, tzinfo=tz)\n"
        methods += "\n    today = utcnow = now\n"
    source.add_definition(source.parse(f"class {name}({base}):\n{methods}")[0], before=before)
    return name
