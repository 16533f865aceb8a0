"""Django's URL configurations, with the routers of Django REST framework."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from flakefix_ci.qa.recon.digest import ANY, FORMAT_CONVERTER, FORMAT_REGEX, METHODS, Kind
from flakefix_ci.qa.recon.frameworks.handlers import declared_fields, endpoint, kind_of, unwrap, upper, verbs_of
from flakefix_ci.qa.recon.reading.calls import Call, Interpreter, Native
from flakefix_ci.qa.recon.reading.expressions import force, items
from flakefix_ci.qa.recon.reading.reader import Reader
from flakefix_ci.qa.recon.reading.routing import Endpoint, Router
from flakefix_ci.qa.recon.reading.values import (
    UNKNOWN,
    Class,
    Foreign,
    Function,
    Lazy,
    Made,
    Module,
    Scope,
    Value,
    concatenate,
)

_ELSEWHERE = "they come from another package or are chosen at run time"
_ACTIONS = {
    False: {"GET": "list", "POST": "create"},
    True: {"GET": "retrieve", "PUT": "update", "PATCH": "partial_update", "DELETE": "destroy"},
}
_ACTION_METHODS = _ACTIONS[False].items() | _ACTIONS[True].items()
_READS = ("TemplateView", "ListView", "DetailView", "ArchiveView", "ArchiveIndexView", "DoneView", "CompleteView")
_WRITES = ("FormView", "CreateView", "UpdateView", "DeleteView", "LoginView", "ChangeView", "ResetView", "ConfirmView")
_REQUIRED = {"require_GET": ["GET"], "require_POST": ["POST"], "require_safe": ["GET"], "api_view": ["GET"]}


@dataclass
class _Include:
    patterns: Value
    name: str = ""


def _inherited_actions(view: Class) -> set[str]:
    """DRF's base classes spell out their actions in their names, as `ListCreateAPIView` does."""
    found: set[str] = set()
    for base in (each.last for each in view.foreign_bases() if each.name.startswith("rest_framework")):
        base = {"ModelViewSet": "ListCreateRetrieveUpdateDestroy", "ReadOnlyModelViewSet": "ListRetrieve"}.get(
            base, base
        )
        found |= {word.lower() for word in re.findall("List|Create|Retrieve|Update|Destroy", base)}
    return found | ({"partial_update"} if "update" in found else set())


def _class_methods(view: Class) -> list[str]:
    actions = _inherited_actions(view)
    found = {*verbs_of(view), *(method for method, action in _ACTION_METHODS if action in actions)}
    for base in (each.last for each in view.foreign_bases() if each.name.startswith("django")):
        found |= {"GET", "POST"} if base.endswith(_WRITES) else {"GET"} if base.endswith(_READS) else set()
    allowed = upper(view.get("http_method_names")) or METHODS
    return [each for each in METHODS if each in found and each in allowed] or [ANY]


def _class_endpoint(reader: Interpreter, view: Class, method: str, action: str) -> Endpoint:
    handler = view.get(action)
    is_rest = any(each.name.startswith("rest_framework") for each in view.foreign_bases())
    form = view.get("serializer_class", view.get("form_class")) if method in ("POST", "PUT", "PATCH") else None
    kind: Kind = "api" if is_rest else kind_of(handler, None, "page")
    return endpoint(reader, method, handler, kind, declared_fields(form))


def _endpoints(reader: Interpreter, given: Value, path: Value) -> list[Endpoint]:
    view = unwrap(given)
    if isinstance(view, Made) and view.maker.last == "as_view":
        view = Class("", [Foreign(view.maker.name.removesuffix(".as_view"))], view.kwargs)
    if isinstance(view, Class):
        actions = view.get("as_view")
        if not isinstance(actions, dict):
            actions = {method: method.lower() for method in _class_methods(view)}
        named = [
            (method, name) for method, name in actions.items() if isinstance(method, str) and isinstance(name, str)
        ]
        return [_class_endpoint(reader, view, method.upper(), name) for method, name in named]
    methods, kind = None, kind_of(view, path, "page")
    for each in [given, *(view.decorators if isinstance(view, Function) else [])]:
        name = each.maker.last if isinstance(each, Made) else each.last if isinstance(each, Foreign) else ""
        if name in ("require_http_methods", *_REQUIRED):
            listed = [*each.args, *each.kwargs.values()] if isinstance(each, Made) else []
            methods = next(filter(None, map(upper, listed)), _REQUIRED.get(name))
            kind = "api" if name == "api_view" else kind
    return [endpoint(reader, method, view, kind) for method in methods or [ANY]]


