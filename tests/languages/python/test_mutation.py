from textwrap import dedent

from hypothesis import given, settings
from hypothesis import strategies as st

from flakefix_ci.domain.patches import Edit
from flakefix_ci.languages.python.rules.rules import PythonRules

EVERY_LINE = frozenset(range(200))


def mutants(source, lines=EVERY_LINE):
    return list(PythonRules().mutants({"a.py": dedent(source).encode()}, {"a.py": lines}))


def test_only_lines_that_ran_inside_functions_are_mutated():
    found = mutants("A = 1\ndef f(x):\n    if x:\n        return 1\n    return 2\n", frozenset({1, 3, 5}))
    assert {each.lines[0] for each in found} == {3, 5}


def test_the_first_few_are_spread_over_the_functions():
    found = mutants("def f(x):\n    return x + 1 + 2 + 3\ndef g(x):\n    return x * 2\ndef h(x):\n    return x\n")
    assert [each.lines[0] for each in found[:3]] == [2, 4, 6]


def test_waits_and_addresses_are_left_alone():
    assert mutants("def f(s):\n    time.sleep(1)\n    s.connect(('localhost', 80))\n") == []


def test_a_fault_follows_its_line_through_a_product_fix():
    original = b"def f(x):\n    y = x\n    return y + 1\n"
    mutant = mutants(original.decode())[0]
    moved = original.replace(b"    y = x\n", b"    lock()\n    y = x\n")
    assert PythonRules().plant(mutant, original, moved) == moved.replace(b"y + 1", b"(y - 1)")
    assert PythonRules().plant(mutant, original, original.replace(b"y + 1", b"1 + y")) is None


EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "1", "'é€'", "True", "f'{x + 1}'", "2.5"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["({} +\n {})", "({} < {})", "({} and {})", "len([{}, {}])", "({} if {} else 0)"]),
        inner,
        inner,
    ),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(EXPRESSIONS, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_every_fault_compiles_and_differs(expression, newline, encoding):
    source = f"def f(x):\n    x.é = 'ü'; return {expression}\n".replace("\n", newline).encode(encoding)
    found = list(PythonRules().mutants({"a.py": source}, {"a.py": EVERY_LINE}))
    assert found
    for mutant in found:
        planted = PythonRules().plant(mutant, source, source)
        compile(planted, "a.py", "exec", dont_inherit=True)
        assert not PythonRules().is_cosmetic(Edit("a.py", source, planted))
