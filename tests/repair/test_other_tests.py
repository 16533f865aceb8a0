"""What a patch does to the tests around the flaky one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci.guards import exercise_patch
from flakefix_ci.lab.changing_ids import comparable
from flakefix_ci.lab.other_orders import OtherOrders
from flakefix_ci.lab.proof import Refuted
from flakefix_ci.lab.regression import Regression
from tests.support.lab import open_lab
from tests.support.toolchains import program

FILES = {
    "inn.py": "HOUSE = {'name': 'Swan', 'beds': 8}\n",
    "test_a.py": """
        import inn

        def test_rename():
            inn.HOUSE["name"] = "Swan"

        def test_name():
            assert inn.HOUSE["name"]

        def test_leans():
            assert inn.HOUSE["beds"] == 0
    """,
    "test_b.py": """
        import inn

        def test_closed():
            inn.HOUSE["beds"] = 0
            # end
    """,
    "test_c.py": """
        import uuid
        import pytest

        @pytest.mark.parametrize("code", [uuid.uuid4().hex for _ in range(3)])
        def test_code(code):
            assert len(code) == 32
    """,
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("others"), FILES) as lab:
        yield lab


def other_orders(lab, ending):
    orders = OtherOrders(lab.bench, lab.job("test_name").journal)
    return list(
        orders.check(lab.edit("test_b.py", "# end", ending), [lab.id("test_closed")], (), lab.bench.inventory.ids)
    )


def test_an_order_that_the_patch_breaks_is_found_behind_a_test_that_hides_it(lab):
    with pytest.raises(Refuted, match=r"test_name passed after \S+test_closed before, and now fails"):
        other_orders(lab, "inn.HOUSE = {'beds': 8}")


def test_a_test_that_only_leant_on_the_leak_is_no_objection(lab):
    assert [check.status for check in other_orders(lab, "inn.HOUSE['beds'] = 8")] == ["passed"]


def collection(lab, test, patch):
    return exercise_patch(lab.bench, patch, test=lab.id(test), passing=None, failing=None, cache={})[0]


def greens(lab, test, patch):
    return Regression(lab.bench, lab.id(test), lab.job(test).journal).greens(patch, 2)


def test_ids_that_change_by_themselves_refute_nothing(lab):
    patch = lab.edit("test_b.py", "# end", "inn.HOUSE['beds'] = 8")
    check, cautions = greens(lab, "test_name", patch)
    assert (check.status, cautions, collection(lab, "test_name", patch).status) == ("passed", (), "passed")


def test_thinning_or_breaking_such_a_test_is_still_refuted(lab):
    thinned = lab.edit("test_c.py", "range(3)", "range(2)")
    assert "no longer collected: `test_c.py::test_code (test 3 of" in collection(lab, "test_name", thinned).detail
    with pytest.raises(Refuted, match="ran before, and no longer"):
        greens(lab, "test_name", thinned)
    with pytest.raises(Refuted, match="passed before, and now fails"):
        greens(lab, "test_name", lab.edit("test_c.py", ".hex", ".urn"))


def test_titles_that_change_in_rspec(tmp_path):
    spec = """
        RSpec.describe 'inn' do
          it('opens') { expect(1).to eq(1) }
          it("takes code #{Time.now.to_f}") { expect(2).to eq(2) }
        end
    """
    with open_lab(tmp_path, {"spec/inn_spec.rb": spec}, command=(program("rspec"),)) as lab:
        assert greens(lab, "opens", lab.edit("spec/inn_spec.rb", "eq(1)", "be(1)"))[0].status == "passed"
        with pytest.raises(Refuted, match="passed before, and now fails"):
            greens(lab, "opens", lab.edit("spec/inn_spec.rb", "eq(2)", "eq(3)"))


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(["a.py::f", "a.py::g", "b.js::h"]), st.booleans())))
def test_two_runs_of_one_suite_compare_equal(tests):
    def run(salt):
        return [f"{name}[{index}{salt if changes else ''}]" for index, (name, changes) in enumerate(tests)]

    steady = set(run("x")) & set(run("y"))
    assert comparable(run("x"), steady) == comparable(run("z"), steady)
    assert len(set(comparable(run("x"), steady))) == len(tests)
