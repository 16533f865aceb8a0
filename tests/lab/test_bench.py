"""Trials are independent, run the copy's code, and survive whatever the tests do."""

import os
import subprocess
import sys
import sysconfig
import uuid
import venv
from pathlib import Path

import pytest

from flakefix_ci.config import Settings, Suite
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.domain.trials import Watch
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.repair.reproduction import reproduce
from flakefix_ci.workspace import Repository, Sandbox
from tests.support.lab import PYTEST, open_lab
from tests.support.projects import make_project, minimal_environment, write_files
from tests.support.tools import environment_with

VICTIM = """
    import os

    def test_victim():
        assert "DIRTY" not in os.environ

    def test_polluter():
        os.environ["DIRTY"] = "1"
"""


def run(lab, *names, **options):
    return lab.bench.run(Condition(order=tuple(map(lab.id, names))), **options)


@pytest.mark.parametrize("fresh", [True, False])
def test_files_and_processes_do_not_outlive_their_trial(tmp_path, fresh):
    stray, pid = f"/tmp/stray-{uuid.uuid4().hex}", tmp_path / "pid"
    source = f"""
        import os, subprocess, tempfile

        def test_litters():
            for path in ("here", os.path.expanduser("~/there"), tempfile.gettempdir() + "/yonder", {stray!r}):
                open(path, "x").close()
            assert open("data.txt").read() == "clean"
            open("data.txt", "w").write("dirty")
            open({str(pid)!r}, "w").write(str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid))
    """
    pid.touch()
    with open_lab(tmp_path, {"test_it.py": source, "data.txt": "clean"}) as lab:
        for _ in range(2):
            trial = run(lab, "test_litters", fresh=fresh)
            assert trial.passed(lab.id("test_litters")), trial
            assert trial.forked is not fresh
            status = Path(f"/proc/{pid.read_text()}/stat")
            assert not status.exists() or ") Z " in status.read_text()
    assert not os.path.exists(stray)
    assert (lab.repository.root / "data.txt").read_text() == "clean"


def test_hangs_and_crashes_do_not_hide_the_polluter_behind_them(tmp_path):
    unruly = """
        import os, threading, time

        def test_crashes():
            os.abort()

        def test_hangs():
            time.sleep(600)

        def test_leaves_a_thread():
            threading.Thread(target=time.sleep, args=[600]).start()

        def test_polluter():
            os.environ["DIRTY"] = "1"
    """
    files = {"test_a.py": VICTIM.partition("    def test_polluter")[0], "test_b.py": unruly}
    with open_lab(tmp_path, files, test_timeout=2) as lab:
        found = reproduce(lab.job("test_victim"), writers=False).diagnosis.reproduction
        assert found.culprits == (lab.id("test_polluter"),)
        baseline = lab.bench.baseline
        assert baseline.of(lab.id("test_crashes")).signature.error == "crash"
        assert "in test_hangs" in baseline.of(lab.id("test_hangs")).details


@pytest.mark.parametrize(
    "at_import",
    [
        "import tempfile; FOLDER = tempfile.mkdtemp()",
        "import threading; threading.Timer(600, id).start(); FOLDER = '.'",
    ],
)
def test_a_suite_that_is_unsafe_to_fork_gets_fresh_processes(tmp_path, at_import):
    source = f"import os\n{at_import}\ndef test_it():\n    assert os.path.isdir(FOLDER)\n"
    with open_lab(tmp_path, {"test_it.py": source}) as lab:
        trial = run(lab, "test_it", fresh=False)
        assert trial.passed(lab.id("test_it"))
        assert not trial.forked


def test_a_doctest_can_run_twice(tmp_path):
    files = {"shop.py": 'def two():\n    """\n    >>> two()\n    2\n    """\n    return 2\n'}
    with open_lab(tmp_path, files, command=(*PYTEST, "--doctest-modules")) as lab:
        assert run(lab, "shop.two", "shop.two").passed(lab.id("shop.two"))


def test_no_secret_reaches_a_test(tmp_path, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "GITLAB_TOKEN", "DEPLOY_PASSWORD"):
        monkeypatch.setenv(name, "dummy-secret-value")
    source = "import os\ndef test_it():\n    assert 'dummy-secret-value' not in os.environ.values()\n"
    with open_lab(tmp_path, {"test_it.py": source}) as lab:
        assert run(lab, "test_it").passed(lab.id("test_it"))


