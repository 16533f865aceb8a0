"""Patches that may hide a bug in the product, beside their honest twins."""

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.findings import Check, Diagnosis, Reproduction, Tally
from flakefix_ci.domain.suites import Case
from flakefix_ci.guards.crashes import inputs_kept
from flakefix_ci.kinds import diagnose
from flakefix_ci.languages import rules_for
from flakefix_ci.repair.doubts import Doubts
from tests.support.conditions import CAUSES, under
from tests.support.lab import open_lab

FILE = "test_inn.py"
FILES = {
    "inn.py": """
        import functools, os, pathlib

        RATES, SEEN, KEYS = {"single": 50}, {}, {0: "a", 1: "b"}

        def quote(room, nights):
            return SEEN.setdefault(room, RATES[room] * nights)

        def set_rate(room, rate):
            RATES[room] = rate

        def register(room):
            def decorator(rate):
                RATES[room] = rate()
                return rate
            return decorator

        @functools.cache
        def language():
            return os.environ.get("INN_LANGUAGE", "nl")

        class Bill:
            lines = []

            def add(self, line):
                self.lines.append(line)

        def sign(room):
            if not os.path.exists("sign"):
                pathlib.Path("sign").write_text(room)
            return pathlib.Path("sign").read_text()

        def listed(names):
            return list(set(names))

        def gathered(names):
            return set(names)

        def key(room):
            return KEYS[room]

        def book(nights):
            if not nights:
                raise ValueError("at least one night")
            return nights
    """,
    FILE: """
        import random
        import inn

        def test_short(): assert inn.quote("single", 1) == 50
        def test_long(): assert inn.quote("single", 2) == 100
        def test_sale(): inn.set_rate("single", 1)
        def test_plugin(): inn.register("suite")(lambda: 90)
        def test_one_room(): assert len(inn.RATES) == 1
        def test_by_hand(): inn.SEEN["single"] = 1
        def test_tea(): inn.Bill().add("tea")
        def test_new_bill(): assert not inn.Bill().lines
        def test_east(): assert inn.sign("east") == "east"
        def test_west(): assert inn.sign("west") == "west"
        def test_dutch(): assert inn.language() == "nl"
        def test_french(monkeypatch):
            monkeypatch.setenv("INN_LANGUAGE", "fr")
            assert inn.language() == "fr"

        def test_listed(): assert list(inn.listed(["a", "b"])) == ["a", "b"]
        def test_gathered(): assert list(inn.gathered(["a", "b"])) == ["a", "b"]

        def test_key(): assert inn.key(random.randrange(3))
        def test_book(): assert inn.book(random.randrange(2))
        def test_rooms(): assert len(inn.gathered([random.randrange(4), random.randrange(4)])) == 2
        def test_luck(): assert inn.book(random.randint(1, 2)) == 1
    """,
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("inn"), FILES) as lab:
        yield lab


def after(lab, polluter, victim):
    first, test = lab.id(polluter), lab.id(victim)
    failing = Condition((first, test))
    failure = lab.bench.run(failing, fresh=False).of(test)
    found = Reproduction(test, CAUSES["victim"], failing, Condition((test,)), failure, Tally(5, 5), (first,))
    return diagnose(lab.bench, found, thorough=False)


def by_chance(lab, name, kind, factor):
    test, seen = lab.id(name), {}
    for value in range(30):
        trial = lab.bench.run(under((test,), **{factor: value}), fresh=False)
        seen.setdefault(trial.passed(test), trial)
        if len(seen) == 2:
            break
    failing, passing = seen[False], seen[True]
    return Diagnosis(
        Reproduction(test, CAUSES[kind], failing.condition, passing.condition, failing.of(test), Tally(5, 5))
    )


def doubts(lab, diagnosis, old="import inn\n", new="import inn\nSPARE = 1\n", checks=()):
    return Doubts(lab.job(diagnosis.reproduction.test), diagnosis).about(lab.edit(FILE, old, new), checks)


@pytest.mark.parametrize(
    ("polluter", "victim", "call", "answer"),
    [
        ("test_short", "test_long", "`quote('single', 1)` gave `50`", "assert 50 == 100"),
        ("test_east", "test_west", "`sign('east')` gave", "'east' == 'west'"),
        ("test_tea", "test_new_bill", "`add('tea')`", "assert not ['tea']"),
    ],
)
def test_a_wrong_answer_after_ordinary_calls_is_shown(lab, polluter, victim, call, answer):
    [question] = doubts(lab, after(lab, polluter, victim))
    assert call in question and answer in question and question.endswith("intended?")


@pytest.mark.parametrize(
    ("polluter", "victim"),
    [
        ("test_sale", "test_long"),
        ("test_by_hand", "test_long"),
        ("test_french", "test_dutch"),
        ("test_plugin", "test_one_room"),
    ],
)
def test_state_that_a_test_sets_or_mocks_raises_no_doubt(lab, polluter, victim):
    diagnosis = after(lab, polluter, victim)
    assert diagnosis.leaks and doubts(lab, diagnosis) == []


