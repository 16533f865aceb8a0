"""The real `go test`."""

import subprocess

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.domain.trials import Watch
from flakefix_ci.languages.go.command import GoCommand
from tests.support.lab import open_lab
from tests.support.projects import make_project
from tests.support.toolchains import commit_on, order, outcomes, program, result_of, shell, statuses

SHOP = """\
package shop

var Rate = 2

func Total(price int) int {
	return price * Rate
}

func Unused() int {
	return 1
}
"""
TESTS = """\
package shop

import "testing"

func TestTotal(t *testing.T) {
	t.Run("of three", func(t *testing.T) {
		if got := Total(3); got != 6 {
			t.Errorf("got %d", got)
		}
	})
}

func TestSale(t *testing.T) {
	Rate = 1
	if Total(3) != 3 {
		t.Fatal("no sale")
	}
}
"""
PROJECT = {"go.mod": "module example.com/shop\n\ngo 1.19\n", "shop.go": SHOP, "shop_test.go": TESTS}
ODD = """\
package odd

import (
	"testing"
	"time"
)

var runs, armed int

func TestOnce(t *testing.T) {
	note(t, "starting")
	if runs++; runs > 1 {
		t.Fatal("again")
	}
}

func note(t *testing.T, text string) {
	t.Helper()
	t.Log(text)
}

func TestArm(t *testing.T) { armed++ }

func TestGoroutine(t *testing.T) {
	if armed > 0 {
		go panic("boom")
		time.Sleep(time.Minute)
	}
}

func TestZone(t *testing.T) {
	if _, offset := time.Now().Zone(); offset == 9*3600 {
		time.Sleep(time.Hour)
	}
}

func TestSkipped(t *testing.T) { t.Skip() }
"""
# Says what the race detector says. The real one needs the standard library compiled anew, which takes half a minute.
RACE = r"""package odd

import (
	"fmt"
	"runtime"
	"testing"
)

func TestRace(t *testing.T) {
	_, file, line, _ := runtime.Caller(0)
	fmt.Printf("==================\nWARNING: DATA RACE\nWrite at 0x00c0 by goroutine 8:\n")
	fmt.Printf("  odd.TestRace()\n      %s:%d +0x44\n==================\n", file, line)
	t.Error("race detected during execution of test")
}
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Go's own build cache, so that the standard library is compiled once on a machine."""
    found = subprocess.run([program("go"), "env", "GOCACHE"], capture_output=True, text=True).stdout.strip()
    return found if found.startswith("/") else str(tmp_path_factory.mktemp("go"))


@pytest.fixture(scope="module")
def lab(tmp_path_factory, cache):
    # Options that would defeat the lab, were they left in force.
    command = (f"GOCACHE={cache}", "go", "test", "-failfast", "-count", "3", "-shuffle=on", "./...")
    with open_lab(tmp_path_factory.mktemp("go"), {**PROJECT, "odd/odd_test.go": ODD}, command=command) as lab:
        yield lab


def test_tests_are_listed_and_known_by_gos_own_names(lab):
    assert lab.bench.inventory.ids[:3] == (
        "shop_test.go::TestTotal",
        "shop_test.go::TestSale",
        "odd/odd_test.go::TestOnce",
    )
    assert lab.id("TestTotal/of_three") == lab.id("example.com/shop.TestTotal") == "shop_test.go::TestTotal"


def test_an_exact_order_is_imposed_after_the_other_packages(lab):
    names = ("TestSale", "TestSkipped", "TestGoroutine", "TestZone", "TestOnce", "TestArm")
    trial = lab.bench.run(order(lab, *names))
    assert outcomes(trial) == [(name, "skipped" if name == "TestSkipped" else "passed") for name in names]


@pytest.mark.parametrize("main", ["", "func TestMain(runner *testing.M) { runner.Run() }\n"], ids=["bare", "TestMain"])
def test_a_long_order_is_exact_too(tmp_path, cache, main):
    names = [f"TestN{number * 7 % 20:02}" for number in range(20)]
    source = 'package many\nimport "testing"\n' + main + "".join(f"func {x}(*testing.T) {{}}\n" for x in sorted(names))
    files = {"go.mod": PROJECT["go.mod"], "many_test.go": source}
    with open_lab(tmp_path, files, command=(f"GOCACHE={cache}", "go", "test", "./...")) as lab:
        assert outcomes(lab.bench.run(order(lab, *names))) == [(name, "passed") for name in names]


