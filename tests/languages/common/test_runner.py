"""What every adapter but pytest's inherits, and the choice of adapter."""

import json
import math
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import OutOfTime, UsageError
from flakefix_ci.domain.suites import OUTSIDE, Case, Inventory
from flakefix_ci.domain.trials import Execution, Limits, Trial, Watch
from flakefix_ci.languages.common.runner import CommandRunner, Invocation
from flakefix_ci.languages.detect import detect_command, project_folder, runner_for
from flakefix_ci.languages.javascript.scripts import expand
from flakefix_ci.workspace.launch import Launcher
from tests.support.conditions import under

INVENTORY = Inventory((Case("a", "a.sh"),), outside=True)


class Echo(CommandRunner):
    """A runner whose command prints `passed TEST` for each test."""

    def collect(self, limits):
        return INVENTORY

    def invocation(self, request):
        return Invocation(self.launcher.command)

    def read(self, request, finished):
        passed = [test for test in request.tests if f"passed {test}" in finished.output]
        return Trial(request.condition, tuple(Execution(test, "passed") for test in passed))

    def identify(self, entry, inventory):
        return None


def launcher(folder, *command):
    site = SimpleNamespace(origin=folder / "origin", root=folder, home=folder, temp=folder, private=folder)
    return Launcher(site, ".", command, {"PATH": "/usr/bin:/bin"})


def run(folder, line, seconds=60, deadline=math.inf, **factors):
    condition, limits = under(("a", OUTSIDE), **factors), Limits(lambda _: 0, seconds, deadline)
    return Echo(launcher(folder, "sh", "-c", line)).run(condition, INVENTORY, Watch(), limits, None)


def test_a_selection_that_runs_nothing_is_no_pass(tmp_path):
    trial = run(tmp_path, "true")
    assert (trial.executions, trial.errors) == ((), ("The command did not run a.",))


def test_a_run_of_the_whole_suite_that_runs_nothing_is_no_pass(tmp_path):
    limits = Limits(lambda _: 0, 60, math.inf)
    trial = Echo(launcher(tmp_path, "true")).run(Condition(), INVENTORY, Watch(), limits, None)
    assert (trial.executions, trial.errors) == ((), ("The command did not run a.",))


def test_a_failing_status_that_no_test_explains_is_a_failure_outside_tests(tmp_path):
    trial = run(tmp_path, "echo passed a; echo leaked handle; exit 3")
    assert trial.passed("a") and trial.failed(OUTSIDE)
    assert "leaked handle" in trial.of(OUTSIDE).details


def test_time_limits(tmp_path):
    assert run(tmp_path, "sleep 600", seconds=0.1).of("a").signature.error == "hang"
    with pytest.raises(OutOfTime):
        run(tmp_path, "sleep 600", deadline=0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins a process to a core")
def test_zone_and_load_are_imposed_from_outside(tmp_path):
    trial = run(tmp_path, "echo passed a $TZ on $(nproc)", timezone="Asia/Tokyo", cpu_load=True)
    assert trial.passed(OUTSIDE) and trial.output == "passed a Asia/Tokyo on 1\n"


@pytest.mark.parametrize(
    ("command", "adapter"),
    [
        ("npm test", "Jest"),
        ("npm run -s unit -- cart", "Vitest"),
        ("CI=1 yarn e2e", "Playwright"),
        ("pnpm exec vitest run", "Vitest"),
        ("node --experimental-vm-modules node_modules/jest/bin/jest.js", "Jest"),
        ("python -m pytest tests/jest", "Pytest"),
        ("npm run loop", "Pytest"),
        ("coverage run -m unittest discover", "Unittest"),
        ("python src/manage.py test shop", "Unittest"),
    ],
)
def test_the_command_shows_the_runner(tmp_path, command, adapter):
    scripts = {"test": "tsc&&npm run jest", "jest": "jest", "unit": "vitest", "e2e": "playwright test"}
    (tmp_path / "package.json").write_text("\ufeff" + json.dumps({"scripts": {**scripts, "loop": "npm run loop"}}))
    assert type(runner_for(launcher(tmp_path, *command.split()))).__name__ == adapter


def test_a_script_keeps_its_variables_and_gains_the_arguments(tmp_path):
    (tmp_path / "package.json").write_text(json.dumps({"scripts": {"test": "cross-env TZ=UTC jest -t 'a b'"}}))
    assert expand(["npm", "test", "--", "--ci"], tmp_path) == ["TZ=UTC", "jest", "-t", "a b", "--ci"]
    assert detect_command(tmp_path) == ("npm", "test")


def test_scripts_that_are_no_table_are_none(tmp_path):
    (tmp_path / "package.json").write_text(json.dumps({"scripts": ["jest"]}))
    assert expand(["npm", "test"], tmp_path) == ["npm", "test"]


def test_without_a_script_the_dependencies_give_the_command(tmp_path):
    (tmp_path / "package.json").write_text(json.dumps({"devDependencies": {"vitest": "4"}}))
    assert detect_command(tmp_path) == ("npx", "vitest", "run")


@pytest.mark.parametrize(("here", "folder"), [("web/src/ui", "web"), ("web", "web"), ("tests/unit", "."), (".", ".")])
def test_a_command_is_detected_in_the_nearest_project_folder(tmp_path, here, folder):
    (tmp_path / "web").mkdir()
    (tmp_path / "web/package.json").touch()
    assert project_folder(tmp_path, Path(here)) == Path(folder)


def test_a_runner_can_be_forced_and_bad_input_is_named(tmp_path):
    assert type(runner_for(launcher(tmp_path, "./ci.sh"), "Vitest")).__name__ == "Vitest"
    with pytest.raises(UsageError, match="no runner 'ava'"):
        runner_for(launcher(tmp_path, "./ci.sh"), "ava")
    (tmp_path / "package.json").write_text("{")
    with pytest.raises(UsageError, match=r"package\.json is not a JSON object"):
        detect_command(tmp_path)
