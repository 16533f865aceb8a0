"""CI Lint. A project with no CI file has the configuration that its JobSpecs and switches describe."""

import yaml

from tests.support.gitlab import configuration
from tests.support.gitlab.model import DEVELOPER, MAINTAINER, Refusal, Response
from tests.support.gitlab.routing import flag, required, route

COPY = "acme/flakefix-ci"


@route("GET", "/projects/acme%2Fflakefix-ci")
def get_copy(gitlab, request):
    if gitlab.private_component and request.token.user is gitlab.bot:
        raise Refusal(404, "404 Project Not Found")
    return {"path_with_namespace": COPY, "visibility": gitlab.visibilities[1]}


def _described(gitlab, specs, workflow=None):
    def job(spec):
        own = {"trigger": {"include": f"{spec.name}.yml"}} if spec.child else {"script": ["true"]}
        sources = [{"if": f'$CI_PIPELINE_SOURCE == "{each}"'} for each in spec.sources]
        return own | {"stage": spec.stage} | ({"rules": sources} if sources else {}) | spec.config

    branches = {
        "if": "$CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH" if workflow == "merge-requests" else "$CI_COMMIT_BRANCH"
    }
    rules = [branches] if workflow == "branches" else [branches, {"if": "$CI_MERGE_REQUEST_IID"}]
    top = {"workflow": {"rules": rules}} if workflow else {}
    return yaml.safe_dump(top | {spec.name: job(spec) for spec in specs})


def configured(gitlab, user, ref, content=None):
    """Includes are fetched as the user."""

    def local(path):
        if (found := gitlab.repository.read(ref, path)) is not None:
            return found.decode()
        return next((_described(gitlab, x.child) for x in gitlab.specs if path == f"{x.name}.yml"), None)

    def component(address):
        known = any(f"/{each}/" in address for each in (COPY, "$CI_PROJECT_PATH"))
        if not known or (gitlab.private_component and user is gitlab.bot):
            refusal = "project does not exist or you don't have sufficient permissions"
            raise configuration.Invalid(f"Component '{address}' - {refusal}")

    text = content or local(".gitlab-ci.yml") or _described(gitlab, gitlab.specs, gitlab.workflow)
    return configuration.resolve(text, tuple(map(int, gitlab.version.split(".")[:2])), component, local)


def _lint(gitlab, request, ref, branch, content=None):
    def answer(error="", config=None, jobs=()):
        merged = config and yaml.dump(config, Dumper=yaml.CSafeDumper)
        listed = {"jobs": list(jobs)} if flag(request.params.get("include_jobs")) else {}
        return {"valid": not error, "errors": [error] if error else [], "warnings": [], "merged_yaml": merged} | listed

    simulated = flag(request.params.get("dry_run"))
    if simulated and branch in gitlab.protected and request.token.role < MAINTAINER:
        return answer(f"You do not have sufficient permission to run a pipeline on '{branch}'.")
    if simulated and branch not in gitlab.repository.branches():
        return answer("Reference not found")
    try:
        config = configured(gitlab, request.token.user, ref, content or gitlab.merged_yaml)
    except configuration.Invalid as error:
        return answer(str(error))
    if not simulated:
        return answer(config=config)
    jobs = configuration.plan(config, gitlab.rule_variables("push", branch))
    shown = ({"name": name, "when": when} for name, when in jobs.items())
    return answer("" if jobs else "The resulting pipeline would have been empty.", config, shown)


@route("GET", "ci/lint", "content_ref dry_run dry_run_ref include_jobs")
def lint_commit(gitlab, request):
    ref, branch = (request.params.get(name, gitlab.default_branch) for name in ("content_ref", "dry_run_ref"))
    return _lint(gitlab, request, ref, branch)


@route("POST", "ci/lint", "content dry_run include_jobs ref", role=DEVELOPER)
def lint_content(gitlab, request):
    branch = request.params.get("ref", gitlab.default_branch)
    ref = branch if flag(request.params.get("dry_run")) else gitlab.default_branch
    return Response(200, _lint(gitlab, request, ref, branch, *required(request, "content")))
