"""The generic runner, on a small test program of its own."""

import json
import sys

import pytest

from flakefix_ci.config import Settings, Suite
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.languages.detect import detect_command
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.workspace import Repository, Sandbox
from tests.support.projects import make_project, write_files
from tests.support.toolchains import result_of, shell

NAME = "noon {file} $(touch x) 'q'"
PROGRAM = f"""
import os, sys, time
from xml.sax.saxutils import quoteattr

tests = {{{NAME!r}: time.localtime(54000).tm_mday == 1, "other": True}}
chosen = {{name: passed for name, passed in tests.items() if sys.argv[1:] in ([], [name])}}
if chosen and "SILENT" not in os.environ:
    os.makedirs("out", exist_ok=True)
    with open("out/report.xml", "w") as report:
        report.write("<testsuite>")
        for name, passed in chosen.items():
            failure = "" if passed else '<failure message="day 2"/>'
            report.write(f'<testcase classname="days" name={{quoteattr(name)}}>{{failure}}</testcase>')
        report.write("</testsuite>")
sys.exit(not all(chosen.values()))
"""
COMMAND = (sys.executable, "-I", "check.py")
STALE = '<testsuite><testcase classname="days" name="other"/></testsuite>'


@pytest.fixture
def trial(tmp_path):
    repository = Repository.open(make_project(tmp_path / "days", {"check.py": PROGRAM, "out/report.xml": STALE}))

    def trial(**settings):
        suite = Suite(**{"command": COMMAND, "runner": "generic", "junit": "out", **settings})
        with Sandbox(repository, None) as sandbox, open_bench(sandbox, suite, Settings()) as bench:
            return bench.run(Condition(order=("days::other",)))

    return trial


def test_a_zone_flake_is_reproduced_and_what_cannot_be_tried_is_said(tmp_path):
    settings = f"command = {json.dumps(COMMAND)}\nselect = {json.dumps([*COMMAND, '{name}'])}\njunit = 'out/*.xml'\n"
    repo = make_project(tmp_path / "days", {"check.py": PROGRAM, ".flakefix.toml": settings})
    result = result_of(repo, "reproduce", "noon")
    assert (result["test"], result["reproduction"]["kind"]) == (f"days::{NAME}", "timezone")
    assert any("cannot try" in note and "after the rest of the suite" in note for note in result["notes"])
    assert shell(repo, result["reproduction"]["replay"]).returncode == 1
    assert not (repo / "x").exists()


def test_without_a_template_the_whole_suite_runs(trial):
    assert len(trial().passing) == 2


def test_an_old_report_is_no_proof_that_a_test_ran(trial):
    ran = trial(select=(*COMMAND, "no {name}"))
    assert not ran.executions and "did not run" in ran.errors[0]
    with pytest.raises(InfrastructureError, match="wrote no tests to out"):
        trial(command=("SILENT=1", *COMMAND))


def test_a_plain_run_has_failed_only_if_its_report_says_so(tmp_path):
    repository = Repository.open(make_project(tmp_path / "days", {"check.py": PROGRAM}))
    suite = Suite(command=COMMAND, runner="generic", junit="out")
    with Sandbox(repository, None) as sandbox, open_bench(sandbox, suite, Settings()) as bench:
        assert bench.runner.run_plain(["TZ=Asia/Tokyo", *COMMAND], 60)
        assert not bench.runner.run_plain(["false"], 60)


@pytest.mark.parametrize(
    ("settings", "cause"), [({"junit": ""}, "needs `junit`"), ({"select": ("{nam}",)}, "no {nam}")]
)
def test_a_bad_setting_is_named(trial, settings, cause):
    with pytest.raises(UsageError, match=cause):
        trial(**settings)


@pytest.mark.parametrize(
    ("names", "command"),
    [
        ("go.mod", "go test ./..."),
        ("Gemfile spec/a_spec.rb", "bundle exec rspec"),
        ("gradlew build.gradle.kts", "./gradlew test"),
        ("pom.xml", "mvn --batch-mode test"),
    ],
)
def test_a_projects_files_tell_its_command(tmp_path, names, command):
    write_files(tmp_path, dict.fromkeys(names.split(), ""))
    assert detect_command(tmp_path) == tuple(command.split())
