"""Express."""

import ast
import re
from functools import partial

from flakefix_ci.qa.recon.digest import ANY, METHODS
from flakefix_ci.qa.recon.frameworks.handlers import endpoint, kind_of, request_fields
from flakefix_ci.qa.recon.reading.calls import Call, Native
from flakefix_ci.qa.recon.reading.routing import ELSEWHERE, GAP, Methods, Router
from flakefix_ci.qa.recon.reading.values import UNKNOWN, Function, Made, Method, Unknown, Value, flatten, spelling

VERBS = {name.lower(): name for name in METHODS} | {"all": ANY}
_PATH_NAME = re.compile(r"path|prefix|root|base|url|mount|endpoint|\.(get|join|replace)$", re.IGNORECASE)
_MIDDLEWARE_NAME = re.compile(r"(middleware|handler|auth\w*|limiter|guard)s?$", re.IGNORECASE)
_ROUTER_NAME = re.compile(r"(routes?|router|app|api)$", re.IGNORECASE)


def join(prefix: str, path: str) -> str:
    prefix = prefix.rstrip("/")
    if path in ("", "/"):
        return prefix or path
    return prefix + path if not prefix or path.startswith(("/", GAP)) else f"{prefix}/{path}"


def _paths(given: Value) -> list[Value]:
    paths = []
    for each in flatten([given]):
        if isinstance(each, Made) and each.maker.name == "RegExp" and each.args and isinstance(each.args[0], str):
            each = each.args[0] if each.args[0].startswith("/") else UNKNOWN
        paths.append(each)
    return paths


def _router(call: Call, is_app: bool = False) -> Router:
    return call.reader.table.router(Router("express", _METHODS, is_app))


def _add(method: str, router: Router, call: Call, given: Value, handlers: list[Value]) -> None:
    handlers = list(flatten(handlers))
    fields = [name for each in handlers for name in request_fields(call.reader, each, method)]
    for path in _paths(given):
        is_page = any(kind_of(each, path, "api") == "page" for each in handlers)
        found = endpoint(call.reader, method, None, "page" if is_page else "api", fields)
        call.reader.table.add(router, path, [found], call.source)
    # A router given as a handler sees the whole path.
    for each in handlers:
        if isinstance(each, Router):
            call.reader.table.mount(router, each, "", join)


def _verb(method: str, router: Router, call: Call) -> Value:
    if len(call.args) < 2:  # `app.get(name)` reads a setting
        return UNKNOWN
    _add(method, router, call, call.args[0], call.args[1:])
    return router


def _route(router: Router, call: Call) -> Router:
    def verb(method: str, chain: Router, later: Call) -> Router:
        _add(method, router, later, call.arg(0), later.args)
        return chain

    return Router("express", {name: partial(verb, method) for name, method in VERBS.items()})


def _is_path(value: Value, node: ast.expr | None) -> bool:
    """Whether the first argument of `use` is a path. Where it may be one, the routes below count as unresolved."""
    first = next(flatten([value]), UNKNOWN)
    if isinstance(first, Function | Method | Router):
        return False
    if isinstance(first, str) or (isinstance(first, Made) and first.maker.name == "RegExp"):
        return True
    name = spelling(node) if node else ""
    if isinstance(node, ast.Call) or isinstance(first, Made):
        return _PATH_NAME.search(name) is not None
    return _MIDDLEWARE_NAME.search(name) is None


def _use(router: Router, call: Call) -> Router:
    has_path = len(call.args) > 1 and _is_path(call.args[0], next(iter(call.nodes), None))
    children = [each for each in flatten(call.args[has_path:]) if isinstance(each, Router)]
    for prefix in _paths(call.args[0]) if has_path else [""]:
        is_regex = isinstance(prefix, str) and prefix.startswith("/^")
        for child in children:
            call.reader.table.mount(router, child, UNKNOWN if is_regex else prefix, join)
        name = spelling(call.nodes[-1]) if call.nodes and call.args and isinstance(call.args[-1], Unknown) else ""
        if not children and _ROUTER_NAME.search(name):
            where = f" at {prefix}" if prefix and isinstance(prefix, str) else ""
            call.reader.table.doubt(f"{name}, mounted{where}", ELSEWHERE, call.source)
    return router


def _set(router: Router, call: Call) -> Router:
    return router


_METHODS: Methods = {
    **{name: partial(_verb, method) for name, method in VERBS.items()},
    **dict.fromkeys(("set", "enable", "disable", "engine", "param"), _set),
    "route": _route,
    "use": _use,
}
NATIVES: dict[str, Native] = {
    "express.express": partial(_router, is_app=True),
    **dict.fromkeys(("express.Router", "express-promise-router.express-promise-router"), _router),
}
