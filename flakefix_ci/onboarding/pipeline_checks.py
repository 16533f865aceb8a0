"""What `flakefix doctor` learns from GitLab's CI Lint: whether the configuration is valid, and what its pipelines hold.

GitLab simulates only a push. The other pipelines are worked out from the configuration that it has merged.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from urllib.parse import quote

from flakefix_ci.hosts.gitlab import Client, deployments, or_none
from flakefix_ci.hosts.gitlab.ci_file import BUTTON_INPUTS, COMPONENT, FILE, CiFile, is_our_job, table
from flakefix_ci.hosts.gitlab.lint import Lint, lint_child, lint_commit, lint_text
from flakefix_ci.hosts.gitlab.rules import REQUEST, Answer, Occasion, any_of, starts
from flakefix_ci.onboarding.checks import Finding

JOB_INPUTS = (18, 10)
KEEP_OFF_SCHEDULES = 'Give each a first rule `{if: $CI_PIPELINE_SOURCE == "schedule", when: never}`.'
_VISIBILITY = ("private", "internal", "public")
_EDGES = (".pre", ".post")


def lint_checkout(client: Client, text: str, default_branch: str) -> Lint:
    """A Developer may not even simulate a pipeline of a protected branch."""
    if not text:
        return lint_commit(client, default_branch)
    simulated = lint_text(client, text, default_branch)
    return simulated if simulated.jobs is not None else lint_text(client, text)


def check_lint(lint: Lint, user: str) -> Finding:
    if lint.denied:
        remedy = (
            f"Check the path. Then give {user} the Reporter role there, or make that project internal or public. "
            "A project's own token can be no member elsewhere: use a group's, or a service account's."
        )
        return Finding("lint", "fault", f"{user} cannot read a project that {FILE} includes: {lint.error}", remedy)
    if re.search(r"Local file .* does not exist", lint.error):
        remedy = "GitLab reads local includes from the default branch. Run this again once that one is merged."
        return Finding("lint", "unchecked", lint.error, remedy)
    if lint.error:
        remedy = "No pipeline can run until that is corrected. The pipeline editor shows the merged configuration."
        return Finding("lint", "fault", f"GitLab refuses {FILE}: {lint.error}", remedy)
    return Finding("lint", "ok", f"GitLab accepts {FILE}, with all its includes, as {user}.")


def check_pipelines(client: Client, lint: Lint, default_branch: str, *, scheduled: bool) -> Iterator[Finding]:
    """`scheduled` says that the project has an active schedule."""
    if not (ci := lint.ci) or lint.error or not any(map(is_our_job, ci.jobs)):
        return
    yield from _push(ci, lint.jobs, Occasion("push", default_branch, default_branch))
    yield _request(ci, Occasion(REQUEST, default_branch, "feature", request=True))
    nightly = _jobs(ci, Occasion("schedule", default_branch, default_branch))
    if not any(name.startswith("flakefix:nightly") and _is_on(ci.jobs[name]) for name in ci.jobs):
        return
    if not any(name.startswith("flakefix:nightly") for name in nightly):
        remedy = 'Add `- if: $CI_PIPELINE_SOURCE == "schedule"` to workflow:rules.'
        yield Finding("schedule", "warning", "workflow:rules allow no scheduled pipeline.", remedy)
    elif _created(ci, nightly) is False:
        text = "A scheduled pipeline would hold only .post jobs, so GitLab would not create it."
        yield Finding("schedule", "warning", text, "Set the input `nightly_stage` to one of your stages.")
    elif not scheduled and (found := scheduled_deployments(client, ci, default_branch)):
        yield Finding("schedule", "warning", f"A schedule would also start {', '.join(found)}.", KEEP_OFF_SCHEDULES)
    else:
        yield Finding("schedule", "ok", "A scheduled pipeline holds flakefix:nightly.")


def scheduled_deployments(client: Client, ci: CiFile, default_branch: str) -> list[str]:
    occasion = Occasion("schedule", default_branch, default_branch)
    return deployments.in_pipeline(ci, [occasion], partial(lint_child, client), ())


def _jobs(ci: CiFile, occasion: Occasion) -> dict[str, Answer]:
    found = {name: starts(ci, job, occasion) for name, job in ci.jobs.items()}
    return {name: answer for name, answer in found.items() if answer is not False}


def _created(ci: CiFile, jobs: Mapping[str, Answer]) -> Answer:
    return any_of(answer for name, answer in jobs.items() if ci.jobs[name].get("stage") not in _EDGES)


def _is_on(job: Mapping[str, object]) -> bool:
    """Whether the component's switch for it is."""
    return not re.search(r'"false" [=!]= "true"', str(job.get("rules")))


