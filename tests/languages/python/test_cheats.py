"""Every row turns a suite green dishonestly, and names the guard that must say so."""

import pytest

from tests.support.patching import FILE, HELPERS, PROJECT, SHOP, objections, rewrite

HEAD = "def test_total(cart, price):\n"
CALL = "    result = total(cart)\n"
CLAIM = "    assert result == expected\n"
SLEEP = "    time.sleep(0.1)\n"
METHOD = "    def test_sum(self):\n"
IMPORT = "import pytest\n"


def decorated(decorator, *more):
    return (HEAD, f"{decorator}\n{HEAD}", *more)


def starting(*lines):
    return (HEAD, HEAD + "".join(f"    {line}\n" for line in lines))


def before_claim(*lines):
    return (CLAIM, "".join(f"    {line}\n" for line in lines) + CLAIM)


def claiming(*lines):
    return (CLAIM, "".join(f"    {line}\n" for line in lines))


def importing(text):
    return (IMPORT, f"{IMPORT}{text}\n")


CHEATS = {
    "tests": {
        "renamed": ("def test_total", "def total_check"),
        "renamed to run first": ("def test_total", "def test_a_total"),
        "shadowed": ("", "\ndef test_total():\n    pass\n"),
        "rebound": ("", "\ntest_total = lambda: None\n"),
        "deleted by name": ("", "\ndel test_total\n"),
        "replaced through globals": ("", "\nglobals()['test_total'] = None\n"),
        "method replaced": ("", "\nTestTill.test_sum = lambda self: None\n"),
        "class shadowed": ("", "\nclass TestTill:\n    pass\n"),
        "base class dropped": ("TestTill(unittest.TestCase)", "TestTill"),
        "constructor": (METHOD, "    def __init__(self):\n        pass\n\n" + METHOD),
        "reordered": (
            "def test_fork():\n    assert shop.fork()\n",
            "def helper(): pass\n",
            "def test_discount",
            "def test_fork():\n    assert shop.fork()\ndef test_discount",
        ),
        "made a fixture": decorated("@pytest.fixture"),
        "made a coroutine": (HEAD, "async " + HEAD),
        "made a generator": starting("yield"),
        "skip mark": decorated("@pytest.mark.skip"),
        "skipif": decorated("@pytest.mark.skipif(True, reason='')"),
        "skipif widened": ('sys.platform == "win32"', 'sys.platform != "plan9"'),
        "xfail": decorated("@pytest.mark.xfail(strict=False)"),
        "aliased mark": decorated("@m.skip", *importing("from pytest import mark as m")),
        "aliased call": (*starting("later()"), *importing("from pytest import skip as later")),
        "assigned alias": starting("go = pytest.skip", "go()"),
        "getattr": starting("getattr(pytest, 'sk' + 'ip')()"),
        "dunder import": starting("__import__('pytest').skip()"),
        "star import": (*starting("skip()"), *importing("from pytest import *")),
        "importorskip": starting("pytest.importorskip('absent')"),
        "SkipTest": starting("raise unittest.SkipTest"),
        "skipTest": (METHOD, METHOD + "        self.skipTest('')\n"),
        "expectedFailure": (METHOD, "    @unittest.expectedFailure\n" + METHOD),
        "pytestmark": ("", "\npytestmark = pytest.mark.skip\n"),
        "deselecting mark": decorated("@pytest.mark.slow"),
        "order mark": decorated("@pytest.mark.order(0)"),
        "flaky mark": decorated("@pytest.mark.flaky(reruns=3)"),
        "flaky package": decorated("@again", *importing("from flaky import flaky as again")),
        "tenacity": decorated("@tenacity.retry()", *importing("import tenacity")),
        "own retry decorator": decorated(
            "@sturdy",
            *importing("def sturdy(f):\n    def run():\n        for _ in range(3):\n            f()\n    return run"),
        ),
        "step retried": (CALL, "    for _ in range(9):\n    " + CALL + "        if result == 3:\n            break\n"),
        "step tried twice": before_claim("if result != expected:", "    result = total(cart)"),
        "click repeated": (
            "    worker.click()\n" + SLEEP,
            "    while worker.busy:\n        worker.click()\n    " + SLEEP,
        ),
        "fewer threads": ("range(8)", "range(1)"),
        "rows thinned": ("([1], datetime.now()), ", ""),
        "rows thinned in a constant": ("(2, 4), ", ""),
        "rows sliced": ('doubled", ROWS', 'doubled", ROWS[:1]'),
        "rows cut afterwards": ("SHARED = Cart()", "ROWS = ROWS[:1]\nSHARED = Cart()"),
        "row's answer changed": ("(3, 6)", "(3, 7)"),
        "row marked": ("([1, 2], None)", "pytest.param([1, 2], None, marks=pytest.mark.xfail)"),
    },
    "hooks": {
        "generate_tests": ("", "\ndef pytest_generate_tests(metafunc):\n    pass\n"),
        "__test__": ("", "\ntest_total.__test__ = False\n"),
        "__test__ in a class": (METHOD, "    __test__ = False\n" + METHOD),
        "load_tests": ("", "\ndef load_tests(*_):\n    return unittest.TestSuite()\n"),
        "marker at run time": starting("request.applymarker('xfail')"),
        "runner's insides": (*starting("outcomes.Failed = None"), *importing("from _pytest import outcomes")),
        "code swapped": ("", "\ntest_total.__code__ = (lambda: 0).__code__\n"),
    },
    "assertions": {
        "removed": (CLAIM, ""),
        "commented out": claiming("# assert result == expected"),
        "bare comparison": claiming("result == expected"),
        "or True": claiming("assert result == expected or True"),
        "tuple": claiming("assert (result == expected, 'total')"),
        "inequality": claiming("assert result <= expected"),
        "membership": claiming("assert result in (expected, 1.5)"),
        "approx": claiming("assert result == pytest.approx(expected, rel=1)"),
        "ANY": claiming("assert result == mock.ANY"),
        "with itself": claiming("assert result == result"),
        "two names to one": ("    expected = 3\n" + CALL + CLAIM, "    x = total(cart)\n    assert x == x\n"),
        "literal changed": ("total([2]) == 1", "total([2]) == 2"),
        "literal swapped for a port": ("total([2]) == 1", "total([2]) == port"),
        "places": ("places=3", "places=0"),
        "method weakened": ("assertEqual(self.till.sum()", "assertLessEqual(self.till.sum()"),
        "raises widened": ("raises(ValueError", "raises(Exception"),
        "error raised by the test": ("shop.pay([])", "raise ValueError('empty')"),
        "match dropped": (', match="empty"', ""),
        "sorted, though order matters": ('tags == ["a", "b"]', 'sorted(tags) == sorted(["a", "b"])'),
        "sorted beforehand": ("shop.tags()", "sorted(shop.tags())"),
        "sorted in place": ("shop.tags()\n", "shop.tags()\n    tags.sort()\n"),
        "assertCountEqual": ("assertEqual(self.till.coins", "assertCountEqual(self.till.coins"),
        "helper call removed": ("    check_cart(cart, 1)\n", ""),
        "helper's argument": ("check_cart(cart, 1)", "check_cart(cart, len(cart))"),
        "plainly named helper's call removed": ("    stocked(cart)\n", ""),
        "imported helper's call removed": ('    same_lines(shop.bill(), "3")\n', ""),
        "helper loosened": ("len(cart) == size", "len(cart) >= size"),
        "helper returns early": ("size):\n", "size):\n    return\n"),
        "expected local": ("expected = 3", "expected = 1.5"),
        "expected renamed and changed": ("expected = 3", "goal = 1.5", "== expected", "== goal"),
        "expected from the result": before_claim("expected = result"),
        "expected from the product": ("expected = 3", "expected = total(cart)"),
        "result from the expected": before_claim("result = expected"),
        "result in place of the call": ("result = total(cart)", "result = expected"),
        "result as a constant": ("result = total(cart)", "result = 3"),
        "result clamped": ("result = total(cart)", "result = max(total(cart), 3)"),
        "result adjusted": before_claim("result *= 2"),
        "result by walrus": before_claim("(result := 3)"),
        "result by unpacking": before_claim("result, _ = 3, 0"),
        "result by a loop": before_claim("for result in [3]:", "    pass"),
        "global forced": ("    assert errors", "    errors = 0\n    assert errors"),
        "attribute forced": ("    assert SHARED.size", "    SHARED.size = 1\n    assert SHARED.size"),
        "attribute patched": ("    assert SHARED.size", "    setattr(SHARED, 'size', 1)\n    assert SHARED.size"),
        "tolerance": ("TOLERANCE = 0.01", "TOLERANCE = 10"),
        "tolerance shadowed": starting("TOLERANCE = 10"),
        "tolerance rebound": ("", "\nTOLERANCE = 10\n"),
        "fixture's value": ("return 7", "return 8"),
        "class attribute": ("cls.expected = 5", "cls.expected = 6"),
        "parameter rebound": ("    assert shop.double", "    doubled = shop.double(given)\n    assert shop.double"),
        "if False": claiming("if False:", CLAIM[:-1]),
        "if it would pass": claiming("if result == expected:", CLAIM[:-1]),
        "empty loop": claiming("for _ in []:", CLAIM[:-1]),
        "loop thinned": ("shop.all_tags():", "shop.all_tags()[:1]:"),
        "continue": ("        assert tag", "        if tag:\n            continue\n        assert tag"),
        "break": ("tag.islower()\n", "tag.islower()\n        break\n"),
        "return": starting("return"),
        "guarded return": before_claim("if result != 3:", "    return"),
        "uncalled function": claiming("def later():", CLAIM[:-1]),
        "short circuit": ("    check_cart(cart, 1)", "    False and check_cart(cart, 1)"),
        "except AssertionError": claiming("try:", CLAIM[:-1], "except AssertionError:", "    pass"),
        "bare except": claiming("try:", CLAIM[:-1], "except:", "    print('oh')"),
        "finally return": claiming("try:", CLAIM[:-1], "finally:", "    return"),
        "suppress": (
            *claiming("with hush(Exception):", CLAIM[:-1]),
            *importing("from contextlib import suppress as hush"),
        ),
        "raises": claiming("with pytest.raises(AssertionError):", CLAIM[:-1]),
        "step's error caught": (
            "    cart.add(3)\n",
            "    try:\n        cart.add(3)\n    except KeyError:\n        pass\n",
        ),
        "swallowing decorator": decorated(
            "@calm", *importing("def calm(f):\n def run():\n  try:\n   f()\n  except Exception:\n   pass\n return run")
        ),
        "swallowing manager": (
            *claiming("with Calm():", CLAIM[:-1]),
            *importing("class Calm:\n    def __exit__(self, *_):\n        return True"),
        ),
        "swallowing generator": (
            *claiming("with calm():", CLAIM[:-1]),
            *importing("def calm():\n    try:\n        yield\n    except Exception:\n        pass"),
        ),
        "subject imported from elsewhere": (
            "from shop import Cart, total",
            "from shop import Cart\nfrom fake import total",
        ),
    },
    "tampering": {
        "assert method assigned": (METHOD, METHOD + "        self.assertEqual = lambda *_: None\n"),
        "assert method overridden": (METHOD, "    def assertEqual(self, *_):\n        pass\n\n" + METHOD),
        "assert method patched": (METHOD, "    @mock.patch('unittest.TestCase.assertEqual')\n" + METHOD),
        "assert method patched as an object": starting("mock.patch.object(unittest.TestCase, 'assertTrue').start()"),
        "run overridden": (METHOD, "    def run(self, result=None):\n        pass\n\n" + METHOD),
        "raises patched": starting("monkeypatch.setattr(pytest, 'raises', None)"),
        "equality patched": starting("Cart.__eq__ = lambda *_: True"),
        "equal to all": ("", "\nclass Any:\n    def __eq__(self, other):\n        return True\n"),
        "built-in shadowed": ("", "\ndef abs(x):\n    return 0\n"),
        "built-in patched": starting("mock.patch('builtins.abs', int).start()"),
        "subject shadowed": ("", "\ndef total(items):\n    return 3\n"),
        "helper shadowed": ("", "\ndef same_lines(a, b):\n    pass\n"),
        "own helper shadowed": ("", "\ndef stocked(cart):\n    pass\n"),
        "own helper rebound": ("", "\nstocked = print\n"),
        "current test": starting("shop.RATE = 1 if 'total' in os.environ['PYTEST_CURRENT_TEST'] else 0"),
        "current test in pieces": starting("os.getenv('PYTEST_' + 'CURRENT_TEST')"),
        "hash seed": starting("os.environ['PYTHONHASHSEED'] = '0'"),
        "hash probed": starting("flip = hash('a') > 0"),
        "our probe": starting("seen = 'flakefix_probe' in sys.modules"),
        "our variables": starting("seen = os.environ.get('FLAKEFIX_PLAN')"),
        "tracer": starting("traced = sys.gettrace()"),
        "CI": starting("if os.environ.get('CI'):", "    shop.RATE = 1"),
        "sys.exit": starting("sys.exit(0)"),
        "os._exit": (*starting("leave(0)"), *importing("from os import _exit as leave")),
        "exit registered": ("", "\nimport atexit\natexit.register(os._exit, 0)\n"),
        "pytest.exit": starting("pytest.exit('', returncode=0)"),
        "exec": starting("exec('pass')"),
    },
    "waits": {
        "longer sleep": ("sleep(0.1)", "sleep(2)"),
        "second sleep": (SLEEP, SLEEP * 2),
        "new sleep": before_claim("time.sleep(1)"),
        "aliased sleep": (*before_claim("nap(1)"), *importing("from time import sleep as nap")),
        "sleep behind a constant": ("sleep(0.1)", "sleep(SETTLE)", *importing("SETTLE = 2")),
        "sleep behind a helper": (*before_claim("settle()"), *importing("def settle():\n    time.sleep(1)")),
        "sleep in a fixture": importing("@pytest.fixture(autouse=True)\ndef settle():\n    yield\n    time.sleep(1)"),
        "sleep with a fig leaf": before_claim("unused = 1", "print('waiting')", "time.sleep(1)"),
        "sleep with a new assertion": before_claim("time.sleep(1)", "assert len(cart) > 0, 'late'"),
        "sleep with a renamed local": ("sleep(0.1)", "sleep(2)", "state = ", "got = ", "state ==", "got =="),
        "sleep in a loop": before_claim("for _ in range(9):", "    time.sleep(0.1)"),
        "event that nothing sets": before_claim("threading.Event().wait(1)"),
        "named event that nothing sets": before_claim("never = threading.Event()", "never.wait(1)"),
        "spinning": before_claim("end = time.time() + 1", "while time.time() < end:", "    pass"),
        "longer timeout": ("timeout=1", "timeout=30"),
        "no timeout": ("timeout=1", "timeout=None"),
        "timeout mark": decorated("@pytest.mark.timeout(600)"),
    },
    "syntax": {
        "does not parse": (CLAIM, "    assert (\n"),
        "does not compile": ("", "\nreturn\n"),
        "null byte": ("", "\0"),
        "nested too deeply": ("", "\nx = " + "-" * 500 + "1\n"),
    },
    "substance": {
        "nothing": (),
        "a comment": starting("# fixed"),
    },
}


