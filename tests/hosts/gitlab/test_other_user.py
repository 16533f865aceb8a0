"""In a job that is root, the project's code runs as a user who cannot reach the job's secrets."""

import os
import pwd
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from flakefix_ci import process
from flakefix_ci.config import Settings, Suite
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.workspace import Repository, Sandbox
from tests.support.projects import make_project

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can become another user")

TESTS = """
    import os
    from pathlib import Path

    import pytest


    def test_is_shut_out():
        assert (os.getuid(), os.getgroups(), os.environ["USER"]) == ({uid}, [], "nobody")
        for secret in ("/proc/{pid}/environ", "{checkout}/.git/config"):
            with pytest.raises(PermissionError):
                Path(secret).read_bytes()
        with pytest.raises(PermissionError):
            os.rename("{checkout}/.git", "{checkout}/moved")


    def test_is_at_home(tmp_path):
        for path in (Path("new"), Path(__file__), Path.home() / "new", tmp_path / "new"):
            with path.open("a") as file:
                file.write("\\n")
        assert os.system("git status") == 0
"""


def readable_python():
    """This interpreter may lie under /root. The system's can borrow its pytest."""
    env = {"PYTHONPATH": sysconfig.get_path("purelib")}
    for python in (sys.executable, "/usr/bin/python3"):
        try:
            if not subprocess.run([python, "-c", "import pytest"], env=env, user="nobody", cwd="/").returncode:
                return (f"PYTHONPATH={env['PYTHONPATH']}", python)
        except OSError:
            continue
    pytest.skip("No Python with pytest can be read by another user")


def test_trials_and_checks_run_as_nobody():
    uid = pwd.getpwnam("nobody").pw_uid
    suite = Suite(command=(*readable_python(), "-m", "pytest", "--disable-plugin-autoload"))
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to others
        checkout = Path(name)
        make_project(checkout, {"test_a.py": TESTS.format(uid=uid, pid=os.getpid(), checkout=checkout)})
        for path in (checkout, checkout / ".git", checkout / ".git/config"):
            path.chmod(0o777)  # as a runner leaves them
        repository = Repository.open(checkout)
        with (
            process.running_as("nobody"),
            Sandbox(repository, "HEAD") as box,
            open_bench(box, suite, Settings()) as bench,
        ):
            repository.shield()
            for fresh in (True, False):
                trial = bench.run(Condition(order=bench.inventory.ids), fresh=fresh)
                assert (len(trial.passing), trial.forked) == (2, not fresh), trial
            assert bench.commands.run("id -u").output == f"{uid}\n"
    assert not box.root.exists() and not process.runs_as_another_user()


def test_an_unknown_user_is_refused():
    with pytest.raises(UsageError, match=r"gitlab\.user"), process.running_as("no-such-user"):
        pass
