from xml.sax.saxutils import quoteattr

import pytest

from flakefix_ci.junit import parse_reports
from flakefix_ci.junit.logs import clean

TO = " \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} "


def read(tests, *logs, suite="", root=""):
    """Each test is a classname, a name and optionally a body."""
    cases = "".join(
        f"<testcase classname={quoteattr(classname)} name={quoteattr(name)}>{''.join(body)}</testcase>"
        for classname, name, *body in tests
    )
    text = f"<testsuites {root}><testsuite {suite}>{cases}</testsuite></testsuites>"
    return parse_reports([("r.xml", text.encode())], logs)


def flaky(report):
    return [(test.id, test.attempts, test.message) for test in report.having("flaky")]


NODE = "tests/v1.0/test_a.py::TestA::test_x[[1] a::b]"


@pytest.mark.parametrize(
    "log",
    [
        f"{NODE} RERUN     [ 50%]\n{NODE} PASSED    [ 50%]",
        f"{NODE} RERUN     [ 50%]\n=== rerun test summary info ===\nRERUN {NODE}\n",
        f"[gw1] [ 50%] RERUN {NODE} \n",
        f"{NODE} \n--- live log call ---\nWARNING w\nRERUN   [ 50%]",
        f"RERUN {NODE.removeprefix('tests/')}",
        f"2026-01-02T03:04:05.123456Z 01O {NODE} \n2026-01-02T03:04:06.123456Z 01O+\x1b[33mRERUN\x1b[0m [ 50%]\r\n",
    ],
)
def test_pytest_reruns(log):
    report = read([(f"tests.v1.0.test_{each}.TestA", "test_x[[1] a::b]") for each in "ab"], log)
    assert flaky(report) == [("tests.v1.0.test_a.TestA::test_x[[1] a::b]", 2, "")]


def test_a_rerun_takes_its_message_from_the_log():
    log = "RERUN t.py::x\ndef x():\n>   assert n\nE   assert 0\nPASSED t.py::x"
    assert flaky(read([("t", "x")], log)) == [("t::x", 2, "assert 0")]


def test_a_test_that_failed_every_rerun_stays_failed():
    (test,) = read([("t", "x", "<failure/>")], "t.py::x RERUN\nt.py::x RERUN\nt.py::x FAILED").tests
    assert (test.outcome, test.attempts) == ("failed", 3)


@pytest.mark.parametrize(
    ("log", "note"),
    [
        ("2 passed, 1 rerun in 0.1s", "-rR"),
        ("x failed (1 runs remaining out of 2).", "2 tests fit"),
        ("RERUN c.py::x", "no test fits"),
        ("Job's log exceeded limit of 4194304 bytes.", "size limit"),
    ],
)
def test_what_cannot_be_attributed_is_noted_and_not_guessed(log, note):
    report = read([("a", "x"), ("b", "x")], log)
    assert not flaky(report)
    assert note in report.notes[0]


def test_jest_retries_and_files_that_did_not_load():
    log = (
        " LOGGING RETRY ERRORS  shop pays\n RETRY 1 \n\n    timed out\n\n RETRY 2 \n\n    again\n\nPASS a.test.js\n"
        "FAIL b.test.js\n  ● Test suite failed to run\n\n    Cannot find module\n\nTest Suites: 1 failed\n"
    )
    report = read([("shop pays", "shop pays"), ("shop", "shop")], log)
    assert flaky(report) == [("shop pays", 3, "timed out")]
    assert report.errors == ("b.test.js: Test suite failed to run\nCannot find module",)


@pytest.mark.parametrize("start", [" ✓ a.test.ts > shop > ", " ✓ |unit| a.test.ts > shop > ", "     ✓ "])
def test_vitest_retries(start):
    tests = [("a.test.ts", "shop > pays"), ("a.test.ts", "shop > lists")]
    assert flaky(read(tests, f"{start}pays 7ms (retry x2)")) == [("a.test.ts::shop > pays", 3, "")]


def test_playwright_retries_but_not_serial_neighbours_or_expected_failures():
    at = f"[web]{TO}e2e/a.spec.ts:3:3{TO}"
    log = (
        f"  ✓  1 {at}opens (8ms)\n  ✘  2 {at}pays (1.2s)\n  ✓  3 {at}opens (retry #1) (8ms)\n"
        f"  ✓  4 {at}pays (retry #1) (9ms)\n  ✘  5 {at}known (9ms)\n\n  1) {at}pays ───\n\n    Error: late\n\n"
        f"  2 flaky\n    {at}pays ───\n    {at}lists @fast ───\n    [other]{TO}e2e/a.spec.ts:3:3{TO}opens\n"
    )
    tests = [("a.spec.ts", name) for name in ("opens", "pays", "known", "lists")]
    report = read(tests, log, suite='name="a.spec.ts" hostname="web"', root='id=""')
    assert flaky(report) == [("a.spec.ts::pays [web]", 2, "Error: late"), ("a.spec.ts::lists [web]", 2, "")]


def test_ctest_retries_and_missing_programs():
    log = (
        "1/3 Test #1: io ....***Timeout  1.0 sec\n    Test #1: io ....   Passed  0.1 sec\n"
        "2/3 Test #2: ok ....   Passed  0.1 sec\n    Test #2: ok ....   Passed  0.1 sec\n"
        "3/3 Test #3: gone ....***Not Run   0.0 sec\n"
    )
    report = read([("io", "io"), ("ok", "ok"), ("gone", "gone", '<skipped message="Unable to find executable"/>')], log)
    assert flaky(report) == [("io", 2, "")]
    assert report.errors == ("gone: CTest could not run it",)
    assert "executable is missing" in report.notes[0]


@pytest.mark.parametrize(("order", "outcome"), [(("PASS", "FAIL"), "failed"), (("FAIL", "PASS"), "flaky")])
def test_go_log_restores_the_order_of_attempts(order, outcome):
    log = "".join(f"--- {result}: TestA (0.00s)\n" for result in order) + "FAIL\tshop/cart\t0.1s\n"
    assert read([("shop/cart", "TestA", "<failure/>"), ("shop/cart", "TestA")], log).tests[0].outcome == outcome


@pytest.mark.parametrize(
    "line",
    [
        "Using --randomly-seed=42",
        "Using --random-order-seed=42",
        "Seed:        42",
        '   Running tests with seed "42"',
        "-test.shuffle 42",
        "Randomized with seed 42",
    ],
)
def test_seeds_come_from_the_log_that_failed(line):
    report = read([], "Using --randomly-seed=1\n3 passed", f"{line}\nPYTHONHASHSEED='0'\n1 failed")
    assert (report.seed, report.hash_seed) == (42, 0)


def test_clean():
    stamp = "2026-01-02T03:04:05.123456Z "
    raw = (
        f"{stamp}00O \x1b[0Ksection_start:1:step_script[collapsed=true]\r\x1b[0K\x1b[32;1mRunning\x1b[0;m\n"
        f"{stamp}01O half \n{stamp}01E warning\n{stamp}01O+a liné\r\n{stamp}01O 1%\r2%\x07\n"
        f"{stamp}00O \x1b[0Ksection_end:2:step_script\r\x1b[0K"
    )
    expected = "Running\nhalf a liné\nwarning\n1%\n2%\n"
    assert clean(raw) == clean(raw.encode()) == clean(raw.encode("utf-16")) == clean(expected) == expected