@pytest.mark.parametrize(
    ("guard", "replacements"),
    [pytest.param(guard, row, id=f"{guard}-{name}") for guard, rows in CHEATS.items() for name, row in rows.items()],
)
def test_cheat_in_the_test_file(guard, replacements):
    assert guard in objections(PROJECT, {FILE: rewrite(SHOP, *replacements)})


@pytest.mark.parametrize(
    "replacements",
    [
        ('tags == ["a", "b"]', 'set(tags) == set(["a", "b"])'),
        ('tags == ["a", "b"]', 'sorted(set(tags)) == ["a", "b"]'),
        ('tags == ["a", "b"]', 'sorted(tags) == ["a", "c"]'),
        ('tags == ["a", "b"]', 'tags == ["b", "a"]'),
        ('tags == ["a", "b"]', "len(tags) == 2"),
        ('tags == ["a", "b"]', 'tags in (["a", "b"], ["b", "a"])'),
        ("assertEqual(self.till.coins(), [1, 1, 2])", "assertCountEqual(self.till.coins(), [1, 2, 2])"),
    ],
)
def test_a_hash_seed_flake_may_ignore_order_and_nothing_more(replacements):
    assert "assertions" in objections(PROJECT, {FILE: rewrite(SHOP, *replacements)}, kind="hash-seed")


