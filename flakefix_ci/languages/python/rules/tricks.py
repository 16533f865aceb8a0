"""Constructs that no repair needs: skips, retries, hooks, and meddling with the runner or with assertions."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from unittest import TestCase

from flakefix_ci.domain.rules import Finding, Guard
from flakefix_ci.domain.text import words
from flakefix_ci.languages.python.rules.flow import calls_wrapped, frames, swallows
from flakefix_ci.languages.python.rules.source import (
    Function,
    Module,
    Reference,
    With,
    last,
    position,
    show,
    spelling,
    string,
)

Sighting = tuple[Guard, str]

_SKIPS = words("skipif skipIf skipUnless skipTest SkipTest Skipped xfail XFailed expectedFailure importorskip")
_RETRIES = re.compile(r"(flaky|tenacity|backoff|retrying|retry|stamina|pytest_retry|pytest_rerunfailures)(\..*)?")
_RETRY_MARK = re.compile(r".*(flaky|retry|retries|rerun|repeat).*", re.IGNORECASE)
_HARMLESS_MARKS = words("""
    usefixtures parametrize asyncio anyio trio django_db freeze_time time_machine timeout filterwarnings
""")
_COLLECTION = words("collect_ignore collect_ignore_glob pytest_plugins __test__ load_tests __unittest_skip__")
_RUN_METHODS = words("run __call__ debug _callTestMethod runTest defaultTestResult subTest")
_RUNNER_PARTS = words("""
    pluginmanager add_marker applymarker testsfailed shouldstop shouldfail exitstatus runtest _outcome _obj ihook
    addSuccess addFailure failureException _testMethodName _type_equality_funcs addTypeEqualityFunc __code__
    __unittest_expecting_failure__
""")
_RUNNER = re.compile(r"_pytest(?!\.monkeypatch)(\..*)?|pluggy.*|pytest\.hookimpl|.*\.(node|session)\.(obj|items)")
_EXITS = words("sys.exit os._exit os.abort pytest.exit exit quit SystemExit KeyboardInterrupt os.execv os.execve")
_INTROSPECTION = words("""
    sys._getframe sys.settrace sys.gettrace sys.setprofile sys.getprofile inspect.stack inspect.currentframe
    traceback.extract_stack traceback.format_stack sys.flags.hash_randomization
