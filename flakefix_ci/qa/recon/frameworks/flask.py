"""Flask, with Flask-RESTful and Flask-RESTX."""

import posixpath
from functools import partial

from flakefix_ci.qa.recon.digest import ANY
from flakefix_ci.qa.recon.frameworks.handlers import endpoint, kind_of, unwrap, upper, verbs_of
from flakefix_ci.qa.recon.reading.calls import Call, Native
from flakefix_ci.qa.recon.reading.routing import ELSEWHERE, Endpoint, Methods, Router
from flakefix_ci.qa.recon.reading.values import OPEN, UNKNOWN, Class, Function, Made, Value, concatenate, flatten


def _join(prefix: str, rule: str) -> str:
    if not prefix or not rule:
        return prefix + rule
    return f"{prefix.rstrip('/')}/{rule.lstrip('/')}"


def _option(call: Call, index: int | None, name: str) -> Value:
    return call.arg(index, name, UNKNOWN if OPEN in list[Value](call.kwargs) else None)


def _static(router: Router, call: Call, folder: Value, url: Value) -> None:
    if folder is None:
        return
    if url is None:
        url = "/" + posixpath.basename(folder.rstrip("/")) if isinstance(folder, str) else UNKNOWN
    path = concatenate([url.rstrip("/") if isinstance(url, str) else url, "/<path:filename>"])
    call.reader.table.add(router, path, [Endpoint("GET", "api")], call.source)


def _app(call: Call) -> Router:
    app = call.reader.table.router(Router("flask", _METHODS, is_app=True, attributes={"config": {OPEN: UNKNOWN}}))
    _static(app, call, call.arg(2, "static_folder", "static"), call.arg(1, "static_url_path"))
    return app


def _blueprint(call: Call) -> Router:
    blueprint = call.reader.table.router(Router("flask", _METHODS, prefix=_option(call, 5, "url_prefix") or ""))
    _static(blueprint, call, call.arg(2, "static_folder"), call.arg(3, "static_url_path"))
    return blueprint


def _add(router: Router, call: Call, rule: Value, view: Value, methods: Value, resource: bool = False) -> None:
    view = unwrap(view)
    if methods is None and isinstance(view, Class):
        methods = view.get("methods") or verbs_of(view) or (["GET"] if view.get("dispatch_request") else UNKNOWN)
    elif methods is None and (view is UNKNOWN or (isinstance(view, Made) and view.maker.last == "as_view")):
        methods = UNKNOWN
    elif methods is None:
        methods = view.attributes.get("methods", ["GET"]) if isinstance(view, Function) else ["GET"]
    endpoints = []
    for method in upper(methods) or [ANY]:
        handler = view.get(method.lower(), view.get("dispatch_request")) if isinstance(view, Class) else view
        endpoints.append(endpoint(call.reader, method, handler, "api" if resource else kind_of(handler, rule, "page")))
    call.reader.table.add(router, rule, endpoints, call.source)


def _route(router: Router, call: Call, method: str | None = None) -> Native:
    def register(given: Call) -> Value:
        _add(router, call, call.arg(0, "rule"), given.arg(0), method or _option(call, None, "methods"))
        return given.arg(0)

    return register


def _add_url_rule(router: Router, call: Call) -> None:
    _add(router, call, call.arg(0, "rule"), call.arg(2, "view_func"), _option(call, None, "methods"))


def _register_blueprint(router: Router, call: Call) -> None:
    child, prefix = call.arg(0, "blueprint"), _option(call, None, "url_prefix")
    if isinstance(child, Router):
        call.reader.table.mount(router, child, child.prefix if prefix is None else prefix, _join)
    else:
        call.reader.table.doubt("a blueprint", ELSEWHERE, call.source)


def _api(call: Call, prefix_at: int | None) -> Router:
    api = call.reader.table.router(Router("flask", _API_METHODS, prefix=call.arg(prefix_at, "prefix") or ""))
    _init_app(api, call)
    return api


def _init_app(api: Router, call: Call) -> None:
    if isinstance(parent := call.arg(0, "app"), Router):
        call.reader.table.mount(parent, api, api.prefix)


def _add_resource(api: Router, call: Call) -> None:
    for url in flatten(call.args[1:]):
        _add(api, call, url, call.arg(0), call.arg(None, "methods"), resource=True)


def _resource(api: Router, call: Call) -> Native:
    def register(given: Call) -> Value:
        _add_resource(api, Call(call.reader, [given.arg(0), *call.args], call.kwargs, call.scope, call.line))
        return given.arg(0)

    return register


def _namespace(call: Call) -> Router:
    path = call.arg(2, "path") or concatenate(["/", call.arg(0, "name")])
    return call.reader.table.router(
        Router("flask", _API_METHODS, prefix=path.rstrip("/") if isinstance(path, str) else path)
    )


def _add_namespace(api: Router, call: Call) -> None:
    if isinstance(namespace := call.arg(0, "ns"), Router):
        call.reader.table.mount(api, namespace, call.arg(1, "path") or namespace.prefix)
    else:
        call.reader.table.doubt("a namespace", ELSEWHERE, call.source)


def _new_namespace(api: Router, call: Call) -> Router:
    namespace = _namespace(call)
    _add_namespace(api, call.with_args(namespace))
    return namespace


_METHODS: Methods = {
    "route": _route,
    "add_url_rule": _add_url_rule,
    "register_blueprint": _register_blueprint,
    **{name: partial(_route, method=name.upper()) for name in ("get", "post", "put", "patch", "delete")},
}
_API_METHODS: Methods = {
    "init_app": _init_app,
    "add_resource": _add_resource,
    "resource": _resource,
    "route": _resource,
    "add_namespace": _add_namespace,
    "namespace": _new_namespace,
}
NATIVES: dict[str, Native] = {
    **dict.fromkeys(("flask.Flask", "quart.Quart"), _app),
    **dict.fromkeys(("flask.Blueprint", "quart.Blueprint"), _blueprint),
    "flask_restful.Api": partial(_api, prefix_at=1),
    **dict.fromkeys(("flask_restx.Api", "flask_restplus.Api"), partial(_api, prefix_at=None)),
    **dict.fromkeys(("flask_restx.Namespace", "flask_restplus.Namespace"), _namespace),
}