def _node(call: Call) -> Router:
    return call.reader.table.router(Router("django", {}))


def _mount_all(reader: Interpreter, parent: Router, patterns: Value, prefix: Value, what: str, source: str) -> None:
    found = items(patterns)
    for each in found:
        if isinstance(each, Router):
            reader.table.mount(parent, each, prefix)
    if not all(isinstance(each, Router) for each in found):
        reader.table.doubt(what, _ELSEWHERE, source)


def _path(call: Call, regex: bool = False) -> Router:
    node, route, view = _node(call), call.arg(0, "route"), call.arg(1, "view")
    if regex and isinstance(route, str):
        route = re.sub(r"(?<!\\)\$$|\\Z$", "", route.removeprefix("^"))
    if isinstance(view, list):
        view = _Include(view[0] if view else UNKNOWN)
    elif isinstance(view, Foreign) and view.last == "urls":
        view = _Include(UNKNOWN, view.name)
    if view is UNKNOWN and len(call.nodes) > 1 and getattr(call.nodes[1], "attr", "") == "urls":
        view = _Include(UNKNOWN)
    if isinstance(view, _Include):
        what = f"URLs {f'of {view.name} ' if view.name else ''}under /{route if isinstance(route, str) else '...'}"
        _mount_all(call.reader, node, view.patterns, route, what, call.source)
    else:
        call.reader.table.add(node, route, _endpoints(call.reader, view, route), call.source)
    return node


def _include(call: Call) -> _Include:
    given = call.arg(0, "arg")
    if isinstance(given, list) and len(given) == 2 and isinstance(given[1], str):
        given = given[0]
    name = given if isinstance(given, str) else given.name if isinstance(given, Foreign) else ""
    if isinstance(given, str):
        given = call.reader.import_string(given, call.scope)
    return _Include(call.reader.member(given, "urlpatterns") if isinstance(given, Module) else given, name)


def _localised(call: Call) -> list[Router]:
    node, bare = _node(call), call.arg(None, "prefix_default_language") is False
    _mount_all(call.reader, node, call.args, "" if bare else "<language>/", "localised URLs", call.source)
    return [node]


def _rest_router(call: Call, suffixes: bool) -> Router:
    router = Router("django", {"register": _register, "get_urls": lambda router, call: [router]})
    slash = call.arg(0, "trailing_slash", True)
    router.attributes |= {"urls": [router], "trailing_slash": "/" if slash else "", "include_format_suffixes": suffixes}
    router.attributes["uses_regex"] = call.arg(None, "use_regex_path", True)
    if suffixes:
        for path in ("", FORMAT_CONVERTER):
            call.reader.table.add(router, path, [Endpoint("GET", "api")], call.source)
    return call.reader.table.router(router)


def _viewset_routes(view: Class) -> Iterator[tuple[bool, Value, dict[str, str]]]:
    """Each route's level (collection or item), its last segment, and the action of each method."""
    members = view.members()
    actions = _inherited_actions(view) | members.keys()
    for detail, table in _ACTIONS.items():
        yield detail, "", {method: action for method, action in table.items() if action in actions}
    for name, function in members.items():
        for mark in function.decorators if isinstance(function, Function) else ():
            if isinstance(mark, Made) and mark.maker.last == "action":
                methods = upper(mark.kwargs.get("methods", mark.args[0] if mark.args else "GET")) or [ANY]
                segment = concatenate(["/", mark.kwargs.get("url_path") or name])
                yield mark.kwargs.get("detail") is True, segment, dict.fromkeys(methods, name)