def test_a_second_run_shares_the_process(lab):
    trial = lab.bench.run(order(lab, "TestOnce", "TestOnce"))
    assert outcomes(trial) == [("TestOnce", "passed"), ("TestOnce", "failed")]
    failure = trial.executions[-1]
    assert (failure.message, failure.signature.statement) == ("odd_test.go:13: again", 't.Fatal("again")')


def test_a_panic_fails_its_test_and_the_package_and_the_suite_goes_on(lab):
    trial = lab.bench.baseline
    assert trial.of(lab.id("TestGoroutine")).signature.error == "crash"
    assert trial.passed(lab.id("TestZone"))
    outside = trial.executions[0]
    assert (outside.test, outside.status) == (OUTSIDE, "failed")
    assert "may be a bug in the code under test" in outside.caution
    assert trial.errors == ("odd/odd_test.go: panic: boom",)


def test_a_hang_in_another_zone_is_blamed_on_its_test(lab):
    trial = lab.bench.run(order(lab, "TestZone", timezone="Asia/Tokyo"), timeout=1)
    assert trial.of(lab.id("TestZone")).signature.error == "hang"


def test_a_filter_that_matches_nothing_is_no_pass(lab):
    trial = lab.bench.run(order(lab, "TestTotal"), lab.edit("shop_test.go", "TestTotal", "TestSum"))
    assert trial.of(lab.id("TestTotal")) is None
    assert "did not run" in trial.errors[0]


def test_no_cache_serves_old_code_and_lines_are_covered(lab):
    alone, test = order(lab, "TestTotal"), lab.id("TestTotal")
    lines = lab.bench.run(alone, watch=Watch(lines=True)).lines["shop.go"]
    assert 6 in lines and 10 not in lines
    assert lab.bench.run(alone, lab.edit("shop.go", "= 2", "= 3")).failed(test)
    assert "undefined: Fee" in lab.bench.run(alone, lab.edit("shop.go", "* Rate", "* Fee")).errors[0]


def test_a_reports_entries_lead_to_tests(lab):
    def identified(name, outcome):
        entry = Entry("", "example.com/shop/odd", name, outcome=outcome)
        return lab.bench.runner.identify(entry, lab.bench.inventory)

    assert identified("TestArm", "passed") == identified("TestOnce/a", "failed").replace("Once", "Arm")
    assert identified("TestOnce/b", "passed") is None
    assert identified("TestTotal", "failed") is None
    assert identified("TestMain", "failed") == OUTSIDE


def test_only_the_chosen_tests_run_whatever_their_names_and_the_users_pattern(tmp_path, cache):
    def package(name, *tests):
        bodies = "".join(f"func Test{each}(t *testing.T) {{}}\n" for each in tests)
        return {f"{name}/a_test.go": f'package {name}\nimport "testing"\n{bodies}'}

    files = {"go.mod": PROJECT["go.mod"], **package("a", "A", "Out"), **package("b", "A", "B"), **package("c", "C")}
    command = (f"GOCACHE={cache}", "go", "test", r"-run=TestA/sub|Test\p{Lu}\z", "./...")
    with open_lab(tmp_path, files, command=command) as lab:
        first, namesake, second, last = lab.bench.inventory.ids
        trial = lab.bench.run(Condition(order=(first, second, last)))
    assert namesake == "b/a_test.go::TestA" and trial.passing == {first, second, last, OUTSIDE}
    assert trial.output.count("=== RUN") == 3


@pytest.mark.parametrize(
    ("run", "top_level", "subtests"),
    [("", "", ""), ("A/x/y", "A", "/x/y"), ("A/x|B", "A|B", ""), (r"(A|B/)[/|]\//x", r"(A|B/)[/|]\/", "/x")],
)
def test_a_pattern_is_split_as_go_splits_it(run, top_level, subtests):
    command = GoCommand.of(["go", "test", f"-run={run}"])
    assert (command.top_level, command.subtests) == (top_level, subtests)


def test_a_failure_is_placed_by_what_the_projects_own_assertion_prints(tmp_path, cache):
    source = (
        'package own\nimport ("fmt"; "log"; "testing")\ntype sink struct{ *testing.T }\n'
        'func (s sink) Write(p []byte) (int, error) { s.Helper(); s.Log("ready"); return len(p), nil }\n'
        'func TestOwn(t *testing.T) {\n\tlog.New(sink{t}, "", 0).Print()\n'
        '\tfmt.Println("own_test.go:7: cold"); t.FailNow()\n}\n'
    )
    files = {"go.mod": PROJECT["go.mod"], "own_test.go": source}
    with open_lab(tmp_path, files, command=(f"GOCACHE={cache}", "go", "test", ".")) as lab:
        failure = lab.bench.run(Condition(order=(lab.id("TestOwn"),))).of(lab.id("TestOwn"))
    assert (failure.line, failure.message) == (7, "own_test.go:7: cold")


