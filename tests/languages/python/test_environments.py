"""tox, and a checkout's own environment."""

import os
import sys

import pytest

from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.domain.trials import Watch
from tests.support.lab import open_lab
from tests.support.projects import git
from tests.support.toolchains import order
from tests.support.tools import environment_with

PACKAGE = {
    ".gitignore": ".tox\n",
    "pyproject.toml": """
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [project]
        name = "shop"
        version = "1"
        [tool.hatch.build.targets.wheel]
        packages = ["lib/shop"]
    """,
    "lib/shop/__init__.py": "RATE = 2\n",
    "tests/test_rate.py": """
        import os
        import unittest

        import shop


        class Rate(unittest.TestCase):
            def test_rate(self):
                self.assertEqual(shop.RATE, int(os.environ["RATE"]))
                self.assertEqual(os.path.basename(os.getcwd()), "tests")
                self.assertNotIn("REAL_DATABASE", os.environ)
    """,
    "tox.ini": """
        [tox]
        env_list = lint, py399, unit
        [testenv]
        change_dir = tests
        set_env = RATE=2
        commands =
            - python -c "print('start')"
            python -m unittest {posargs}
        [testenv:lint]
        commands = ruff check
    """,
}


def test_tox_has_the_copy_tested_and_not_the_package_that_it_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("REAL_DATABASE", "held back")
    tox = str(environment_with("tox").with_name("tox"))
    with open_lab(tmp_path, PACKAGE, command=(tox, "run", "--", "-v")) as lab:
        condition = order(lab, "test_rate.Rate.test_rate")
        assert lab.bench.run(condition).passed(condition.order[0])
        changed = lab.bench.run(condition, lab.edit("lib/shop/__init__.py", "2", "3"))
        assert changed.executions[0].message == "AssertionError: 3 != 2"
        assert lab.bench.launcher.command[0] == tox and lab.bench.plain_command(condition) is None
        assert git(lab.repository.root, "status", "--porcelain") == ""
    files = {"tox.ini": "[tox]\nenv_list = a, b\n[testenv]\ncommands = ruff check\n"}
    with pytest.raises(InfrastructureError, match="none of the chosen environments runs pytest"):
        open_lab(tmp_path / "lint", files, command=(tox,)).__enter__()


def test_a_bare_command_that_cannot_work_finds_the_checkouts_environment(tmp_path, monkeypatch):
    bare = environment_with("tox").parent
    monkeypatch.setenv("PATH", os.pathsep.join([str(bare), os.environ["PATH"]]))
    (tmp_path / "project").mkdir()
    (tmp_path / "project/.venv").symlink_to(sys.prefix)
    files = {".gitignore": ".venv\n", "test_a.py": "def test_a(): pass"}
    command = ("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", "python", "-m", "pytest")
    with open_lab(tmp_path, files, command=command) as lab:
        assert lab.bench.inventory.ids == ("test_a.py::test_a",)


def test_an_installed_package_runs_its_lines_under_their_names_in_the_repository(tmp_path):
    installed = tmp_path / "site-packages"
    installed.mkdir()
    (installed / "shop.py").write_text("def rate():\n    return 1\n")
    files = {
        "src/shop.py": "def rate():\n    return 2\n",
        "test_a.py": "import shop\ndef test_a(): assert shop.rate() == 2",
    }
    with open_lab(tmp_path, files, command=(f"PYTHONPATH={installed}", sys.executable, "-m", "pytest")) as lab:
        trial = lab.bench.run(order(lab, "test_a"), watch=Watch(lines=True))
        assert trial.lines == {"src/shop.py": {2}, "test_a.py": {2}}
