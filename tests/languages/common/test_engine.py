"""What the languages share: faults, tracking, and files as people really save them."""

import pytest

from flakefix_ci.domain.patches import Edit
from flakefix_ci.domain.rules import ANYWHERE
from flakefix_ci.languages import rules_for
from tests.support.dialects import rejects, unpassed

PRODUCTS = {
    "a.js": "function total(a) {\n  return a * 2;\n}\nfunction wipe(a) {\n  fs.rmSync(a + 1);\n}\n",
    "a.go": "package a; func total(a int) int {\n  return a * 2\n}\nfunc wipe(a int) {\n  os.Remove(f(a + 1))\n}\n",
    "a.rb": "def total(a)\n  a * 2\nend\ndef wipe(a)\n  FileUtils.rm(a + 1)\nend\n",
    "A.java": "class A { int total(int a) {\n  return a * 2;\n}\nvoid wipe(int a) {\n  Files.delete(a + 1);\n} }\n",
    "a.kt": "fun total(a: Int): Int {\n  return a * 2\n}\nfun wipe(a: Int) {\n  File(a + 1).delete()\n}\n",
}
TEST = "it('adds', () => {\n  add('é');\n  expect(sum()).toBe(`1\n2`);\n});\n"


@pytest.mark.parametrize("path", PRODUCTS)
def test_faults_go_into_lines_that_ran(path):
    language, source = rules_for(path), PRODUCTS[path].encode()
    mutants = list(language.mutants({path: source}, {path: frozenset({2})}))
    planted = [language.plant(each, source, b"\n" + source) for each in mutants]
    assert planted[:2] == [b"\n" + source.replace(b"a * 2", fault) for fault in (b"a + 2", b"a * 3")]
    assert not list(language.mutants({path: source}, {path: frozenset({3})}))
    assert language.plant(mutants[0], source, source.replace(b"a * 2", b"2 * a")) is None


@pytest.mark.parametrize("path", PRODUCTS)
def test_a_fault_in_what_is_deleted_is_known_to_steer(path):
    mutants = rules_for(path).mutants({path: PRODUCTS[path].encode()}, {path: frozenset({5})})
    assert {each.sink for each in mutants if "a - 1" in each.replacement} == {ANYWHERE}


def test_an_assertion_is_tracked_to_its_new_lines():
    edit = Edit("a.test.js", TEST.encode(), TEST.replace("  add", "  reset();\n  add").encode())
    language = rules_for(edit.path)
    [tracked] = language.track(edit)
    assert (tracked.before, tracked.after, tracked.owner) == (range(3, 5), range(4, 6), ("adds",))
    assert language.changed(edit) == {("adds",)}


@pytest.mark.parametrize("saved", ["\ufeff" + TEST, TEST.replace("\n", "\r\n"), TEST.rstrip()])
def test_a_byte_order_mark_and_line_endings_make_no_difference(saved):
    assert unpassed("a.test.js", saved, ("add(", "reset(); add(")) == {}
    rejects("assertions", "a.test.js", saved, ("`1", "`0"))
    assert unpassed("a.test.js", saved, (saved, TEST.replace("add(", "reset(); add("))) == {}


def test_syntax_that_the_grammar_lacks_is_not_blamed_on_the_patch_nor_a_cover_for_it():
    source = TEST + "const a = b |> c(%);\n"
    assert {status for status, _ in unpassed("a.test.js", source, ("add(", "reset(); add(")).values()} == {"not-run"}
    assert unpassed("a.test.js", source, ("it(", "it.skip("))["tests"][0] == "failed"


@pytest.mark.parametrize("name", ["report", "salesReport", "profile", "port", "httpPort", "tmp_file"])
def test_only_a_resource_may_get_a_new_value(name):
    source = f"it('a', () => {{\n  const {name} = 1;\n  expect(read()).toBe({name});\n}});\n"
    refused = "assertions" in unpassed("a.test.js", source, ("= 1", "= 2"))
    assert refused == (name in ("report", "salesReport", "profile"))


def test_absurd_nesting_is_refused():
    assert "too deep" in unpassed("a.test.js", TEST, ("'é'", "[" * 5000 + "]" * 5000))["syntax"][1]
