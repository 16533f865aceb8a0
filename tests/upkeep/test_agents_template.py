"""templates/agents.yml as a file, and the jobs that gitlab-ci-local makes of it."""

import json
import os
import subprocess

import pytest

from flakefix_ci import __version__
from flakefix_ci.config import load_settings
from tests.support.pipelines import ROOT, planned, project_with_component, schema_errors
from tests.support.templates import Template

AGENTS = Template("templates/agents.yml")
JOBS = {name: job for name, job in AGENTS.with_defaults().items() if not name.startswith(".")}
SECRETS = {
    name: f"dummy-{name}"
    for name in ("GITLAB_TOKEN", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
}


def test_it_passes_gitlabs_schema_and_shares_no_name_with_the_first_template():
    assert schema_errors(AGENTS.header) == schema_errors(AGENTS.with_defaults()) == []
    assert not AGENTS.with_defaults().keys() & Template().with_defaults().keys()


def test_no_suffix_can_take_the_name_of_a_private_key():
    hidden = [name for name in (*AGENTS.body, *Template().body) if name.startswith(".flakefix")]
    assert hidden == [".flakefix$[[ inputs.suffix ]]"]


def test_every_input_is_used_described_documented_optional_and_kept_out_of_scripts():
    assert AGENTS.used == set(AGENTS.inputs)
    docs = (ROOT / "docs/upkeep.md").read_text()
    for name, spec in AGENTS.inputs.items():
        assert spec["description"] and "default" in spec and f"`{name}`" in docs
    assert AGENTS.inputs["version"]["default"] == __version__ and f"agents@{__version__}" in docs
    assert not [name for name, job in AGENTS.body.items() if "$[[" in str(job.get("script"))]


def test_the_qa_job_sets_up_without_the_secrets_and_its_variables_are_settings(tmp_path):
    body, job = AGENTS.with_defaults(), JOBS["flakefix:qa"]
    script = [*body["._flakefix:agents:prepare"]["script"], *job["script"][1:]]
    variables = body["._flakefix:agents"]["variables"] | JOBS["flakefix:brain-sync"]["variables"]
    variables |= JOBS["flakefix:review"]["rules"][3]["variables"]
    variables |= {"_FLAKEFIX_ISSUES": " true", "_FLAKEFIX_SETUP": 'export SAW="$(env | grep -c "=[d]ummy")"; cd /'}
    env = variables | SECRETS | {"PATH": os.environ["PATH"], "CI_PROJECT_DIR": str(tmp_path)}
    script = "\n".join(['flakefix() { echo "CALL=$*"; env; }', *script])
    output = subprocess.run(["sh", "-ec", script], env=env, capture_output=True, text=True, check=True).stdout
    seen = dict(line.split("=", 1) for line in output.splitlines())
    assert (seen["CALL"], seen["SAW"]) == ("qa run --file-issues", "0")
    assert {name: seen[name] for name in SECRETS} == SECRETS
    assert job["artifacts"]["reports"]["annotations"] == f"{seen['FLAKEFIX_RUNS_DIR']}/annotations.json"
    settings = load_settings(tmp_path, environ=seen)
    assert (settings.agents.dollars, settings.upkeep.review.requests) == (5, False)


ALL = {"review_in_requests": True, "brain_sync": True, "qa": True}
SCHEDULE = {"CI_PIPELINE_SOURCE": "schedule"}
REQUEST = {"CI_COMMIT_BRANCH": "", "CI_PIPELINE_SOURCE": "merge_request_event", "CI_MERGE_REQUEST_PROJECT_ID": 1}


@pytest.mark.parametrize(
    ("inputs", "variables", "expected"),
    [
        ({}, {}, "review"),
        (ALL | {"review": False}, SCHEDULE, "docs-sync brain-sync qa"),
        (ALL, REQUEST | {"CI_MERGE_REQUEST_SOURCE_PROJECT_ID": 1}, "review:request"),
        (ALL, REQUEST | {"CI_MERGE_REQUEST_SOURCE_PROJECT_ID": 2}, ""),
    ],
    ids=["push", "schedule", "merge request", "fork"],
)
def test_which_jobs_a_pipeline_gets(tmp_path, inputs, variables, expected):
    include = {"component": "$CI_SERVER_FQDN/$CI_PROJECT_PATH/agents@$CI_COMMIT_SHA", "inputs": inputs}
    files = {".gitlab-ci.yml": json.dumps({"include": [include], "test": {"script": "true"}})}
    jobs = planned(project_with_component(tmp_path, files | {"templates/agents.yml": AGENTS.text}), **variables)
    del jobs["test"]
    assert set(jobs) == {f"flakefix:{name}" for name in expected.split()}
    assert all(job["allow_failure"] is True and job["needs"] == [] for job in jobs.values())


def test_every_job_starts_with_the_rules_against_our_branches_and_forks():
    assert {tuple(job["rules"][0]) for job in JOBS.values()} == {("._flakefix:agents:rules", "rules")}
    assert AGENTS.body["._flakefix:agents:rules"] == Template().body["._flakefix:rules"]
