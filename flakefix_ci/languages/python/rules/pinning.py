"""Seeds, clocks and time zones that a patch fixes."""

import ast
import re
from collections import Counter
from collections.abc import Iterator

from flakefix_ci.domain.text import words
from flakefix_ci.languages.python.rules import doctests
from flakefix_ci.languages.python.rules.sameness import is_clock_read
from flakefix_ci.languages.python.rules.source import UNPARSABLE, Module, last, string

_SEEDERS = words("seed manual_seed set_seed set_random_seed seed_instance reseed_random")
_GENERATORS = words("Random RandomState default_rng")
_FREEZERS = re.compile(r".*\b(freeze_time|move_to|travel|travel_to|set_test_now|fake_time|mark\.time_machine)")
_CLOCK_TARGET = re.compile(r"(.*\.)?(_?(utc)?now|_?today|datetime|date|time|time_ns|monotonic|perf_counter)")
_RANDOM_TARGET = re.compile(r"(.*\.)?(random(\.\w+)?|randint|randrange|uniform|shuffle|choice|uuid4|urandom)")
_DRAW = re.compile(r"(numpy\.)?random\.(?!.*state)\w+|uuid\.uuid4|secrets\.\w+")
_EARLIEST_TIMESTAMP = 10**8
_INSTANTS = words("datetime date fromisoformat fromtimestamp strptime")


def pinned(old: Module, new: Module) -> set[str]:
    before, after = Counter(_all_pins(old)), Counter(_all_pins(new))
    found = {pin for pin, _, _ in after - before}
    # A fixed instant pins the clock only where it takes the place of reading it.
    if "instant" in found and any(pin == "reading" for pin, _, _ in before - after):
        found.add("clock")
    # A draw that gives way to another, or whose twin stays, leaves the input to chance.
    if "draw" not in found and any(each[0] == "draw" and each not in after for each in before):
        found.add("draws")
    return found - {"instant", "reading", "draw"}


def _all_pins(module: Module) -> Iterator[tuple[str, tuple[str, ...], str]]:
    for node in module.nodes:
        if pin := _pin(module, node):
            constants = sorted(repr(each.value) for each in module.behind(node) if isinstance(each, ast.Constant))
            # The same pin may be spelt anew, as when an assignment becomes `monkeypatch.setattr`.
            values = [each for each in constants if pin == "zone" or re.search(r"\d", each)]
            spelt = ast.unparse(node) if pin in ("instant", "reading", "draw") else ""
            yield pin, module.scope(node), f"{spelt} {values}"
    for names, (text, _) in doctests.docstrings(module).items():
        try:
            code = Module(module.path, "".join(each.source for each in doctests.examples(text)).encode())
        except UNPARSABLE:
            continue
        yield from ((pin, names, ast.unparse(node)) for node in code.nodes if (pin := _pin(code, node)))


def _pin(module: Module, node: ast.AST) -> str | None:
    match node:
        case ast.Assign(targets=[ast.Subscript(slice=key)], value=value) if string(key) == "TZ":
            return "zone" if _is_fixed(module, value) else None
        case ast.Dict(keys=keys) if any(string(key) == "TZ" for key in keys):
            return "zone"
        case ast.keyword(arg="TZ" | "tz_offset"):
            return "zone"
        case ast.keyword(arg="seed" | "random_state" | "derandomize", value=value) if _is_fixed(module, value):
            return "seed"
        case ast.Assign(targets=[ast.Attribute() as target], value=value) if not module.value(value):
            replaces = isinstance(value, ast.Lambda | ast.Call) and not module.dotted(target).startswith("self.")
            return _replaced(module.dotted(target)) if replaces else None
        case ast.Constant(value=int(number) | float(number)) if number > _EARLIEST_TIMESTAMP:
            return "instant"
        case ast.Call():
            return _pinning_call(module, node)
    return None


def _pinning_call(module: Module, call: ast.Call) -> str | None:
    callee = module.callee(call)
    name, texts = last(callee), [string(each) for each in call.args[:2]]
    if name in _SEEDERS | _GENERATORS:
        return "seed" if any(ast.unparse(each) != "None" for each in call.args) else None
    if _FREEZERS.fullmatch(callee):
        return "clock"
    if name in ("setenv", "putenv", "setitem", "setdefault") and "TZ" in texts:
        return "zone"
    if name in ("patch", "object", "setattr") and call.args:
        return _replaced(texts[0] or f"{module.dotted(call.args[0])}.{texts[-1]}")
    if is_clock_read(module, call):
        return "reading"
    if _DRAW.fullmatch(callee):
        return "draw"
    return "instant" if name in _INSTANTS else None


def _replaced(target: str) -> str | None:
    return "seed" if _RANDOM_TARGET.fullmatch(target) else "clock" if _CLOCK_TARGET.fullmatch(target) else None


def _is_fixed(module: Module, value: ast.expr) -> bool:
    known = module.value(value) or value
    return isinstance(known, ast.Constant) and known.value is not None and known.value is not False
