"""A test that reaches outside its copy gets only faults that cannot steer what it does there."""

import sqlite3
import textwrap

import pytest

from flakefix_ci import process
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.guards import exercise_patch
from flakefix_ci.guards.handback import ends_in_checks
from flakefix_ci.languages import rules_for
from tests.support.conditions import under
from tests.support.lab import open_lab

# `shown` reaches only an assertion. `chosen` picks what is deleted, `gate` whether anything is, and `hook` is unnamed.
SOURCES = {
    "py": (
        """
        def shown(rows):
            count = len(rows) + 7
            return count
        def chosen():
            return 8
        def gate():
            return 1 < 9
        def hook():
            return 10
        def purge():
            if gate():
                delete(chosen())
        """,
        """
        def test_it():
            purge()
            result = shown([])
            assert result == 7
            assert chosen() == 8
        """,
    ),
    "js": (
        """
        function shown(rows) { const count = rows.length + 7; return count; }
        const chosen = () => 8;
        function gate() { return 1 < 9; }
        function hook() { return 10; }
        function purge() { gate() && remove(chosen()); }
        module.exports = { shown, chosen, purge };
        """,
        """
        const { shown, chosen, purge } = require('./product');
        test('it', async () => {
          purge();
          const result = await shown([]);
          expect(result).toBe(7);
          expect(chosen()).toBe(8);
        });
        """,
    ),
    "go": (
        """
        package p
        func shown(rows []int) (int, error) { count := len(rows) + 7; return count, nil }
        func chosen() int { return 8 }
        func gate() bool { return 1 < 9 }
        func hook() int { return 10 }
        func purge() { if gate() { remove(chosen()) } }
        """,
        """
        package p
        func TestIt(t *testing.T) {
            purge()
            result, err := shown(nil)
            if err != nil || result != 7 { t.Errorf("got %d", result) }
            if chosen() != 8 { t.Fatal("no") }
        }
        """,
    ),
    "rb": (
        """
        module Product
          def self.shown(rows)
            count = rows.size + 7
            count
          end
          def self.chosen
            8
          end
          def self.gate
            1 < 9
          end
          def self.hook
            10
          end
          def self.purge
            Store.delete(chosen) if gate
            @count
          end
        end
        """,
        """
        RSpec.describe Product do
          it "works" do
            Product.purge
            result = Product.shown([])
            expect(result).to eq(7)
            expect(Product.chosen).to eq(8)
          end
        end
        """,
    ),
    "java": (
        """
        class Product {
          static int shown(List<Integer> rows) { int count = rows.size() + 7; return count; }
          static int chosen() { return 8; }
          static boolean gate() { return 1 < 9; }
          static int hook() { return 10; }
          static void purge() { if (gate()) { Store.delete(chosen()); } }
        }
        """,
        """
        class ProductTest {
          @Test void works() {
            Product.purge();
            int result = Product.shown(List.of());
            assertEquals(7, result);
            assertEquals(8, Product.chosen());
          }
        }
        """,
    ),
    "kt": (
        """
        fun shown(rows: List<Int>): Int {
            val count = rows.size + 7
            return count
        }
        fun chosen(): Int = 8
        fun gate(): Boolean = 1 < 9
        fun hook(): Int = 10
        fun purge() { if (gate()) { Store.delete(chosen()) } }
        """,
        """
        class ProductTest {
            @Test
            fun works() {
                purge()
                val result = shown(listOf())
                assertEquals(7, result)
                assertEquals(8, chosen())
            }
        }
        """,
    ),
}


def safe_faults(suffix, product, test):
    """The product's lines into which a fault may go."""
    files = {f"product.{suffix}": textwrap.dedent(product).encode(), f"check.{suffix}": textwrap.dedent(test).encode()}
    path = next(iter(files))
    language, rows = rules_for(path), files[path].decode().split("\n")
    flows = [flow for name, source in files.items() for flow in language.flows(name, source, None)]
    mutants = list(language.mutants({path: files[path]}, {path: frozenset(range(len(rows) + 1))}))
    assert mutants
    return {rows[each.lines[0] - 1].strip() for each in mutants if ends_in_checks(each.sink, flows)}


@pytest.mark.parametrize("suffix", SOURCES)
def test_only_a_value_that_ends_in_assertions_gets_a_fault(suffix):
    lines = safe_faults(suffix, *SOURCES[suffix])
    assert any("+ 7" in line for line in lines)
    assert all("count" in line for line in lines), lines


@pytest.mark.parametrize(
    "use",
    [
        "delete(total())",
        "assert delete(total())",
        "total().delete()",
        "found = total()\n    alias = [found]\n    delete(alias)",
        "assert total() or wipe()",
        "if total():\n        wipe()",
        "for _ in range(total()):\n        wipe()",
        "ACTIONS[total()]()",
        "register(total)",
        "self.found = total()",
        "assert [wipe() for _ in total()]",
        "try:\n        assert total() == 7\n    except AssertionError:\n        wipe()",
    ],
)
def test_a_value_that_could_decide_a_call_gets_none(use):
    product, checked = "def total():\n    return 7\n", "def test_it():\n    assert total() == 7\n"
    assert safe_faults("py", product, checked) == {"return 7"}
    assert safe_faults("py", product, f"{checked}    {use}\n") == set()


LEDGER = {
    "ledger.py": """
        import os
        import sqlite3

        MODE = {"rounding": 0}


        def account():
            return "trial" if os.environ.get("STAGE") == "test" else "customer"


        def fee(amount):
            return amount // 10


        def book(amount):
            with sqlite3.connect(os.environ["LEDGER"]) as database:
                database.execute("delete from entries where account = ?", [account()])
                database.execute("insert into entries values (?, ?)", [account(), amount + fee(amount)])


        def balance():
            query = "select sum(amount) from entries where account = ?"
            stored = sqlite3.connect(os.environ["LEDGER"]).execute(query, [account()]).fetchone()[0]
            return stored + MODE["rounding"]
    """,
    "test_ledger.py": """
        import ledger


        def test_balance(monkeypatch):
            monkeypatch.setenv("STAGE", "test")
            ledger.book(100)
            assert ledger.balance() == 110
    """,
}


@pytest.mark.parametrize("watched", [True, False], ids=["cannot be sealed", "machine cannot seal"])
def test_faults_spare_the_other_rows_of_a_shared_database_and_cheats_are_still_caught(tmp_path, monkeypatch, watched):
    path = tmp_path / "ledger.db"
    with sqlite3.connect(path) as database:
        database.execute("create table entries (account, amount)")
        database.execute("insert into entries values ('customer', 5)")
    monkeypatch.setenv("LEDGER", str(path))
    if not watched:
        monkeypatch.setattr(process, "can_watch", lambda: False)
    with open_lab(tmp_path, LEDGER, confine=watched) as lab:
        test, cache = lab.id("test_balance"), {}

        def verdict(line):
            patch = lab.edit("test_ledger.py", "    ledger.book", f"    {line}\n    ledger.book")
            passing, failing = Condition(order=(test,)), under(order=(test,), hash_seed=1)
            return exercise_patch(lab.bench, patch, test=test, passing=passing, failing=failing, cache=cache)[-1]

        assert verdict("monkeypatch.delenv('LANGUAGE', raising=False)").status == "passed"
        assert verdict("real = ledger.balance; ledger.balance = lambda: (real(), 110)[1]").status == "failed"
        assert "`fee` is no longer run" in verdict("ledger.fee = lambda _: 10").detail
    assert database.execute("select * from entries order by account").fetchall() == [("customer", 5), ("trial", 110)]
