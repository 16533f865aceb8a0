"""The code that saves and puts back one leaked piece of state."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from flakefix_ci.domain.state import Leak, Place
from flakefix_ci.languages.python.edits import imports
from flakefix_ci.languages.python.edits.source import Inapplicable, Source


@dataclass(frozen=True)
class Undoing:
    save: tuple[str, ...] = ()
    restore: tuple[str, ...] = ()
    cleanups: tuple[str, ...] = ()
    """Arguments of addCleanup calls that do both jobs, where there are such."""
    reset: tuple[str, ...] = ()
    """Makes the state clean without having seen it clean, where that is possible."""
    own_global: str = ""
    """A global of the edited file that the code rebinds."""
    fixture: str = ""
    """A fixture that the code uses."""


def subject(leak: Leak) -> str:
    """A word for the state, fit for an identifier."""
    text = leak.name
    if leak.kind == "logger":
        text = f"log_{leak.part}"
    elif leak.kind == "django-cache":
        text = "cache"
    elif leak.kind == "file":
        text = leak.name.rpartition("/")[2] or "file"
    elif leak.place:
        named = [step for step in leak.place.steps if step.startswith(".") and step not in _PLUMBING]
        text = (named[-1] if named else leak.place.name.rpartition(".")[2]) + ("_cache" if leak.kind == "cache" else "")
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_").replace("cache_cache", "cache") or "state"


_PLUMBING = (".__defaults__", ".__closure__[0].cell_contents", ".fget", ".__wrapped__")


def is_empty(leak: Leak) -> bool:
    """Whether the clean state is a cache or a container with nothing in it."""
    return leak.kind in ("cache", "django-cache", "mock") or leak.before_source in ("[]", "{}", "set()")


def undoings(leaks: Sequence[Leak], source: Source, prefix: str = "saved") -> list[Undoing]:
    found, uses = [], Counter[str]()
    for leak in _merged(leaks):
        name = f"{prefix}_{subject(leak)}"
        found.append(_WRITERS[leak.kind](leak, source, f"{name}_{uses[name] + 1}" if uses[name] else name))
        uses[name] += bool(found[-1].save)
    return found


def _merged(leaks: Sequence[Leak]) -> list[Leak]:
    """What lies inside a container is restored through the container, since its place there may differ."""
    merged = {}
    for leak in leaks:
        steps = leak.place.steps if leak.place and leak.kind in ("attribute", "contents") else ()
        inside = next((i for i, step in enumerate(steps) if re.fullmatch(r"\[\??\d+\]", step)), None)
        if leak.place and inside is not None and steps[inside - 1] not in (".__defaults__", ".handlers"):
            place = replace(leak.place, steps=steps[:inside])
            kind = "dict" if "?" in steps[inside] else "list"
            leak = Leak(str(place), "contents", str(place), "changed", kind, place, part="deep")
            merged[leak.label] = leak
        merged.setdefault(leak.label, leak)
    return list(merged.values())


def expression(place: Place | None, source: Source, *, rebinding: bool = False) -> str:
    """Source for the object at a place. To rebind a global of another module, it must go through that module."""
    if place is None or place.root == "parameter" or any(step.startswith("[?") for step in place.steps):
        raise Inapplicable
    steps = "".join(place.steps)
    if place.root == "fixture":
        return place.name + steps
    if place.steps and place.file == source.path:
        return steps[1:]
    member = place.steps[0][1:] if len(place.steps) > rebinding else ""
    if member and (name := imports.spelling(source.module, source.path, place.name, place.file, member)):
        return name + "".join(place.steps[1:])
    is_class = len(place.steps) > 1 and re.fullmatch(r"[A-Z]+[a-z]\w*", member)
    known = imports.spelling(source.module, source.path, place.name, place.file)
    if is_class and "." in place.name and not known and member not in imports.bound_names(source.module):
        if _package_offers(place, member, source):
            source.import_name(place.name.rpartition(".")[0], member)
        else:
            source.add_import(f"from {place.name} import {member}", own=bool(place.file))
        return steps[1:]
    return source.module_name(place.name, place.file) + steps


def _package_offers(place: Place, member: str, source: Source) -> bool:
    """Whether the file imports from the module's package already, and that has the member too."""
    package, _, module = place.name.rpartition(".")
    offers = source.read(posixpath.join(posixpath.dirname(place.file), "__init__.py")) if place.file else None
    offer = rf"(?m)^from (?:{re.escape(package)})?\.{module} import [\w, ]*\b{member}\b(?! as )"
    imports_it = re.search(rf"(?m)^from {re.escape(package)} import [\w, ]+\r?$", source.module.code)
    return bool(offers and imports_it and re.search(offer.encode(), offers))


def _fixture(leak: Leak) -> str:
    return leak.place.name if leak.place and leak.place.root == "fixture" else ""


