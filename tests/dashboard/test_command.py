"""`flakefix dashboard`, and how long `fix --dashboard` serves."""

import os
import pty
import urllib.request

from flakefix_ci.journal import Journal
from tests.support.projects import flakefix, make_project


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as response:
        return response.read().decode()


def test_takes_the_latest_run(tmp_path, launch):
    project = make_project(tmp_path / "project", {".flakefix.toml": 'runs_dir = "runs"'})
    for name, test in (("20300102-000000-a", "test_new"), ("20300101-000000-b", "test_old")):
        Journal(project / "runs" / name).emit("start", test=test, commit="0" * 40)
    viewer = launch(project, "dashboard")
    assert "<h1>test_new</h1>" in fetch(viewer.stdout.readline().strip())
    viewer.terminate()
    assert viewer.wait(60) == 0


def test_no_run_is_a_clear_error(tmp_path):
    done = flakefix(tmp_path, "dashboard", "missing")
    assert done.returncode == 2 and "There is no run in missing" in done.stderr


def test_a_qa_folder_gives_its_report(tmp_path, launch):
    tested, replayed = (Journal(tmp_path / "qa" / name) for name in ("20300101-000000-qa", "20300102-000000-qa"))
    tested.write("qa.json", "{}")
    tested.write("report.html", "<h1>1 confirmed bug</h1>")
    for folder in (tested.run_dir, tmp_path):
        assert fetch(launch(tmp_path, "dashboard", folder).stdout.readline().strip()) == "<h1>1 confirmed bug</h1>"
    done = flakefix(tmp_path, "dashboard", replayed.run_dir)
    assert done.returncode == 2 and "a QA folder with no report" in done.stderr


def test_in_a_terminal_the_page_outlives_the_run_and_the_exit_status_is_kept(tmp_path, launch):
    project = make_project(tmp_path / "project", {"test_it.py": "def test_it(): pass"})
    ours, theirs = pty.openpty()
    command = ("fix", "test_it", "--no-agents", "--dashboard", "--runner", "pytest", "--", "./no-such-pytest")
    run = launch(project, *command, stdin=theirs, stdout=theirs)
    said = ""
    while "until Ctrl-C" not in said:
        line = run.stderr.readline()
        assert line, said
        said += line
    assert "Environment failed" in fetch(said.split()[-1])
    run.terminate()
    assert run.wait(60) == 3
    os.close(ours)
    os.close(theirs)
