import pytest

from flakefix_ci.domain.findings import Failure
from flakefix_ci.domain.trials import Execution, Signature
from flakefix_ci.lab.signatures import resembles

SEEN = Execution(
    "t", "failed", 0, Signature("AssertionError", "tests/test_a.py", "assert total() == 3"), "assert 4 == 3", line=9
)


def read(path):
    return b"\n" * 8 + b"    assert total() == 3\n    assert other() == 2\n"


@pytest.mark.parametrize(
    ("message", "details", "same"),
    [
        ("", "", True),
        ("assert 17 == 3", "", True),
        ("assert 17 == 3", "def t():\n>       assert total() == 3\nE       assert 17 == 3", True),
        ("assert 1 == 2", "def t():\n    assert total() == 3\n>       assert other() == 2\nE  assert 1 == 2", False),
        ("KeyError: 'a'", "def t():\n>       assert total() == 3\nE       KeyError: 'a'", False),
        ("ConnectionError: refused", "", False),
        ("AssertionError", 'File "test_a.py", line 4\n    assert total() == 3\nAssertionError', True),
    ],
)
def test_values_may_differ_but_not_the_error_or_the_statement(message, details, same):
    assert resembles(SEEN, Failure("t", message, details), read) is same


@pytest.mark.parametrize(("line", "same"), [(9, True), (10, False), (3, True), (400, True)])
def test_a_line_number_counts_unless_the_file_has_changed_since(line, same):
    assert resembles(SEEN, Failure("t", "assert 1 == 3", f"at /builds/tests/test_a.py:{line}:5"), read) is same


@pytest.mark.parametrize(
    ("message", "details", "same"),
    [
        ("Failed: Timeout >30.0s", "", True),
        ("assert 1 == 3", "def t():\n    wait(timeout=5)\n>   assert total() == 3", False),
    ],
)
def test_a_hang_matches_only_a_report_of_one(message, details, same):
    assert resembles(Execution("t", "failed", 0, Signature("hang")), Failure("t", message, details), read) is same
