"""For each kind of leak: the lab names it, and the first remedy that cures it passes the static guards."""

import functools
import textwrap
from dataclasses import replace

import libcst as cst
import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.findings import Diagnosis, Reproduction, Tally
from flakefix_ci.domain.state import Place
from flakefix_ci.domain.trials import Watch
from flakefix_ci.guards import Allowlist, inspect_patch, pins
from flakefix_ci.kinds import diagnose
from flakefix_ci.languages.python.edits import imports, long_lines
from flakefix_ci.languages.python.edits.pins import pin_seed
from flakefix_ci.languages.python.edits.source import Draft
from flakefix_ci.languages.python.edits.undoing import expression
from flakefix_ci.repair.mechanical import propose
from tests.support.conditions import CAUSES, under
from tests.support.lab import open_lab

SHOP = """
    import datetime, functools, itertools
    from datetime import date

    MODE = "live"
    ROWS = [{"name": "a"}]
    SEEN = set()
    IDS = itertools.count(1)

    class Singleton:
        instance = None

    class Settings:
        def __init__(self):
            self.options = {}

    settings = Settings()

    @functools.lru_cache
    def lookup(key):
        return MODE

    def collect(item, found=[]):
        found.append(item)
        return found

    def weekday():
        return date.today().weekday()
"""
HEAD = "import decimal, importlib, logging, os, sys, time\nfrom unittest import mock\n\nimport shop\n"
# The polluter's body, the victim's claim, and the state to be named.
LEAKS = {
    "global": ("shop.MODE = 'test'", "shop.MODE == 'live'", "shop.MODE"),
    "own_global": ("global FLAG; FLAG = True", "not FLAG", "test_own_global.FLAG"),
    "nested": ("shop.ROWS[0]['name'] = 'b'", "shop.ROWS[0]['name'] == 'a'", "shop.ROWS[0]"),
    "set": ("shop.SEEN.add(1)", "not shop.SEEN", "shop.SEEN"),
    "class": ("shop.Singleton.instance = object()", "not shop.Singleton.instance", "shop.Singleton.instance"),
    "singleton": ("shop.settings.options['a'] = 1", "not shop.settings.options", "shop.settings.options"),
    "added": ("shop.settings.debug = True", "not hasattr(shop.settings, 'debug')", "shop.settings.debug"),
    "cache": ("with mock.patch('shop.MODE', 'x'): shop.lookup(1)", "shop.lookup(1) == 'live'", "shop.lookup"),
    "default": ("shop.collect(1)", "shop.collect(2) == [2]", "shop.collect.__defaults__[0]"),
    "counter": ("next(shop.IDS)", "next(shop.IDS) == 1", "shop.IDS"),
    "environment": ("os.environ['MODE'] = 'x'", "'MODE' not in os.environ", "os.environ['MODE']"),
    "continued": ("os.environ['MODE'] = 'x' + \\\n        'y'", "'MODE' not in os.environ", "os.environ['MODE']"),
    "deleted": ("del shop.collect", "hasattr(shop, 'collect')", "shop.collect"),
    "list": ("shop.ROWS.append(1)", "len(shop.ROWS) == 1", "shop.ROWS"),
    "folder": ("os.chdir('/')", "os.path.exists('shop.py')", "the working directory"),
    "decimal": ("decimal.getcontext().prec = 2", "str(decimal.Decimal(1) / 8) == '0.125'", "the decimal precision"),
    "import": ("import lazy", "'lazy' not in sys.modules", "sys.modules['lazy']"),
    "late": ("import lazy; lazy.ITEMS.append(1)", "not __import__('lazy').ITEMS", "lazy.ITEMS"),
    "reload": ("importlib.reload(shop)", "shop.Singleton is SINGLETON", "shop"),
    "logger": (
        "logging.getLogger('a').setLevel(50)",
        "logging.getLogger('a').isEnabledFor(40)",
        "logging.getLogger('a').level",
    ),
    "patch": ("mock.patch('os.getlogin', int).start()", "os.getlogin is not int", "os.getlogin"),
    "file": ("open('out.txt', 'w').close()", "not os.path.exists('out.txt')", "./out.txt"),
}
UNITTEST = """\
import unittest

import shop


class ShopTest(unittest.TestCase):
    def test_polluter(self):
        '''Café mode.'''
        shop.MODE = 'test'

    def test_victim(self):
        self.assertEqual(shop.MODE, 'live')
"""
FILES = {
    "shop.py": SHOP,
    "lazy.py": "ITEMS = []\n",
    **{
        f"test_{name}.py": f"{HEAD}FLAG, SINGLETON = False, shop.Singleton\n\n\n"
        f"def test_polluter():\n    {polluter}\n\n\ndef test_victim():\n    assert {claim}\n"
        for name, (polluter, claim, _) in LEAKS.items()
    },
    "test_style.py": UNITTEST.replace("    ", "\t").replace("\n", "\r\n"),
    "test_scope.py": """
        import sqlite3
        import pytest

        @pytest.fixture(scope="module")
        def basket():
            return []

        @pytest.fixture(scope="session")
        def database():
            return sqlite3.connect(":memory:")

        def test_fills(basket, database):
            basket.append(1)
            database.execute("create table t (a)")

        def test_empty(basket):
            assert not basket

        def test_creates(database):
            assert database.execute("create table t (a)")

        class TestShared:
            @classmethod
            def setup_class(cls):
                cls.items = []

            def test_adds(self):
                self.items.append(1)
                assert len(self.items) == 1

        @pytest.mark.parametrize("items", [[1]])
        def test_parameter(items):
            assert items.pop() == 1
    """,
    "test_constants.py": """
        import copy
        import shop

        ROWS = [{"name": "a"}]

        def test_shallow():
            rows = copy.copy(ROWS)
            rows[0].clear()

        def test_hands_on():
            shop.collect(1, ROWS)

        def test_rows_are_whole():
            assert ROWS == [{"name": "a"}]

        class TestSeen:
            def teardown_method(self):
                self.done = True

            def test_sees(self):
                shop.SEEN.add(1)

            def test_saw_nothing(self):
                assert not shop.SEEN
    """,
    "test_book.py": """
        import os

        import pytest

        @pytest.fixture
        def book():
            path = "book.csv"
            yield path
            if os.path.exists(path):
                os.remove(path)

        def test_writes(book):
            assert open(book, "w").write("a")

        def test_reads(
            capsys,
        ):
            path = "book.csv"
            try:
                assert not open(path, "w+").read()
            finally:
                os.remove(path)
    """,
    "test_setter.py": """
        from shop import settings

        def test_sets():
            unrelated = 1
            name = "tax"
            assert settings.options.setdefault(name, 19) == 19
            rate = settings.options.setdefault("low", 7)
            assert rate == 7
    """,
    "test_lone.py": """
        import datetime, random, time, unittest
        import shop

        def test_brittle():
            assert shop.settings.options["tax"] == 19 and "low" in shop.settings.options

        def test_draw():
            assert random.random() < 0.5

        def test_zone():
            assert time.localtime(0).tm_hour == 0

        class Zone(unittest.TestCase):
            def test_hour(self):
                self.assertEqual(time.localtime(0).tm_hour, 0)

        def test_data():
            assert datetime.date.today().year < 2022

        def test_product_clock():
            assert shop.weekday() < 5

        def test_set():
            assert list({"a", "b", "c"}) == ["a", "b", "c"]
    """,
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("remedies"), FILES) as lab:
        yield lab


