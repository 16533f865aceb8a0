"""A project's suites, each with the CI jobs that run it."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from flakefix_ci.hosts.gitlab.ci_file import CiFile, Table, items, table
from flakefix_ci.languages.common.language import Toolchain
from flakefix_ci.languages.detect import find_suites
from flakefix_ci.languages.python import LANGUAGE as PYTHON
from flakefix_ci.onboarding.job_script import TestLine, find_test_line, find_wrapper


@dataclass(frozen=True)
class TestJob:
    name: str
    config: Table
    line: TestLine | None
    """None if a wrapper such as make or tox hides the runner."""

    @property
    def reports(self) -> list[str]:
        return list(map(str, items(table(table(self.config.get("artifacts")).get("reports")).get("junit"))))


@dataclass(frozen=True)
class Found:
    name: str
    folder: str
    toolchain: Toolchain
    jobs: tuple[TestJob, ...]


def survey(root: Path, files: Sequence[str], ci: CiFile | None) -> list[Found]:
    suites, jobs = find_suites(root, files), ci.jobs if ci else {}
    found = []
    for folder, toolchain in suites:
        rivals = [other for other, each in suites if each is toolchain and other != folder]
        mentioning = {name: job for name, job in jobs.items() if not rivals or _mentions(name, job, folder)}
        toolchain, own = _runs(mentioning, toolchain, root / folder)
        if not own:
            hidden = [TestJob(name, job, None) for name, job in jobs.items() if job.get("script")]
            likely = [each for each in hidden if each.reports or re.search(r"test|spec", each.name, re.IGNORECASE)]
            likely = likely or [each for each in hidden if _wraps_tests(each, toolchain, root / folder)]
            own = [each for each in likely if len(suites) == 1 or _mentions(each.name, each.config, folder)]
        name = toolchain.name if folder == "." else re.sub(r"[^\w.]+", "-", folder, flags=re.ASCII)
        shared = folder != "." and sum(other == folder for other, _ in suites) > 1
        found.append(Found(f"{name}-{toolchain.name}" if shared else name, folder, toolchain, tuple(own)))
    return found


def _runs(jobs: Mapping[str, Table], likely: Toolchain, folder: Path) -> tuple[Toolchain, list[TestJob]]:
    """Python's runners find the same files, so only a job can tell which is used."""
    for toolchain in (likely, *(PYTHON.toolchains if likely in PYTHON.toolchains else ())):
        lines = {name: find_test_line(job, toolchain, folder) for name, job in jobs.items()}
        if own := [TestJob(name, jobs[name], line) for name, line in lines.items() if line]:
            return toolchain, own
    return likely, []


def _wraps_tests(job: TestJob, toolchain: Toolchain, folder: Path) -> bool:
    """tox runs a project's other checks too."""
    line = find_wrapper(job.config, toolchain, folder)
    return line is not None and not re.search(r"lint|style|format|flake8|mypy|typ(e|ing)|docs", job.name + line.command)


def _mentions(name: str, job: Table, folder: str) -> bool:
    text = " ".join(map(str, [name, *items(job.get("before_script")), *items(job.get("script")), job.get("variables")]))
    return re.search(rf"(?<![\w.-]){re.escape(folder)}(?![\w-])", text) is not None


def report_changes(suite: Found, job: TestJob, ci: CiFile) -> Table:
    """What to merge into a test job, so that flakefix gets its report and sees its retries."""
    toolchain = suite.toolchain
    changes: Table = {}
    variables = dict(toolchain.variables)
    if toolchain.report_variable and not job.reports:
        variables[toolchain.report_variable] = toolchain.report
    variables = {name: value for name, value in variables.items() if name not in ci.variables(job.config)}
    written = job.line and re.search(r"--junit-?(?:xml|file)[= ](\S+)", job.line.command)
    script = job.line and job.line.replaced(toolchain.reporting(job.line.command, bool(job.reports or written)))

    # A command that enters the suite's folder writes its report there.
    enters = re.search(r"\b(cd|pushd) |--(prefix|cwd|dir)\b", str([job.config.get("before_script"), script]))
    default = written[1].strip("'\"") if written else toolchain.report_of(job.line.command if job.line else "")
    reports = job.reports or [posixpath.normpath(posixpath.join(suite.folder if enters else ".", default))]
    old = table(job.config.get("artifacts"))
    paths = list(map(str, items(old.get("paths"))))
    artifacts: Table = {} if old.get("when") == "always" else {"when": "always"}
    if unkept := [report for report in reports if not any(_covers(path, report) for path in paths)]:
        artifacts["paths"] = [*paths, *unkept]
    if not job.reports:
        artifacts["reports"] = {"junit": reports}

    if variables:
        changes["variables"] = variables
    if job.line and script != list(job.line.script):
        changes["script"] = script
    return changes | ({"artifacts": artifacts} if artifacts else {})


def _covers(path: str, report: str) -> bool:
    path, report = posixpath.normpath(path), posixpath.normpath(report)
    return path == report or fnmatchcase(report, path) or report.startswith(f"{path}/")