def _attribute(leak: Leak, source: Source, saved: str) -> Undoing:
    assert leak.place is not None
    name, literal = leak.name, leak.before_source
    target = expression(leak.place, source, rebinding=True)
    if target == name:
        if leak.change == "added":
            return _same_either_way(f"globals().pop({name!r}, None)")
        reset = (f"{name} = {literal}",) if literal else ()
        return Undoing((f"{saved} = {name}",), (f"{name} = {saved}",), reset=reset, own_global=name)
    owner = target.removesuffix(f".{name}")
    if leak.change == "added":
        line = f"if {name!r} in vars({owner}):\n    delattr({owner}, {name!r})"
        return replace(_same_either_way(line), fixture=_fixture(leak))
    # Read through its class, a descriptor would give its value and not itself.
    value = f"vars({owner})[{name!r}]" if leak.part == "class" and literal is None else target
    return Undoing(
        (f"{saved} = {value}",),
        (f"{target} = {saved}",),
        (f"setattr, {owner}, {name!r}, {value}",),
        (f"{target} = {literal}",) if literal else (),
        fixture=_fixture(leak),
    )


def _contents(leak: Leak, source: Source, saved: str) -> Undoing:
    target = expression(leak.place, source)
    copy = f"{leak.name if leak.name != 'deque' else 'list'}({target})"
    if leak.part == "deep":
        copy = f"{source.module_name('copy')}.deepcopy({target})"

    def fill(value: str) -> tuple[str, ...]:
        if leak.name == "list":
            return (f"{target}[:] = {value}",)
        return f"{target}.clear()", f"{target}.{'extend' if leak.name == 'deque' else 'update'}({value})"

    reset = fill(leak.before_source) if leak.before_source else ()
    if is_empty(leak):
        reset = (f"{target}.clear()",)
    return Undoing((f"{saved} = {copy}",), fill(saved), reset=reset, fixture=_fixture(leak))


def _reload(leak: Leak, source: Source, saved: str) -> Undoing:
    names = f"vars({expression(leak.place, source)})"
    return Undoing((f"{saved} = dict({names})",), (f"{names}.update({saved})",), (f"{names}.update, dict({names})",))


def _call(method: str) -> Callable[[Leak, Source, str], Undoing]:
    def write(leak: Leak, source: Source, saved: str) -> Undoing:
        function = f"{expression(leak.place, source)}.{method}"
        return replace(_same_either_way(f"{function}()"), cleanups=(function,), fixture=_fixture(leak))

    return write


def _django_cache(leak: Leak, source: Source, saved: str) -> Undoing:
    name = "cache" if leak.name == "default" else "caches"
    source.import_name("django.core.cache", name)
    function = f"{name}.clear" if name == "cache" else f"caches[{leak.name!r}].clear"
    return replace(_same_either_way(f"{function}()"), cleanups=(function,))


def _rows(leak: Leak, source: Source, saved: str) -> Undoing:
    raise Inapplicable  # a teardown that empties a table could meet a real database


def _iterator(leak: Leak, source: Source, saved: str) -> Undoing:
    assert leak.place is not None
    target = expression(leak.place, source, rebinding=True)
    own = target if target.isidentifier() else ""
    if not leak.before.startswith("count("):
        return Undoing(
            (f"{saved} = {source.module_name('copy')}.copy({target})",), (f"{target} = {saved}",), own_global=own
        )
    return replace(_same_either_way(f"{target} = {source.module_name('itertools')}.{leak.before}"), own_global=own)


def _entry(mapping: str, key: str, saved: str) -> Undoing:
    entry = f"{mapping}[{key!r}]"
    restore = f"if {saved} is None:\n    {mapping}.pop({key!r}, None)\nelse:\n    {entry} = {saved}"
    return Undoing((f"{saved} = {mapping}.get({key!r})",), (restore,))


def _environment(leak: Leak, source: Source, saved: str) -> Undoing:
    environ = f"{source.module_name('os')}.environ"
    # Whether it is set at the start depends on the machine, so both cases are covered.
    undoing = _entry(environ, leak.name, saved)
    if leak.name in ("PATH", "HOME"):
        undoing = Undoing((f"{saved} = {environ}[{leak.name!r}]",), (f"{environ}[{leak.name!r}] = {saved}",))
    after = (f"{source.module_name('time')}.tzset()",) if leak.name == "TZ" else ()
    reset = (f"{environ}.pop({leak.name!r}, None)", *after) if leak.change == "added" else ()
    cleanups = (f"{environ}.pop, {leak.name!r}, None",) if reset and not after else ()
    return replace(undoing, restore=undoing.restore + after, cleanups=cleanups, reset=reset)


def _import(leak: Leak, source: Source, saved: str) -> Undoing:
    modules = f"{source.module_name('sys')}.modules"
    if leak.change != "added":
        return _entry(modules, leak.name, saved)
    drop = f"{modules}.pop({leak.name!r}, None)"
    package, _, name = leak.name.rpartition(".")
    if leak.part != "bound":
        return replace(_same_either_way(drop), cleanups=(f"{modules}.pop, {leak.name!r}, None",))
    # `from package import name` would find the old module there, and not import it again.
    return _same_either_way(f"if {drop}:\n    del {modules}[{package!r}].{name}")


