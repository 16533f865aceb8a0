"""A run leaves outside services as a plain run of the suite would. Here a folder stands for a database server."""

import signal
import subprocess
import sys
import time

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.repair.reproduction import reproduce
from tests.support.lab import open_lab
from tests.support.projects import make_project, minimal_environment
from tests.support.toolchains import program

CONFTEST = """
    import os, pathlib, time
    import pytest
    import config

    SERVER = pathlib.Path(os.environ["SERVER"])

    @pytest.fixture(scope="session")
    def database():
        config.DATABASE["name"] = "test_main"
        (SERVER / "test_main").touch()
        time.sleep(float(os.environ.get("MIGRATIONS", 0)))
        yield
        (SERVER / config.DATABASE["name"]).unlink()

    @pytest.fixture(autouse=True)
    def connected(request):
        request.getfixturevalue("database")
"""
PROJECT = {"conftest.py": CONFTEST, "config.py": "DATABASE = {'name': 'main'}\nPAGE = {'size': 10}\n"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    (folder := tmp_path / "server").mkdir()
    (folder / "main").touch()
    monkeypatch.setenv("SERVER", str(folder))
    yield folder
    assert [path.name for path in folder.iterdir()] == ["main"]


def test_naming_a_leak_does_not_turn_a_fixtures_teardown_on_the_real_database(tmp_path, server):
    tests = """
        import config

        def test_short_pages():
            config.PAGE["size"] = 1

        def test_default_page():
            assert config.PAGE["size"] == 10
    """
    with open_lab(tmp_path, PROJECT | {"test_a.py": tests}) as lab:
        diagnosis = reproduce(lab.job("test_default_page")).diagnosis
    assert [leak.label for leak in diagnosis.leaks] == ["config.PAGE"]


@pytest.mark.parametrize("fresh", [True, False])
def test_a_hung_test_is_torn_down_and_its_exit_handlers_run(tmp_path, server, fresh):
    tests = """
        import atexit, os, pathlib, time

        def test_hangs():
            (extra := pathlib.Path(os.environ["SERVER"], "extra")).touch()
            atexit.register(extra.unlink)
            time.sleep(600)
    """
    with open_lab(tmp_path, PROJECT | {"test_a.py": tests}) as lab:
        trial = lab.bench.run(Condition(order=lab.bench.inventory.ids), fresh=fresh, timeout=1)
    assert (trial.executions[0].signature.error, trial.forked) == ("hang", not fresh)


def test_a_hung_rspec_example_gets_its_after_hooks(tmp_path, server):
    spec = """
        RSpec.configure do |config|
          config.before(:suite) { File.write("#{ENV['SERVER']}/test_main", '') }
          config.after(:suite) { File.delete("#{ENV['SERVER']}/test_main") }
        end
        RSpec.describe('a queue') { it('drains') { sleep } }
    """
    with open_lab(tmp_path, {"spec/a_spec.rb": spec}, command=[program("rspec")]) as lab:
        trial = lab.bench.run(Condition(order=lab.bench.inventory.ids), timeout=1)
    assert trial.of(lab.id("drains")).signature.error == "hang"


def test_ctrl_c_in_the_middle_of_a_set_up_still_tears_it_down(tmp_path, server):
    repo = make_project(tmp_path / "project", PROJECT | {"test_a.py": "def test_a():\n    pass\n"})
    env = minimal_environment(repo) | {"SERVER": str(server), "MIGRATIONS": "1"}
    command = [sys.executable, "-P", "-m", "flakefix_ci", "reproduce", "test_a", "--", "python", "-m", "pytest"]
    with subprocess.Popen(command, cwd=repo, env=env, stdout=subprocess.DEVNULL) as run:
        while not (server / "test_main").exists():
            assert run.poll() is None
            time.sleep(0.01)
        run.send_signal(signal.SIGINT)
    assert run.returncode == 130


def test_a_file_that_hangs_on_import_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("flakefix_ci.lab.limits._LEAST_TEST_TIMEOUT", 1)
    files = {"test_a.py": "def test_a():\n    pass\n", "test_b.py": "import time\ntime.sleep(600)\n"}
    with open_lab(tmp_path, files, budget=5) as lab, pytest.raises(InfrastructureError, match=r"test_b\.py hung"):
        lab.id("test_a")
