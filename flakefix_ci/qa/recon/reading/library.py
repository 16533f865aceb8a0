"""The few parts of each language's standard library that set-up code uses to build paths and lists."""

import posixpath
import re
from functools import partial

from flakefix_ci.qa.recon.reading.calls import Call, Native
from flakefix_ci.qa.recon.reading.expressions import force, items
from flakefix_ci.qa.recon.reading.values import (
    ENVIRONMENT,
    MAX_LENGTH,
    OPEN,
    UNKNOWN,
    Class,
    Foreign,
    Module,
    Value,
    concatenate,
    flatten,
    is_plain,
    truth,
)

_ON_STRINGS = {
    **{name: name for name in ("lower", "upper", "strip", "lstrip", "rstrip", "split", "removeprefix", "removesuffix")},
    **{"replace": "replace", "startswith": "startswith", "endswith": "endswith", "includes": "__contains__"},
    **{"toLowerCase": "lower", "toUpperCase": "upper", "trim": "strip", "replaceAll": "replace"},
    **{"startsWith": "startswith", "endsWith": "endswith"},
}


def method(owner: Value, name: str, script: bool) -> Native | None:
    if isinstance(owner, str):
        return partial(_string, owner, name)
    if isinstance(owner, list):
        return partial(_list, owner, name)
    return partial(_dict, owner, name) if isinstance(owner, dict) and not script else None


def _join(separator: Value, parts: list[Value]) -> Value:
    return concatenate([each for part in parts for each in (separator, part)][1:])


def _string(owner: str, name: str, call: Call) -> Value:
    if name == "join":
        return _join(owner, items(call.arg(0)))
    if name == "format":
        ordered = iter(call.args)
        given = {str(index): each for index, each in enumerate(call.args)} | call.kwargs
        pieces = re.split(r"(\{\{|\}\}|\{[^{}]*\})", owner)
        for index in range(1, len(pieces), 2):
            piece = pieces[index]
            found = next(ordered, UNKNOWN) if piece == "{}" else given.get(piece[1:-1], UNKNOWN)
            pieces[index] = piece[0] if piece in ("{{", "}}") else found
        return concatenate(pieces)
    if name not in _ON_STRINGS or not all(isinstance(each, str) for each in call.args):
        return UNKNOWN
    if len(call.args) == 2 and len(owner) * len(call.args[1]) > MAX_LENGTH * 10:
        return UNKNOWN
    once = [1] if name == "replace" and call.scope.is_script else []
    try:
        return getattr(owner, _ON_STRINGS[name])(*call.args, *once)
    except (TypeError, ValueError):
        return UNKNOWN


