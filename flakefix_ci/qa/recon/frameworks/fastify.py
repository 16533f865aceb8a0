"""Fastify, with fastify-plugin and @fastify/autoload."""

import posixpath
import re
from dataclasses import dataclass
from functools import partial

from flakefix_ci.qa.recon.digest import ANY
from flakefix_ci.qa.recon.frameworks.express import VERBS, join
from flakefix_ci.qa.recon.frameworks.handlers import endpoint, kind_of, upper
from flakefix_ci.qa.recon.reading.calls import Call, Interpreter, Native
from flakefix_ci.qa.recon.reading.reader import Reader
from flakefix_ci.qa.recon.reading.routing import Methods, Router
from flakefix_ci.qa.recon.reading.values import OPEN, UNKNOWN, Foreign, Function, Method, Value, known
from flakefix_ci.qa.recon.sources import ancestors

_LOADED = re.compile(r"(?<!\.d)\.[cm]?[jt]s$")


@dataclass
class _Shared:
    """A plugin wrapped by fastify-plugin. It has no scope of its own, so Fastify ignores its prefix."""

    plugin: Value


def _instance(call: Call, is_app: bool = False) -> Router:
    return call.reader.table.router(Router("fastify", _METHODS, is_app))


def _add(router: Router, call: Call, methods: Value, path: Value, options: Value, handler: Value) -> Router:
    get = partial(call.reader.member, script=True)
    handler, fields = handler or get(options, "handler"), []
    for part in ("body", "querystring", "query"):
        properties = get(get(get(options, "schema"), part), "properties")
        fields += [str(each) for each in known(properties)] if isinstance(properties, dict) else []
    kind = kind_of(handler, path, "api")
    endpoints = [endpoint(call.reader, method, handler, kind, fields) for method in upper(methods) or [ANY]]
    call.reader.table.add(router, path, endpoints, call.source)
    return router


def _verb(method: str, router: Router, call: Call) -> Router:
    options = call.arg(1) if isinstance(call.arg(1), dict) else {}
    return _add(router, call, method, call.arg(0), options, call.arg(2) or (None if options else call.arg(1)))


def _route(router: Router, call: Call) -> Router:
    get = partial(call.reader.member, call.arg(0), script=True)
    return _add(router, call, get("method"), get("url") or get("path"), call.arg(0), None)


def _prefix(options: Value) -> Value:
    if not isinstance(options, dict):
        return "" if options is None else UNKNOWN
    prefix = options.get("prefix", UNKNOWN if OPEN in options else "") or ""
    return "/" + prefix.lstrip("/") if isinstance(prefix, str) else prefix


def _register(router: Router, call: Call) -> Router:
    plugin, options = call.arg(0), call.arg(1)
    if isinstance(plugin, dict):
        plugin = call.reader.member(plugin, "default", True)
    if isinstance(plugin, Foreign):
        if plugin.name in ("@fastify/autoload", "fastify-autoload", "@fastify/autoload.fastifyAutoload"):
            _autoload(router, call, options)
        return router
    target = router
    if isinstance(plugin, _Shared):
        plugin = plugin.plugin
    else:
        target = _instance(call)
        call.reader.table.mount(router, target, _prefix(options), join)
    if isinstance(plugin, Function | Method):
        call.reader.call(plugin, call.with_args(target, {} if options is None else options, UNKNOWN))
    else:
        call.reader.table.doubt("a plugin", "it is chosen at run time", call.source)
    return router


def _autoload(router: Router, call: Call, options: Value) -> None:
    get = partial(call.reader.member, options, script=True)
    folder = get("dir")
    filtered = any(get(name) for name in ("ignorePattern", "ignoreFilter", "matchFilter", "indexPattern", "maxDepth"))
    by_folder = get("dirNameRoutePrefix")
    if not isinstance(folder, str) or filtered or not isinstance(by_folder, bool | None):
        call.reader.table.doubt("autoloaded plugins", "their files are chosen at run time", call.source)
        return
    base, top = _instance(call), posixpath.normpath("/" + folder).strip("/")
    passed = get("options")
    # Options that are handed through from the caller rarely hold a prefix, and one that is spelt out is seen.
    stated = {"prefix": passed["prefix"]} if isinstance(passed, dict) and "prefix" in passed else None
    call.reader.table.mount(router, base, _prefix(stated), join)
    for file in _plugin_files(call.reader, top):
        prefix = "" if by_folder is False else posixpath.dirname(file).removeprefix(top)
        if get("routeParams") is True:
            prefix = prefix.replace("/_", "/:")
        exports = call.reader.require(f"/{file}", None, call.scope)
        stated = exports.attributes if isinstance(exports, Function) else exports if isinstance(exports, dict) else {}
        if isinstance(own := stated.get("autoPrefix"), str):
            prefix = join(prefix, own)
        override = stated.get("prefixOverride")
        parent, prefix = (base, prefix) if override is None else (router, override)
        if stated.get("autoload") is not False:
            _register(parent, call.with_args(exports, {"prefix": prefix}))


def _plugin_files(reader: Interpreter, folder: str) -> list[str]:
    names = reader.sources.folders.get(folder, [])
    scripts = [name for name in names if _LOADED.search(name) and not re.match(r"[._]?auto_?hooks", name)]
    chosen = [name for name in scripts if name.startswith("index.")] or scripts
    inner = [posixpath.join(folder, name) for name in names]
    return [posixpath.join(folder, name) for name in chosen] + [
        f for each in inner for f in _plugin_files(reader, each)
    ]


def _same(router: Router, call: Call) -> Router:
    if call.args and isinstance(call.args[0], Function):  # `after` and `ready` take a callback
        call.reader.call(call.args[0], call.with_args(None))
    return router


_METHODS: Methods = {
    **{name: partial(_verb, method) for name, method in VERBS.items()},
    **dict.fromkeys(("withTypeProvider", "addHook", "decorate", "after"), _same),
    "route": _route,
    "register": _register,
}
NATIVES: dict[str, Native] = {
    **dict.fromkeys(("fastify.fastify", "fastify.Fastify"), partial(_instance, is_app=True)),
    **dict.fromkeys(
        ("fastify-plugin.fastify-plugin", "fastify-plugin.fastifyPlugin"), lambda call: _Shared(call.arg(0))
    ),
}


def add_cli_app(reader: Reader, files: list[str]) -> None:
    """`fastify start app.js` makes the instance itself, and registers the file's plugin on it."""
    for file in (each for each in files if posixpath.basename(each).startswith("app.")):
        has_cli = any("fastify-cli" in reader.sources.dependencies(folder) for folder in ancestors(file))
        if has_cli or "@fastify/autoload" in reader.sources.text(file):
            with reader.bounded(f"{file}:1"):
                call = Call(reader, [], {}, reader.load(file), 1)
                plugin = reader.require(f"/{file}", "default", call.scope)
                function = plugin.plugin if isinstance(plugin, _Shared) else plugin
                if isinstance(function, Function) and not function.used:
                    _register(_instance(call, is_app=True), call.with_args(plugin))