def _register(router: Router, call: Call) -> None:
    prefix, view, options = call.arg(0, "prefix"), call.arg(1, "viewset"), router.attributes
    bases = view.foreign_bases() if isinstance(view, Class) else []
    if not any(each.name.startswith("rest_framework") for each in bases):
        call.reader.table.doubt(
            f"actions under {prefix if isinstance(prefix, str) else '...'}", _ELSEWHERE, call.source
        )
    if not isinstance(view, Class):
        return
    name = view.get("lookup_url_kwarg") or view.get("lookup_field", "pk")
    if options["uses_regex"]:
        lookup = concatenate(["/(?P<", name, ">", view.get("lookup_value_regex", "[^/.]+"), ")"])
    else:
        lookup = concatenate(["/<", view.get("lookup_value_converter", "str"), ":", name, ">"])
    suffix = FORMAT_REGEX if options["uses_regex"] else FORMAT_CONVERTER
    allowed = [*(upper(view.get("http_method_names")) or METHODS), ANY]
    for detail, segment, actions in _viewset_routes(view):
        found = [_class_endpoint(call.reader, view, *each) for each in actions.items() if each[0] in allowed]
        for ending in [options["trailing_slash"], *([suffix] if options["include_format_suffixes"] else [])]:
            path = concatenate([prefix, lookup if detail else "", segment, ending])
            path = path.removeprefix("/") if prefix == "" and isinstance(path, str) else path
            call.reader.table.add(router, path, found, call.source)


def read_settings(reader: Reader, files: list[str]) -> None:
    for file in files:
        if "ROOT_URLCONF" in reader.sources.text(file):
            names = reader.load(file).names
            reader.settings |= {name: value for name, value in names.items() if isinstance(value, str | Lazy)}


def add_roots(reader: Reader, files: list[str]) -> None:
    """Starts from each ROOT_URLCONF. Without one, the folder is a reusable app, and its own URLs are the roots."""
    roots: dict[str, None] = {}
    for file in files:
        if "ROOT_URLCONF" in reader.sources.text(file):
            scope = reader.load(file)
            holders = [scope.names, *(each.members() for each in scope.names.values() if isinstance(each, Class))]
            for name in (force(each.get("ROOT_URLCONF")) for each in holders):
                module = reader.import_string(name, Scope(file)) if isinstance(name, str) else None
                if isinstance(module, Module) and (found := reader.modules.python_file(module.path)):
                    roots[found] = None
    reusable = not roots
    if reusable:
        tables = {file: _patterns(reader, file) for file in files if "urlpatterns" in reader.sources.text(file)}
        included = reader.table.mounted()
        roots = {file: None for file, table in tables.items() if _is_outermost(table, tables, included)}
    for file in roots:
        source = reader.sources.where(file, max(reader.sources.text(file).find("urlpatterns"), 0))
        app = reader.table.router(Router("django", {}, is_app=True))
        _mount_all(reader, app, _patterns(reader, file), "", "some of the URLs", source)
        if reusable:
            reason = "no ROOT_URLCONF includes them, so their paths are given as if included at /"
            reader.table.doubt(f"the prefix of the URLs in {file}", reason, source)


def _patterns(reader: Interpreter, file: str) -> Value:
    return reader.lookup("urlpatterns", reader.load(file))


def _is_outermost(table: Value, tables: dict[str, Value], included: set[Router]) -> bool:
    own = {each for each in items(table) if isinstance(each, Router)}
    others = ({each for each in items(other) if isinstance(each, Router)} for other in tables.values())
    return bool(own - included) and not any(own < other for other in others)


NATIVES: dict[str, Native] = {
    "django.path": _path,
    **dict.fromkeys(("django.re_path", "django.url"), partial(_path, regex=True)),
    "django.include": _include,
    "django.i18n_patterns": _localised,
    **dict.fromkeys(("django.static", "django.staticfiles_urlpatterns"), lambda call: []),
    "rest_framework.format_suffix_patterns": lambda call: call.arg(0, "urlpatterns"),
    "rest_framework.DefaultRouter": partial(_rest_router, suffixes=True),
    "rest_framework.SimpleRouter": partial(_rest_router, suffixes=False),
}