def _list(owner: list[Value], name: str, call: Call) -> Value:
    call.reader.spend(len(owner) // 50)
    if name in ("append", "push", "unshift", "add", "insert", "extend"):
        more = list(flatten(call.args, 1)) if name == "extend" else call.args[name == "insert" :]
        owner += more if len(owner) + len(more) <= MAX_LENGTH else [UNKNOWN]
    elif name in ("forEach", "map", "flatMap", "filter"):
        results = [call.reader.call(call.arg(0), call.with_args(each, index)) for index, each in enumerate(list(owner))]
        if name == "filter":
            return [each for each, kept in zip(owner, results, strict=False) if truth(kept, True) is not False]
        return list(flatten(results, 1))[:MAX_LENGTH] if name == "flatMap" else results
    elif name in ("concat", "copy", "sort", "reverse"):
        return [*owner, *flatten(call.args if name == "concat" else [], 1)][:MAX_LENGTH]
    elif name == "join":
        return _join(call.arg(0, default=","), owner)
    return UNKNOWN


def _dict(owner: dict[Value, Value], name: str, call: Call) -> Value:
    if name in ("get", "pop", "setdefault") and is_plain(key := call.arg(0)):
        default = call.arg(1, "default")
        found = force(owner.get(key, default if OPEN not in owner or isinstance(default, str) else UNKNOWN))
        if name == "pop":
            owner.pop(key, None)
        return owner.setdefault(key, found) if name == "setdefault" else found
    if name in ("update", "from_mapping", "from_object"):
        given = call.arg(0, default={})
        given = call.reader.import_string(given, call.scope) if isinstance(given, str) else given
        if isinstance(given, Class | Module):
            given = given.members() if isinstance(given, Class) else call.reader.names_of(given)
        owner |= (given if isinstance(given, dict) else {OPEN: UNKNOWN}) | call.kwargs
        return None
    return dict(owner) if name == "copy" else _view(name, owner)


def _view(name: str, owner: Value) -> Value:
    if not isinstance(owner, dict):
        return UNKNOWN
    pairs = [[UNKNOWN, UNKNOWN] if key is OPEN else [key, force(value)] for key, value in list(owner.items())]
    if name in ("items", "entries"):
        return pairs
    return [pair[name == "values"] for pair in pairs] if name in ("keys", "values") else UNKNOWN


def _merge(target: Value, *others: Value) -> Value:
    for each in others if isinstance(target, dict) else ():
        target |= each if isinstance(each, dict) else {} if each is None else {OPEN: UNKNOWN}
    return target


def _export_all(call: Call) -> Value:
    if isinstance(found := call.arg(0), dict):
        _merge(call.arg(1), {name: value for name, value in found.items() if name != "default"})


def _setting(call: Call) -> Value:
    default = call.arg(1, "default")
    return default if isinstance(default, str) else ENVIRONMENT


def _path(name: str, call: Call) -> Value:
    """Paths of files are absolute, with the surveyed folder as their root."""
    if not call.args or not all(isinstance(each, str) for each in call.args):
        return UNKNOWN
    if name == "dirname":
        return posixpath.dirname(call.args[0])
    if name == "basename":
        return posixpath.basename(call.args[0]).removesuffix(call.arg(1, default=""))
    if name == "extname":
        return posixpath.splitext(call.args[0])[1]
    joined = posixpath.join("/", *call.args) if name == "resolve" else "/".join(filter(None, call.args))
    return concatenate([posixpath.normpath(re.sub("/+", "/", joined))])


def _list_folder(call: Call) -> Value:
    if len(call.args) != 1 or not isinstance(call.args[0], str):
        return UNKNOWN
    names = call.reader.sources.folders.get(posixpath.normpath("/" + call.args[0]).strip("/"))
    return UNKNOWN if names is None else list(names)


def _partial(call: Call) -> Value:
    def bound(later: Call) -> Value:
        merged = Call(call.reader, call.args[1:] + later.args, call.kwargs | later.kwargs, later.scope, later.line)
        return call.reader.call(call.arg(0), merged)

    return bound


def _getattr(call: Call) -> Value:
    found, default = call.reader.member(call.arg(0), call.arg(1)), call.arg(2)
    return default if isinstance(found, Foreign) and isinstance(default, str) else found


def _first(call: Call) -> Value:
    return call.arg(0, default=UNKNOWN)


def _as_list(call: Call) -> Value:
    return items(call.arg(0, default=[]))


def _with_default(call: Call) -> Value:
    found = call.arg(0)
    return found if isinstance(found, dict) and "default" in found else {"default": found}


def _import(call: Call) -> Value:
    name = call.arg(0, "name")
    return call.reader.import_string(name, call.scope) if isinstance(name, str) else UNKNOWN


PYTHON_NAMES: dict[str, Value] = {
    **dict.fromkeys(("list", "tuple", "set", "frozenset", "sorted", "reversed"), _as_list),
    "dict": lambda call: _merge({}, call.arg(0), call.kwargs),
    "str": lambda call: concatenate(call.args),
    "getattr": _getattr,
    "enumerate": lambda call: [[UNKNOWN, each] for each in items(call.arg(0))],
    "super": lambda call: call.reader.lookup("super ", call.scope),
    "staticmethod": Foreign("staticmethod"),
    "classmethod": Foreign("classmethod"),
    "property": Foreign("property"),
    "object": Foreign("object"),
}
COMPILER_HELPERS: dict[str, Native] = {
    **dict.fromkeys(("__importDefault", "_interopRequireDefault"), _with_default),
    **dict.fromkeys(("__importStar", "_interopRequireWildcard", "__toESM"), _first),
    "__exportStar": _export_all,
    "__awaiter": lambda call: call.reader.call(call.arg(3), call.with_args()),
}
SCRIPT_NAMES: dict[str, Value] = {
    **{name: Foreign(name) for name in ("Object", "process", "Promise", "RegExp")},
    "require": lambda call: call.reader.require(call.arg(0), None, call.scope),
}
FUNCTIONS: dict[str, Native] = {
    **dict.fromkeys(("os.getenv", "os.get", "decouple.config"), _setting),
    **dict.fromkeys(("importlib.import_module", "werkzeug.import_string", "django.import_string"), _import),
    **dict.fromkeys(("django.gettext", "django.gettext_lazy", "url.fileURLToPath"), _first),
    **dict.fromkeys(("Object.freeze", "Promise.resolve"), _first),
    **{f"path.{name}": partial(_path, name) for name in ("join", "resolve", "dirname", "basename", "extname")},
    **{f"tslib.{name}": helper for name, helper in COMPILER_HELPERS.items()},
    "Object.keys": lambda call: _view("keys", call.arg(0)),
    "Object.values": lambda call: _view("values", call.arg(0)),
    "Object.entries": lambda call: _view("entries", call.arg(0)),
    "Object.assign": lambda call: _merge(call.arg(0), *call.args[1:]),
    "module.createRequire": lambda call: SCRIPT_NAMES["require"],
    "fs.readdirSync": _list_folder,
    "functools.partial": _partial,
    "typing.cast": lambda call: call.arg(1),
}
"""By package and last name, as are the frameworks' tables."""
