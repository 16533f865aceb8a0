"""The jobs that must not start because of a patch that no person has seen: those that deploy, or may."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from flakefix_ci.hosts.gitlab.ci_file import CiFile, Table, is_our_job, items, table
from flakefix_ci.hosts.gitlab.rules import Occasion, runs_on_our_branch, starts

REMEDY = (
    "Keep each off flakefix's branches with a rule (`flakefix init` prints it), "
    "or name it in `may_run` under [gitlab] if it is safe there."
)
ReadChild = Callable[[list[object]], CiFile | None]
"""The configuration that a trigger job's includes make, if all of it can be seen."""

# Further on in a name, `release` is mostly a kind of build; and `test_deploy` tests the code that deploys.
_NAMED = re.compile(r"(release|pages|(?!test).*(?<![a-z])(deploy(ment)?s?|publish))(?![a-z])", re.IGNORECASE)
_COMMAND = re.compile(
    r"\b(kubectl\b.* (apply|set|rollout restart)|helm (upgrade|install)|(terraform|tofu|terragrunt)\b.* apply|pulumi up"
    r"|twine upload|gem push|(npm|yarn|pnpm|cargo|poetry|uv|hatch|flit|gradlew?) publish|semantic-release)\b"
    # An image that is tagged with its commit is only a build, which the tests may need.
    r"|\b(docker|podman|buildah) push \S+:(latest|stable|prod(uction)?)(?![\w.-])|\b(scp|rsync) .* \S+@\S+:\S*$"
    r"|(?<![-\w$])(?<!migrate )deploy(?![\w/-])"
)
_REHEARSAL = re.compile(r"^\s*(#|echo\b)|--dry-run")
_DEEPEST = 2


def deploys(name: str, job: Table) -> bool:
    """By its keywords; or else, unless it reports tests, by its name, stage or commands."""
    environment, trigger = job.get("environment"), job.get("trigger")
    if environment and table(environment).get("action", "start") == "start":
        return True
    if job.get("release") or job.get("pages") or (trigger and "include" not in table(trigger)):
        return True
    if table(table(job.get("artifacts")).get("reports")).get("junit"):
        return False
    lines = "\n".join(map(str, items([job.get(key) for key in ("before_script", "script", "after_script")])))
    runs = any(_COMMAND.search(line[:1000]) and not _REHEARSAL.search(line) for line in lines.splitlines())
    return runs or (not environment and any(_NAMED.match(str(each)) for each in (name, job.get("stage"))))


def on_our_branches(ci: CiFile, default_branch: str) -> dict[str, Table]:
    """Those that may start in any kind of pipeline that we can have. It looks into no child pipeline."""
    found = {name: job for name, job in ci.jobs.items() if deploys(name, job) and not is_our_job(name)}
    return {name: job for name, job in found.items() if runs_on_our_branch(ci, job, default_branch) is not False}


def in_pipeline(
    ci: CiFile,
    occasions: Sequence[Occasion],
    read_child: ReadChild,
    allowed: Sequence[str],
    simulated: Mapping[str, str] | None = None,
) -> list[str]:
    """The names of those that may start on any of the occasions. `simulated` is GitLab's answer for a push there."""

    def search(ci: CiFile, occasions: Sequence[Occasion], depth: int) -> Iterator[str]:
        for name, job in ci.jobs.items():
            if is_our_job(name) or any(name == each or fnmatchcase(name, each) for each in allowed):
                continue
            includes = items(table(job.get("trigger")).get("include"))
            if not (deploys(name, job) or includes):
                continue
            if not any(_may_start(ci, name, each, None if depth else simulated) for each in occasions):
                continue
            # A generated child pipeline can hold anything.
            generated = any("artifact" in table(each) for each in includes)
            child = None if deploys(name, job) or generated or depth == _DEEPEST else read_child(includes)
            if child is None:
                yield name
            else:
                passed = ci.variables(job)
                below = [replace(x, source="parent_pipeline", settings={**passed, **x.settings}) for x in occasions]
                yield from search(child, below, depth + 1)

    return list(dict.fromkeys(search(ci, occasions, 0)))


def is_copy(name: str, original: str) -> bool:
    """Whether it is that job, or one that `parallel` makes of it."""
    return bool(re.fullmatch(rf"{re.escape(original)}( \d+/\d+|: \[.*)?", name))


def _may_start(ci: CiFile, name: str, occasion: Occasion, simulated: Mapping[str, str] | None) -> bool:
    """GitLab knows every variable and file, but answers only for a push. So our own reading covers the difference."""
    job = ci.jobs[name]
    answer = starts(ci, job, occasion)
    if simulated is None or occasion.request:
        return answer is not False
    listed = any(when != "manual" for each, when in simulated.items() if is_copy(each, name))
    if not _minds_the_source(ci, job):
        return listed
    return answer is not False or (listed and starts(ci, job, replace(occasion, source="push")) is False)


def _minds_the_source(ci: CiFile, job: Table) -> bool:
    conditions = [job.get("rules"), job.get("only"), job.get("except"), ci.config.get("workflow")]
    return bool(re.search(r"CI_PIPELINE_(SOURCE|TRIGGERED)|'(pushes|pipelines|api)'", str(conditions)))