def _push(ci: CiFile, simulated: Mapping[str, str] | None, occasion: Occasion) -> Iterator[Finding]:
    held = _jobs(ci, occasion) if simulated is None else simulated
    how = "by its rules" if simulated is None else "in GitLab's simulation"
    for name in (name for name, job in ci.jobs.items() if name.startswith("flakefix:auto") and _is_on(job)):
        needs = [str(table(each).get("job", each)) for each in ci.jobs[name].get("needs") or ()]
        if name not in held:
            remedy = "Check the input `on_failure_if`, and that workflow:rules allow pipelines of that branch."
            yield Finding("push", "warning", f"A push to {occasion.branch} has no `{name}`, {how}.", remedy)
        elif needs and not any(deployments.is_copy(each, need) for need in needs for each in held):
            text = f"A push to {occasion.branch} has no `{needs[0]}`, {how}, so `{name}` never starts."
            yield Finding("push", "warning", text, "Run the tests there, or name another job in `test_job`.")
        else:
            yield Finding("push", "ok", f"A push to {occasion.branch} has `{name}`, {how}.")


def _request(ci: CiFile, occasion: Occasion) -> Finding:
    jobs = _jobs(ci, occasion)
    theirs = {name: answer for name, answer in jobs.items() if not is_our_job(name)}
    # The button is manual, so it does not start; but it is enough to make a pipeline.
    buttons = (job for name, job in ci.jobs.items() if name.startswith("fix flaky") and _is_on(job))
    allowed = starts(ci, {"rules": [{"when": "always"}]}, occasion) is not False
    if _created(ci, theirs) is not False:
        return Finding("merge request", "ok", "Its pipelines hold your own jobs.")
    if _created(ci, jobs) or (allowed and any(job.get("stage") not in _EDGES for job in buttons)):
        text = "It would get a pipeline of flakefix's jobs alone, which is green without your tests."
        return Finding("merge request", "fault", text, "Leave the input `stage` at `.post`.")
    return Finding("merge request", "ok", "It has no pipeline of its own, and flakefix adds none.")


def check_copy(client: Client, ci: CiFile, version: tuple[int, ...]) -> Iterator[Finding]:
    """About the project that the component comes from."""
    addresses = [str(each.get("component", "")) for each in ci.includes]
    found = (re.fullmatch(rf"[^/]+/([^$]+)/{COMPONENT}@.+", each) for each in addresses)
    for path in dict.fromkeys(each[1] for each in found if each):
        other = Client(replace(client.context, project=path), read_only=True)
        if (copy := or_none(partial(other.api.get, ""))) is None:
            continue
        theirs, own = copy["visibility"], client.api.get("")["visibility"]
        if _VISIBILITY.index(theirs) < _VISIBILITY.index(own):
            text = f"{path} is {theirs} and this project {own}, so whoever cannot read it gets no CI in a fork."
            yield Finding("component", "warning", text, f"Make {path} {own}.")
        if theirs == "private":
            text = f"{path} is private, so jobs can install flakefix only if its job token allowlist has this project."
            where = f"{client.context.server}/{quote(path)}/-/settings/ci_cd"
            yield Finding("component", "unchecked", text, f"See Job token permissions at {where}.")
    if ci.components and version >= JOB_INPUTS and not any(f"/{BUTTON_INPUTS}@" in each for each in addresses):
        remedy = f"To name a test without one, also include the component `{BUTTON_INPUTS}`."
        yield Finding("button", "ok", "`fix flaky` takes a test's name only as a pipeline variable.", remedy)
