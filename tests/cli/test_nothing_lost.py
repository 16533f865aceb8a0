"""Whole runs that must lose no work and leak no secret."""

import json
import os
import subprocess
import sys

import click
import pytest

from flakefix_ci.cli.running import finish
from tests.support.lab import PYTEST
from tests.support.projects import flakefix, git, make_project, minimal_environment

PASSWORD = "Xk4q/Z8wv@2Rj7Tn5bHy-Lm3cVd6sPf9gWa1"
FILES = {
    "store.py": """
        import os

        DSN = f"host=main user=app password={os.environ.get('DB_PASSWORD')} sslmode=off"


        def host():
            return DSN.split()[0]
    """,
    "tests/test_failover.py": """
        import store


        def test_failover_moves():
            store.DSN = store.DSN.replace("main", "spare")
    """,
    "tests/test_host.py": """
        import store


        def test_host_is_main():
            assert store.host() == "host=main", store.DSN
    """,
}


def test_a_run_that_nobody_reads_leaves_an_exact_fix_and_no_password(tmp_path):
    repo = make_project(tmp_path / "project", FILES)
    env = minimal_environment(repo) | {"SONAR_PROJECT_KEY": "test_failover"}
    command = [sys.executable, "-P", "-m", "flakefix_ci", "fix", "is_main", "--", f"DB_PASSWORD={PASSWORD}", *PYTEST]
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run(command, cwd=repo, env=env, stdout=writer, stderr=writer).returncode == 0
    os.close(writer)

    [run_dir] = repo.glob(".git/flakefix/*")
    result = json.loads((run_dir / "result.json").read_text())
    said = git(repo, "show", result["branch"]) + "".join(path.read_text() for path in run_dir.iterdir())
    assert not [at for at in range(len(PASSWORD) - 4) if PASSWORD[at : at + 5] in said]
    replay = result["reproduction"]["replay"]
    assert 'DB_PASSWORD="$DB_PASSWORD"' in replay and "test_failover.py::test_failover_moves" in replay
    git(repo, "apply", run_dir / "fix.patch")
    assert not git(repo, "diff", result["branch"])


def test_an_ignored_polluter_is_never_committed(tmp_path):
    repo = make_project(tmp_path / "project", FILES | {".gitignore": "test_failover.py\n"})
    result = json.loads(flakefix(repo, "fix", "is_main", "--json", "--", *PYTEST).stdout)
    assert git(repo, "diff", "--name-only", "main", result["branch"]) == "tests/conftest.py"


@pytest.mark.parametrize(
    ("outcomes", "complete", "status"),
    [
        (["nothing-to-do", "verified"], True, 0),
        (["verified", "verified"], False, 1),
        (["escalated", "verified"], True, 1),
        (["verified", "infrastructure", "broken"], True, 3),
    ],
)
def test_the_worst_outcome_gives_the_status_and_the_best_leads(capsys, outcomes, complete, status):
    with pytest.raises(click.exceptions.Exit) as ending:
        finish([{"outcome": each} for each in outcomes], True, complete=complete)
    assert ending.value.exit_code == status
    assert json.loads(capsys.readouterr().out)["outcome"] == "verified"


def test_with_nowhere_to_put_a_fix_the_cause_is_named(tmp_path):
    repo = make_project(tmp_path / "project", FILES | {".gitignore": "test_*.py\nconftest.py\n"})
    result = json.loads(flakefix(repo, "fix", "is_main", "--json", "--", *PYTEST).stdout)
    assert (result["outcome"], result["branch"]) == ("escalated", None)
    assert "tests/test_failover.py is ignored by git" in result["summary"]


def test_two_victims_of_one_polluter_share_a_branch(tmp_path):
    source = """
        import store
        def test_moves():
            store.DSN = store.DSN.replace("main", "spare")
        def test_first():
            assert store.host() == "host=main"
        def test_second():
            assert store.host().endswith("main")
    """
    repo = make_project(
        tmp_path / "project", {x: FILES[x] for x in FILES if "test_" not in x} | {"test_all.py": source}
    )
    env = minimal_environment(repo)
    subprocess.run([*PYTEST, f"--junitxml={tmp_path}/report.xml"], cwd=repo, env=env, capture_output=True)
    done = flakefix(repo, "fix", "--junit", tmp_path / "report.xml", "--greens", "1", "--json", "--", *PYTEST)
    first = json.loads(done.stdout)
    [second] = first["others"]
    assert (done.returncode, second["outcome"], second["branch"]) == (0, "verified", first["branch"])
    assert git(repo, "branch", "--list", "flakefix/*").split() == [first["branch"]]
