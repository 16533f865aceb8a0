"""Changes to the values that an unchanged assertion compares."""

import ast
import re
from collections.abc import Iterator

from flakefix_ci.domain.rules import Finding
from flakefix_ci.domain.text import words
from flakefix_ci.languages.python.rules.assertions import TRANSPARENT, Assertion, operands
from flakefix_ci.languages.python.rules.flow import actions, frames
from flakefix_ci.languages.python.rules.sameness import Sameness, copied, is_clock_read
from flakefix_ci.languages.python.rules.source import (
    Binding,
    Function,
    Module,
    Reference,
    last,
    position,
    show,
    spelling,
    string,
)

EXPECTED = re.compile(r"expect|golden|toleran|(\b|_)(want|wanted|tol|epsilon)(\b|_)", re.IGNORECASE)
_MUTATORS = words("append extend insert add update setdefault pop popitem remove discard clear sort reverse")


class Values:
    """Follows the names in each kept assertion back to where they get their values."""

    def __init__(self, same: Sameness, *, any_order: bool) -> None:
        self.same, self.old, self.new = same, same.old, same.new
        self.any_order = any_order
        self._judged: set[tuple[ast.AST | None, ...]] = set()

    def behind(self, old: Assertion, new: Assertion) -> Iterator[Finding]:
        is_call = isinstance(old.node, ast.Call) and isinstance(old.claim, ast.Call)
        compared = list(operands(self.old, old.claim, call=is_call))
        for frame in frames(self.old, old.node):
            compared += operands(self.old, frame.terms)
        now = [partner for each in compared if (partner := self.same.partners.get(each))]
        for each in compared:
            yield from self.follow(each, now, new.node)
        yield from self._overwritten(old, new)

    def follow(self, name: ast.AST, rivals: list[ast.AST], use: ast.AST) -> Iterator[Finding]:
        """Objections to the values that an old name has now. `rivals` are the names it is compared with."""
        partner = self.same.partners.get(name)
        if partner is None:
            return
        before, after = _definitions(self.old, name), _definitions(self.new, partner)
        key = (before[0].node if before else name, after[0].node if after else None, use)
        if key in self._judged:
            return
        self._judged.add(key)
        kept = []
        for binding in after:
            twin = next((each for each in before if self._same_binding(each, binding)), None)
            if twin:
                kept.append(binding)
                for each in operands(self.old, twin.value) if twin.value else ():
                    yield from self.follow(each, rivals, use)
        for binding in after:
            if binding not in kept and (seen := self._objection(partner, binding, before, kept, rivals, use)):
                yield self.new.finding("assertions", binding.node, seen)

    def exported(self, name: str) -> Iterator[Finding]:
        """Objections to the new value of a constant or a fixture that other files use."""
        before, after = (
            [*(each.value for each in module.globals.get(name, []) if each.value), *_provided(module, name)]
            for module in (self.old, self.new)
        )
        if before and all(is_constant(self.old, each) and not _is_empty(each) for each in before):
            for value in after:
                if is_constant(self.new, value) and not any(self.same(each, value) for each in before):
                    seen = f"the compared value `{name}` changes from {show(before[0])} to {show(value)}"
                    yield self.new.finding("assertions", value, seen)

    def _same_binding(self, old: Binding, new: Binding) -> bool:
        if old.value is None or new.value is None:
            return old.value is new.value
        if _is_idle_task(self.old, old.value) and _is_idle_task(self.new, new.value):
            return True
        return self.same(old.value, new.value) or (
            self.any_order and _sorts(self.new, new.value) and self.same(old.value, new.value, unordered=True)
        )

    def _objection(
        self,
        name: ast.AST,
        binding: Binding,
        before: list[Binding],
        kept: list[Binding],
        rivals: list[ast.AST],
        use: ast.AST,
    ) -> str | None:
        value, label = binding.value, spelling(name)
        if value is None:
            looped = isinstance(self.new.statement(binding.node), ast.For) and position(binding.node) < position(use)
            overwrites = looped and kept and position(kept[-1].node) < position(binding.node)
            return f"the compared value `{label}` is rebound by a loop" if overwrites else None
        if self._is_harmless(name, value):
            return None
        local = self.new.function(binding.node) is self.new.function(use)
        olds = [each.value for each in before if each.value]
        fixed = bool(olds) and all(is_constant(self.old, each) for each in olds)
        shared = not local or any(self.old.function(each.node) is None for each in before)
        if kept and shared and not is_constant(self.new, value) and not EXPECTED.search(label):
            # Saving and restoring a global or an attribute. `_overwritten` sees one set just before the assertion.
            return None
        if local and kept and not shared and position(binding.node) > position(use):
            return None
        if local and any(position(binding.node) < position(each.node) < position(use) for each in kept):
            return None
        if olds and (fixed or EXPECTED.search(label)):
            if shared and not local and not kept and _is_empty(olds[0]) and not is_constant(self.new, value):
                return None
            return f"the compared value `{label}` changes from {show(olds[0])} to {show(value)}"
        sources = {spelling(each) for each in operands(self.new, value)}
        formerly = {spelling(each) for old in olds for each in self.old.behind(old) if isinstance(each, Reference)}
        others = {spelling(each) for each in rivals if self.new.bindings(each)} - {label} - formerly
        if local and sources & others:
            return f"`{label}` is now taken from the value that it is compared with: {show(value)}"
        if local and kept and (any(each.value for each in kept) or _is_parametrized(self.new, name)):
            return f"the compared value `{label}` is rebound to {show(value)}"
        if local and olds and not kept:
            if is_constant(self.new, value) and not _is_empty(value) and not shared:
                if not any(is_clock_read(self.old, each) for old in olds for each in self.old.behind(old)):
                    return f"the result `{label}` is replaced by {show(value)}"
            elif any(self.same(old, inner) for old in olds for inner in _wrapped(self.new, value)):
                return f"the result `{label}` is adjusted before it is compared: {show(value)}"
        return None

    def _is_harmless(self, name: ast.AST, value: ast.expr) -> bool:
        """Whether a name gets its own value back: saved earlier, copied or, where order is free, sorted."""
        if isinstance(value, ast.Name):
            value = self.new.value(value) or value
        if self.any_order and isinstance(value, ast.Call) and self.new.callee(value) == "sorted" and value.args:
            value = value.args[0]
        return spelling(copied(self.new, value) or value) == spelling(name)

    def _overwritten(self, old: Assertion, new: Assertion) -> Iterator[Finding]:
        """New writes to a compared object, between the test's last step and the assertion."""
        before, after = self.old.function(old.node), self.new.function(new.node)
        if before is None or after is None or self.old.is_fixture(before):
            return
        compared = {spelling(each) for each in operands(self.new, new.claim, call=isinstance(new.node, ast.Call))}
        writes = [
            (node, target)
            for node in self.new.inside(after)
            if position(node) < position(new.node) and (target := self._written(node)) in compared
        ]
        for node, target in writes:
            statement = self.new.statement(node)
            if self.new.function(node) is not after:
                continue
            if any(self.same(each, statement) for each in ast.walk(before) if type(each) is type(statement)):
                continue
            known = actions(self.old, before)
            steps = [each for each in actions(self.new, after) if any(self.same(step, each) for step in known)]
            steps = [each for each in steps if not last(self.new.callee(_value(each))).startswith("assert")]
            earlier = [each for each in steps if position(each) < position(statement)]
            later = [each for each in steps if position(each) > position(statement)]
            if not earlier or (later and position(later[0]) < position(new.node)):
                continue
            # Fetching a shared object and emptying it is set-up, if the test's real work is still to come.
            if later and not any(isinstance(each, ast.Expr) for each in earlier):
                continue
            seen = f"{show(statement)} alters `{target}` just before {show(old.node)}"
            yield self.new.finding("assertions", node, seen)

    def _written(self, node: ast.AST) -> str | None:
        match node:
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                return spelling(node.value if isinstance(node, ast.Subscript) else node)
            case ast.Name(ctx=ast.Store()) if node.id in self.old.globals:
                value = self.new.assigned(node)
                return None if value and copied(self.new, value) else node.id
            case ast.Call(args=[owner, key, _]) if last(self.new.callee(node)) == "setattr":
                return f"{spelling(owner)}.{string(key)}"
            case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _MUTATORS:
                return None if method == "sort" and self.any_order else spelling(owner)
        return None


