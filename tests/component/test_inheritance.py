"""Whatever the test job holds, including the component leaves a valid configuration, by the stand-in's CI Lint."""

import os
import subprocess

import pytest
import yaml

from tests.support.gitlab.configuration import Invalid, jobs_of, listed, plan, predefined, resolve, resource_group
from tests.support.pipelines import COMPONENT, schema_errors

OLDEST, LATEST = (17, 0), (19, 4)
BORROWED = {
    "image": "python",
    "services": ["postgres"],
    "cache": {"paths": [".cache"]},
    "tags": ["large"],
    "before_script": ["pip install ."],
    "hooks": {"pre_get_sources_script": ["true"]},
    "id_tokens": {"VAULT": {"aud": "vault"}},
    "inherit": {"default": False},
}
DROPPED = [
    {"parallel": 4},
    {"parallel": {"matrix": [{"PYTHON": ["3.12", "3.13"]}]}},
    {"when": "delayed", "start_in": "5 minutes"},
    {"when": "manual", "allow_failure": {"exit_codes": [2]}},
    {"only": ["main"], "except": {"changes": ["docs/*"]}},
    {"rules": [{"when": "always"}]},
    {"coverage": "/TOTAL.* (\\d+%)/", "retry": {"max": 2}, "timeout": "3m", "after_script": ["upload"]},
    {"release": {"tag_name": "v1", "description": "One"}},
    {"pages": {"path_prefix": "x"}, "publish": "site"},
    {"environment": {"name": "review", "url": "http://localhost"}, "resource_group": "database"},
    {"artifacts": {"reports": {"junit": "junit.xml"}}, "stage": "deploy"},
    {"needs": ["build"], "dependencies": ["build"]},
]


def configured(test=None, version=LATEST, more=(), **inputs):
    config = {
        "include": [{"component": COMPONENT, "inputs": {"test_job": "test", "hunt": True, **inputs}}, *more],
        "build": {"stage": "build", "script": ["make"]},
        "test": {"script": ["pytest"], **(test or {})},
    }
    return resolve(yaml.safe_dump(config), version)


def ours(config):
    def effective(job):
        return {key: value for key, value in job.items() if value is not None and key != "extends"}

    return {name: effective(job) for name, job in jobs_of(config).items() if name not in ("build", "test")}


@pytest.mark.parametrize("version", [OLDEST, LATEST])
@pytest.mark.parametrize("keywords", DROPPED, ids=lambda keywords: " ".join(keywords))
def test_only_the_surroundings_of_the_tests_are_borrowed(keywords, version):
    assert ours(configured(BORROWED | keywords, version)) == ours(configured(BORROWED, version))


def test_the_jobs_that_result_have_those_surroundings_and_pass_gitlabs_schema():
    jobs = ours(configured(BORROWED))
    assert schema_errors(jobs) == []
    del jobs["flakefix:fixes"]
    assert len(jobs) == 4 and all(job.items() >= BORROWED.items() for job in jobs.values())


def test_the_jobs_of_a_suite_really_run_one_at_a_time():
    groups = {name: resource_group(job) for name, job in ours(configured(suffix=":api")).items()}
    assert groups.pop("flakefix:hunt:api") and set(groups.values()) == {"flakefix"}


@pytest.mark.parametrize(
    ("test", "source", "branch", "hunts"),
    [
        ({}, "push", "feature", True),
        ({}, "push", "main", False),
        ({}, "merge_request_event", "feature", False),
        ({"rules": [{"if": "$CI_MERGE_REQUEST_IID"}]}, "merge_request_event", "feature", True),
    ],
)
def test_the_hunt_joins_the_pipelines_that_the_project_has_and_makes_none(test, source, branch, hunts):
    jobs = plan(configured(test), predefined(source, branch))
    assert ("flakefix:hunt" in jobs) is hunts and (not jobs or "test" in jobs)


FORM = [{"component": COMPONENT.replace("gitlab-ci-component", "button-inputs")}]


def test_the_form_is_a_component_of_its_own_since_older_servers_refuse_it():
    with pytest.raises(Invalid, match="unknown keys: inputs"):
        configured(version=(18, 9), more=FORM)


@pytest.mark.parametrize("typed", ["", "END", "t.py::a[\"$(touch x)\" '`touch x`' \\n]", None])
def test_what_is_typed_into_the_form_stays_text(tmp_path, typed):
    _, *script = listed(configured(more=FORM)["fix flaky"]["script"])
    script = "\n".join(
        ['flakefix() { printf "%s|%s|%s" "$*" "${FLAKEFIX_TEST-unset}" "${FLAKEFIX_JOB-unset}"; }', *script]
    )
    if typed is not None:  # An old runner leaves the expressions as they are.
        script = script.replace("${{ job.inputs.test }}", typed).replace("${{ job.inputs.job }}", "")
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env={"PATH": os.environ["PATH"]}, capture_output=True)
    assert done.stdout.decode() == f"ci|{typed or 'unset'}|unset" and not list(tmp_path.iterdir())
