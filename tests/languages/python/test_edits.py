"""For each kind of leak: the lab names it, and the first remedy that cures it passes the static guards."""

import re
import textwrap

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.findings import Diagnosis, Reproduction, Tally
from flakefix_ci.domain.trials import Watch
from flakefix_ci.guards import Allowlist, inspect_patch, pins
from flakefix_ci.kinds import diagnose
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
    "test_setter.py": """
        from shop import settings

        def test_sets():
            unrelated = 1
            name = "tax"
            assert settings.options.setdefault(name, 19) == 19
    """,
    "test_lone.py": """
        import datetime, random, time, unittest
        import shop

        def test_brittle():
            assert shop.settings.options["tax"] == 19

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


def remedy(lab, kind, failing, passing, brief=False):
    """The first that cures; unless `brief`, the first of those that write a teardown."""
    bench, test = lab.bench, failing.order[-1]
    trial = bench.run(failing, watch=Watch(uses=kind == "clock"), fresh=False)
    assert trial.failed(test)
    culprits = (passing if kind == "brittle" else failing).order[:-1]
    found = Reproduction(test, CAUSES[kind], failing, passing, trial.of(test), Tally(1, 1), culprits, uses=trial.uses)
    diagnosis: Diagnosis = diagnose(bench, found, thorough=False)
    allowlist = Allowlist()

    def cures(patch):
        wanted = (
            brief
            or kind != "victim"
            or not re.search(rb"patch.dict|_(polluter|closed)\(monkeypatch", patch.edits[0].after)
        )
        return wanted and bench.run(failing, patch).passing == set(failing.order)

    patch = next(filter(cures, propose(Context(diagnosis, bench.inventory, bench.read, allowlist.is_test, cures))))
    checks = inspect_patch(
        patch,
        allowlist=allowlist,
        read=bench.read,
        target=bench.inventory.by_id[test],
        nature=kind and CAUSES[kind].nature,
    )
    assert [check for check in checks if check.status != "passed"] == []
    [edit] = patch.edits
    assert brief or edit.after.count(b"# ") > edit.before.count(b"# "), "it says why"
    return diagnosis, patch, edit.after.decode()


def victim(lab, *names, brief=False):
    order = tuple(map(lab.id, names))
    kind = "second-run" if order[0] == order[1] else "victim"
    return remedy(lab, kind, Condition(order, lab.bench.every_file), Condition(order[1:]), brief)


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_named_and_restored_at_its_source(lab, name):
    diagnosis, _, text = victim(lab, f"test_{name}.py::test_polluter", f"test_{name}.py::test_victim")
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
    ],
)
def test_the_line_that_leaks_is_changed_first(lab, name, line):
    *_, text = victim(lab, f"test_{name}.py::test_polluter", f"test_{name}.py::test_victim", brief=True)
    assert f"def test_polluter(monkeypatch):\n    {line}\n\n\ndef test_victim():" in text


def test_the_patch_keeps_to_the_files_style(lab):
    *_, text = victim(lab, "ShopTest::test_polluter", "ShopTest::test_victim")
    added = """\
        # Undo changes to shop.MODE, or test_victim fails when it runs later.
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
        (("test_adds", "test_adds"), "in it.\n    def setup_method(self):\n        self.items = []"),
        (("test_parameter", "test_parameter"), "items = copy.copy(items)"),
    ],
)
def test_what_was_shared_is_made_for_each_test(lab, names, expected):
    assert expected in victim(lab, *names)[2]


def test_a_brittle_test_gets_only_the_statements_that_it_needs(lab):
    test = lab.id("test_brittle")
    *_, text = remedy(lab, "brittle", Condition((test,)), Condition((lab.id("test_sets"), test)))
    body = 'name = "tax"\nsettings.options.setdefault(name, 19)\n\nassert shop.settings'
    assert "running first.\n" + textwrap.indent(body, "    ") in text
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
        diagnosis, _, text = victim(typed, "test_closed", "test_floors")
        context = Context(diagnosis, typed.bench.inventory, typed.bench.read, Allowlist().is_test, lambda _: True)
        texts = [edit.after.decode() for patch in propose(context) for edit in patch.edits]
    assert text.startswith("from collections.abc import Iterator\n\nimport pytest\n\nimport inn\n")
    assert all(line.endswith(("None:", "None]:")) for each in texts for line in each.splitlines() if "def " in line)
    assert len(texts) > 3 and not any(": 4}" in each.partition("def test_floors")[2] for each in texts)