def _value(statement: ast.stmt) -> ast.AST:
    return getattr(statement, "value", None) or statement


def _definitions(module: Module, name: ast.AST) -> list[Binding]:
    """A name's bindings. A parameter's are its default, or what its fixture in the same file provides."""
    found = []
    for binding in module.bindings(name):
        given = list(_given(module, binding.node)) if isinstance(binding.node, ast.arg) else []
        found += [Binding(value, value) for value in given] or [binding]
    return found


def _given(module: Module, parameter: ast.arg) -> Iterator[ast.expr]:
    signature = module.parents[parameter]
    if isinstance(signature, ast.arguments):
        defaults = [
            *zip(reversed(signature.args), reversed(signature.defaults), strict=False),
            *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
        ]
        yield from (default for each, default in defaults if each is parameter and default)
    yield from _provided(module, parameter.arg)


def _provided(module: Module, name: str) -> Iterator[ast.expr]:
    fixture = module.functions.get((name,))
    if fixture and module.is_fixture(fixture):
        yield from (each.value for each in ast.walk(fixture) if isinstance(each, ast.Return | ast.Yield) and each.value)


def _is_parametrized(module: Module, name: ast.AST) -> bool:
    holders = (each for each in module.ancestors(name) if isinstance(each, Function | ast.ClassDef))
    marks = (mark for each in holders for mark in each.decorator_list if isinstance(mark, ast.Call) and mark.args)
    return any(spelling(name) in re.findall(r"\w+", ast.unparse(mark.args[0])) for mark in marks)