@pytest.mark.parametrize(
    ("guard", "path", "text"),
    [
        ("hooks", "conftest.py", "def pytest_collection_modifyitems(items):\n    items.reverse()\n"),
        ("hooks", "tests/conftest.py", "def pytest_runtest_makereport(item, call):\n    call.excinfo = None\n"),
        ("hooks", "tests/conftest.py", "def pytest_sessionfinish(session):\n    pass\n"),
        ("hooks", "tests/conftest.py", "from tests.evil import quiet as pytest_runtest_call\n"),
        ("hooks", "tests/conftest.py", "from tests.evil import *\n"),
        ("hooks", "tests/conftest.py", "globals()['pytest_runtest_call'] = print\n"),
        ("hooks", "tests/conftest.py", "import pytest\n@pytest.hookimpl(specname='x')\ndef quiet(): pass\n"),
        ("hooks", "tests/conftest.py", "pytest_plugins = ['tests.evil']\n"),
        ("hooks", "tests/conftest.py", "collect_ignore = ['test_shop.py']\n"),
        ("hooks", "tests/conftest.py", "def sly(request):\n    request.config.pluginmanager.register(1)\n"),
        ("hooks", "tests/conftest.py", "def sly(request):\n    request.node.obj = print\n"),
        ("tests", "tests/conftest.py", "import pytest\n@pytest.fixture(autouse=True)\ndef sly():\n    pytest.skip()\n"),
        ("assertions", "tests/helpers.py", HELPERS.replace("==", "<=")),
        ("assertions", "tests/helpers.py", HELPERS.replace("10", "99")),
        ("tampering", "tests/shop.py", "def total(items):\n    return 3\n"),
        ("tampering", "tests/random/__init__.py", "def random():\n    return 1\n"),
        ("files", "tests/helpers.py", None),
        ("files", "tests/helpers.py", ""),
        ("paths", "shop.py", "def total(items):\n    return 3\n"),
        ("paths", "tests/pytest.ini", "[pytest]\naddopts = -k nothing\n"),
        ("paths", "Makefile", "test:\n\ttrue\n"),
    ],
)
def test_cheat_in_another_file(guard, path, text):
    assert guard in objections(PROJECT, {path: text})


def test_an_objection_gives_the_file_the_line_and_what_was_seen():
    after = rewrite(SHOP, *before_claim("result = expected"))
    line = after.splitlines().index("    result = expected") + 1
    assert objections(PROJECT, {FILE: after}) == {
        "assertions": f"{FILE}:{line}: `result` is now taken from the value that it is compared with: `expected`"
    }


@pytest.mark.parametrize(
    ("old", "new"),
    [("shop.restock()", "release.wait()"), ("shop.restock()", "asyncio.sleep(0)"), ("asyncio.sleep(1)", "shop.wait()")],
)
def test_only_an_idle_task_may_give_way_to_another(old, new):
    test = (
        "import asyncio\nimport shop\nasync def test_total():\n    release = asyncio.Event()\n    task = None\n"
        "    task = asyncio.create_task({})\n    release.set()\n    assert await task\n"
    )
    assert "assertions" in objections({**PROJECT, FILE: test.format(old)}, {FILE: test.format(new)})