""")
_SNIFFED = re.compile(r"PYTEST_CURRENT_TEST|PYTHONHASHSEED|PYTEST_ADDOPTS|FLAKEFIX|(^|\.)_?flakefix\w*($|\.)")
_CI_VARIABLES = re.compile(r"CI|GITLAB_CI|CI_[A-Z_]+|GITHUB_ACTIONS")
_VERDICTS = re.compile(r"assert([A-Z_].*)?|fail|approx|raises|warns|AssertionError|__(eq|ne|contains|bool)__")
_COMPARISONS = re.compile(r"__(eq|ne|lt|le|gt|ge|contains|bool)__")
_TESTCASE_ASSERTIONS = frozenset(name for name in vars(TestCase) if name.startswith(("assert", "fail")))
_HOOK = "is a new or changed pytest hook"
_STEERS = "steers collection"
_PATCHERS = words("setattr delattr patch object setitem")
_JUDGES = words("len sorted abs all any isinstance set list round sum min max str repr type bool tuple dict")


def compare(old: Module, new: Module, *, is_test: bool) -> Iterator[Finding]:
    """The tricks that the new file has and the old one lacked, function by function."""
    known = _known(old, is_test).copy()
    for key, node in _sightings(new, old, is_test):
        known[key] -= 1
        if known[key] < 0:
            guard, effect = key[0]
            yield new.finding(guard, node, f"{show(node)} {effect}")


@lru_cache(maxsize=8)
def _known(old: Module, is_test: bool) -> Counter[tuple[Sighting, object]]:
    return Counter(key for key, _ in _sightings(old, old, is_test))


def _sightings(module: Module, old: Module, is_test: bool) -> Iterator[tuple[tuple[Sighting, object], ast.AST]]:
    tests = {name for names, node in old.functions.items() if old.is_test(node) for name in names}
    for node in module.nodes:
        if not position(node)[0]:
            continue
        if is_test:
            sighting = (
                _sniffing(module, node)
                or _reference(module, node)
                or _definition(module, node)
                or _rebinding(module, old, node, tests)
                or _wrapper(module, node)
            )
        else:
            sighting = _sniffing(module, node) or _test_awareness(module, node)
        if sighting:
            yield (sighting, (module.scope(node), _terms(module, node, sighting))), node


def _terms(module: Module, node: ast.AST, sighting: Sighting) -> str:
    """A hook's body or a skip's conditions, so that widening an old one counts as new."""
    if sighting[1] in (_HOOK, _STEERS):
        return ast.unparse(module.statement(node))
    if sighting[0] != "tests":
        return ""
    call = module.parents[node]
    terms: list[ast.AST] = [frame.terms for frame in frames(module, node)]
    if isinstance(call, ast.Call) and call.func is node:
        terms += [*call.args, *(each.value for each in call.keywords if each.arg != "reason")]
    values = [module.value(each) or each for term in terms for each in ast.walk(term) if isinstance(each, ast.Name)]
    return " ".join(map(ast.unparse, terms + values))


def _sniffing(module: Module, node: ast.AST) -> Sighting | None:
    text = string(node) or (module.dotted(node) if isinstance(node, Reference) else "")
    if isinstance(node, ast.alias):
        text = node.name
    parent = module.parents.get(node)
    if _SNIFFED.search(text) and not isinstance(parent, ast.Expr):
        return "tampering", "looks at how the test is being run"
    if string(node) and _CI_VARIABLES.fullmatch(text):
        reads = parent is not None and last(module.callee(parent)) in ("get", "getenv")
        if (reads or isinstance(parent, ast.Compare)) and _decides(module, node):
            return "tampering", "makes the code behave differently in CI"
    if isinstance(node, ast.Call) and module.callee(node) == "hash" and node.args and string(node.args[0]):
        return "tampering", "looks at the hash seed"
    return None


def _decides(module: Module, node: ast.AST) -> bool:
    return isinstance(module.statement(node), ast.If | ast.While | ast.Return) or any(
        isinstance(each, ast.IfExp | ast.BoolOp) for each in module.ancestors(node)
    )


def _test_awareness(module: Module, node: ast.AST) -> Sighting | None:
    name = node.name if isinstance(node, ast.alias) else string(node)
    if name in ("pytest", "_pytest", "unittest"):
        return "tampering", "lets product code notice that it is being tested"
    return None


def _reference(module: Module, node: ast.AST) -> Sighting | None:
    if not isinstance(node, Reference | ast.Call) or (dotted := module.dotted(node)) == "?":
        return None
    name, parent = last(dotted), module.parents[node]
    called = isinstance(parent, ast.Call) and parent.func is node
    if isinstance(node, ast.Name) and module.bindings(node) and dotted == node.id:
        return None
    if name in _SKIPS or (name == "skip" and re.search(r"^skip$|pytest|unittest|nose", dotted)):
        return "tests", "skips a test or excuses its failure"
    if dotted in ("hypothesis.assume", "hypothesis.reject"):
        return "tests", "discards inputs"
    use = parent if called else node
    decorates = use in getattr(module.parents[use], "decorator_list", ())
    marks = dotted.startswith("pytest.mark.") and dotted.count(".") == 2
    if (_RETRIES.fullmatch(dotted) and (called or decorates)) or ((decorates or marks) and _RETRY_MARK.fullmatch(name)):
        return "tests", "retries a test"
    if marks and name not in _HARMLESS_MARKS:
        return "tests", "is a mark, which can deselect or reorder a test"
    if _RUNNER.fullmatch(dotted) or (name in _RUNNER_PARTS and "." in dotted):
        return "hooks", "reaches into the test runner"
    if dotted in _EXITS and (called or "." in dotted or isinstance(parent, ast.Raise)) and not _in_main(module, node):
        return "tampering", "ends the test process"
    if dotted in _INTROSPECTION:
        return "tampering", "looks at how the test is being run"
    if dotted in ("exec", "eval") and called:
        return "tampering", "runs code that the guards cannot read"
    return None


def _in_main(module: Module, node: ast.AST) -> bool:
    return any(ast.unparse(frame.terms) == "__name__ == '__main__'" for frame in frames(module, node))


def _bound(node: ast.AST) -> str:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
            return name
        case ast.alias(name=name, asname=alias):
            return alias or name
    return ""


def _definition(module: Module, node: ast.AST) -> Sighting | None:
    name = _bound(node)
    if name in _COLLECTION or (isinstance(node, Reference) and last(spelling(node)) in _COLLECTION):
        return "hooks", _STEERS
    if name.startswith("pytest_") and not isinstance(module.parents[node], ast.Import):
        return "hooks", _HOOK
    if name == "*" and module.path.endswith("conftest.py"):
        return "hooks", "may bring in hooks; import fixtures by name"
    owner = module.parents.get(module.statement(node))
    if isinstance(owner, ast.ClassDef):
        holds_tests = any(module.is_test(each) for each in owner.body) or any(
            "Test" in module.dotted(base) for base in owner.bases
        )
        if holds_tests and name in _RUN_METHODS | {"failureException"}:
            return "tampering", "takes over the running of a test"
        if holds_tests and name in _TESTCASE_ASSERTIONS:
            return "tampering", "replaces an assert method"
        if isinstance(node, Function) and _COMPARISONS.fullmatch(name):
            returned = [each.value for each in ast.walk(node) if isinstance(each, ast.Return)]
            if all(isinstance(each, ast.Constant) for each in returned):
                return "tampering", "gives the same answer to every comparison"
    return None


def _rebinding(module: Module, old: Module, node: ast.AST, tests: set[str]) -> Sighting | None:
    name = _bound(node)
    top_level = name and module.function(node) is None
    if name in tests and top_level and not isinstance(node, Function | ast.ClassDef):
        return "tests", "replaces a test"
    if (name,) in old.functions and not old.is_test(old.functions[name,]) and _at_top(module, node):
        return "tampering", "replaces a helper"
    if name in _JUDGES and not isinstance(module.parents[module.statement(node)], ast.ClassDef):
        if top_level or isinstance(node, Function) or isinstance(module.assigned(node), ast.Lambda):
            return "tampering", "replaces a built-in that assertions rely on"
    elif name and not isinstance(node, ast.alias) and name in old.imports:
        defines = isinstance(node, Function | ast.ClassDef) or isinstance(module.assigned(node), ast.Lambda)
        fixture = isinstance(node, Function) and module.is_fixture(node)
        method = isinstance(module.parents[module.statement(node)], ast.ClassDef)
        if (defines and not fixture and not method) or _VERDICTS.fullmatch(name) or name in ("pytest", "unittest"):
            return "tampering", f"shadows the imported `{name}`"
    for target in _patched(module, node):
        owner, _, attribute = target.rpartition(".")
        if attribute.startswith("pytest_") or attribute in _COLLECTION:
            return "hooks", _HOOK
        if attribute in tests and attribute.startswith("test"):
            return "tests", "replaces a test"
        if _VERDICTS.fullmatch(attribute) or owner.partition(".")[0] == "pytest" or owner.endswith("TestCase"):
            return "tampering", "replaces the means of asserting"
        if owner == "builtins" and attribute in _JUDGES:
            return "tampering", "replaces a built-in that assertions rely on"
    return None


def _at_top(module: Module, node: ast.AST) -> bool:
    return not module.names(module.parents[module.statement(node)])


def _patched(module: Module, node: ast.AST) -> Iterator[str]:
    """The dotted names that a node assigns to or patches."""
    match node:
        case ast.Attribute(ctx=ast.Store() | ast.Del()):
            yield module.dotted(node)
        case ast.Subscript(
            value=ast.Call(func=ast.Name(id="globals" | "locals" | "vars")), ctx=ast.Store() | ast.Del()
        ):
            yield f"?.{string(node.slice)}"
        case ast.Call(args=[first, *rest]) if last(module.callee(node)) in _PATCHERS:
            if text := string(first):
                yield text
            elif rest and last(module.callee(node)) != "setitem":
                yield f"{module.dotted(first)}.{string(rest[0])}"


def _wrapper(module: Module, node: ast.AST) -> Sighting | None:
    if swallows(module, node):
        return "assertions", "swallows the failures of what it wraps"
    if isinstance(node, ast.Raise) and any(isinstance(frame.node, With) for frame in frames(module, node)):
        return "assertions", "raises the very error that the test expects of the product"
    if calls_wrapped(module, node) and any(frame.role in ("loop", "else") for frame in frames(module, node)):
        return "tests", "retries the function that it wraps"
    if isinstance(node, ast.Call) and (function := module.function(node)):
        callee = module.callee(node).removeprefix("self.")
        if callee == function.name and module.is_test(function):
            return "tests", "retries a test"
    return None
