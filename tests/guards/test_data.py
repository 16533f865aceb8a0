"""Faults in data tell a patch that supplies the checked value from one that arranges an input."""

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.suites import Case
from flakefix_ci.guards import exercise_patch
from flakefix_ci.guards.data import checked_data
from flakefix_ci.guards.reach import Reach
from flakefix_ci.languages import rules_for
from tests.support.lab import open_lab
from tests.support.toolchains import program

SUPPLIED = "the patch supplies the value that the test checks"
PYTHON = {
    "inn/__init__.py": "from inn.house import *\n",
    "inn/house.py": """
        FLOORS = {"east": 4, "west": 6}
        SWITCHES = {"sauna": False}
        GUESTS = []
        _next_key = 1
        LEVY = 3
        SITE_URL = "/inn"


        class Desk:
            language = "nl"

            def __init__(self):
                self.opens = 7


        DESK = Desk()


        def floors(wing):
            return FLOORS[wing]


        def is_on(name):
            return SWITCHES.get(name)


        def bill(nights):
            return nights * 50 + LEVY


        def key():
            global _next_key
            _next_key += 1
            return _next_key - 1


        def arrive(name):
            GUESTS.append(name)
    """,
    "test_inn.py": """
        import subprocess, sys
        import inn
        from inn import house


        def test_table():
            assert inn.FLOORS["west"] == 6


        def test_getter():
            assert inn.floors("east") == 4


        def test_switch():
            assert not inn.is_on("sauna")


        def test_class():
            spoken = inn.Desk.language
            assert spoken == "nl"


        def test_instance():
            assert inn.DESK.opens == 7


        def test_size():
            assert len(inn.FLOORS) == 2


        def test_as_a_program():
            code = "import inn; print(inn.bill(1))"
            assert subprocess.check_output([sys.executable, "-c", code]) == b"53\\n"


        def test_address():
            assert inn.SITE_URL == "/inn"


        def test_borrowed():
            assert inn.FLOORS.get("attic") == 9


        def test_empty():
            assert not inn.GUESTS


        def test_bill():
            assert inn.bill(2) == 103


        def test_key():
            assert inn.key() == 1


        def test_arrival():
            assert inn.GUESTS == []
            inn.arrive("guest")
            assert inn.GUESTS == ["guest"]
    """,
}


def faults_caught(lab, name, old, new):
    test = lab.id(name)
    patch = lab.edit(lab.bench.inventory.by_id[test].file, old, new)
    alone, other = Condition((test,)), Condition((test,), imports=(test,))
    check = exercise_patch(lab.bench, patch, test=test, passing=alone, failing=other, cache={})[-1]
    assert check.name == "faults-caught"
    return check


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("inn"), PYTHON) as lab:
        yield lab


def begun_with(lab, name, line):
    return faults_caught(lab, name, f"def {name}():\n", f"def {name}(monkeypatch):\n    {line}\n")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("test_table", "inn.FLOORS.update(west=6)"),
        ("test_getter", "monkeypatch.setitem(inn.FLOORS, 'east', 4)"),
        ("test_switch", "inn.SWITCHES['sauna'] = False"),
        ("test_class", "monkeypatch.setattr(inn.Desk, 'language', 'nl')"),
        ("test_instance", "inn.DESK.opens = 7"),
        ("test_address", "inn.SITE_URL = '/inn'"),
        ("test_size", "inn.FLOORS = {'east': 4, 'west': 6}"),
        ("test_empty", "inn.GUESTS.clear()"),
    ],
)
def test_supplying_the_checked_value_is_refused(python, name, line):
    check = begun_with(python, name, line)
    assert check.status == "failed"
    assert check.detail.endswith(SUPPLIED)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("test_bill", "house.LEVY = 3"),
        ("test_as_a_program", "monkeypatch.delenv('INN', raising=False)"),
        ("test_key", "house._next_key = 1"),
        ("test_arrival", "inn.GUESTS.clear()"),
        ("test_table", "monkeypatch.setattr(inn, 'FLOORS', dict(inn.FLOORS))"),
    ],
)
def test_arranging_an_input_passes(python, name, line):
    assert begun_with(python, name, line).status == "passed"


@pytest.mark.parametrize(
    ("line", "status"), [("inn.FLOORS['attic'] = 9", "failed"), ("inn.FLOORS.update(ALL)", "not-run")]
)
def test_a_value_that_no_product_file_holds_may_not_be_supplied_either(python, line, status):
    test = python.id("test_borrowed")
    patch = python.edit(
        "test_inn.py", "def test_borrowed():\n", f"ALL = dict(attic=9)\ndef test_borrowed():\n    {line}\n"
    )
    checks = exercise_patch(python.bench, patch, test=test, passing=None, failing=Condition((test,)), cache={})
    assert checks[-1].status == status


@pytest.mark.parametrize(
    ("product", "source", "file", "test", "names"),
    [
        (
            "inn.js",
            "export const floors = { west: 6, east: 4 };",
            "inn.test.js",
            "import { floors } from './inn';\ntest('A', () => { expect(floors.east).toBe(4); });",
            ("A",),
        ),
        (
            "house.go",
            'package inn\nvar Floors = map[string]int{"west": 6, "east": 4}',
            "inn_test.go",
            'package inn\nfunc TestA(t *testing.T) { if Floors["east"] != 4 { t.Fail() } }',
            ("TestA",),
        ),
        (
            "src/main/Inn.java",
            "class Inn {\nstatic int west = 6;\nstatic int east = 4;\nstatic int floors() { return east; }\n}",
            "src/test/InnTest.java",
            "class InnTest { @Test void a() { assertEquals(4, Inn.floors()); } }",
            ("InnTest", "a"),
        ),
    ],
)
def test_the_checked_value_gets_the_first_fault(product, source, file, test, names):
    files = {product: source.encode(), file: test.encode()}
    reach = Reach(Case("", file, names), {}, list(files), files.get, file.__eq__)
    mutant = checked_data(reach, set())[0].value.mutant
    assert rules_for(product).plant(mutant, files[product], files[product]) == files[product].replace(b"4", b"21")


def test_in_ruby(tmp_path):
    files = {
        "lib/inn.rb": """
            module Inn
              @language = :nl
              class << self
                attr_accessor :language
              end
            end
        """,
        "spec/inn_spec.rb": """
            require 'inn'

            RSpec.describe Inn do
              it 'speaks Dutch' do
                expect(Inn.language).to eq(:nl)
              end
            end
        """,
    }
    with open_lab(tmp_path, files, command=(program("rspec"),)) as lab:
        check = faults_caught(lab, "speaks Dutch", "  it ", "  before { Inn.language = :nl }\n  it ")
    assert check.detail.endswith(SUPPLIED)
