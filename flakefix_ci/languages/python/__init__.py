"""Python, with pytest, which also runs unittest's tests."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from flakefix_ci.languages.common.language import Language, Toolchain, with_flags


class _Pytest(Toolchain):
    def local_command(self, folder: Path) -> Sequence[str]:
        for environment in (".venv", "venv", "env"):
            if (folder / environment / "bin/pytest").exists():
                return (f"{environment}/bin/python", "-m", "pytest")
        for lock, manager in (("uv.lock", "uv"), ("poetry.lock", "poetry"), ("Pipfile.lock", "pipenv")):
            if (folder / lock).exists() and shutil.which(manager) and "VIRTUAL_ENV" not in os.environ:
                return (manager, "run", "python", "-m", "pytest")
        ours = any((folder / name).exists() for name in ("pytest.ini", "conftest.py", "pyproject.toml", "setup.py"))
        return installed_pytest() if ours else ()

    def reporting(self, command: str, has_report: bool) -> str:
        changed = super().reporting(command, has_report)
        return changed if re.search(r"\s-r\w", command) else with_flags(changed, "-rfER")


def installed_pytest() -> Sequence[str]:
    if not (script := shutil.which("pytest")):
        return ()
    python = Path(script).with_name("python")
    if not python.exists():
        return ("pytest",)
    return ("python" if shutil.which("python") == str(python) else str(python), "-m", "pytest")


PYTEST = _Pytest(
    name="pytest",
    adapter=f"{__name__}.pytest.adapter:Pytest",
    programs=("pytest", "py.test"),
    markers=("pytest.ini", "pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "requirements.txt"),
    tests=r"(^|/)(test_[^/]*|[^/]*_test)\.py$",
    command="python -m pytest",
    image="python:3.12",
    install="pip install pytest",
    flags="--junitxml=junit.xml -o junit_family=xunit1",
)
LANGUAGE = Language(
    name="Python",
    toolchains=(PYTEST,),
    instrumenter=f"{__name__}.hooks:PythonHooks",
    rules={".py": f"{__name__}.rules.rules:RULES"},
    editor=f"{__name__}.edits:PythonEditor",
)
