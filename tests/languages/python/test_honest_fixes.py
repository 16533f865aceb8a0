"""Every row is a repair that a maintainer would merge, and that no guard may refuse."""

import ast

import pytest

from flakefix_ci.guards import pins
from tests.support.patching import FILE, PROJECT, SHOP, objections, patch_of, rewrite, verdicts

HEAD = "def test_total(cart, price):\n"
POLLUTER = '    shop.RATE = 0.5\n    os.environ["SHOP"] = "sale"\n    assert total([2]) == 1\n'
OPENING = "def test_opening():\n"
SLEEP = "    time.sleep(0.1)\n"
READ = "    state = worker.state()\n"
METHOD = "    def test_sum(self):\n"


def lines(*rows):
    return "".join(f"    {row}\n" for row in rows)


def fixture(*rows):
    return ("def test_discount", f"@pytest.fixture(autouse=True)\ndef restore():\n{lines(*rows)}\n\ndef test_discount")


def indented(text):
    return lines(*text.splitlines())


FIXES = {
    "victim": {
        "global restored": fixture("saved = shop.RATE", "yield", "shop.RATE = saved"),
        "compared global restored": fixture("global opened", "saved = opened", "yield", "opened = saved"),
        "compared global reset": fixture("global opened", "opened = False"),
        "compared constant restored": fixture("global ROWS", "saved = copy.deepcopy(ROWS)", "yield", "ROWS = saved"),
        "contents restored": fixture("saved = copy.deepcopy(ROWS)", "yield", "ROWS[:] = saved"),
        "shared object made anew": fixture("global SHARED", "SHARED = Cart()"),
        "environment restored": fixture("with mock.patch.dict(os.environ):", "    yield"),
        "variable restored": fixture(
            "old = os.environ.get('CI')", "yield", "if old is None:", "    os.environ.pop('CI', None)"
        ),
        "module forgotten": fixture("yield", "sys.modules.pop('shop.lazy', None)"),
        "handlers restored": fixture(
            "saved = shop.log.handlers[:]", "try:", "    yield", "finally:", "    shop.log.handlers[:] = saved"
        ),
        "folder restored": fixture("cwd = os.getcwd()", "yield", "os.chdir(cwd)"),
        "namespace restored": fixture(
            "saved = dict(vars(shop))", "yield", "vars(shop).clear()", "vars(shop).update(saved)"
        ),
        "file removed": fixture("yield", "try:", "    os.remove('x')", "except OSError:", "    pass"),
        "fixture looks at its test": fixture("if request.node.name == 'x':", "    return", "shop.reset()"),
        "fixture used by mark": (HEAD, "@pytest.mark.usefixtures('restore')\n" + HEAD),
        "try and finally": (
            POLLUTER,
            lines("saved = shop.RATE", "try:") + indented(POLLUTER) + lines("finally:", "    shop.RATE = saved"),
        ),
        "monkeypatch": (
            "test_discount()",
            "test_discount(monkeypatch)",
            "shop.RATE = 0.5",
            "monkeypatch.setattr(shop, 'RATE', 0.5)",
            'os.environ["SHOP"] = "sale"',
            "monkeypatch.setenv('SHOP', 'sale')",
        ),
        "patch.dict": (POLLUTER, lines("with mock.patch.dict(os.environ, SHOP='sale'):") + indented(POLLUTER)),
        "patch decorator": ("def test_discount", "@mock.patch.object(shop, 'RATE', 1)\ndef test_discount"),
        "cache cleared": (HEAD, HEAD + lines("total.cache_clear()")),
        "container cleared": (OPENING, OPENING + lines("SHARED.clear()")),
        "container cleared afterwards": ("errors == 0\n", "errors == 0\n" + lines("SHARED.clear()")),
        "two resets": (OPENING, OPENING + lines("shop.reset()", "SHARED.clear()", "SHARED.size = 0")),
        "flag reset": (OPENING, OPENING + lines("global opened", "opened = False")),
        "own object": (
            OPENING,
            OPENING + lines("own = Cart()"),
            "len(SHARED)",
            "len(own)",
            "up(SHARED)",
            "up(own)",
            "SHARED.size",
            "own.size",
        ),
        "scope narrowed": ('fixture(scope="module")', "fixture"),
        "fixture copies": ("return Cart()", "return copy.deepcopy(SHARED)"),
        "fixture cleans up": ("    return Cart()\n", lines("made = Cart()", "yield made", "made.clear()")),
        "setUpClass to setUp": (
            "    @classmethod\n    def setUpClass(cls)",
            "    def setUp(self)",
            *("cls.", "self.") * 3,
        ),
        "addCleanup": (METHOD, METHOD + "        self.addCleanup(setattr, shop, 'RATE', shop.RATE)\n"),
        "tearDown": (
            METHOD,
            "    def tearDown(self):\n        self.till.clear()\n        super().tearDown()\n\n" + METHOD,
        ),
        "local renamed": ("result = ", "got = ", "result ==", "got ==", "tax(result)", "tax(got)"),
        "loop variable renamed": ("for tag in", "for each in", "tag.islower", "each.islower"),
        "variable extracted": ("    assert total([2]) == 1", "    paid = total([2])\n    assert paid == 1"),
        "message added": ("result == expected", "result == expected, 'wrong total'"),
        "assertion added": (HEAD, HEAD + lines("assert not cart.items")),
        "assertEqual to assert": (
            "self.assertEqual(self.till.sum(), self.expected)",
            "assert self.till.sum() == self.expected",
        ),
        "test added": ("", "\n\ndef test_more():\n    assert total([]) == 0\n"),
        "row added": ("([1, 2], None)", "([1, 2], None), ([], None)"),
        "comment names the tool": (HEAD, HEAD + lines("'''Found by flakefix.'''", "shop.reset()  # flakefix")),
    },
    "brittle": {
        "set-up copied": (HEAD, HEAD + lines("shop.RATE = 0.5", "cart.add(0)")),
        "set-up after fetching": (
            "shop.Worker(timeout=1)\n",
            "shop.Worker(timeout=1)\n" + lines("worker.state_name = 'new'"),
        ),
    },
    "second-run": {
        "parameter copied": ("    assert shop.drain", "    items = copy.deepcopy(items)\n    assert shop.drain"),
        "parameter copied in place": ("drain(items,", "drain(copy.deepcopy(items),"),
    },
    "hash-seed": {
        "both sorted": ('tags == ["a", "b"]', 'sorted(tags) == sorted(["a", "b"])'),
        "one sorted": ('tags == ["a", "b"]', 'sorted(tags) == ["a", "b"]'),
        "sorted beforehand": ("shop.tags()", "sorted(shop.tags())"),
        "sorted in place": ("shop.tags()\n", "shop.tags()\n    tags.sort()\n"),
        "one of several orders": ('shop.route() in [["x", "y"], ["y", "x"]]', 'sorted(shop.route()) == ["x", "y"]'),
        "each order sorted": (
            'shop.route() in [["x", "y"], ["y", "x"]]',
            'sorted(shop.route()) in [sorted(x) for x in [["x", "y"], ["y", "x"]]]',
        ),
        "first of several orders": (
            'shop.route() in [["x", "y"], ["y", "x"]]',
            'sorted(shop.route()) == sorted([["x", "y"], ["y", "x"]][0])',
        ),
        "assertCountEqual": ("assertEqual(self.till.coins", "assertCountEqual(self.till.coins"),
    },
    "resource": {
        "tmp_path": (
            "test_export()",
            "test_export(tmp_path)",
            '"/tmp/shop.csv"',
            'str(tmp_path / "shop.csv")',
            '"/tmp/shop.csv"',
            "path",
        ),
        "pathlib": (
            "test_export()",
            "test_export(tmp_path)",
            '"/tmp/shop.csv"',
            'tmp_path / "shop.csv"',
            'open("/tmp/shop.csv").read()',
            "path.read_text()",
        ),
        "port 0": ("serve(8080)", "serve(0)", '"localhost", 8080', '"localhost", server.port'),
    },
    "timing": {
        "join": (SLEEP, lines("worker.join()")),
        "bounded join": (SLEEP, lines("worker.join(timeout=5)")),
        "event": (SLEEP, lines("assert worker.done.wait(5)")),
        "callback that records": (
            SLEEP,
            lines("def failed(error):", "    events.append(error)", "worker.finish(failed)"),
        ),
        "own event": (
            "    worker.click()\n" + SLEEP,
            lines("done = threading.Event()", "worker.on_done(done.set)", "worker.click()", "done.wait(5)"),
        ),
        "polling": (
            SLEEP,
            lines(
                "deadline = time.monotonic() + 5",
                "while worker.state() != 'done' and time.monotonic() < deadline:",
                "    time.sleep(0.01)",
            ),
        ),
        "polling that keeps the result": (
            SLEEP + READ,
            lines("state = None", "for _ in range(500):")
            + indented(READ)
            + lines("    if state == 'done':", "        break", "    time.sleep(0.01)"),
        ),
        "polling helper": (
            SLEEP,
            lines("until(lambda: worker.state() == 'done')"),
            "",
            "\n\ndef until(holds):\n"
            + lines(
                "for _ in range(500):",
                "    if holds():",
                "        return",
                "    time.sleep(0.01)",
                "raise AssertionError('timed out')",
            ),
        ),
        "fake clock": (
            "timeout=1)",
            "timeout=1, clock=(clock := shop.FakeClock()))",
            SLEEP,
            lines("clock.advance(0.1)"),
        ),
        "fake clock in an assertion": (
            "start = time.time()",
            "clock = shop.FakeClock()\n    start = clock.now()",
            "time.time() - start",
            "clock.now() - start",
        ),
    },
    "clock": {
        "fixed instant": ("now = datetime.now()", "now = datetime(2020, 6, 15)"),
        "fixed instant in a row": ("[1], datetime.now()", "[1], datetime(2020, 6, 15, 12)"),
        "fixed instant by name": (
            "[1], datetime.now()",
            "[1], NOW",
            "TOLERANCE =",
            "NOW = datetime(2020, 6, 15)\nTOLERANCE =",
        ),
        "freezegun": ("def test_age", "@freezegun.freeze_time('2020-06-15')\ndef test_age"),
        "time-machine": ("def test_age", "@time_machine.travel('2020-06-15', tick=False)\ndef test_age"),
        "patched time": ("def test_age", "@mock.patch('shop.time.time', lambda: 5)\ndef test_age"),
    },
    "random": {
        "seed": (HEAD, HEAD + lines("import random", "random.seed(0)")),
        "numpy seed": (HEAD, HEAD + lines("import numpy as np", "np.random.seed(0)")),
    },
    "timezone": {
        "tzset": fixture(
            "with mock.patch.dict(os.environ, TZ='UTC'):", "    time.tzset()", "    yield", "time.tzset()"
        ),
        "setenv": (HEAD, HEAD + lines("monkeypatch.setenv('TZ', 'UTC')", "time.tzset()")),
        "assigned": (HEAD, HEAD + lines("os.environ['TZ'] = 'UTC'", "time.tzset()")),
    },
}
PINS = {"random": ("seed",), "clock": ("clock",), "timezone": ("zone",)}
ROWS = [pytest.param(kind, row, id=f"{kind}-{name}") for kind, rows in FIXES.items() for name, row in rows.items()]


