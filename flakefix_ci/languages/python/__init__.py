"""Python, with pytest, unittest's own runner and Django's."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from flakefix_ci.languages.common.language import Language, Toolchain, with_flags

_MANAGERS = {"uv.lock": "uv sync", "poetry.lock": "poetry install", "Pipfile.lock": "pipenv install --dev"}
_SETTINGS = ("pyproject.toml", "setup.cfg", "setup.py", "tox.ini", "Pipfile", "requirements*.txt", "requirements/*.txt")


def environment_in(folder: Path) -> str:
    """The name of the virtual environment that is kept in the folder, if there is one."""
    return next((name for name in (".venv", "venv", "env") if os.path.lexists(folder / name / "bin/python")), "")


def _installer(folder: Path) -> list[str]:
    return next((line.split() for lock, line in _MANAGERS.items() if (folder / lock).exists()), [])


def _has_pytest(folder: Path) -> bool:
    files = (path for pattern in _SETTINGS for path in folder.glob(pattern) if path.is_file())
    own = ("pytest.ini", "conftest.py", *(f"{name}/bin/pytest" for name in (".venv", "venv", "env")))
    return any((folder / name).exists() for name in own) or any(b"pytest" in path.read_bytes() for path in files)


class _Python(Toolchain):
    def is_wrapped_in(self, words: Sequence[str]) -> bool:
        return (
            re.match(r"((python3? -m|uv run|uvx) )?tox\b|hatch (test|run \S*(test|cov))", " ".join(words)) is not None
        )

    def usual_command(self, folder: Path) -> str:
        return f"{installer[0]} run {self.command}" if (installer := _installer(folder)) else self.command

    def new_job(self, folder: Path) -> tuple[list[str], str]:
        """The job makes the environment that the checkout has, so that one command serves both."""
        if installer := _installer(folder):
            return [f"pip install {installer[0]}", " ".join(installer)], self.usual_command(folder)
        if name := environment_in(folder):
            return [f"python -m venv {name}", f"{name}/bin/{self.install}"], f"{name}/bin/{self.command}"
        return super().new_job(folder)

    def local_command(self, folder: Path) -> Sequence[str]:
        return self._in_environment(folder) or shlex.split(self.command) if self.is_used_in(folder) else ()

    def _in_environment(self, folder: Path) -> Sequence[str]:
        if name := environment_in(folder):
            return tuple(shlex.split(f"{name}/bin/{self.command}"))
        return self._through_manager(folder)

    def _through_manager(self, folder: Path) -> Sequence[str]:
        usable = any(map(shutil.which, _installer(folder)[:1])) and "VIRTUAL_ENV" not in os.environ
        return tuple(shlex.split(self.usual_command(folder))) if usable else ()


class _Pytest(_Python):
    def is_used_in(self, folder: Path) -> bool:
        return super().is_used_in(folder) and not DJANGO.is_used_in(folder)

    def local_command(self, folder: Path) -> Sequence[str]:
        for environment in (".venv", "venv", "env"):
            if (folder / environment / "bin/pytest").exists():
                return (f"{environment}/bin/python", "-m", "pytest")
        if DJANGO.is_used_in(folder):
            return ()
        ours = any((folder / name).exists() for name in ("pytest.ini", "conftest.py", "pyproject.toml", "setup.py"))
        return self._through_manager(folder) or (installed_pytest() if ours else ())

    def reporting(self, command: str, has_report: bool) -> str:
        changed = super().reporting(command, has_report)
        return changed if re.search(r"\s-r\w", command) else with_flags(changed, "-rfER")


class _Django(_Python):
    def is_used_in(self, folder: Path) -> bool:
        return super().is_used_in(folder) and not _has_pytest(folder)


class _Unittest(_Python):
    def local_command(self, folder: Path) -> Sequence[str]:
        """Nothing marks such a project, but its environment has no other runner."""
        ours = any((folder / name).exists() for name in PYTEST.markers) and not _has_pytest(folder)
        return self._in_environment(folder) if ours else ()

    def reporting(self, command: str, has_report: bool) -> str:
        return command if has_report else super().reporting(command.replace("-m unittest", "-m xmlrunner"), False)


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
DJANGO = _Django(
    name="django",
    adapter=f"{__name__}.unittest:Unittest",
    programs=(),
    phrase=r"(manage\.py|django-admin|-m django) test",
    markers=("manage.py",),
    tests=r"(^|/)test[^/]*\.py$",
    command="python manage.py test",
    image=PYTEST.image,
    install="pip install django unittest-xml-reporting",
    report="TEST-*.xml",
    flags="--testrunner=xmlrunner.extra.djangotestrunner.XMLTestRunner",
    needs="Add unittest-xml-reporting to your requirements.",
)
UNITTEST = _Unittest(
    name="unittest",
    adapter=DJANGO.adapter,
    programs=(),
    phrase=r"-m ?(unittest|xmlrunner)",
    markers=(),
    tests=DJANGO.tests,
    command="python -m unittest",
    image=PYTEST.image,
    install="pip install unittest-xml-reporting",
    flags="--output-file junit.xml",
    needs=DJANGO.needs,
)
LANGUAGE = Language(
    name="Python",
    toolchains=(PYTEST, DJANGO, UNITTEST),
    instrumenter=f"{__name__}.hooks:PythonHooks",
    rules={".py": f"{__name__}.rules.rules:RULES"},
    editor=f"{__name__}.edits:PythonEditor",
    slow_imports=("libcst", "libcst.matchers"),
    enter=f"{__name__}.environments:enter",
)
