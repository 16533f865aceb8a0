"""FastAPI, and the Starlette routes that it accepts."""

import ast
from functools import partial

from flakefix_ci.qa.recon.digest import ANY, METHODS, Kind
from flakefix_ci.qa.recon.frameworks.handlers import endpoint, kind_of, unwrap, upper, verbs_of
from flakefix_ci.qa.recon.reading.calls import Call, Native
from flakefix_ci.qa.recon.reading.routing import ELSEWHERE, Methods, Router, as_path
from flakefix_ci.qa.recon.reading.values import OPEN, UNKNOWN, Class, Foreign, Function, Made, Value, spelling

_INJECTED = {"Depends", "Security", "Header", "Cookie", "Request", "Response", "BackgroundTasks", "WebSocket"}
_SCALARS = {"str", "int", "float", "bool", "bytes", "UUID", "date", "datetime", "Decimal", "UploadFile", "EmailStr"}


def _prefix(call: Call) -> Value:
    return call.kwargs.get("prefix", UNKNOWN if OPEN in list[Value](call.kwargs) else "")


def _router(call: Call, is_app: bool = False) -> Router:
    router = call.reader.table.router(Router("fastapi", _METHODS, is_app, "" if is_app else _prefix(call)))
    router.attributes["router"] = router
    _include_all(router, call, call.arg(None, "routes"))
    return router


def _include_all(router: Router, call: Call, routes: Value) -> None:
    for each in routes if isinstance(routes, list) else ():
        if isinstance(each, Router):
            call.reader.table.mount(router, each, router.prefix)


def _parameters(call: Call, handler: Value, path: Value) -> list[str]:
    """The query parameters and body fields that the handler's signature declares."""
    found = []
    for each in handler.code.parts[0] if isinstance(handler, Function) else ():
        nodes = [node for part in (each.annotation, each.default) if part for node in ast.walk(part)]
        names = {spelling(node).rpartition(".")[2] for node in nodes if isinstance(node, ast.Name | ast.Attribute)}
        if names & _INJECTED or (isinstance(path, str) and f"{{{each.name}}}" in path.replace(":path", "")):
            continue
        types = [call.reader.value(node, handler.scope) for node in nodes if isinstance(node, ast.Name | ast.Attribute)]
        models = [t for t in types if isinstance(t, Class) and any("Model" in b.last for b in t.foreign_bases())]
        if models:
            members = models[0].members().items()
            data = [name for name, value in members if not isinstance(value, Function | Class)]
            found += [name for name in data if not name.startswith("_") and name != "model_config"]
        elif names & _SCALARS or (each.annotation is None and each.name not in ("self", "request")):
            found.append(each.name)
    return found


def _add(router: Router, call: Call, handler: Value, methods: Value) -> None:
    path, handler, answer = call.arg(0, "path"), unwrap(handler), call.arg(None, "response_class")
    is_html = isinstance(answer, Foreign) and answer.last == "HTMLResponse"
    kind: Kind = "page" if is_html else kind_of(handler, path, "api")
    methods = methods or (verbs_of(handler) if isinstance(handler, Class) else "GET")
    fields = _parameters(call, handler, path)
    endpoints = [endpoint(call.reader, method, handler, kind, fields) for method in upper(methods) or [ANY]]
    call.reader.table.add(router, as_path(router.prefix) + as_path(path), endpoints, call.source)


def _decorator(router: Router, call: Call, method: str | None = None) -> Native:
    def register(given: Call) -> Value:
        _add(router, call, given.arg(0), method or call.arg(1, "methods"))
        return given.arg(0)

    return register


def _add_route(router: Router, call: Call, method: str | None = None) -> None:
    _add(router, call, call.arg(1, "endpoint", call.arg(None, "route")), method or call.arg(2, "methods"))


def _include(router: Router, call: Call) -> None:
    if isinstance(child := call.arg(0, "router"), Router):
        call.reader.table.mount(router, child, as_path(router.prefix) + as_path(_prefix(call)))
    else:
        call.reader.table.doubt("a router", ELSEWHERE, call.source)


def _mount(router: Router, call: Call) -> None:
    path, child = call.arg(0, "path"), call.arg(1, "app")
    if routes := call.arg(2, "routes"):
        child = _router(call.with_args())
        _include_all(child, call, routes)
    if isinstance(child, Router):
        call.reader.table.mount(router, child, path.rstrip("/") if isinstance(path, str) else path)
    elif not (isinstance(child, Made) and child.maker.last == "StaticFiles"):
        what = f"the app mounted at {path}" if isinstance(path, str) else "a mounted app"
        call.reader.table.doubt(what, ELSEWHERE, call.source)


def _alone(method: str, call: Call) -> Router:
    """A `Route` or a `Mount`, as a router that holds nothing else."""
    router = _router(call.with_args())
    _METHODS[method](router, call)
    return router


_METHODS: Methods = {
    **{name.lower(): partial(_decorator, method=name) for name in METHODS},
    **dict.fromkeys(("api_route", "route"), _decorator),
    **dict.fromkeys(("add_api_route", "add_route"), _add_route),
    **dict.fromkeys(("websocket", "websocket_route"), partial(_decorator, method="WEBSOCKET")),
    **dict.fromkeys(("add_api_websocket_route", "add_websocket_route"), partial(_add_route, method="WEBSOCKET")),
    "include_router": _include,
    "mount": _mount,
}
NATIVES: dict[str, Native] = {
    **dict.fromkeys(("fastapi.FastAPI", "starlette.Starlette"), partial(_router, is_app=True)),
    "fastapi.APIRouter": _router,
    **dict.fromkeys(("starlette.Route", "fastapi.APIRoute"), partial(_alone, "add_route")),
    **dict.fromkeys(("starlette.Mount", "fastapi.Mount"), partial(_alone, "mount")),
}
