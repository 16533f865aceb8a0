"""Uncommitted work, a whole suite at once, past runs, and progress."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.lab import PYTEST
from tests.support.projects import flakefix, git, make_project, minimal_environment, write_files
from tests.support.results import next_commands, result_of, users_work

PRODUCT = {
    "app.py": "LIMITS = {'cart': 5}\nMODE = 'live'\n\n\ndef room(used):\n    return LIMITS['cart'] - used\n",
    "conftest.py": "",
    ".gitignore": "__pycache__\n",
}
POLLUTER = "import app\n\n\ndef test_tiny_cart():\n    app.LIMITS['cart'] = 1\n    assert app.room(1) == 0\n"
VICTIM = "import app\n\n\ndef test_room():\n    assert app.room(2) == 3\n"


@pytest.mark.parametrize("new", ["tests/test_a.py", "tests/test_z.py"], ids=["victim", "polluter"])
def test_a_flake_that_is_not_committed_gets_a_patch_to_apply(tmp_path, new):
    tests = {"tests/test_a.py": VICTIM, "tests/test_z.py": POLLUTER}
    repo = make_project(tmp_path / "my app", PRODUCT | {name: text for name, text in tests.items() if name != new})
    write_files(repo, {new: tests[new]})
    before = users_work(repo)

    result = result_of(repo, "fix", "test_room", "--no-agents", "--budget", "20s", status=0)

    assert (result["outcome"], result["branch"]) == ("verified", None)
    assert users_work(repo) == before
    assert git(repo, "branch", "--format=%(refname:short)") == "main"
    assert "Kept" in flakefix(repo, "prune", "--days", "0").stdout
    [command] = (note.partition("Apply it with: ")[2] for note in result["notes"] if "Apply it" in note)
    assert next_commands(result) == [command]
    subprocess.run(command, shell=True, cwd=repo / "tests", check=True)
    assert subprocess.run([*PYTEST, "tests/test_z.py", "tests/test_a.py"], cwd=repo).returncode == 0


def test_a_mistyped_name_is_not_blamed_on_head(tmp_path):
    repo = make_project(tmp_path / "app", PRODUCT | {"tests/test_a.py": VICTIM})
    write_files(repo, {"tests/test_z.py": POLLUTER})
    done = flakefix(repo, "fix", "test_rom", "--no-agents", "--", *PYTEST)
    assert (done.returncode, "None of the 2 tests" in done.stderr, "HEAD" in done.stderr) == (2, True, False)


def test_ones_own_edit_is_proved_without_a_commit(tmp_path):
    repo = make_project(tmp_path / "app", PRODUCT | {"tests/test_a.py": VICTIM, "tests/test_z.py": POLLUTER})
    clean = flakefix(repo, "prove", "test_room", "--", *PYTEST)
    assert (clean.returncode, "no uncommitted changes" in clean.stderr) == (2, True)
    mended = POLLUTER.replace("cart():", "cart(monkeypatch):")
    mended = mended.replace("app.LIMITS['cart'] = 1", "monkeypatch.setitem(app.LIMITS, 'cart', 1)")
    write_files(repo, {"tests/test_z.py": mended, "report.xml": "<testsuite/>"})
    before = users_work(repo)

    result = result_of(repo, "prove", "test_room", status=0)

    assert result["outcome"] == "verified"
    assert re.findall(r"^\+\+\+ b/(.*)", result["attempts"][-1]["diff"], re.MULTILINE) == ["tests/test_z.py"]
    assert users_work(repo) == before


def test_one_command_clears_a_suite_and_prune_clears_up_after_it(tmp_path):
    files = {
        "tests/test_a.py": VICTIM + "\n\ndef test_full():\n    assert app.room(5) == 0\n",
        "tests/test_b.py": "import app\n\n\ndef test_live():\n    assert app.MODE == 'live'\n",
        "tests/test_y.py": "import app\n\n\ndef test_demo():\n    app.MODE = 'demo'\n    assert app.MODE\n",
        "tests/test_z.py": POLLUTER,
    }
    repo = make_project(tmp_path / "app", PRODUCT | files)

    done = flakefix(repo, "fix", "--all", "--no-agents", "--greens", "1", "--", *PYTEST)

    assert done.returncode == 0, done.stdout + done.stderr
    first, second = git(repo, "branch", "--list", "flakefix/*", "--format=%(refname:short)").split()
    summary = done.stdout.partition("Summary: 3 verified")[2]
    assert re.search(r"test_a.py::test_\w+\n  tests/test_a.py::test_\w+\n  in flakefix/", summary)
    runs = json.loads(flakefix(repo, "runs", "--json").stdout)["runs"]
    assert sorted((each["outcome"], each["test"].rpartition(":")[2]) for each in runs) == [
        ("verified", name) for name in ("test_full", "test_live", "test_room")
    ]

    git(repo, "merge", "--squash", first)
    git(repo, "commit", "-m", "Squashed")
    write_files(repo, {".git/flakefix/notes/events.jsonl": "mine"})
    assert "Would remove 3 run folders and 1 merged branch." in flakefix(repo, "prune", "--days=0", "--dry-run").stdout
    assert "Removed 0 run folders and 1 merged branch." in flakefix(repo, "prune").stdout
    assert git(repo, "branch", "--list", "flakefix/*").split() == [second]
    flakefix(repo, "prune", "--days=0")
    assert os.listdir(repo / ".git/flakefix") == ["notes"]
    git(repo, "merge", "--no-edit", second)
    assert subprocess.run([*PYTEST, *reversed(files)], cwd=repo).returncode == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_hunts_finds_can_be_handed_to_fix(tmp_path, encoding):
    repo = make_project(tmp_path / "app", PRODUCT | {"tests/test_a.py": VICTIM, "tests/test_z.py": POLLUTER})
    finds = {"finds": [{"test": "tests/test_a.py::test_room", "culprits": ["tests/test_z.py::test_tiny_cart"]}]}
    (tmp_path / "hunt.json").write_text(json.dumps(finds), encoding=encoding)

    result = result_of(repo, "fix", "--finds", tmp_path / "hunt.json", "--no-agents", "--no-remedies", status=1)

    assert result["reproduction"]["culprits"] == ["tests/test_z.py::test_tiny_cart"]
    wrong = flakefix(repo, "fix", "--finds", "app.py", "--", *PYTEST)
    assert (wrong.returncode, "hunt --json" in wrong.stderr) == (2, True)


def test_a_long_trial_is_not_silent(tmp_path):
    repo = make_project(tmp_path / "app", {"test_slow.py": "import time\n\ndef test_slow():\n    time.sleep(60)\n"})
    command = [sys.executable, "-P", "-m", "flakefix_ci", "reproduce", "test_slow", "--budget=50s", "--", *PYTEST]
    with subprocess.Popen(command, cwd=repo, env=minimal_environment(repo), stderr=subprocess.PIPE, text=True) as run:
        line = next((line for line in run.stderr if "... trial" in line), "")
        run.terminate()
    assert re.search(r"trial 1 on the untouched code, \d+ s, \d+ s of the budget left: test_slow alone", line)
