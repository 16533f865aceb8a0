"""Python's side of the language seam."""

import ast
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import PurePosixPath

from flakefix_ci.domain.patches import Edit
from flakefix_ci.domain.rules import Definition, Finding, Flow, Guard, Mutant, Setting, Tracked, unknown_flows
from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.python.rules import (
    definitions,
    doctests,
    flow,
    mutation,
    pinning,
    roster,
    sinks,
    tricks,
    waits,
)
from flakefix_ci.languages.python.rules.assertions import Assertions, Importer, operands, succession
from flakefix_ci.languages.python.rules.sameness import Sameness
from flakefix_ci.languages.python.rules.source import UNPARSABLE, Module, last, show, span
from flakefix_ci.languages.python.rules.values import EXPECTED, Values

_SORTERS = ("sorted", "sort", "Counter", "assertCountEqual")
_NEED_A_TREE: tuple[Guard, ...] = ("syntax", "tests", "hooks", "assertions", "tampering", "waits")


class PythonRules:
    def inspect(self, edits: Sequence[Edit], setting: Setting) -> Iterator[Finding]:
        files = []
        for edit in edits:
            old = _load(edit.path, edit.before)
            if old is None:
                seen = "flakefix's own Python cannot parse the file as it was"
                yield from (Finding(guard, edit.path, 0, seen, unchecked=True) for guard in _NEED_A_TREE)
                continue
            try:
                new = Module(edit.path, edit.after)
                with warnings.catch_warnings(action="ignore"):
                    compile(new.tree, edit.path, "exec", dont_inherit=True)
            except UNPARSABLE as error:
                line, reason = getattr(error, "lineno", 0) or 0, getattr(error, "msg", error)
                yield Finding("syntax", edit.path, line, f"does not compile: {reason}")
                yield from (Finding(guard, edit.path, 0, "does not compile", unchecked=True) for guard in _NEED_A_TREE)
                continue
            files.append((old, new))
            yield from _shadowed_module(edit, setting)
            yield from _compare(old, new, setting)
        yield from waits.compare(files)

    def is_cosmetic(self, edit: Edit) -> bool:
        old, new = _load(edit.path, edit.before), _load(edit.path, edit.after)
        # Even an empty new file can matter: `__init__.py` changes how its neighbours are imported.
        if old is None or new is None or (edit.before is None and edit.path.endswith("__init__.py")):
            return False
        return len(old.nodes) == len(new.nodes) and ast.dump(old.tree) == ast.dump(new.tree)

    def pins(self, edit: Edit) -> set[str]:
        old, new = _load(edit.path, edit.before), _load(edit.path, edit.after)
        return pinning.pinned(old, new) if old and new else set()

    def ignores_order(self, edit: Edit) -> bool:
        modules = (_load(edit.path, data) for data in (edit.before, edit.after))
        old, new = (sum(last(each.callee(node)) in _SORTERS for node in each.nodes) if each else 0 for each in modules)
        return new > old

    def track(self, edit: Edit) -> list[Tracked]:
        old, new = _load(edit.path, edit.before), _load(edit.path, edit.after)
        if old is None or new is None:
            return []
        return [
            Tracked(
                show(before.node),
                span(before.node),
                span(after.node) if after else range(0),
                old.names(before.node),
                conditional=any(frame.role != "catch" for frame in flow.frames(old, before.node)),
            )
            for before, after in succession(Assertions(old), Assertions(new), Sameness(old, new), any_order=True)
            if not before.fatal
        ]

    def changed(self, edit: Edit) -> set[tuple[str, ...]]:
        old, new = _load(edit.path, edit.before), _load(edit.path, edit.after)
        if old is None or new is None:
            return set()
        common = old.functions.keys() & new.functions.keys()
        return {names for names in common if ast.dump(old.functions[names]) != ast.dump(new.functions[names])}

    def mutants(self, sources: Mapping[str, bytes], lines: Mapping[str, frozenset[int]]) -> Iterable[Mutant]:
        return mutation.mutants([module for path in sorted(sources) if (module := _load(path, sources[path]))], lines)

    def definitions(self, path: str, source: bytes) -> list[Definition]:
        return list(definitions.definitions(module)) if (module := _load(path, source)) else []

    def flows(self, path: str, source: bytes, lines: frozenset[int] | None) -> Iterable[Flow]:
        return sinks.flows(module, lines) if (module := _load(path, source)) else unknown_flows(source)

    def queries(self, source: bytes, polluter: Case, victim: Case) -> Sequence[str]:
        return ()  # a trial records them

    def plant(self, mutant: Mutant, original: bytes, source: bytes) -> bytes | None:
        return mutation.plant(mutant, original, source)


