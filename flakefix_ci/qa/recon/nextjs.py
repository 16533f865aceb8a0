"""Next.js, whose routes are its files."""

import posixpath
import re
from collections.abc import Iterator

from flakefix_ci.qa.recon.digest import ANY, METHODS, Route, Unresolved
from flakefix_ci.qa.recon.frameworks.handlers import script_fields
from flakefix_ci.qa.recon.reading import lowering
from flakefix_ci.qa.recon.reading.calls import Call
from flakefix_ci.qa.recon.reading.modules import Modules
from flakefix_ci.qa.recon.reading.reader import Reader
from flakefix_ci.qa.recon.reading.values import UNKNOWN, Function, Made, Value
from flakefix_ci.qa.recon.sources import Sources
from flakefix_ci.syntax import parsing

_EXTENSIONS = ["tsx", "ts", "jsx", "js"]
_VERB = "|".join(METHODS)
_TESTED = re.compile(rf"""(?:\bmethod(?:\??\.to\w+\(\))?\s*([!=])==?|\bcase)\s*["'`]({_VERB})["'`]""", re.IGNORECASE)
_NOT_ROUTES = {"_app", "_document", "_error", "_middleware"}
_INTERCEPTS = re.compile(r"\(\.{1,3}\)")


def find(modules: Modules) -> Iterator[Route | Unresolved]:
    sources = modules.sources
    for folder, names in sources.folders.items():
        config = next((posixpath.join(folder, name) for name in names if name.startswith("next.config.")), None)
        if config or "next" in sources.dependencies(folder):
            yield from _app(modules, folder, config)


def _app(modules: Modules, folder: str, config: str | None) -> Iterator[Route | Unresolved]:
    sources = modules.sources
    base = _setting(modules, config, "basePath") or ""
    extensions = _setting(modules, config, "pageExtensions") or _EXTENSIONS
    if not isinstance(extensions, list) or not all(isinstance(each, str) for each in extensions):
        yield Unresolved("pageExtensions", "it is computed at run time, so the usual four are read", f"{config}:1")
        extensions = _EXTENSIONS
    if not isinstance(base, str):
        yield Unresolved("basePath", "it is computed at run time, so paths are given without it", f"{config}:1")
        base = ""
    endings = sorted((f".{each}" for each in extensions), key=len, reverse=True)
    for name, read in (("app", _app_router), ("pages", _pages_router)):
        tops = (posixpath.join(folder, name), posixpath.join(folder, "src", name))
        top = next((f"{each}/" for each in tops if each in sources.folders), None)
        for file in (each for each in sources.files if each.startswith(top)) if top else ():
            ending = next(filter(file.endswith, endings), None)
            if top and ending and not file.endswith(".d.ts"):
                yield from read(sources, file, base, file[len(top) : -len(ending)].split("/"))


def _setting(modules: Modules, config: str | None, name: str) -> Value:
    if config is None or name not in modules.sources.text(config):
        return None
    reader = Reader(modules, {}, lambda *_: None, re.compile("(?!)"))
    found: Value = None
    with reader.bounded(f"{config}:1"):
        scope = reader.load(config)
        found = reader.require(f"/{config}", "default", scope)
        if isinstance(found, Function):
            found = reader.call(found, Call(reader, [UNKNOWN, UNKNOWN], {}, scope, 1))
        while isinstance(found, Made) and found.args:  # plugins such as withMDX(config)
            found = found.args[0]
        if not isinstance(found, dict):
            stated = [each for each in scope.names.values() if isinstance(each, dict) and name in each]
            found = stated[0] if len(stated) == 1 else UNKNOWN
    return found.get(name) if isinstance(found, dict) else UNKNOWN


def _path(base: str, segments: list[str]) -> str:
    return "/".join([base, *segments]) or "/"


def _exported_at(sources: Sources, file: str) -> str:
    return sources.where(file, max(sources.text(file).find("export default"), 0))


def _app_router(sources: Sources, file: str, base: str, parts: list[str]) -> Iterator[Route | Unresolved]:
    *folders, name = parts
    if any(each.startswith("_") or _INTERCEPTS.match(each) for each in folders):
        return
    shown = [each for each in folders if not each.startswith("@") and (each[0], each[-1]) != ("(", ")")]
    path = _path(base, [re.sub("^%5[Ff]", "_", each) for each in shown])
    if name == "page":
        yield Route("GET", path, _exported_at(sources, file), "page", "next")
    elif name == "route":
        handlers = dict(_handlers(sources, file))
        for method, (line, text) in handlers.items():
            yield Route(method, path, f"{file}:{line}", "api", "next", tuple(dict.fromkeys(script_fields(text))))
        if not handlers:
            yield Route(ANY, path, f"{file}:1", "api", "next")


def _handlers(sources: Sources, file: str) -> Iterator[tuple[str, tuple[int, str]]]:
    for node in lowering.children(lowering.parse(file, sources.text(file))):
        declaration = node.child_by_field_name("declaration") if node.type == "export_statement" else None
        named = [declaration, *lowering.children(declaration)] if declaration else []
        names = [(parsing.text(each.child_by_field_name("name")), parsing.text(each)) for each in named]
        for clause in (each for each in lowering.children(node) if each.type == "export_clause"):
            names += [(new, "") for _, new in lowering.renamings(clause)]
        for pattern, text in names:  # a name, or the `{ GET, POST }` that takes an object apart
            yield from (
                (each, (lowering.line(node), text)) for each in re.findall(rf"\b(?:{_VERB})\b(?!\s*:)", pattern)
            )


def _pages_router(sources: Sources, file: str, base: str, parts: list[str]) -> Iterator[Route | Unresolved]:
    if len(parts) == 1 and parts[0] in _NOT_ROUTES:
        return
    path, source = _path(base, parts[:-1] if parts[-1] == "index" else parts), _exported_at(sources, file)
    if parts[0] != "api":
        yield Route("GET", path, source, "page", "next")
        return
    text = re.sub(r"(?m)^\s*//.*", "", sources.text(file))
    tests = list(_TESTED.finditer(text))
    # Each test of the method opens the part of the handler that serves it.
    shared = script_fields(text[: tests[0].start()] if tests else text)
    parameters = re.findall(r"\[\.*(\w+)\]", path)
    found: dict[str, list[str]] = {} if tests else {ANY: shared}
    for test, following in zip(tests, [*tests[1:], None], strict=False):
        own = script_fields(text[test.end() : following.start() if following and test[1] != "!" else None])
        found.setdefault(test[2].upper(), list(shared)).extend(own)
    for method, fields in found.items():
        yield Route(method, path, source, "api", "next", tuple(dict.fromkeys(f for f in fields if f not in parameters)))