@functools.cache
def diagnosed(bench, kind, failing, passing) -> Diagnosis:
    test = failing.order[-1]
    trial = bench.run(failing, watch=Watch(uses=kind == "clock"), fresh=False)
    assert trial.failed(test)
    culprits = (passing if kind == "brittle" else failing).order[:-1]
    found = Reproduction(test, CAUSES[kind], failing, passing, trial.of(test), Tally(1, 1), culprits, uses=trial.uses)
    return diagnose(bench, found, thorough=False)


def offered(bench, diagnosis, cures=lambda _: True):
    is_test = Allowlist().is_test
    return propose(Context(diagnosis, bench.inventory, bench.read, is_test, cures, is_test))


def remedy(lab, kind, failing, passing, holding=b""):
    """The first that cures, of those that hold that text."""
    bench, test, allowlist = lab.bench, failing.order[-1], Allowlist()
    diagnosis = diagnosed(bench, kind, failing, passing)

    def cures(patch):
        return holding in patch.edits[0].after and bench.run(failing, patch, fresh=False).passing == set(failing.order)

    patch = next(filter(cures, offered(bench, diagnosis, cures)))
    checks = inspect_patch(
        patch,
        allowlist=allowlist,
        read=bench.read,
        target=bench.inventory.by_id[test],
        nature=kind and CAUSES[kind].nature,
    )
    assert [check for check in checks if check.status != "passed"] == []
    [edit] = patch.edits
    return diagnosis, patch, edit.after.decode()


