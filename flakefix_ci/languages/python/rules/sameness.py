"""Whether a new expression says what an old one said, given the rewordings that honest repairs need."""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cache

from flakefix_ci.domain.text import words
from flakefix_ci.languages.python.rules.source import Function, Module, Reference, last, spelling, string

_COPIES = words("copy.copy copy.deepcopy")
_CLOCK = re.compile(r".*\.(now|utcnow|today)|time\.(time|monotonic|perf_counter)(_ns)?")
_INSTANTS = words("datetime date fromisoformat fromtimestamp utcfromtimestamp strptime Timestamp")
_FAKE_CLOCK = re.compile(r"clock|frozen|freezer|fake_?(time|now)", re.IGNORECASE)
_TEMPORARY = re.compile(r"te?mp_?(path|dir)(_factory)?|mk[ds]temp|(Named)?Temporary(Directory|File)")
_PATH = re.compile(r"[\w.~-]*(/[\w.{}%-]+)+/?|[\w-]+\.[A-Za-z]\w{0,6}")
_PORT = re.compile(r"(\b|_)port(\b|_)|getsockname|server_address", re.IGNORECASE)
_ADDRESS = re.compile(r".*:\d{4,5}(/.*)?")
_LOGIC = ast.Compare | ast.BoolOp | ast.IfExp | ast.UnaryOp
_SEQUENCE = ast.List | ast.Tuple
_IGNORED_FIELDS = words("ctx kind type_comment annotation")
_MAX_HOPS = 4


class Sameness:
    """Compares a node of the old file with one of the new."""

    def __init__(self, old: Module, new: Module) -> None:
        self.old, self.new = old, new
        self.partners: dict[ast.AST, ast.AST] = {}
        """For each old name in a match so far, the new name in its place."""
        self._pairs: list[tuple[ast.AST, ast.AST]] = []
        self._unordered = False
        self._spellings = cache(_spellings)

    def __call__(self, old: ast.AST, new: ast.AST, *, unordered: bool = False) -> bool:
        """With `unordered`, sorting a sequence or listing its items in another order makes no difference."""
        self._pairs, self._unordered = [], unordered
        if not self._same(old, new, 0):
            return False
        # Renaming two names to one would turn `a == b` into `x == x`.
        renames = {(spelling(before), spelling(after)) for before, after in self._pairs}
        if len({after for _, after in renames}) < len(renames):
            return False
        self.partners.update(self._pairs)
        return True

    def _same(self, old: object, new: object, hops: int) -> bool:
        if isinstance(old, list) and isinstance(new, list):
            return len(old) == len(new) and all(self._same(a, b, hops) for a, b in zip(old, new, strict=True))
        if not (isinstance(old, ast.AST) and isinstance(new, ast.AST)):
            return type(old) is type(new) and old == new
        mark = len(self._pairs)
        if self._alike(old, new, hops):
            return True
        del self._pairs[mark:]
        if not (isinstance(old, ast.expr) and isinstance(new, ast.expr)):
            return False
        for before, after, cost in self._rewordings(old, new):
            if hops + cost <= _MAX_HOPS and self._same(before, after, hops + cost):
                return True
            del self._pairs[mark:]
        return self._stands_in(old, new)

    def _alike(self, old: ast.AST, new: ast.AST, hops: int) -> bool:
        if isinstance(old, Reference) and isinstance(new, Reference) and self._same_name(old, new):
            self._pairs.append((old, new))
            if isinstance(old, ast.Attribute) and isinstance(new, ast.Attribute):
                self._same(old.value, new.value, hops)
            return True
        if self._unordered and isinstance(old, _SEQUENCE) and isinstance(new, _SEQUENCE):
            return self._permutation(old.elts, new.elts, hops)
        if type(old) is not type(new) or isinstance(old, ast.Name):
            return False
        if isinstance(old, ast.Call) and isinstance(new, ast.Call):
            keywords = [sorted(call.keywords, key=lambda each: each.arg or "") for call in (old, new)]
            return self._same([old.func, old.args, keywords[0]], [new.func, new.args, keywords[1]], hops)
        fields = (field for field in old._fields if field not in _IGNORED_FIELDS)
        return all(self._same(getattr(old, field, None), getattr(new, field, None), hops) for field in fields)

    def _same_name(self, old: ast.expr, new: ast.expr) -> bool:
        before, after = spelling(old), spelling(new)
        dotted = self.old.dotted(old)
        if dotted == self.new.dotted(new) and "?" not in dotted:
            return True
        if before == after:
            # The same word may now be imported from elsewhere.
            imported = before in self.old.imports and before in self.new.imports
            return isinstance(old, ast.Name) and not imported
        plain = all(isinstance(each, ast.Name) or spelling(each.value) == "self" for each in (old, new))  # type: ignore[attr-defined]
        renamable = plain and (self.old.bindings(old) or before in self.old.imports) and self.new.bindings(new)
        return bool(renamable) and self._is_gone(old) and self._is_fresh(new)

    def _is_gone(self, old: ast.AST) -> bool:
        return spelling(old) not in self._spellings(_counterpart(old, self.old, self.new))

    def _is_fresh(self, new: ast.AST) -> bool:
        return spelling(new) not in self._spellings(_counterpart(new, self.new, self.old))

    def _permutation(self, olds: Sequence[ast.expr], news: Sequence[ast.expr], hops: int) -> bool:
        left = list(news)
        for old in olds:
            partner = next((new for new in left if self._same(old, new, hops)), None)
            if partner is None:
                return False
            left.remove(partner)
        return not left

    def _rewordings(self, old: ast.expr, new: ast.expr) -> Iterator[tuple[ast.expr, ast.expr, int]]:
        if original := copied(self.new, new):
            yield old, original, 0
            if shallow := copied(self.old, old):
                yield shallow, original, 0
        if (value := self.new.value(new)) and self._is_fresh(new):
            yield old, value, 1
        if (value := self.old.value(old)) and self._is_gone(old):
            yield value, new, 1
        if self._unordered:
            if inner := unsorted(self.new, new):
                yield old, inner, 0
            if inner := unsorted(self.old, old):
                yield inner, new, 0

    def _stands_in(self, old: ast.expr, new: ast.expr) -> bool:
        """Whether a shared path, a fixed port or the real clock gives way to a private one."""
        if isinstance(old, _LOGIC) or isinstance(new, _LOGIC):
            return False
        if is_clock_read(self.old, old):
            return (
                last(self.new.callee(new)) in _INSTANTS
                or is_clock_read(self.new, new)
                or (isinstance(new, ast.Constant) and isinstance(new.value, int | float))
                or (isinstance(new, Reference | ast.Call) and bool(_FAKE_CLOCK.search(ast.unparse(new))))
            )
        if self._is_port(old):
            if isinstance(new, ast.Constant):
                holder = self.old.parents.get(old, old)
                named = _PORT.search(ast.unparse(holder)) or isinstance(holder, ast.Tuple | ast.Call)
                return new.value == 0 and bool(named) and not isinstance(holder, ast.Compare)
            return _mentions(self.new, new, _PORT)
        return self._is_path(old, new) and _mentions(self.new, new, _TEMPORARY)

    def _is_port(self, old: ast.expr) -> bool:
        match self.old.value(old) or old:
            case ast.Constant(value=int(number)):
                return 1024 <= number <= 65535
            case ast.Constant(value=str(text)):
                return bool(_ADDRESS.fullmatch(text))
        return False

    def _is_path(self, old: ast.expr, new: ast.expr) -> bool:
        if isinstance(old, ast.Call):
            # Only `open(p).read()` and its like may be respelled with pathlib.
            name = last(self.old.callee(old))
            reads = name in words("read exists isfile isdir") and isinstance(new, ast.Call)
            if not (reads or name in words("Path join gettempdir getcwd expanduser abspath")):
                return False
        elif not isinstance(old, ast.Constant | ast.JoinedStr | ast.BinOp | Reference):
            return False
        if _mentions(self.old, old, _TEMPORARY):
            return False
        return any(
            _PATH.fullmatch(string(each) or "") or last(self.old.callee(each)) in ("gettempdir", "getcwd")
            for each in self.old.behind(old)
        )


