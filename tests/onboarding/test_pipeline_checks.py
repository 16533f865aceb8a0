"""`doctor` with GitLab's reading of the configuration."""

import pytest
from click.testing import CliRunner

from flakefix_ci.cli import doctor
from flakefix_ci.onboarding.checks import Finding
from tests.onboarding.test_doctor import CI, FILES
from tests.support.gitlab import MAINTAINER, GitLab
from tests.support.projects import git, make_project, write_files


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lint")
    files = FILES | {"child.yml": "ship: {script: [x], environment: production}"}
    project = make_project(folder / "project", files)
    with GitLab(folder / "gitlab", project) as gitlab:
        git(project, "remote", "add", "origin", f"{gitlab.web_url}.git")
        yield gitlab, project
        assert gitlab.writes() == []


@pytest.fixture
def ask(served, monkeypatch):
    gitlab, project = served
    monkeypatch.chdir(project)
    monkeypatch.setattr(doctor, "check_command", lambda *args: Finding("test command", "ok", ""))

    def run(ci=CI, token=gitlab.token, **switches):
        for name, value in switches.items():
            monkeypatch.setattr(gitlab, name, value)
        write_files(project, {".gitlab-ci.yml": ci})
        env = {"GITLAB_TOKEN": token, "ANTHROPIC_API_KEY": "dummy-key", "CI_API_V4_URL": None}
        lines = CliRunner().invoke(doctor.doctor, env=env, catch_exceptions=False).stdout.splitlines()
        return [" ".join(each.split()) for each in lines]

    return run


def complaints(lines):
    return [each for each in lines if each.startswith(("fault", "warning")) and "nightly: No schedule" not in each]


def test_a_sound_configuration_is_checked_for_each_kind_of_pipeline(ask, served):
    lines = ask()
    assert complaints(lines) == []
    assert {"lint", "push", "merge request", "schedule", "rules"} <= {x[3:].partition(":")[0] for x in lines}
    assert "ok push: A push to main has `flakefix:auto`, by its rules." in lines
    simulated = ask(token=served[0].add_token(served[0].person, role=MAINTAINER))
    assert "ok push: A push to main has `flakefix:auto`, in GitLab's simulation." in simulated


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("test_job: test", "test_job: test, typo: 1", "fault lint: GitLab refuses .gitlab-ci.yml: unknown input"),
        ("test_job: test", "test_job: test, stage: test", "fault merge request: It would get a pipeline"),
        (
            "  script:",
            "  rules: [{if: $CI_MERGE_REQUEST_IID}, {if: $CI_PIPELINE_SOURCE == 'push'}]\n  script:",
            "warning schedule: A scheduled pipeline would hold only",
        ),
        (
            "  script:",
            "  rules: [{if: $CI_PIPELINE_SOURCE != 'push'}]\n  script:",
            "warning push: A push to main has no `test`",
        ),
        ("test:", "deploy: {script: x, only: [main]}\ntest:", "warning schedule: A schedule would also start deploy"),
        ("test:", "below: {trigger: {include: child.yml}, except: [main]}\ntest:", "fault rules: `ship` may deploy"),
    ],
)
def test_faults_that_take_the_merged_configuration(ask, old, new, expected):
    (found,) = complaints(ask(CI.replace(old, new)))
    assert found.startswith(expected)


@pytest.mark.parametrize(
    ("switches", "expected"),
    [
        ({"private_component": True}, "fault lint: flakefix-bot cannot read a project"),
        ({"visibilities": ("public", "internal")}, "warning component: acme/flakefix-ci is internal"),
        ({"version": "16.11.0"}, "fault version: This is GitLab 16.11"),
    ],
)
def test_faults_of_the_server(ask, switches, expected):
    (found,) = complaints(ask(**switches))
    assert found.startswith(expected)