def test_a_race_report_is_flagged(tmp_path, cache):
    files = {**PROJECT, "odd/race_test.go": RACE}
    with open_lab(tmp_path, files, command=(f"GOCACHE={cache}", "go", "test", "./odd")) as lab:
        trial = lab.bench.run(Condition(order=(lab.id("TestRace"), OUTSIDE)))
    assert [(each.signature.error, "data race" in each.caution) for each in trial.executions] == [
        ("DATA RACE", True)
    ] * 2


def test_gotestsums_report_is_reproduced_and_a_cleanup_is_proven(tmp_path, cache):
    program("gotestsum")
    repo = make_project(tmp_path / "shop", PROJECT)
    report = tmp_path / "report.xml"
    command = ("gotestsum", "--junitfile", str(report), "--", "-shuffle=on", "./...")
    assert shell(repo, " ".join([*command[:4], "-count=2"]), GOCACHE=cache).returncode == 1

    commit_on(
        repo, "mended", {"shop_test.go": TESTS.replace("\tRate = 1", "\tt.Cleanup(func() { Rate = 2 })\n\tRate = 1")}
    )
    result = result_of(repo, "prove", "TestTotal", "--junit", report, "--fix", "mended", "--", *command, GOCACHE=cache)
    assert result["test"] == "shop_test.go::TestTotal"
    assert (result["reproduction"]["kind"], result["reproduction"]["culprits"]) == (
        "victim",
        ["shop_test.go::TestSale"],
    )
    assert result["reproduction"]["replay"].startswith("go test ")
    assert "got 3" in shell(repo, result["reproduction"]["replay"], GOCACHE=cache).stdout
    assert (result["outcome"], result["proof"]["grade"], result["draft"]) == ("verified", "forced", False)
    assert statuses(result)["faults-caught"] == statuses(result)["assertions"] == "passed"


@pytest.mark.parametrize(
    ("line", "flags", "packages", "last"),
    [
        ("go test", (), (".",), ()),
        ("go test -v -tags it -race -cover ./a ./b -update", ("-tags=it", "-race"), ("./a", "./b"), ("-update",)),
        ("go test -timeout 5m ./... -args -db x", ("-timeout=5m",), ("./...",), ("-args", "-db", "x")),
        ("gotestsum --junitfile r.xml", (), ("./...",), ()),
        ("go tool gotestsum --rerun-fails --packages=./a -- -short", ("-short",), ("./a",), ()),
        ("gotestsum --raw-command -- go test -json ./a", (), ("./a",), ()),
    ],
)
def test_a_command_is_taken_apart(line, flags, packages, last):
    command = GoCommand.of(line.split())
    assert (command.flags, command.packages, command.for_binary) == (flags, packages, last)


def test_make_is_asked_which_go_test_it_runs(tmp_path):
    makefile = (
        "export SHOP := open\ntest:\n"
        "\tgo test -tags=sale -count=3 -coverprofile=c.out $$(go list ./... | grep -v slow)\n"
        "\tgo tool cover -func=c.out\n"
    )
    tagged = """
        //go:build sale

        package shop

        import (
        \t"os"
        \t"testing"
        )

        func TestOpen(t *testing.T) {
        \tif os.Getenv("SHOP") != "open" {
        \t\tt.Fatal("closed")
        \t}
        }
    """
    files = PROJECT | {"Makefile": makefile, "open_test.go": tagged, "slow/shop.go": SHOP, "slow/a_test.go": TESTS}
    program("go")
    with open_lab(tmp_path, files, command=(program("make"), "test")) as lab:
        assert lab.bench.inventory.files == {"open_test.go", "shop_test.go"}
        condition = order(lab, "TestOpen", "TestSale", "TestTotal")
        expected = [("TestOpen", "passed"), ("TestSale", "passed"), ("TestTotal", "failed")]
        assert outcomes(lab.bench.run(condition)) == expected
        assert lab.bench.plain_command(condition)[:4] == ["SHOP=open", "go", "test", "-tags=sale"]
