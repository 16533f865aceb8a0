"""What `flakefix doctor` can check in the checkout."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from flakefix_ci.config import Settings, Suite
from flakefix_ci.domain.errors import FlakefixError
from flakefix_ci.domain.text import many, one_line
from flakefix_ci.hosts.gitlab import deployments, rules
from flakefix_ci.hosts.gitlab.ci_file import FILE, CiFile, table
from flakefix_ci.onboarding import parallel
from flakefix_ci.onboarding.survey import Found, report_changes
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.workspace import Repository, Sandbox

_INIT = "`flakefix init` prints the lines to add."


@dataclass(frozen=True)
class Finding:
    topic: str
    status: Literal["ok", "unchecked", "warning", "fault"]
    """A fault stops flakefix from working. With a warning it works, but less well or less safely."""
    text: str
    remedy: str = ""


def check_command(repository: Repository, settings: Settings, suite: Suite) -> Finding:
    """Lists the suite's tests, as the lab would."""
    topic = "test command" if len(settings.suites) == 1 else f"test command of {suite.name}"
    try:
        with Sandbox(repository, None, settings.keep_home) as sandbox, open_bench(sandbox, suite, settings) as bench:
            command, inventory = shlex.join(bench.launcher.command), bench.inventory
    except FlakefixError as error:
        return Finding(topic, "fault", "The tests cannot run here.", str(error))
    remedy = "Install the project's dependencies, or correct `command` and `folder` in .flakefix.toml."
    if inventory.errors:
        text = f"`{command}` cannot load {len(inventory.errors)} of its files: {one_line(inventory.errors[0])}"
        return Finding(topic, "warning" if inventory.cases else "fault", text, remedy)
    if not inventory.cases:
        return Finding(topic, "fault", f"`{command}` finds no tests.", remedy)
    text = f"`{command}` finds {many(len(inventory.cases), 'test')}."
    return Finding(topic, "ok", " ".join((text, *inventory.notes)))


def check_ci_file(
    ci: CiFile | None,
    suites: Sequence[Found],
    settings: Settings,
    default_branch: str,
    read_child: deployments.ReadChild = lambda includes: CiFile({}),
) -> Iterator[Finding]:
    if ci is None:
        yield Finding("component", "fault", f"There is no {FILE}.", _INIT)
        return
    yield from _component(ci, suites, settings)
    if not any(suite.jobs for suite in suites):
        text = f"Found no job that runs tests in {FILE} or its local includes."
        yield Finding("reports", "unchecked" if ci.unseen else "fault", text, _INIT)
    for suite in suites:
        yield from _reports(ci, suite)
    yield from _workflow(ci, suites, default_branch)
    for name in _in_the_way(ci, suites, default_branch, read_child, settings.gitlab.may_run):
        text = f"`{name}` may deploy from flakefix's branches, so a fix would stay unverified or unproposed."
        yield Finding("rules", "fault", text, deployments.REMEDY)