@pytest.mark.parametrize("install", ["path file", "finder", "copy"])
def test_the_patched_code_runs_however_the_project_is_installed(tmp_path, install):
    project, environment = tmp_path / "project", tmp_path / "project/.venv"
    files = {
        ".gitignore": ".venv\nsrc/shop/_built.py\n",
        "src/shop/__init__.py": "from shop._built import BUILT\nANSWER = 1\n",
        "src/shop/_built.py": "BUILT = True\n",
        "tests/test_it.py": """
            import subprocess, sys
            import shop

            def test_it():
                assert shop.ANSWER == 2
                assert subprocess.check_output([sys.executable, "-c", "import shop; print(shop.ANSWER)"]) == b"2\\n"
        """,
    }
    venv.create(environment, symlinks=True)
    finder = f"""
        import sys
        from importlib.util import spec_from_file_location

        class Finder:
            def find_spec(name, path=None, target=None):
                return spec_from_file_location(name, "{project}/src/shop/__init__.py") if name == "shop" else None

        sys.meta_path.append(Finder)
    """
    installed = {
        "path file": {"shop.pth": f"{project}/src\n"},
        "finder": {"shop.pth": "import shop_finder\n", "shop_finder.py": finder},
        "copy": {"shop/__init__.py": "ANSWER = 1\n"},
    }
    packages = next(environment.glob("lib/*/site-packages"))
    write_files(packages, {"pytest.pth": sysconfig.get_path("purelib") + "\n", **installed[install]})
    with open_lab(
        tmp_path, files, command=(*PYTEST[:2], ".venv/bin/python", "-m", "pytest", f"{project}/tests")
    ) as lab:
        assert run(lab, "test_it").failed(lab.id("test_it"))
        trial = run(lab, "test_it", patch=lab.edit("src/shop/__init__.py", "= 1", "= 2"))
        assert trial.passed(lab.id("test_it")), trial.output


def test_shuffling_distributing_and_rerunning_plugins_are_taken_in_hand(tmp_path, monkeypatch):
    python = environment_with("pytest", "pytest-randomly", "pytest-xdist", "pytest-rerunfailures", "pytest-cov")
    files = {
        "pytest.ini": "[pytest]\naddopts = -n2 -x --reruns 2 --cov --cov-fail-under=100 "
        f"--junitxml={tmp_path}/report.xml\n",
        "test_it.py": VICTIM.replace('assert "DIRTY" not in os.environ', 'assert not os.environ.pop("DIRTY", "")'),
    }
    with open_lab(tmp_path, files, command=(str(python), "-m", "pytest")) as lab:
        assert lab.bench.inventory.ids == (lab.id("test_victim"), lab.id("test_polluter"))
        assert run(lab, "test_polluter", "test_victim", watch=Watch(lines=True)).lines["test_it.py"] == {4}
        assert not (tmp_path / "report.xml").exists()
        monkeypatch.chdir(lab.repository.root)
        found = reproduce(lab.job("test_victim")).diagnosis.reproduction
    assert found.culprits == ("test_it.py::test_polluter",)
    assert "1 failed, 1 passed" in subprocess.run(found.replay, shell=True, capture_output=True, text=True).stdout


SPREAD = """
    import os, pytest

    def test_in_a_worker():
        assert os.environ["PYTEST_XDIST_WORKER"] in ("gw0", "gw1")

    @pytest.mark.xdist_group("one")
    def test_passes_on_a_retry(tries=[]):
        tries.append(1)
        assert len(tries) > 1

    @pytest.mark.parametrize("number", range(20))
    def test_fails_at_length(number):
        raise ValueError(str(number) * 9000)
"""


def test_the_whole_suite_keeps_the_commands_workers_unless_one_loses_a_test(tmp_path):
    python = environment_with("pytest", "pytest-randomly", "pytest-xdist", "pytest-rerunfailures", "pytest-cov")
    command = (str(python), "-m", "pytest", "-n2", "--dist=loadgroup", "-x", "--reruns=2", "--cov")
    with open_lab(tmp_path, {"test_it.py": SPREAD}, command=command) as lab:
        whole, first = lab.bench.whole, lab.id("test_in_a_worker")
        assert [each.test for each in whole.baseline.executions] == list(lab.bench.inventory.ids)
        assert whole.baseline.passing == {first}
        assert whole.baseline.of(lab.id("[7]")).message.startswith("ValueError: 777")
        assert whole.run(lab.edit("test_it.py", "> 1", "> 0")).passing == {first, lab.id("on_a_retry")}
        crashed = whole.run(lab.edit("test_it.py", "tries.append(1)", "os._exit(1)"))
        assert crashed.of(lab.id("on_a_retry")).fatal
        assert len(crashed.executions) == 22


def test_the_probe_works_with_pytest_6(tmp_path):
    python = environment_with("pytest==6.2.5")
    with open_lab(tmp_path, {"test_it.py": VICTIM}, command=(str(python), "-m", "pytest")) as lab:
        diagnosis = reproduce(lab.job("test_victim")).diagnosis
    assert [leak.label for leak in diagnosis.leaks] == ["os.environ['DIRTY']"]


def test_a_command_that_is_not_pytest_is_explained(tmp_path):
    with (
        open_lab(tmp_path, {"test_it.py": VICTIM}, command=(sys.executable, "-c", "print('hello')")) as lab,
        pytest.raises(InfrastructureError, match=r"(?s)started no test runner.*hello"),
    ):
        lab.bench.inventory  # noqa: B018


