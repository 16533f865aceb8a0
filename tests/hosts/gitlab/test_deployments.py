"""No job that deploys starts because of a patch of ours."""

import pytest
import yaml

from flakefix_ci.hosts.gitlab.ci_file import CiFile
from flakefix_ci.hosts.gitlab.deployments import deploys, in_pipeline
from flakefix_ci.hosts.gitlab.rules import ON_OUR_BRANCH, REQUEST, Occasion
from tests.support.ci import scripted
from tests.support.gitlab import JobSpec, Result


def staging(*conditions, **keywords):
    rules = {"rules": [{"if": each} for each in conditions]} if conditions else {}
    return JobSpec("staging", lambda job: Result(), config={"environment": "staging", **rules, **keywords})


def deployed(gitlab):
    return [job for job in gitlab.jobs.values() if job.name == "staging" and job.pipeline.ref != "main"]


@pytest.mark.parametrize(
    "job",
    [staging(), staging('$STAGING == "on"'), JobSpec("children", child=[staging()])],
    ids=["always", "by a variable that only GitLab knows", "in a child pipeline"],
)
def test_a_branch_pipeline_that_would_deploy_is_not_started(serve, visit, job):
    gitlab = serve(scripted(), job)
    gitlab.variables.append({"key": "STAGING", "value": "on"})
    visit(gitlab).fix()
    (request,) = gitlab.merge_requests
    assert not deployed(gitlab) and request.draft
    assert "may deploy: staging." in request.description and "may\\_run" in request.description


@pytest.mark.parametrize(
    ("job", "caps", "deployments"),
    [
        (staging(rules=[{"if": ON_OUR_BRANCH, "when": "never"}, {"when": "on_success"}]), {}, 0),
        (staging(when="manual"), {}, 0),
        (staging('$CI_PIPELINE_SOURCE == "push"'), {}, 0),
        (staging('$CI_PIPELINE_SOURCE == "pipeline"'), {}, 0),
        (staging(), {"may_run": ("stag*",)}, 1),
    ],
    ids=["kept off", "manual", "pushes only", "another way is safe", "allowed"],
)
def test_a_deployment_that_stays_away_or_is_allowed_does_not_hinder(serve, visit, job, caps, deployments):
    gitlab = serve(scripted(), job)
    assert visit(gitlab, greens=1, **caps).fix().outcome == "verified"
    assert len(deployed(gitlab)) == deployments and not gitlab.merge_requests[0].draft


@pytest.mark.parametrize(("workflow", "greens"), [("merge-requests", 0), ("both", 1)])
def test_a_request_that_would_start_a_review_app_is_left_to_a_person(serve, visit, workflow, greens):
    gitlab = serve(scripted(), staging("$CI_MERGE_REQUEST_IID"), workflow=workflow)
    job = visit(gitlab, greens=1)
    result = job.fix()
    (issue,) = gitlab.issues
    assert not deployed(gitlab) and not gitlab.merge_requests and gitlab.repository.sha(result.branch)
    assert all(part in issue.description for part in (result.branch, "merge_requests/new?", f"{greens} of 1 green"))
    job.end()
    assert visit(gitlab).fix().outcome == "nothing-to-do"


def test_nothing_starts_while_gitlab_cannot_tell(serve, visit):
    gitlab = serve(scripted(), staging(), workflow="both")
    gitlab.fail("GET", "ci/lint$", 500, times=99)
    result = visit(gitlab).fix()
    assert result.outcome == "infrastructure" and not deployed(gitlab) and "fix.patch" in result.notes[-1]


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("x: {environment: {name: review, action: prepare}, stage: deploy}", False),
        ("x: {release: {tag_name: v1}}", True),
        ("x: {trigger: acme/other}", True),
        ("x: {trigger: {include: child.yml}}", False),
        ("pages: {script: make}", True),
        ("publish_docs: {script: make}", True),
        ("windows-release: {script: make}", False),
        ("test_deploy_to_s3: {script: pytest}", False),
        ("rpm: {script: make, stage: deploy}", True),
        ("release: {script: pytest, artifacts: {reports: {junit: a.xml}}}", False),
        ("x: {script: [make, ./deploy.sh]}", True),
        ("x: {script: 'docker push $IMAGE:latest'}", True),
        ("x: {script: 'rsync -a site/ www@$HOST:/srv'}", True),
        ("x: {script: ['docker push $IMAGE:$CI_COMMIT_SHA', 'scp -q ci@$HOST:data.db .']}", False),
        ("x: {script: kubectl -n shop apply -f .}", True),
        ("x: {script: [npm publish --dry-run, pipenv install --deploy, prisma migrate deploy, ls deploy/]}", False),
    ],
)
def test_what_counts_as_a_deployment(job, expected):
    ((name, config),) = yaml.safe_load(job).items()
    assert deploys(name, config) is expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("deploy: {parallel: {matrix: [{TO: [a, b]}]}, rules: [{if: $TO == 'a'}]}", ["deploy"]),
        (
            "workflow: {rules: [{if: $CI_MERGE_REQUEST_IID, variables: {GO: x}}]}\ndeploy: {rules: [{if: $GO}]}",
            ["deploy"],
        ),
        (
            "workflow: {rules: [{if: $CI_COMMIT_TAG, variables: {GO: x}}, {if: $CI}]}\ndeploy: {rules: [{if: $GO}]}",
            [],
        ),
        ("made: {trigger: {include: [{artifact: a.yml, job: a}]}, only: [merge_requests]}", ["made"]),
    ],
    ids=["matrix", "workflow's variable", "another workflow rule's", "generated child"],
)
def test_a_merge_request_s_pipeline_is_read_from_the_rules(text, expected):
    occasion = Occasion(REQUEST, "main", request=True)
    assert in_pipeline(CiFile.parse(text), [occasion], lambda includes: CiFile({}), ()) == expected