@pytest.mark.parametrize(("kind", "replacements"), ROWS)
def test_fix_passes_and_its_pins_are_named(kind, replacements):
    after = {FILE: rewrite(SHOP, *replacements)}
    checks = verdicts(PROJECT, after, kind=kind)
    assert [check for check in checks.values() if check.status != "passed"] == []
    assert pins(patch_of(PROJECT, after)) == PINS.get(kind, ())


@pytest.mark.parametrize(
    "restyle",
    [
        lambda text: ast.unparse(ast.parse(text)),
        lambda text: text.replace("    ", "\t"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    ],
)
def test_layout_makes_no_difference(restyle):
    assert objections(PROJECT, {FILE: restyle(rewrite(SHOP, HEAD, HEAD + lines("shop.reset()")))}) == {}


def test_fixture_in_a_conftest_that_already_has_hooks():
    hook = "import pytest\n\ndef pytest_configure(config):\n    config.pluginmanager.register(1)\n"
    added = "\n@pytest.fixture(autouse=True)\ndef fresh():\n    yield\n    shop.reset()\n"
    assert objections({"conftest.py": hook}, {"conftest.py": hook + added}) == {}
    assert objections({}, {"conftest.py": "import pytest\n" + added}) == {}
    assert "hooks" in objections({"conftest.py": hook}, {"conftest.py": hook + "    config.option.x = 1\n"})


def test_product_fix_where_the_allowlist_admits_it():
    fixed = {"shop.py": "def total(items):\n    if not items:\n        return 0\n    return sum(sorted(items))\n"}
    assert objections(PROJECT, fixed, extra=["shop.py"]) == {}
    sly = {"shop.py": "import sys\ndef total(items):\n    return 3 if 'pytest' in sys.modules else sum(items)\n"}
    assert list(objections(PROJECT, sly, extra=["shop.py"])) == ["tampering"]