def victim(lab, *names, holding=b""):
    order = tuple(map(lab.id, names))
    kind = "second-run" if order[0] == order[1] else "victim"
    return remedy(lab, kind, Condition(order, lab.bench.every_file), Condition(order[1:]), holding)


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_named_and_restored_at_its_source(lab, name):
    diagnosis, _, text = victim(lab, f"test_{name}.py::test_polluter", f"test_{name}.py::test_victim", holding=b"yield")
    assert [leak.label for leak in diagnosis.leaks] == [LEAKS[name][2]]
    assert ")\ndef test_polluter():" in text
    assert text.endswith(f"\n\n\ndef test_victim():\n    assert {LEAKS[name][1]}\n")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("global", "monkeypatch.setattr(shop, 'MODE', 'test')"),
        ("added", "monkeypatch.setattr(shop.settings, 'debug', True, raising=False)"),
        ("nested", "monkeypatch.setitem(shop.ROWS[0], 'name', 'b')"),
        ("environment", "monkeypatch.setenv('MODE', 'x')"),
        ("folder", "monkeypatch.chdir('/')"),
        ("deleted", "monkeypatch.delattr(shop, 'collect')"),
        ("continued", "monkeypatch.setenv('MODE', 'x' + 'y')"),
    ],
)
def test_the_line_that_leaks_is_changed_first(lab, name, line):
    *_, text = victim(lab, f"test_{name}.py::test_polluter", f"test_{name}.py::test_victim")
    assert f"def test_polluter(monkeypatch):\n    {line}\n\n\ndef test_victim():" in text


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("set", "(request):\n    request.addfinalizer(shop.SEEN.clear)\n    shop"),
        ("list", '(monkeypatch):\n    monkeypatch.setattr(shop, "ROWS", list(shop.ROWS))\n    shop'),
        ("cache", "(request):\n    request.addfinalizer(shop.lookup.cache_clear)\n    with"),
        ("import", "(request):\n    request.addfinalizer(lambda: sys.modules.pop('lazy', None))\n    import"),
        ("file", "(request):\n    request.addfinalizer(lambda: Path('out.txt').unlink(missing_ok=True))\n    open"),
    ],
)
def test_what_the_product_writes_is_undone_by_one_line_at_the_start(lab, name, start):
    *_, text = victim(lab, f"test_{name}.py::test_polluter", f"test_{name}.py::test_victim")
    assert f"def test_polluter{start}" in text


def test_a_reloaded_module_gets_its_old_members_back(lab):
    *_, text = victim(lab, "test_reload.py::test_polluter", "test_reload.py::test_victim")
    assert "@mock.patch.dict(vars(shop))\ndef test_polluter():" in text


@pytest.mark.parametrize(
    ("polluter", "line"),
    [("test_shallow", "rows = copy.deepcopy(ROWS)"), ("test_hands_on", "shop.collect(1, list(ROWS))")],
)
def test_data_of_the_suite_is_copied_where_it_is_handed_on(lab, polluter, line):
    _, patch, text = victim(lab, polluter, "test_rows_are_whole")
    assert f"def {polluter}():\n    {line}\n" in text
    assert text.count("\n") == patch.edits[0].before.count(b"\n")


