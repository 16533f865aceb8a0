"""`fix`, `reproduce` and `prove` as a user runs them."""

import json
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from flakefix_ci.journal import read_events
from tests.support.lab import PYTEST
from tests.support.projects import flakefix, git, make_project, minimal_environment, write_files
from tests.support.results import next_commands, result_of, users_work
from tests.support.toolchains import shell

SHOP = Path(__file__).parents[2] / "examples/shop"


@pytest.fixture
def shop(tmp_path):
    shutil.copytree(SHOP, tmp_path / "shop", ignore=shutil.ignore_patterns("__pycache__", ".pytest_cache"))
    return make_project(tmp_path / "shop", {})


def start_work(repo):
    write_files(repo, {"shop/pricing.py": "unfinished(", "notes.txt": "staged", "tests/test_new.py": "untracked("})
    git(repo, "add", "notes.txt")
    return users_work(repo)


def test_a_failing_report_leads_to_one_branch_and_leaves_the_users_work_alone(shop, tmp_path):
    write_files(shop, {"tests/test_always.py": "def test_fails_today():\n    assert False\n"})
    git(shop, "add", "--all")
    git(shop, "commit", "-m", "A test that always fails")
    report = tmp_path / "report.xml"
    order = ["tests/test_tax.py", "tests/test_checkout.py", "-p", "no:cacheprovider", f"--junitxml={report}"]
    subprocess.run([*PYTEST, *order], cwd=shop, capture_output=True)
    before = start_work(shop)

    result = result_of(shop, "fix", "--no-agents", "--junit", report, status=0)

    assert (result["outcome"], result["draft"], result["cost_usd"]) == ("verified", False, 0)
    assert result["reproduction"]["culprits"] == ["tests/test_tax.py::test_tax_holiday"]
    assert [piece["label"] for piece in result["reproduction"]["state"]] == ["shop.pricing.TAX_PERCENT"]
    proof = result["proof"]
    assert (proof["grade"], proof["before"], proof["after"]["failures"]) == ("forced", {"failures": 5, "runs": 5}, 0)
    assert all(check["status"] == "passed" for check in result["attempts"][-1]["checks"])
    assert users_work(shop) == before
    run_dir = Path(result["run_dir"])
    assert json.loads((run_dir / "result.json").read_text())["branch"] == result["branch"]
    assert read_events(run_dir)[-1]["event"] == "result"
    assert "+@mock.patch.dict(pricing.TAX_PERCENT)" in (run_dir / "handoff.md").read_text()
    assert (run_dir / "fix.patch").read_text().strip() == git(shop, "diff", "main", result["branch"]).strip()

    again = result_of(shop, "fix", "total_includes_tax", status=0)
    assert (again["outcome"], again["branch"]) == ("nothing-to-do", result["branch"])
    assert git(shop, "branch", "--list", "flakefix/*").split() == [result["branch"]]

    git(shop, "clone", "--quiet", "--branch", result["branch"], ".", tmp_path / "fixed")
    replay = subprocess.run(result["reproduction"]["replay"], shell=True, cwd=tmp_path / "fixed", capture_output=True)
    assert replay.returncode == 0

    git(tmp_path / "fixed", "switch", "main")
    show, merge = (shell(tmp_path / "fixed", each) for each in next_commands(result))
    assert "+@mock.patch.dict" in show.stdout and merge.returncode == 0
    assert "@mock.patch.dict" in (tmp_path / "fixed/tests/test_tax.py").read_text()


def test_with_no_remedy_the_evidence_is_handed_over(shop):
    done = flakefix(shop, "fix", "test_receipt_is_sent", "--no-agents", "--no-remedies", "--", *PYTEST)
    assert done.returncode == 1, done.stderr
    assert "escalated" in done.stdout
    [page] = shop.glob(".git/flakefix/*/report.html")
    assert "15      def _deliver(" in page.read_text()  # the code around the paused line
    assert "timing: Fails if shop/receipts.py:16 runs" in done.stdout
    assert "Wait for the event itself" in done.stdout
    [handoff] = shop.glob(".git/flakefix/*/handoff.md")
    assert all(each in handoff.read_text() for each in ("--pause shop/receipts.py:16:", "In a failing run:"))
    assert not git(shop, "branch", "--list", "flakefix/*")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGQUIT])
def test_cancelling_leaves_a_result_and_nothing_else(tmp_path, number):
    started, scratch = tmp_path / "started", tmp_path / "scratch"
    scratch.mkdir()
    started.touch()
    source = f"""
        import os, time

        def test_slow():
            open({str(started)!r}, "w").write(str(os.getpid()))
            time.sleep(600)
    """
    repo = make_project(tmp_path / "project", {"test_it.py": source})
    before = start_work(repo)
    command = [sys.executable, "-m", "flakefix_ci", "fix", "test_slow", "--json", "--", *PYTEST]
    env = minimal_environment(repo) | {"TMPDIR": str(scratch)}
    # A shell's background job ignores SIGINT and SIGQUIT, and would hand that down.
    heed = partial(signal.signal, number, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=repo, env=env, stdout=subprocess.PIPE, preexec_fn=heed) as run:
        while not started.read_text() and run.poll() is None:
            time.sleep(0.05)
        run.send_signal(number)
        assert json.loads(run.communicate()[0])["outcome"] == "cancelled"
    assert run.returncode == 130
    assert users_work(repo) == before
    assert not list(scratch.iterdir())
    assert not Path(f"/proc/{started.read_text()}").exists()


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (["--", *PYTEST], 2, "Name a test"),
        (["coupon", "--", *PYTEST], 2, "matches 2 tests"),
        (["test_tax_holliday", "--", *PYTEST], 2, "The nearest is tests/test_tax.py::test_tax_holiday"),
        (["test_tax_holiday", "--budget", "soon"], 2, "--budget must be a time"),
        (["test_tax_holiday", "--", "no-such-program"], 3, "Cannot run no-such-program"),
        (["test_tax_holiday", "--", *PYTEST, "missing"], 3, "not found: missing"),
    ],
)
def test_bad_input_names_the_cause(shop, args, status, words):
    done = flakefix(shop, "reproduce", *args)
    assert done.returncode == status
    assert words in done.stdout + done.stderr


@pytest.mark.parametrize("command", [("python", "-m", "pytest"), ("pytest", "tests")])
def test_a_command_without_its_two_dashes_gets_a_hint(tmp_path, command):
    ended = flakefix(tmp_path, "reproduce", "test_it", *command)
    assert ended.returncode == 2
    assert "put `--` before the command" in ended.stderr
