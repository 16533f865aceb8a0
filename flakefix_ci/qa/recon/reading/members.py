"""What `owner.name` is, for each kind of owner."""

import posixpath
from functools import partial

from flakefix_ci.qa.recon.reading import library
from flakefix_ci.qa.recon.reading.calls import Call, Interpreter
from flakefix_ci.qa.recon.reading.routing import Router
from flakefix_ci.qa.recon.reading.values import (
    ENVIRONMENT,
    OPEN,
    UNKNOWN,
    Class,
    Foreign,
    Function,
    Instance,
    Made,
    Method,
    Module,
    Super,
    Value,
)


def member(reader: Interpreter, owner: Value, name: str, script: bool) -> Value:
    match owner:
        case Foreign(name="process.env"):
            return ENVIRONMENT
        case Foreign(name="django.conf.settings") if name in reader.settings:
            return reader.settings[name]
        case Foreign():
            return owner if name == "default" else Foreign(f"{owner.name}.{name}"[:500])
        case Module():
            names, path = reader.names_of(owner), posixpath.join(owner.path, name)
            if name in names:
                return reader.lookup(name, reader.load(reader.modules.python_file(owner.path) or ""))
            return Module(path) if reader.modules.exists(path) else UNKNOWN
        case Router() if name in owner.attributes:
            return owner.attributes[name]
        case Router() if name in owner.methods:
            return partial(owner.methods[name], owner)
        case dict() if script and (name in owner or name not in ("default", "then")):
            return owner.get(name, UNKNOWN if OPEN in owner else None)
        case Instance() if name in owner.attributes:
            return owner.attributes[name]
        case Instance() | Super():
            return _inherited(reader, owner, name, script)
        case Class():
            found = owner.get(name, UNKNOWN)
            if name == "as_view":
                return lambda call: Class(owner.name, [owner], call.kwargs | {"as_view": call.arg(0, "actions")})
            if isinstance(found, Function) and (script or _marked(found, "classmethod")):
                return Method(found, owner)
            return found
        case Function() if name in owner.attributes:
            return owner.attributes[name]
        case Function() | Method() if script and name == "bind":
            return lambda call: Method(owner, call.arg(0)) if isinstance(owner, Function) else owner
        case Function() if name == "__name__":
            return owner.name
    if script and name == "call" and (callable(owner) or isinstance(owner, Function | Method)):
        return lambda call: reader.call(
            Method(owner, call.arg(0)) if isinstance(owner, Function) else owner, call.with_args(*call.args[1:])
        )
    if script and name == "default" and not isinstance(owner, Made):
        return owner
    if script and name == "then" and isinstance(owner, Router | dict):
        return lambda call: reader.call(call.arg(0), call.with_args(owner))
    if name == "length" or (script and isinstance(owner, dict)):
        return UNKNOWN
    return library.method(owner, name, script) or UNKNOWN


def _marked(function: Function, decorator: str) -> bool:
    return any(isinstance(each, Foreign) and each.last.endswith(decorator) for each in function.decorators)


def _inherited(reader: Interpreter, owner: Instance | Super, name: str, script: bool) -> Value:
    instance = owner.instance if isinstance(owner, Super) else owner
    lineage = owner.of.lineage()[isinstance(owner, Super) :]
    found = next((each.attributes[name] for each in lineage if name in each.attributes), UNKNOWN)
    if isinstance(found, Function) and not _marked(found, "staticmethod"):
        bound = Method(found, instance.of if _marked(found, "classmethod") else instance)
        if _marked(found, "property") or found.code.text.startswith("get "):
            return reader.call(bound, Call(reader, [], {}, found.scope, found.code.lineno))
        return bound
    if isinstance(found, Made) and found.maker.name == "pydantic.Field":
        return found.kwargs.get("default", found.args[0] if found.args else UNKNOWN)
    if found is UNKNOWN and name == "__init__":
        return partial(reader.initialise_base, instance)
    return reader.member(instance.inner, name, script) if found is UNKNOWN and instance.inner else found