def _counterpart(node: ast.AST, here: Module, there: Module) -> ast.AST:
    """The other file's version of the outermost function around a node, or else that whole file."""
    functions = [each for each in here.ancestors(node) if isinstance(each, Function)]
    return there.functions.get(here.names(functions[-1]), there.tree) if functions else there.tree


def _spellings(root: ast.AST) -> frozenset[str]:
    return frozenset(spelling(each) for each in ast.walk(root) if isinstance(each, Reference))


def _mentions(module: Module, node: ast.AST, pattern: re.Pattern[str]) -> bool:
    return any(pattern.search(last(spelling(each))) for each in module.behind(node) if isinstance(each, Reference))


def is_clock_read(module: Module, node: ast.AST) -> bool:
    return bool(_CLOCK.fullmatch(module.callee(node)))


def copied(module: Module, node: ast.AST) -> ast.expr | None:
    """What an expression makes a copy of."""
    match node:
        case ast.Call(args=[original], keywords=[]) if module.callee(node) in _COPIES | {"list", "dict"}:
            return original
        case ast.Call(func=ast.Attribute(value=original, attr="copy"), args=[]):
            return original
        case ast.Subscript(value=original, slice=ast.Slice(lower=None, upper=None, step=None)):
            return original
        case ast.ListComp(elt=item, generators=[ast.comprehension(target=target, iter=original, ifs=[])]):
            inner = copied(module, item)
            return original if inner and spelling(inner) == spelling(target) else None
    return None


def unsorted(module: Module, node: ast.AST) -> ast.expr | None:
    """What an expression puts in order, keeping every item."""
    match node:
        case ast.Call(args=[inner]) if module.callee(node) in ("sorted", "collections.Counter"):
            return inner
        case ast.Call(func=ast.Name(id="map"), args=[ast.Name(id="sorted"), inner]):
            return inner
        case ast.Call(func=ast.Attribute(value=inner, attr="split" | "splitlines")):
            return inner
        case ast.Call(func=ast.Name(id="tuple"), args=[ast.Call() as inner]):
            return unsorted(module, inner)
        case ast.ListComp(elt=item, generators=[loop]) | ast.GeneratorExp(elt=item, generators=[loop]):
            each = unsorted(module, item)
            return loop.iter if each and not loop.ifs and spelling(each) == spelling(loop.target) else None
    return None