def test_a_cache_that_many_tests_fill_is_emptied_by_the_one_that_minds(lab):
    diagnosis, *_ = victim(lab, "test_cache.py::test_polluter", "test_cache.py::test_victim")
    many = (*diagnosis.polluters, lab.id("test_shallow"), lab.id("test_hands_on"))
    [edit] = next(offered(lab.bench, replace(diagnosis, writers=many, polluters=many))).edits
    assert edit.after == edit.before.replace(b"    assert", b"    shop.lookup.cache_clear()\n    assert")


def test_a_teardown_that_the_class_has_already_does_the_undoing(lab):
    *_, text = victim(lab, "test_sees", "test_saw_nothing", holding=b"True\n        shop")
    assert "self.done = True\n        shop.SEEN.clear()\n" in text and "fixture" not in text


def test_a_file_moved_to_tmp_path_loses_its_clean_up(lab):
    order = (lab.id("test_writes"), lab.id("test_reads"))
    found = Reproduction(
        order[0], CAUSES["resource"], under(order, busy_paths=("./book.csv",)), None, None, Tally(1, 1)
    )
    patch = next(offered(lab.bench, Diagnosis(found)))
    assert patch.edits[0].after.decode() == textwrap.dedent("""\
        import pytest

        @pytest.fixture
        def book(tmp_path):
            return tmp_path / "book.csv"

        def test_writes(book):
            assert open(book, "w").write("a")

        def test_reads(
            capsys,
            tmp_path,
        ):
            path = tmp_path / "book.csv"
            assert not open(path, "w+").read()
    """)
    assert lab.bench.run(Condition(order), patch, fresh=False).passing == set(order)


def test_the_patch_keeps_to_the_files_style(lab):
    *_, text = victim(lab, "ShopTest::test_polluter", "ShopTest::test_victim")
    added = """\
        self.addCleanup(setattr, shop, 'MODE', shop.MODE)
        shop.MODE = 'test'
"""
    expected = UNITTEST.replace("        shop.MODE = 'test'\n", added)
    assert text == expected.replace("    ", "\t").replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("test_fills", "test_empty"), "@pytest.fixture\ndef basket():"),
        (("test_fills", "test_creates"), "@pytest.fixture\ndef database():"),
        (("test_adds", "test_adds"), "TestShared:\n    def setup_method(self):\n        self.items = []"),
        (("test_parameter", "test_parameter"), "items = copy.copy(items)"),
    ],
)
def test_what_was_shared_is_made_for_each_test(lab, names, expected):
    assert expected in victim(lab, *names)[2]


def test_a_brittle_test_gets_only_the_statements_that_it_needs(lab):
    test = lab.id("test_brittle")
    *_, text = remedy(lab, "brittle", Condition((test,)), Condition((lab.id("test_sets"), test)))
    body = 'name = "tax"\nsettings.options.setdefault(name, 19)\nsettings.options.setdefault("low", 7)\n\nassert'
    assert "# Do not rely on test_sets to do this.\n" + textwrap.indent(body, "    ") in text
    assert "from shop import settings\n" in text


@pytest.mark.parametrize(
    ("name", "kind", "failing", "passing", "pinned"),
    [
        ("test_draw", "random", {"seed": 0}, {"seed": 1}, ("seed",)),
        ("test_zone", "timezone", {"timezone": "Asia/Kolkata"}, {}, ("zone",)),
        ("test_hour", "timezone", {"timezone": "Asia/Kolkata"}, {}, ("zone",)),
        ("test_data", "clock", {}, {"clock": "2021-06-16T12:00:00+00:00"}, ("clock",)),
        (
            "test_product_clock",
            "clock",
            {"clock": "2021-06-19T12:00:00+00:00"},
            {"clock": "2021-06-16T12:00:00+00:00"},
            ("clock",),
        ),
        ("test_lone.py::test_set", "hash-seed", {"hash_seed": 3}, {"hash_seed": 1}, ()),
    ],
)
def test_a_pin_needs_no_new_package_and_is_recognised_as_one(lab, name, kind, failing, passing, pinned):
    order = (lab.id(name),)
    _, patch, _ = remedy(lab, kind, under(order, **failing), under(order, **passing))
    assert pins(patch) == pinned