def _component(ci: CiFile, suites: Sequence[Found], settings: Settings) -> Iterator[Finding]:
    if not ci.components:
        yield Finding("component", "unchecked" if ci.unseen else "fault", f"{FILE} does not include it.", _INIT)
    if any(re.search(r"\$\{?CI_PROJECT_(ROOT_)?NAMESPACE", str(each.get("component"))) for each in ci.includes):
        text = "An include names its group by a variable, which differs in a fork. No pipeline can run there."
        yield Finding("component", "warning", text, "Write the group's path out.")
    lines = {job.name: job.line for suite in suites for job in suite.jobs}
    names, suffixes = [suite.name for suite in settings.suites], [each.get("suffix", "") for each in ci.components]
    for inputs, suffix in zip(ci.components, suffixes, strict=True):
        name, own = str(inputs.get("test_job", "")), table(ci.config.get(f".flakefix{suffix}"))
        job, line = ci.jobs.get(name), lines.get(name)
        if suffixes.count(suffix) > 1:
            yield Finding("component", "fault", "Two includes make jobs of one name.", "Give each its own `suffix`.")
        elif inputs.get("suite") and inputs["suite"] not in names:
            remedy = f"Set the input `suite` to one of {', '.join(names)}."
            yield Finding("component", "fault", f"There is no suite `{inputs['suite']}`.", remedy)
        elif name and job is None:
            text = f"Found no job `{name}`."
            yield Finding("component", "unchecked" if ci.unseen else "fault", text, "Correct the input `test_job`.")
        elif job and (keyword := next((key for key in ("run", "trigger") if key in job), None)):
            text = f"`{name}` has `{keyword}`, which `extends` cannot drop. GitLab would refuse every pipeline."
            remedy = f"Leave out `test_job`, and give `.flakefix{suffix}` the tests' image and services yourself."
            yield Finding("component", "fault", text, remedy)
        elif job and parallel.too_many(job) and "needs" not in table(ci.config.get(f"flakefix:auto{suffix}")):
            text = f"`{name}` makes more jobs than one job may need. GitLab would refuse the pipeline."
            yield Finding("component", "fault", text, f"Add `flakefix:auto{suffix}: {{needs: null}}` to {FILE}.")
        elif job and (unset := parallel.first_combination(job).keys() - table(own.get("variables")).keys()):
            text = f"flakefix runs one copy of `{name}`, which has no value for {', '.join(sorted(unset))}."
            yield Finding("component", "warning", text, _INIT)
        elif line and line.setup and not inputs.get("setup"):
            text = f"The script of `{name}` prepares its tests, and flakefix borrows only before_script."
            yield Finding("component", "warning", text, "Move those lines there, or copy them to the input `setup`.")
        elif not name and not inputs.get("setup") and not inputs.get("image"):
            text = "flakefix's own image lacks your dependencies, so it cannot run your tests."
            yield Finding("component", "warning", text, "Set the input `test_job` to the job that runs them.")
        else:
            yield Finding("component", "ok", f"It borrows from `{name}`." if name else "It is included.")


def _reports(ci: CiFile, suite: Found) -> Iterator[Finding]:
    for job in suite.jobs:
        changes = report_changes(suite, job, ci)
        if not job.reports:
            yield Finding("reports", "fault", f"`{job.name}` has no artifacts:reports:junit.", _INIT)
            continue
        if "artifacts" in changes:
            text = f"`{job.name}` does not always keep its report as a file, which GitLab before 19.4 needs."
            yield Finding("reports", "warning", text, _INIT)
        if {"script", "variables"} & set(changes):
            yield Finding("reports", "warning", f"`{job.name}` can hide a test that passed on a retry.", _INIT)
        if not changes:
            yield Finding("reports", "ok", f"`{job.name}` keeps {', '.join(job.reports)}.")


def _workflow(ci: CiFile, suites: Sequence[Found], default_branch: str) -> Iterator[Finding]:
    remedy = f"Add `- if: {rules.ON_OUR_BRANCH}` to its rules, and to workflow:rules if there are any."
    for job in (job for suite in suites for job in suite.jobs):
        runs = rules.runs_on_our_branch(ci, job.config, default_branch)
        if runs:
            yield Finding("rules", "ok", f"`{job.name}` runs on flakefix's branches.")
        elif runs is None:
            yield Finding("rules", "unchecked", f"Only GitLab can tell if `{job.name}` runs on our branches.", remedy)
        else:
            yield Finding("rules", "fault", f"`{job.name}` does not run on our branches, to verify a fix.", remedy)
    if table(table(ci.config.get("workflow")).get("auto_cancel")).get("on_job_failure") == "all":
        remedy = "Set workflow:auto_cancel:on_job_failure to `none`, at least in the default branch's rule."
        yield Finding("rules", "warning", "A failure cancels the whole pipeline, and flakefix:auto with it.", remedy)


def _in_the_way(
    ci: CiFile, suites: Sequence[Found], default_branch: str, read_child: deployments.ReadChild, allowed: Sequence[str]
) -> list[str]:
    """The deployments of a merge request's pipeline; and of the others, if each one that has the tests has some."""
    tests = [job.config for suite in suites for job in suite.jobs]
    occasions = [rules.Occasion(each, default_branch, request=each == rules.REQUEST) for each in rules.ROUTES]
    found = [(each, deployments.in_pipeline(ci, [each], read_child, allowed)) for each in occasions]
    useful = [names for each, names in found if not tests or any(rules.starts(ci, x, each) is not False for x in tests)]
    blocking = [*(names for each, names in found if each.request), *(useful if all(useful) else ())]
    return list(dict.fromkeys(name for names in blocking for name in names))
