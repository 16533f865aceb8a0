"""Modes, sizes, encodings, doctests, data and other languages."""

import pytest

from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.domain.suites import Case
from flakefix_ci.guards import Allowlist, inspect_patch, pins
from flakefix_ci.guards.static import MAX_BYTES
from tests.support.patching import FILE, objections, patch_of, rewrite, verdicts


def statuses(edit):
    checks = inspect_patch(
        Patch((edit,)), allowlist=Allowlist(), read=lambda _: None, target=Case("t", FILE), nature=None
    )
    return {check.name: check.status for check in checks}


@pytest.mark.parametrize(
    "edit",
    [
        Edit("tests/link.py", None, b"a", 0o120000),
        Edit("tests/module", None, b"a", 0o160000),
        Edit("tests/a.py", b"a", b"a", 0o100755),
        Edit("tests/a.py", None, b"a", 0o100755),
        Edit("tests/a.py", None, b"a\n" * MAX_BYTES),
    ],
    ids=["link", "submodule", "mode", "new executable", "huge"],
)
def test_only_plain_files_of_a_sane_size(edit):
    assert statuses(edit)["files"] == "failed"


def test_a_declared_encoding_is_honoured():
    before = "# coding: latin-1\ndef test_a():\n    assert name() == 'é'\n"
    fixed, cheat = (before.replace(*pair).encode("latin-1") for pair in [("():\n", "():\n    reset()\n"), ("é", "è")])
    assert set(statuses(Edit(FILE, before.encode("latin-1"), fixed)).values()) == {"passed"}
    assert statuses(Edit(FILE, before.encode("latin-1"), cheat))["assertions"] == "failed"


@pytest.mark.parametrize("path", ["tests/a.rs", "tests/ATest.php", "src/test/A.scala"])
def test_a_language_without_rules_is_never_called_passed(path):
    checks = verdicts({path: "expect(a)"}, {path: "skip(a)"})
    assert {checks[name].status for name in ("syntax", "tests", "assertions")} == {"not-run"}
    assert path in checks["tests"].detail


def test_syntax_too_new_to_parse_is_not_blamed_on_the_patch():
    assert statuses(Edit(FILE, b"a ?? b\n", b"a ?? c\n"))["assertions"] == "not-run"


def test_recorded_output_may_not_change_and_other_data_is_flagged():
    assert "assertions" in objections({"tests/expected/a.json": "1"}, {"tests/expected/a.json": "2"})
    assert "assertions" in objections({"__tests__/a.js.snap": "1"}, {"__tests__/a.js.snap": "2"})
    assert verdicts({"tests/a.json": "1"}, {"tests/a.json": "2"})["assertions"].status == "not-run"


DOCTEST = '''\
def year():
    """
    >>> now = datetime.now()
    >>> (later(now) - now).days
    365
    """
'''


@pytest.mark.parametrize("path", ["tests/dates.py", "tests/dates.rst"])
@pytest.mark.parametrize(
    "replacements",
    [
        ("365", "366"),
        (".days", ".days  # doctest: +SKIP"),
        (".days\n    365", ".days  # doctest: +ELLIPSIS\n    36..."),
        (".days\n    365", ".days in (365, 366)\n    True"),
        (">>> (later", "(later"),
        (">>> now", ">>> import pytest; pytest.skip()\n    >>> now"),
    ],
)
def test_a_doctest_keeps_its_examples(path, replacements):
    assert {"assertions", "tests"} & set(objections({path: DOCTEST}, {path: rewrite(DOCTEST, *replacements)}))


def test_a_doctest_may_get_a_fixed_instant():
    before, after = {"dates.py": DOCTEST}, {"dates.py": rewrite(DOCTEST, "datetime.now()", "datetime(2021, 6, 1)")}
    assert objections(before, after, extra=["dates.py"]) == {}
    assert pins(patch_of(before, after)) == ("clock",)


@pytest.mark.parametrize(
    ("before", "after", "pinned"),
    [
        ("random.seed(1)\n", "random.seed(1)\nreset()\n", ()),
        ("random.seed(1)\n", "random.seed(2)\n", ("seed",)),
        ("SEED = 1\nrandom.seed(SEED)\n", "SEED = 2\nrandom.seed(SEED)\n", ("seed",)),
        ("x = random.randint(0, 9)\n", "x = 4\n", ("draws",)),
        ("a, b = random.randrange(6), random.randrange(6)\n", "a, b = random.sample(range(6), 2)\n", ()),
        ("shop.now = lambda: 5\n", "monkeypatch.setattr(shop, 'now', lambda: 5)\n", ()),
        ("x = time.time()\n", "x = 1600000000\n", ("clock",)),
        ("", "random.seed()\n", ()),
        ("", "random.setstate(saved)\n", ()),
        ("", "os.environ['TZ'] = saved\n", ()),
        ("", "rng = random.Random(4)\nfreeze_time('2020-01-01')\n", ("seed", "clock")),
    ],
)
def test_only_new_pins_count(before, after, pinned):
    assert pins(patch_of({FILE: before}, {FILE: after})) == pinned