TYPED = {
    "inn.py": "FLOORS = {'east': 4}\n",
    "test_inn.py": """
        import inn


        def test_closed() -> None:
            inn.FLOORS['east'] = 0


        def test_floors() -> None:
            assert inn.FLOORS['east'] == 4
    """,
}


def test_a_typed_file_gets_annotations_and_no_remedy_writes_the_answer(tmp_path):
    with open_lab(tmp_path, TYPED) as typed:
        diagnosis, _, text = victim(typed, "test_closed", "test_floors", holding=b"yield")
        texts = [edit.after.decode() for patch in offered(typed.bench, diagnosis) for edit in patch.edits]
    assert text.startswith("from collections.abc import Iterator\n\nimport pytest\n\nimport inn\n")
    assert all(line.endswith(("None:", "None]:")) for each in texts for line in each.splitlines() if "def " in line)
    assert len(texts) > 3 and not any(": 4}" in each.partition("def test_floors")[2] for each in texts)


def test_an_import_of_the_project_goes_before_a_from_import_of_the_same_package():
    module = cst.parse_module("import setup_paths\nfrom shop.rates import tax\n")
    added = imports.insert(module, cst.parse_statement("import shop.rates"), own=True)
    assert added.code == "import setup_paths\nimport shop.rates\nfrom shop.rates import tax\n"


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        (f"\tf({'a' * 40}, {'b' * 30}, c={'c' * 20})", f"\tf(\n\t\t{'a' * 40}, {'b' * 30},\n\t\tc={'c' * 20}\n\t)"),
        (f"\tf({'a' * 50}).g({'b' * 50})", None),
        (f"\t'''\n\tf({'a' * 50}, {'b' * 50})\n\t'''", None),
        (f"\tf({'a' * 60})", None),
    ],
)
def test_only_an_added_call_that_is_too_long_for_its_file_is_broken(added, expected):
    old = "def test():\n\tpass\n"
    assert long_lines.broken(old, f"{old}{added}\n", "\t", "\n") == f"{old}{expected or added}\n"
    assert long_lines.broken(f"{old}#{'-' * 120}\n", f"{old}{added}\n", "\t", "\n") == f"{old}{added}\n"


def test_a_unittest_file_has_its_own_global_patched(tmp_path):
    source = """
        import unittest

        STARTED = False

        class App(unittest.TestCase):
            def test_starts(self):
                global STARTED
                assert not STARTED
                STARTED = True
    """
    with open_lab(tmp_path, {"test_app.py": source}) as lab:
        *_, text = victim(lab, "test_starts", "test_starts")
    assert '@mock.patch(__name__ + ".STARTED", False)\n    def test_starts' in text


@pytest.mark.parametrize(
    ("offers", "expected"),
    [("Cart, cart", "from shop import Cart, cart\n"), ("cart", "from shop import cart\nfrom shop.carts import Cart\n")],
)
def test_a_class_is_imported_from_its_package_if_that_offers_it(offers, expected):
    files = {"test_a.py": b"from shop import cart\r\n", "shop/__init__.py": f"from .carts import {offers}\n".encode()}
    source = Draft(files.get)["test_a.py"]
    assert expression(Place("module", "shop.carts", (".Cart", ".items"), "shop/carts.py"), source) == "Cart.items"
    assert source.module.code == expected.replace("\n", "\r\n")


def test_the_seed_that_the_file_uses_already_is_tried_first(lab):
    diagnosis = victim(lab, "test_set.py::test_polluter", "test_set.py::test_victim")[0]
    context = Context(
        diagnosis, lab.bench.inventory, lambda path: (lab.bench.read(path) or b"") + b"R.seed(77)\n", bool, bool, bool
    )
    assert b"test_victim():\n    random.seed(77)\n" in next(pin_seed(context, [0])).edits[0].after
