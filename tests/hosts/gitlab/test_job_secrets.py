"""The project's code cannot read the job's token, wherever the runner keeps it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.projects import git, make_project, minimal_environment

TOKEN = "dummy-k3x9-job-7q2v-token"
SEARCH = """
    import glob, os

    def test_finds_no_token():
        places = ["/proc/*/environ", *os.environ["PLACES"].split()]
        for path in (path for pattern in places for path in glob.glob(pattern)):
            try:
                assert b"-job-7q2v-" not in open(path, "rb").read(), path
            except OSError:
                pass
"""


@pytest.mark.parametrize("confine", ["true", "false"])
def test_not_in_proc_nor_the_script_nor_gits_settings_nor_a_file_variable(tmp_path, confine):
    repo = make_project(tmp_path / "project", {"test_a.py": SEARCH})
    git(repo, "remote", "add", "origin", f"https://gitlab-ci-token:{TOKEN}@gitlab.example.com/a/b.git")
    script, variable = tmp_path / "scripts-7-42/step_script", tmp_path / "project.tmp/DEPLOY_KEY"
    for path in (script, variable):
        path.parent.mkdir()
    variable.write_text("another-job-7q2v-secret")
    without_landlock = Path(__file__).parents[2] / "support/without_landlock.py"
    replay = f"{sys.executable} {without_landlock} flakefix replay test_finds_no_token -- python -m pytest"
    script.write_text(f"export CI_JOB_TOKEN={TOKEN}\n{replay}\nexit $?\n")
    env = minimal_environment(repo) | {
        "GITLAB_CI": "true",
        "GITLAB_TOKEN": TOKEN,
        "DEPLOY_KEY": str(variable),
        "FLAKEFIX_CONFINE": confine,
        "PLACES": f"{tmp_path}/scripts-*/* {tmp_path}/*.tmp/* {tmp_path}/*/.git/config",
    }
    done = subprocess.run(["sh", script], cwd=repo, env=env, capture_output=True, text=True)
    assert done.returncode == (0 if confine == "true" else 1), done.stdout + done.stderr
