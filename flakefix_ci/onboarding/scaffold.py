"""What `flakefix init` writes: the settings, and the lines for .gitlab-ci.yml."""

import glob
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from flakefix_ci import __version__, config
from flakefix_ci.domain.text import printable
from flakefix_ci.hosts.gitlab import deployments, rules
from flakefix_ci.hosts.gitlab.ci_file import COMPONENT, CiFile, Table, items, merged
from flakefix_ci.hosts.gitlab.ci_yaml import dump
from flakefix_ci.onboarding import parallel
from flakefix_ci.onboarding.job_script import TestLine, as_setup, find_wrapper
from flakefix_ci.onboarding.survey import Found, TestJob, report_changes

UNKNOWN_GROUP = "YOUR-GROUP"


def with_jobs(root: Path, suites: Sequence[Found], ci: CiFile) -> list[Found]:
    """The suites, with a new job for each that has none."""

    def new_job(suite: Found) -> TestJob:
        name = "test" if len(suites) == 1 and "test" not in ci.config else f"test:{suite.name}"
        install, command = suite.toolchain.new_job(root / suite.folder)
        before = [*([f"cd {shlex.quote(suite.folder)}"] if suite.folder != "." else []), *install]
        stages = items(ci.config.get("stages"))
        job = {"stage": stages[0]} if stages and "test" not in stages else {}
        job |= {"image": suite.toolchain.image, **({"before_script": before} if before else {})}
        return TestJob(name, job | {"script": [command]}, TestLine((command,), 0, 0, len(command)))

    return [suite if suite.jobs else replace(suite, jobs=(new_job(suite),)) for suite in suites]


def settings(root: Path, suites: Sequence[Found]) -> str:
    lines = [f"version = {config.VERSION}"]
    for suite in suites:
        line = suite.jobs[0].line or find_wrapper(suite.jobs[0].config, suite.toolchain, root / suite.folder)
        # A command with variables or redirections means something else outside its job, such as one shard.
        plain = line and not re.search(r"[$`<>]", line.command) and suite.folder not in line.command.split()[1:]
        command = (
            re.sub(r"\s*\\\n\s*", " ", line.command)
            if line and plain
            else suite.toolchain.usual_command(root / suite.folder)
        )
        values: Table = {"command": command}
        if len(suites) > 1:
            lines += ["", "[[suite]]"]
            values = {"name": suite.name, **values, "jobs": [each for job in suite.jobs for each in _globs(job)]}
        if suite.folder != ".":
            values["folder"] = suite.folder
        lines += [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]
    return "\n".join(lines) + "\n"


def _globs(job: TestJob) -> list[str]:
    name, parallel = glob.escape(job.name), job.config.get("parallel")
    return [name] if not parallel else [name, f"{name}: *" if isinstance(parallel, dict) else f"{name} */*"]


def ci_lines(suites: Sequence[Found], ci: CiFile, project: str, default_branch: str) -> str:
    """YAML to merge into .gitlab-ci.yml, with a comment above each part. Empty if nothing is missing."""
    parts: dict[str, tuple[list[str], Table]] = {}
    for comment, change in _changes(suites, ci, project, default_branch):
        (key,) = change
        comments, earlier = parts.get(key, ([], {}))
        parts[key] = ([*comments, comment], merged(earlier, change))
    return "\n".join(
        "".join(f"# {printable(comment)}\n" for comment in comments) + dump(change)
        for comments, change in parts.values()
    )


def _changes(suites: Sequence[Found], ci: CiFile, project: str, default_branch: str) -> Iterator[tuple[str, Table]]:
    suffixes = [f":{suite.name}" if len(suites) > 1 else "" for suite in suites]
    if not ci.components:
        includes = [_include(suite, suffix, project) for suite, suffix in zip(suites, suffixes, strict=True)]
        comment = "Add to `include`." if "include" in ci.config else "Add at the top."
        if project.startswith(f"{UNKNOWN_GROUP}/"):
            comment += f" Replace {UNKNOWN_GROUP} with the group that holds your copy of flakefix-ci."
        yield comment, {"include": includes}
    for suite, suffix in zip(suites, suffixes, strict=True):
        for job in suite.jobs:
            changes = report_changes(suite, job, ci)
            notes = [suite.toolchain.needs if not job.reports else "", suite.toolchain.advice]
            if job.name not in ci.jobs:
                notes[:0], changes = ["A new job. Add what installs your project."], job.config | changes
            elif not job.line and not job.reports:
                notes.insert(0, f"Merge into this job, and have its tests write {suite.toolchain.report}.")
            else:
                notes.insert(0, "Merge into this job, so that its report is kept and shows retries.")
            if changes:
                yield " ".join(filter(None, notes)), {job.name: changes}
        if (first := parallel.first_combination(suite.jobs[0].config)) and f".flakefix{suffix}" not in ci.config:
            yield "flakefix runs one combination of the matrix.", {f".flakefix{suffix}": {"variables": first}}
        if parallel.too_many(suite.jobs[0].config) and f"flakefix:auto{suffix}" not in ci.config:
            yield "One job may need at most 50 others.", {f"flakefix:auto{suffix}": {"needs": None}}
    for name, config_ in deployments.on_our_branches(ci, default_branch).items():
        yield "Merge into this job, to keep it off flakefix's branches.", {name: _kept_off(config_)}


def _include(suite: Found, suffix: str, project: str) -> Table:
    job = suite.jobs[0]
    inputs = {
        "project": project,
        "test_job": job.name,
        "setup": job.line.setup if job.line else as_setup(map(str, items(job.config["script"])[:-1])),
        "suite": suite.name if suffix else "",
        "suffix": suffix,
    }
    given = {name: value for name, value in inputs.items() if value}
    return {"component": f"$CI_SERVER_FQDN/{project}/{COMPONENT}@{__version__}", "inputs": given}


def _kept_off(job: Table) -> Table:
    if own := items(job.get("rules")):
        return {"rules": [{"if": rules.ON_OUR_BRANCH, "when": "never"}, *own]}
    # Giving `rules` to a job that has none would also put it in merge request pipelines.
    excepted = rules.policy(job.get("except"))
    return {"except": excepted | {"variables": [*items(excepted.get("variables")), rules.ON_OUR_BRANCH]}}