def test_only_an_order_that_the_product_returns_raises_a_doubt(lab):
    listed, gathered = (by_chance(lab, name, "hash-seed", "hash_seed") for name in ("test_listed", "test_gathered"))
    [question] = doubts(lab, listed, "list(inn.listed", "sorted(inn.listed")
    assert "`listed(['a', 'b'])` gives the order `'b' 'a'`" in question
    assert doubts(lab, gathered, "list(inn.gathered", "sorted(inn.gathered") == []


def test_fixed_inputs_raise_a_doubt_unless_the_draws_collided(lab):
    rooms, luck = (by_chance(lab, name, "random", "seed") for name in ("test_rooms", "test_luck"))
    assert doubts(lab, rooms, "random.randrange(4), random.randrange(4)", "1, 3") == []
    [caution] = doubts(lab, luck, "random.randint(1, 2)", "1")
    assert caution.startswith("This patch replaces random inputs with fixed ones") and "raised in" not in caution


def test_a_guard_on_faults_that_did_not_run_is_a_doubt(lab):
    [caution] = doubts(lab, after(lab, "test_sale", "test_long"), checks=[Check("faults-caught", "not-run", "no line")])
    assert caution.endswith("still catches bugs: no line.")


def inputs(lab, diagnosis, old, new):
    is_test = lab.job("test_key").allowlist.is_test
    return list(inputs_kept(lab.bench, lab.edit(FILE, old, new), diagnosis.reproduction, is_test))


def test_dodging_a_crash_is_refused_and_a_pin_only_names_it(lab):
    crash = by_chance(lab, "test_key", "random", "seed")
    for narrower in ("random.randrange(2)", "0", "random.randrange(3) % 2"):
        [check] = inputs(lab, crash, "random.randrange(3)", narrower)
        assert check.status == "failed" and "bug in inn.py: `key(2)` crashes" in check.detail
    [check] = inputs(lab, crash, "def test_key():", "def test_key(): inn.KEYS[2] = 'c';")
    assert check.status == "passed"

    seeded = ("def test_key():", "def test_key(): random.seed(1);")
    assert inputs(lab, crash, *seeded) == []
    assert "raised in inn.py" in doubts(lab, crash, *seeded)[0]


def test_an_input_that_the_product_refuses_on_purpose_may_go(lab):
    assert inputs(lab, by_chance(lab, "test_book", "random", "seed"), "randrange(2)", "randrange(1, 3)") == []


WRAPPERS = {
    "a.test.js": "const shared = new Bill();\ntest('A', () => {{ {} }});\n",
    "a_test.go": "package a\nfunc TestA(t *testing.T) {{\n{}\n}}\n",
    "a_spec.rb": "it 'A' do\n{}\nend\n",
    "ATest.java": "class ATest {{ @Test void A() {{ {} }} }}\n",
}


@pytest.mark.parametrize(
    ("path", "body", "shown"),
    [
        ("a.test.js", "expect(quote(1)).toBe(50);", "quote(1)"),
        ("a.test.js", "const bill = new Bill(); bill.add(1);", "bill.add(1)"),
        ("a.test.js", "rates.single = 1; expect(quote(1)).toBe(1);", None),
        ("a.test.js", "setRate(1); expect(quote(1)).toBe(1);", None),
        ("a.test.js", "jest.spyOn(inn, 'rate'); expect(quote(1)).toBe(1);", None),
        ("a.test.js", "expect(shared.total(1)).toBe(1);", None),
        ("a_test.go", "if got := Quote(1); got != 50 { t.Fatal(got) }", "Quote(1)"),
        ("a_test.go", "Rate = 1\nif Quote(1) != 1 { t.Fatal() }", None),
        ("a_test.go", 'if err := Register("x"); err != nil { t.Fatal(err) }', None),
        ("a_spec.rb", "expect(Inn.quote(1)).to eq(50)", "Inn.quote(1)"),
        ("a_spec.rb", "Inn.rate = 1\nexpect(Inn.quote(1)).to eq(1)", None),
        ("a_spec.rb", "Inn::GUESTS << 1\nexpect(Inn.count(1)).to eq(1)", None),
        ("ATest.java", "int got = Inn.quote(1); assertEquals(50, got);", "Inn.quote(1)"),
        ("ATest.java", "Inn.rate = 1; assertEquals(1, Inn.quote(1));", None),
    ],
)
def test_in_other_languages_the_polluters_text_tells(path, body, shown):
    names = {"a_test.go": ("TestA",), "ATest.java": ("ATest", "A")}.get(path, ("A",))
    found = rules_for(path).queries(WRAPPERS[path].format(body).encode(), Case("", path, names), Case("", path))
    assert found[-1:] == ([f"`{shown}`"] if shown else [])


def test_a_dict_that_gains_an_entry_is_not_shown_as_empty_before(lab):
    [leak] = after(lab, "test_plugin", "test_one_room").leaks
    assert (leak.before, leak.after) == ("{...}", "{..., 'suite': 90}")
