import json
import subprocess
import sys

import jsonschema
import pytest

from flakefix_ci import stopping
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.domain.findings import Attempt, Experiment, Proof, Result, Tally
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.journal import Journal
from flakefix_ci.repair.records import keeping, recorded
from flakefix_ci.resources import resource
from flakefix_ci.workspace import Repository
from tests.support.projects import git, make_project


def test_a_cancelled_run_keeps_what_it_had_found(tmp_path):
    repository = Repository.open(make_project(tmp_path / "project", {}))
    journal = Journal(tmp_path / "run")

    def work():
        with keeping(Result("reproduced", "", "t", experiments=(Experiment("hash seeds", Tally(1, 4)),))):
            raise KeyboardInterrupt

    result = recorded(work, journal, repository, repository.head(), "t")
    assert (result["outcome"], result["experiments"][0]["name"]) == ("cancelled", "hash seeds")
    assert "| hash seeds | 1 of 4 |" in (journal.run_dir / "handoff.md").read_text()


@pytest.mark.parametrize(
    "error", [KeyError("id"), InfrastructureError("Down."), KeyboardInterrupt(), UsageError("No.")]
)
def test_whatever_stops_a_proof_leaves_a_result_and_the_best_patch(tmp_path, error):
    journal = Journal(tmp_path)

    def work():
        for title, status in (("good", "passed"), ("bad", "failed")):
            journal.emit("patch", title=title, author="restore", diff=f"+{title}\n")
            journal.emit("check", name="paths", status=status, detail="")
        raise error

    if isinstance(error, UsageError):
        with pytest.raises(UsageError):
            recorded(work, journal, None, "0" * 40, "t")
    else:
        recorded(work, journal, None, "0" * 40, "t")
    result = json.loads((tmp_path / "result.json").read_text())
    jsonschema.validate(result, json.loads(resource("schemas", "result.schema.json").read_text()))
    assert [each["title"] for each in result["attempts"]] == ["good", "bad"]
    assert (tmp_path / "unproved.patch").read_text() == "+good\n"
    assert (tmp_path / "crash.log").exists() == isinstance(error, KeyError)
    assert not (tmp_path / "fix.patch").exists()


def test_a_crash_in_proposing_keeps_the_proved_patch(tmp_path):
    repository = Repository.open(make_project(tmp_path / "project", {"a.py": "old\n"}))
    journal = Journal(tmp_path / "run")
    fix = Attempt(Patch((Edit("a.py", b"old\n", b"new\n"),)), (), Proof("forced", Tally(5, 5), Tally(0, 5)))

    def work():
        with keeping(Result("verified", "", "t", attempts=(fix,))):
            raise OSError("No space left")

    result = recorded(work, journal, repository, repository.head(), "t")
    assert result["outcome"] == "infrastructure" and "No space left" in result["summary"]
    git(repository.root, "apply", journal.run_dir / "fix.patch")
    assert (repository.root / "a.py").read_text() == "new\n"


def test_a_killed_run_leaves_no_mark_of_running(tmp_path):
    script = """
import pathlib, sys
from flakefix_ci.stopping import KillSwitch
with KillSwitch(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        assert stopping.is_running(tmp_path)
        run.kill()
    assert not stopping.is_running(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["events.jsonl"]
