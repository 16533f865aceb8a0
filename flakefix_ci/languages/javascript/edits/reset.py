"""Resets a value that the tests share: the file's own, or a module's. Only the experiment says which one matters."""

import itertools
import posixpath
import re
from collections.abc import Callable, Iterator
from functools import partial

from tree_sitter import Node

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.javascript.edits.restore import saved_name
from flakefix_ci.languages.javascript.edits.source import Import, Source, declarations
from flakefix_ci.syntax.parsing import descendants, text

_MOST_CANDIDATES = 12
_ENDINGS = ("", ".ts", ".tsx", ".js", ".jsx", ".mjs", ".cjs", "/index.ts", "/index.js")
_RESETTER = re.compile(r"\b_*(?:reset|clear)\w*(?=\s*(?:=\s*)?\(\s*\))")
_REMAKEABLE = ("new_expression", "call_expression", "object", "array")
_DOUBLES = (
    (rb"\bsinon\.(stub|spy|mock|replace|useFakeTimers)\(", "sinon.restore();"),
    (rb"(?<![.\w])mock\.(method|getter|setter|timers\.enable)\(", "mock.reset();"),
)

Candidate = tuple[str, Callable[[Source], None]]
"""What it resets, in words, and the change."""


def reset_shared_values(context: Context) -> Iterator[Patch]:
    target = context.target
    if not target.names:
        return
    source = Source(target.file, context.read(target.file) or b"")
    block = source.widest_block(context, target)
    # In Mocha the polluter may be in another file.
    polluter = next((context.inventory.by_id[test] for test in context.reproduction.culprits), target)
    other = Source(polluter.file, context.read(polluter.file) or b"")
    near = other.widest_block(context, polluter)
    candidates = itertools.chain(
        ((other, each) for each in _doubles(other, near)),
        ((source, each) for each in _imported(context, source, block)),
        ((other, each) for each in _assigned(other, near)),
        ((source, each) for each in itertools.chain(_own(context, source), _modules(context, block))),
    )
    for original, (what, change) in itertools.islice(candidates, _MOST_CANDIDATES):
        changed = Source(original.path, original.content)
        change(changed)
        reason = f"The tests share {what}. Resetting that between them makes the test pass."
        yield Patch(changed.edits(), f"Reset {what} between tests", reason, "reset-shared-value")


def _doubles(source: Source, block: Node) -> Iterator[Candidate]:
    """The probe cannot undo those of Sinon and of Node, as it does Jest's and Vitest's."""
    for pattern, line in _DOUBLES:
        if re.search(pattern, source.content):
            yield "mocks", partial(Source.add_hook, block=block, hook="afterEach", body=[line])


def _before_each(block: Node, line: str, needs: tuple[Import, str] | None = None) -> Callable[[Source], None]:
    def change(source: Source) -> None:
        source.add_hook(block, "beforeEach", [line])
        if needs:
            source.add_names(needs[0], [needs[1]])

    return change


def _emptying(name: str, value: Node) -> str | None:
    if re.fullmatch(r"new (Map|Set)(<.*>)?\(\)", text(value)):
        return f"{name}.clear();"
    return f"{name}.length = 0;" if text(value) == "[]" else None


def _imported(context: Context, source: Source, block: Node) -> Iterator[Candidate]:
    """A module's own reset function, and the collections that it exports."""
    for each in source.imports:
        if module := _module(context, source.path, each.module):
            exported = _exports(module)
            for name in dict.fromkeys(_RESETTER.findall(text(module.root))):
                if name in exported:
                    yield f"the state of {each.module}", _before_each(block, f"{name}();", (each, name))
            for _, variable, value in declarations(module.root):
                name = text(variable)
                if name in exported and (line := _emptying(name, value)):
                    yield name, _before_each(block, line, (each, name))
                elif name in each.names and value.type in ("new_expression", "object"):
                    for method in dict.fromkeys(_RESETTER.findall(text(module.root))):
                        yield name, _before_each(block, f"{name}.{method}();")


def _module(context: Context, importer: str, specifier: str) -> Source | None:
    base = posixpath.normpath(posixpath.join(posixpath.dirname(importer), specifier))
    # TypeScript imports a file by the name that it will have once compiled.
    for path in (*(base + ending for ending in _ENDINGS), re.sub(r"js$", "ts", base)):
        if specifier.startswith(".") and (content := context.read(path)):
            return Source(path, content)
    return None


def _exports(module: Source) -> set[str]:
    names = set()
    for statement in module.root.named_children:
        if declaration := statement.child_by_field_name("declaration"):
            names |= {text(each.child_by_field_name("name")) for each in (declaration, *declaration.named_children)}
        elif re.match(r"export\s*\{|(module\.)?exports\b", text(statement)):
            names |= set(re.findall(r"\w+", text(statement)))
    return names


def _assigned(source: Source, block: Node) -> Iterator[Candidate]:
    """Properties of imported objects that a test assigns to, as in `settings.debug = true`."""
    imported = {name for each in source.imports for name in each.names}
    imported |= {text(name) for _, name, value in declarations(source.root) if text(value).startswith("require(")}
    imported |= {text(each.named_children[0]) for each in descendants(source.root) if each.type == "import_clause"}
    assignments = (each for each in descendants(source.root) if each.type.endswith("assignment_expression"))
    for place in dict.fromkeys(text(each.child_by_field_name("left")) for each in assignments):
        if re.fullmatch(r"\w+(\.\w+)+", place) and place.partition(".")[0] in imported:

            def change(changed: Source, place: str = place) -> None:
                saved = saved_name(place.rpartition(".")[2], changed)
                saving = [f"const {saved} = {place};"]
                changed.add_hook(block, "afterEach", [f"{place} = {saved};"], saving=saving)

            yield place, change


def _own(context: Context, source: Source) -> Iterator[Candidate]:
    """Variables of the file and of the test's groups, innermost first."""
    for block in reversed(source.blocks(context.target.names[:-1])):
        for statement, variable, value in declarations(block):
            name, constant = text(variable), text(statement).startswith("const")
            fixed = constant and value.type not in _REMAKEABLE
            if variable.type != "identifier" or fixed or re.match(r"(require|await)\b", text(value)):
                continue

            def change(
                changed: Source, block: Node = block, statement: Node = statement, name: str = name, value: Node = value
            ) -> None:
                line = _emptying(name, value)
                if not line and text(statement).startswith("const"):
                    changed.replace(statement.children[0], "let")
                margin = statement.start_point.column
                first, *rest = (line or f"{name} = {text(value)};").splitlines()
                lines = [first, *(each[margin:] if each[:margin].isspace() else each for each in rest)]
                changed.add_hook(block, "beforeEach", lines, after=statement.end_byte)

            yield name, change


def _modules(context: Context, block: Node) -> Iterator[Candidate]:
    """This helps only tests that load their modules themselves."""
    loads = re.search(rb"^[ \t]+.*\b(require|import)\(", context.read(context.target.file) or b"", re.MULTILINE)
    if loads and context.inventory.packages & {"jest", "vitest"}:
        api = "vi" if "vitest" in context.inventory.packages else "jest"
        yield "the loaded modules", _before_each(block, f"{api}.resetModules();")