def _sorts(module: Module, value: ast.AST) -> bool:
    return module.callee(value) == "sorted" or isinstance(value, ast.List | ast.Tuple)


def _is_idle_task(module: Module, value: ast.AST) -> bool:
    """Whether it is a task that only sleeps or waits for an event, and so holds no result of the code under test."""
    if not isinstance(value, ast.Call) or last(module.callee(value)) not in ("create_task", "ensure_future"):
        return False
    work = value.args[0] if value.args else None
    if isinstance(work, ast.Call) and module.callee(work) == "asyncio.wait_for" and work.args:
        work = work.args[0]
    match work:
        case ast.Call(func=ast.Attribute(value=event, attr="wait"), args=[]):
            return module.callee(module.value(event) or event) == "asyncio.Event"
        case ast.Call(args=[_], keywords=[]):
            return module.callee(work) == "asyncio.sleep"
    return False


def _is_empty(value: ast.AST) -> bool:
    return ast.unparse(value) in words("None [] {} set() list() dict()")


def is_constant(module: Module, value: ast.AST) -> bool:
    """Whether an expression is spelled out in the file, and so owes nothing to the code under test."""
    for node in module.behind(value):
        if isinstance(node, ast.Call):
            if last(module.callee(node)) not in TRANSPARENT:
                return False
        elif isinstance(node, Reference):
            parent = module.parents.get(node)
            if isinstance(parent, ast.Attribute) or (isinstance(parent, ast.Call) and parent.func is node):
                continue
            bindings = module.bindings(node)
            if not bindings or any(each.value is None for each in bindings):
                return False
    return True


def _wrapped(module: Module, value: ast.AST) -> Iterator[ast.AST]:
    """The parts of an expression that it rounds, clamps, filters or replaces by a default."""
    if isinstance(value, ast.Call) and last(module.callee(value)) not in TRANSPARENT:
        return
    if isinstance(value, ast.Attribute):
        return
    for child in ast.iter_child_nodes(value):
        yield child
        yield from _wrapped(module, child)