@lru_cache(maxsize=16)
def _load(path: str, data: bytes | None) -> Module | None:
    try:
        return Module(path, data)
    except UNPARSABLE:
        return None


def _compare(old: Module, new: Module, setting: Setting) -> Iterator[Finding]:
    is_test = setting.is_test(old.path)
    yield from tricks.compare(old, new, is_test=is_test)
    after = doctests.docstrings(new)
    for names, (text, line) in doctests.docstrings(old).items():
        yield from doctests.compare(old.path, text, after.get(names, ("", 0))[0], line)

    same, any_order = Sameness(old, new), setting.nature == "unordered"
    if not is_test:
        for before, successor in succession(Assertions(old), Assertions(new), same, any_order=any_order):
            if successor is None and isinstance(before.node, ast.Assert):
                yield old.finding("assertions", before.node, f"{show(before.node)} is removed or changed")
        return

    target = setting.target.names if setting.target.file == old.path else ()
    yield from roster.compare(same, target)
    importer = _importer(old.path, setting)
    values = Values(same, any_order=any_order)
    for before, successor in succession(
        Assertions(old, importer), Assertions(new, importer), same, any_order=any_order
    ):
        if successor is None:
            yield old.finding("assertions", before.node, f"{show(before.node)} is removed or changed")
        else:
            yield from flow.bypasses(same, before.node, successor.node)
            yield from values.behind(before, successor)
    for names, test in old.functions.items():
        if names in new.functions and (old.is_test(test) or names == target):
            yield from flow.second_chances(same, test, new.functions[names], setting.nature)
    yield from _exported_values(same, values, setting)


def _exported_values(same: Sameness, values: Values, setting: Setting) -> Iterator[Finding]:
    """Changes to a support file's constants and fixtures, where the target compares them or their names say so."""
    user = _load(setting.target.file, setting.read(setting.target.file))
    if user is None or user.path == same.old.path:
        return
    compared = {
        last(user.dotted(name))
        for each in Assertions(user).all
        for name in operands(user, each.claim, call=isinstance(each.node, ast.Call))
    }
    for name in {*same.old.globals, *(names[0] for names in same.old.functions)}:
        if name in compared or EXPECTED.search(name):
            yield from values.exported(name)


def _importer(path: str, setting: Setting) -> Importer:
    @cache
    def load(name: str) -> Module | None:
        if not all(part.isidentifier() for part in name.split(".")):
            return None
        stem = name.replace(".", "/")
        for folder in PurePosixPath(path).parents:
            for file in (str(folder / f"{stem}.py"), str(folder / stem / "__init__.py")):
                if setting.is_test(file) and (data := setting.read(file)):
                    return _load(file, data)
        return None

    return load


def _shadowed_module(edit: Edit, setting: Setting) -> Iterator[Finding]:
    """pytest puts a test folder that is no package first on `sys.path`, where a new file can pose as any module."""
    path = PurePosixPath(edit.path)
    module = path.parent if path.name == "__init__.py" else path.with_suffix("")
    name, folder = module.name, module.parent
    if edit.before is not None or name == "conftest" or setting.read(str(folder / "__init__.py")) is not None:
        return
    originals = [f"{root}{name}{tail}" for root in ("", "src/") for tail in (".py", "/__init__.py")]
    if name in {*sys.stdlib_module_names, "pytest"} - {"test"} or any(map(setting.read, originals)):
        yield Finding("tampering", edit.path, 0, f"would be imported in place of the module `{name}`")


RULES = PythonRules()