def _logger(leak: Leak, source: Source, saved: str) -> Undoing:
    logger = f"{source.module_name('logging')}.getLogger({repr(leak.name) if leak.name else ''})"
    target = f"{logger}.{leak.part}"
    if leak.part in ("handlers", "filters"):
        cleanup = f"setattr, {logger}, {leak.part!r}, list({target})"
        return Undoing((f"{saved} = list({target})",), (f"{target} = {saved}",), (cleanup,), (f"{target}.clear()",))
    if leak.part == "level":
        return _behind(target, f"{logger}.setLevel", saved, leak.before_source)
    cleanup = f"setattr, {logger}, {leak.part!r}, {target}"
    return Undoing((f"{saved} = {target}",), (f"{target} = {saved}",), (cleanup,), (f"{target} = {leak.before}",))


def _behind(getter: str, setter: str, saved: str, literal: str | None = None) -> Undoing:
    reset = (f"{setter}({literal})",) if literal else ()
    return Undoing((f"{saved} = {getter}",), (f"{setter}({saved})",), (f"{setter}, {getter}",), reset)


_SETTINGS = {
    "working directory": ("os", "{0}.getcwd()", "{0}.chdir"),
    "random state": ("random", "{0}.getstate()", "{0}.setstate"),
    "recursion limit": ("sys", "{0}.getrecursionlimit()", "{0}.setrecursionlimit"),
    "default socket timeout": ("socket", "{0}.getdefaulttimeout()", "{0}.setdefaulttimeout"),
    "disabled logging level": ("logging", "{0}.root.manager.disable", "{0}.disable"),
    "decimal precision": ("decimal", "{0}.getcontext().copy()", "{0}.setcontext"),
    "decimal rounding": ("decimal", "{0}.getcontext().copy()", "{0}.setcontext"),
}


def _setting(leak: Leak, source: Source, saved: str) -> Undoing:
    if leak.name == "event loop":
        return _same_either_way("{0}.set_event_loop({0}.new_event_loop())".format(source.module_name("asyncio")))
    if leak.name == "locale":
        call = "{0}.setlocale({0}.LC_ALL".format(source.module_name("locale"))
        return Undoing((f"{saved} = {call})",), (f"{call}, {saved})",))
    if leak.name == "umask":
        umask = f"{source.module_name('os')}.umask"
        return Undoing((f"{saved} = {umask}(0)", f"{umask}({saved})"), (f"{umask}({saved})",))
    module, getter, setter = _SETTINGS[leak.name]
    name = source.module_name(module)
    return _behind(getter.format(name), setter.format(name), saved)


def _file(leak: Leak, source: Source, saved: str) -> Undoing:
    path = _path(leak, source)
    if leak.change != "added":
        if leak.before != "file":
            return _same_either_way(f"{source.module_name('os')}.makedirs({path}, exist_ok=True)")
        path = f"{source.member_name('pathlib', 'Path')}({path})"
        return Undoing((f"{saved} = {path}.read_bytes()",), (f"{path}.write_bytes({saved})",), fixture=_fixture(leak))
    if leak.after == "folder":
        function, arguments = f"{source.module_name('shutil')}.rmtree", f"{path}, ignore_errors=True"
    else:
        function, arguments = f"{source.member_name('pathlib', 'Path')}({path}).unlink", "missing_ok=True"
    undoing = _same_either_way(f"{function}({arguments})")
    return replace(undoing, cleanups=(f"{function}, {arguments}",), fixture=_fixture(leak))


def _path(leak: Leak, source: Source) -> str:
    area, _, rest = leak.name.partition("/")
    # In a user's home or at an absolute path, the file may be the user's own, and a patch must not remove it.
    if area not in (".", "$TMPDIR") and not leak.name.startswith("/tmp/"):
        raise Inapplicable
    if leak.place and (leak.place.file or leak.place.root == "fixture"):
        base = expression(leak.place, source)
        return f"{source.module_name('os')}.path.join({base}, {leak.part!r})" if leak.part else base
    if "*" in leak.name:
        raise Inapplicable
    if area == "$TMPDIR":
        return f"{source.module_name('os')}.path.join({source.module_name('tempfile')}.gettempdir(), {rest!r})"
    return repr(leak.part if area == "." else leak.name)


def _same_either_way(line: str) -> Undoing:
    return Undoing(restore=(line,), reset=(line,))


_WRITERS: dict[str, Callable[[Leak, Source, str], Undoing]] = {
    "attribute": _attribute,
    "contents": _contents,
    "reload": _reload,
    "cache": _call("cache_clear"),
    "django-cache": _django_cache,
    "rows": _rows,
    "mock": _call("reset_mock"),
    "iterator": _iterator,
    "environment": _environment,
    "import": _import,
    "logger": _logger,
    "setting": _setting,
    "file": _file,
}