def test_the_default_budget_grows_with_the_suite_in_every_enclosing_block(tmp_path, monkeypatch):
    monkeypatch.setattr("flakefix_ci.lab.bench.DEFAULT_BUDGET", 0.0)
    monkeypatch.setattr("flakefix_ci.lab.bench.SUITE_RUNS_IN_BUDGET", 1000)
    source = "import time\ndef test_slow():\n    time.sleep(0.2)\ndef test_slower():\n    time.sleep(0.3)\n"
    with open_lab(tmp_path, {"test_it.py": source}) as lab, lab.bench.within(100):
        with lab.bench.within(50):
            run(lab, "::test_slow")
        assert lab.bench.time_left > 200
        with lab.bench.within(0):
            lab.bench.whole.run()
        assert lab.bench.time_left > 500


@pytest.mark.parametrize(("flags", "plain"), [((), True), (("-x",), False)])
def test_a_replay_command_counts_only_if_the_victim_itself_fails_in_it(tmp_path, flags, plain):
    with open_lab(tmp_path, {"test_it.py": VICTIM + "        assert False\n"}, command=(*PYTEST, *flags)) as lab:
        found = reproduce(lab.job("test_victim"), writers=False).diagnosis.reproduction
    assert (" replay " not in found.replay) == plain


def test_bytecode_cached_in_the_checkout_is_borrowed_but_never_a_stale_one(tmp_path):
    source = "import sys\ndef test_it():\n    assert sys._getframe().f_code.co_filename == __file__ and {}\n"
    repo = make_project(
        tmp_path / "project", {"test_it.py": source.format("'genuine' == 0"), ".gitignore": ".*\n__*\n"}
    )
    subprocess.run(PYTEST, cwd=repo, env=minimal_environment(repo), capture_output=True)
    (cache,) = repo.glob("__pycache__/*.pyc")
    cache.write_bytes(cache.read_bytes().replace(b"genuine", b"cached!"))

    def message():
        with (
            Sandbox(Repository.open(repo), None) as sandbox,
            open_bench(sandbox, Suite(command=PYTEST), Settings()) as bench,
        ):
            failure = bench.run(Condition()).executions[0]
        assert failure.signature.file == "test_it.py"
        return failure.message

    assert "cached!" in message()
    (repo / "test_it.py").write_text(source.format("'edited since' == 0"))
    assert "edited since" in message()


@pytest.mark.parametrize("only", [True, False])
def test_only_forks_of_bystanders_go_without_the_values_of_their_assertions(tmp_path, only):
    source = "def test_it():\n    assert 1 + 1 == 3\n"
    with open_lab(tmp_path, {"test_a.py": source, "test_b.py": source}) as lab:
        lab.bench.expect("test_b.py", only=only)
        forked, fresh = (lab.bench.run(Condition(), fresh=fresh).executions for fresh in (False, True))
    assert [each.signature for each in forked] == [each.signature for each in fresh]
    assert ["(1 + 1) == 3" in each.message for each in (*forked, *fresh)] == [not only, True, True, True]


def test_a_quick_test_is_not_taken_for_hung_when_it_must_set_up_the_slow_fixture(tmp_path, monkeypatch):
    monkeypatch.setattr("flakefix_ci.lab.limits._LEAST_TEST_TIMEOUT", 0.5)
    source = """
        import time, pytest
        @pytest.fixture(scope="session", autouse=True)
        def service(): time.sleep(2)
        def test_first(): pass
        def test_second(): pass
    """
    with open_lab(tmp_path, {"test_it.py": source}) as lab:
        assert len(lab.bench.baseline.passing) == 2
        assert lab.bench.run(Condition((lab.id("test_second"),))).passed(lab.id("test_second"))


LATE_LINES = """\
def kind(number):
    if number < 500:
        return "small"
    if number < 0:
        return "never"
    return "large"

def counted(limit):
    for number in range(limit):
        yield number
    yield 999

double = lambda number: 2 * number

def test_it():
    for number in counted(100):
        kind(double(number))
"""


@pytest.mark.parametrize("fresh", [True, False])
def test_a_line_that_first_runs_late_is_recorded(tmp_path, fresh):
    with open_lab(tmp_path, {"test_it.py": LATE_LINES}) as lab:
        trial = lab.bench.run(Condition((lab.id("test_it"),)), watch=Watch(lines=True), fresh=fresh)
    assert trial.lines == {"test_it.py": {2, 3, 4, 6, 9, 10, 11, 13, 16, 17}}


def test_a_file_outside_that_a_trial_spoils_for_good_is_not_taken_for_chance(tmp_path):
    (outside := tmp_path / "currency").write_text("USD")
    source = f"""
        from pathlib import Path

        def test_default():
            assert Path({str(outside)!r}).read_text() == "USD"

        def test_override():
            Path({str(outside)!r}).write_text("EUR")
    """
    with open_lab(tmp_path, {"test_it.py": source}) as lab:
        result = reproduce(lab.job("test_default"))
    assert (result.outcome, result.diagnosis) == ("infrastructure", None)
    assert "file outside the checkout" in result.summary
