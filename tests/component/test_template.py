"""The template as a file, and the jobs that gitlab-ci-local makes of it."""

import re

import pytest
import yaml

from flakefix_ci import __version__
from tests.support.pipelines import COMPONENT, ROOT, planned, project_with_component, schema_errors
from tests.support.templates import Template

TEMPLATE = Template()


def test_the_template_and_our_own_pipeline_pass_gitlabs_schema():
    for document in (TEMPLATE.header, TEMPLATE.with_defaults(), yaml.safe_load((ROOT / ".gitlab-ci.yml").read_text())):
        assert schema_errors(document) == []
    assert schema_errors({"job": {"script": "x", "when": "sometimes"}})


def test_every_input_is_used_described_documented_and_optional():
    assert TEMPLATE.used == set(TEMPLATE.inputs)
    docs = (ROOT / "docs/gitlab.md").read_text()
    for name, spec in TEMPLATE.inputs.items():
        assert spec["description"] and "default" in spec
        assert f"`{name}`" in docs
    assert TEMPLATE.inputs["version"]["default"] == __version__
    assert set(re.findall(r"gitlab-ci-component@(\S+)", docs)) == {__version__}


def test_no_input_is_pasted_into_a_script():
    assert not [name for name, job in TEMPLATE.body.items() if "$[[" in str(job.get("script"))]


@pytest.fixture(scope="module")
def monorepo(tmp_path_factory):
    ci = f"""
        include:
          - component: {COMPONENT}
          - component: {COMPONENT}
            inputs: {{test_job: api, suite: api, suffix: ":api", nightly: false}}
          - component: {COMPONENT}
            inputs: {{test_job: api, suffix: ":off", on_failure: false, button: false, nightly: false, hunt: true}}
        build: {{stage: build, script: "true"}}
        api: {{script: "true", needs: [build], except: [tags]}}
    """
    return project_with_component(tmp_path_factory.mktemp("monorepo") / "project", {".gitlab-ci.yml": ci})


BUTTONS = {"fix flaky": "manual", "fix flaky:api": "manual"}
AUTOMATIC = {"flakefix:auto": "on_failure", "flakefix:auto:api": "on_failure"}
NIGHTLY = {"flakefix:nightly": "on_success", "flakefix:fixes": "on_success"}
REQUEST = {"CI_COMMIT_BRANCH": "", "CI_PIPELINE_SOURCE": "merge_request_event", "CI_MERGE_REQUEST_PROJECT_ID": 1}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, AUTOMATIC | BUTTONS),
        ({"CI_PIPELINE_SOURCE": "schedule"}, AUTOMATIC | BUTTONS | NIGHTLY),
        (REQUEST | {"CI_MERGE_REQUEST_SOURCE_PROJECT_ID": 1}, BUTTONS | {"flakefix:hunt:off": "on_success"}),
        (REQUEST | {"CI_MERGE_REQUEST_SOURCE_PROJECT_ID": 2}, {}),
        ({"CI_COMMIT_REF_NAME": "flakefix/x", "CI_COMMIT_BRANCH": "flakefix/x", "CI_PIPELINE_SOURCE": "schedule"}, {}),
    ],
    ids=["default branch", "schedule", "merge request", "fork", "our branch"],
)
def test_which_jobs_a_pipeline_gets(monorepo, variables, expected):
    jobs = {name: job for name, job in planned(monorepo, **variables).items() if name not in ("build", "api")}
    assert {name: job["when"] for name, job in jobs.items()} == expected
    assert all(job["allow_failure"] is True and job["stage"] == ".post" for job in jobs.values())
    needs = {name: [need["job"] for need in job["needs"]] for name, job in jobs.items() if "needs" in job}
    assert all(needs[name] == [] for name in BUTTONS if name in jobs)
    assert needs.get("flakefix:auto:api", ["api"]) == ["api"]
    assert "flakefix:auto" not in needs
