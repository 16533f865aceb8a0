import math

from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci.domain.minimise import halve, minimise
from flakefix_ci.domain.state import Leak, Place
from flakefix_ci.kinds.order.naming import narrow

seeded = settings(derandomize=True, max_examples=150, deadline=None)


@seeded
@given(st.data(), st.integers(1, 500))
def test_finds_exactly_the_items_needed_together_in_logarithmic_trials(data, size):
    needed = data.draw(st.sets(st.integers(0, size - 1), max_size=4))
    trials = []

    def holds(items):
        trials.append(items)
        assert items == sorted(items)
        return needed <= set(items)

    assert minimise(range(size), holds) == sorted(needed)
    assert len(trials) <= 1 + len(needed) * (math.ceil(math.log2(size)) + 2)


@seeded
@given(st.lists(st.sampled_from(["polluter", "cleaner", "bystander"]), max_size=30))
def test_a_cleaner_never_leads_to_a_wrong_answer(roles):
    tests = list(enumerate([*roles, "polluter", "bystander"]))

    def polluted(order):
        return [role for _, role in order if role != "bystander"][-1:] == ["polluter"]

    assert [role for _, role in minimise(tests, polluted)] == ["polluter"]


def leak(key, kind="attribute", file="shop.py"):
    return Leak(key, kind, key, "added", place=None if kind == "import" else Place("module", key, (".x",), file))


def test_the_projects_own_state_is_preferred_to_an_import_that_would_do_too():
    leaks = [leak("module", "import"), leak("library", file=""), leak("own"), leak("noise")]
    found = narrow(leaks, lambda chosen: any(each.key != "noise" for each in chosen))
    assert [each.key for each in found] == ["own"]


def test_a_piece_is_found_even_where_undoing_everything_breaks_the_test():
    leaks = [leak("needed"), leak("cause"), leak("noise")]
    found = narrow(leaks, lambda chosen: {"cause"} == {each.key for each in chosen} - {"noise"})
    assert [each.key for each in found] == ["cause"]


@seeded
@given(st.data(), st.lists(st.integers(0, 50), min_size=1, max_size=300))
def test_halving_finds_a_lone_item_for_less_than_the_cost_of_all(data, costs):
    culprit = data.draw(st.integers(0, len(costs) - 1))
    tried = []

    def holds(items):
        tried.append(items)
        return culprit in items

    assert halve(range(len(costs)), holds, costs.__getitem__) == culprit
    assert len(tried) <= math.ceil(math.log2(len(costs)))
    assert sum(costs[item] for items in tried for item in items) <= sum(costs) * len(tried) / 2


@seeded
@given(st.sets(st.integers(0, 99), min_size=1))
def test_halving_at_equal_cost_names_the_last_of_several(culprits):
    assert halve(range(100), lambda items: not culprits.isdisjoint(items), lambda _: 0) == max(culprits)


def test_modules_that_were_reloaded_together_are_put_back_together():
    api, helpers = (Leak(name, "reload", name, "changed") for name in ("api", "helpers"))
    leaks = [api, helpers, Leak("other", "env", "other", "changed")]
    assert set(narrow(leaks, lambda undone: api in undone)) == {api, helpers}
