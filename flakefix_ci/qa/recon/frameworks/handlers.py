"""What a handler's own text shows: whether it serves a page, and which request fields it reads."""

import re

from flakefix_ci.qa.recon.digest import METHODS, Kind
from flakefix_ci.qa.recon.reading.calls import Interpreter
from flakefix_ci.qa.recon.reading.routing import Endpoint
from flakefix_ci.qa.recon.reading.values import Class, Function, Made, Method, Value

_RENDERS = re.compile(
    r"\b(render_template\w*|stream_template|TemplateResponse|HTMLResponse|render_to_response|sendFile)\b"
    r"|(?<![\w.])render\(|\b(res|response|reply|shortcuts)\.(render|view)\("
)
_ANSWERS_DATA = re.compile(r"\b(jsonify|JsonResponse|get_json|request\.json)\b|\breturn\s+[{\[]")
_API_PATH = re.compile(r"(^|/)api(/|$)")
_BAG = (
    r"(?:request\.(?:(?:args|form|files|values|json|data|query_params|GET|POST|FILES)\b|get_json\([^()]*\))"
    r"|json\.loads\(request\.body\))"
)
_SCRIPT_BAG = r"(?:(?:req|request)\.(?:body|query)\b|(?:req|request)\.(?:json|formData)\(\)|\bsearchParams\b)"
_KEY = r"""(?:\.get(?:list|All)?\(|\[)\s*["']([\w.\[\]-]+)["']"""
_FORM = re.compile(r"\b(\w+(?:Form|Serializer|Schema))\b")
_WRAPPED = (Function, Method, Class, Made)
_FIELD = re.compile(r"Field$|\.fields\.")


def unwrap(handler: Value) -> Value:
    """The function or class inside wrappers such as `login_required(view)`, else the handler as it is."""
    for _ in range(10):
        if isinstance(handler, Method):
            handler = handler.function
        elif isinstance(handler, Function) and handler.wraps:
            handler.used, handler = True, handler.wraps
        elif isinstance(handler, Made) and (inner := [e for e in handler.args if isinstance(e, _WRAPPED)]):
            handler = inner[0]
        else:
            break
    return handler


def kind_of(handler: Value, path: Value, default: Kind) -> Kind:
    handler = unwrap(handler)
    text = handler.code.text if isinstance(handler, Function) else ""
    if _RENDERS.search(text):
        return "page"
    return "api" if _ANSWERS_DATA.search(text) or (isinstance(path, str) and _API_PATH.search(path)) else default


def script_fields(text: str) -> list[str]:
    aliases = re.findall(rf"\b(?:const|let|var)\s+(\w+)\s*=\s*(?:await\s+)?{_SCRIPT_BAG}\s*(?:;|\n|as\b)", text)
    bag = "(?:" + "|".join([_SCRIPT_BAG, *(rf"\b{name}\b" for name in aliases[:5])]) + ")"
    found = re.findall(rf"{bag}\??\.(\w+)\b(?!\()", text) + re.findall(bag + _KEY, text)
    for names in re.findall(rf"\{{([^{{}}]*)\}}\s*(?::\s*\w+\s*)?=\s*(?:await\s+)?{bag}(?![.\[])", text):
        found += re.findall(r"(?:^|,)\s*(\w+)", names)
    return found


def declared_fields(form: Value) -> list[str]:
    """The fields of a form, serializer or schema class."""
    if not isinstance(form, Class):
        return []
    members = form.members()
    listed = members["Meta"].get("fields") if isinstance(members.get("Meta"), Class) else None
    found = [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []
    made = {name: value.maker.name for name, value in members.items() if isinstance(value, Made)}
    return found + [name for name, maker in made.items() if _FIELD.search(maker) and "Submit" not in maker]


def request_fields(reader: Interpreter, handler: Value, method: str) -> list[str]:
    handler = unwrap(handler)
    if not isinstance(handler, Function):
        return []
    # A handler runs only on a request, so it is no set-up function.
    handler.used, text = True, handler.code.text
    if handler.scope.is_script:
        return script_fields(text)
    aliases = re.findall(rf"\b(\w+)\s*=\s*{_BAG}(?:\s+or\s+\{{\}})?\s*(?:\n|$)", text)
    bags = [_BAG, *(rf"\b{name}" for name in aliases[:5])]
    found = re.findall(f"(?:{'|'.join(bags)}){_KEY}", text)
    for name in _FORM.findall(text) if method not in ("GET", "DELETE", "HEAD") else ():
        found += declared_fields(reader.lookup(name, handler.scope))
    return found


def endpoint(reader: Interpreter, method: str, handler: Value, kind: Kind, more: list[str] | None = None) -> Endpoint:
    return Endpoint(method, kind, tuple(dict.fromkeys((more or []) + request_fields(reader, handler, method))))


def verbs_of(view: Class) -> list[str]:
    """The methods that a class-based view defines."""
    members = view.members()
    return [each for each in METHODS if each.lower() in members]


def upper(methods: Value) -> list[str] | None:
    """None unless every method is known."""
    methods = [methods] if isinstance(methods, str) else methods
    if isinstance(methods, list) and methods and all(isinstance(each, str) for each in methods):
        return [each.upper() for each in methods]
    return None
