import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci.domain.comparisons import is_reordering

FORMS = (
    lambda got, want: f"assert {got} == {want}",
    lambda got, want: f"a_test.go:9: got [{' '.join(map(str, got))}], want [{' '.join(map(str, want))}]",
    lambda got, want: f"expected: <{want}> but was: <{got}>",
    lambda got, want: f"\nexpected: {want}\n     got: {got}\n\n(compared using ==)",
)
LISTS = st.lists(st.integers(0, 3), max_size=4)


@settings(derandomize=True, deadline=None)
@given(LISTS, LISTS, st.sampled_from(FORMS))
def test_it_is_true_of_the_same_items_in_another_order(got, want, form):
    assert is_reordering(form(got, want)) == (got != want and sorted(got) == sorted(want))


@pytest.mark.parametrize(
    ("diff", "expected"),
    [
        ('- Expected  - 1\n+ Received  + 1\n\n  Array [\n-   "a",\n    "b",\n+   "a",\n  ]', True),
        ('- Expected\n+ Received\n\n  Array [\n-   "a",\n+   "c",\n    "b",\n  ]', False),
        ('- Expected\n+ Received\n\n  Array [\n-   "1",\n+   1,\n  ]', False),
    ],
)
def test_a_diff_shows_what_moved(diff, expected):
    assert is_reordering(diff) == expected
