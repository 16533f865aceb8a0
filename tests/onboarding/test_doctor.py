from datetime import date, timedelta

import pytest
from click.testing import CliRunner

from flakefix_ci.cli.doctor import doctor
from flakefix_ci.config import Settings, Suite
from flakefix_ci.hosts.gitlab.ci_file import CiFile
from flakefix_ci.onboarding.checks import check_ci_file, check_command
from flakefix_ci.onboarding.server_checks import Server, check_model, locate
from flakefix_ci.onboarding.survey import survey
from flakefix_ci.workspace import Repository
from tests.support.gitlab import MAINTAINER, REPORTER, GitLab, Result, junit
from tests.support.gitlab.model import Response
from tests.support.gitlab.server import Server as WebServer
from tests.support.projects import flakefix, git, make_project, write_files

CI = """
include:
  - component: $CI_SERVER_FQDN/acme/flakefix-ci/gitlab-ci-component@0.1.0
    inputs: {test_job: test}
test:
  script: [pytest -rfER --junitxml=junit.xml]
  artifacts: {when: always, paths: [junit.xml], reports: {junit: junit.xml}}
"""
FILES = {"pyproject.toml": "", "tests/test_a.py": "def test_a(): pass", ".gitlab-ci.yml": CI}


@pytest.fixture
def gitlab(tmp_path):
    with GitLab(tmp_path / "gitlab") as server:
        server.add_pipeline({"test": Result(reports={"junit.xml": junit({"a::b": None})})})
        server.schedules.append({"description": "Nightly"})
        yield server
        assert server.writes() == []


def complaints(findings):
    found = [each for each in findings if each.status in ("fault", "warning")]
    assert all(each.remedy for each in found)
    return [f"{each.status}: {each.text}" for each in found]


def ask(gitlab, token=None, environ=None):
    environ = environ or {"GITLAB_TOKEN": gitlab.token if token is None else token}
    return complaints(Server(locate(environ, f"{gitlab.web_url}.git", None), environ).check())


def test_a_sound_project_passes(gitlab, tmp_path):
    project = make_project(tmp_path / "project", FILES)
    git(project, "remote", "add", "origin", f"{gitlab.web_url}.git")
    done = flakefix(project, "doctor", env={"GITLAB_TOKEN": gitlab.token, "ANTHROPIC_API_KEY": "dummy-key"})
    assert done.returncode == 0, done.stdout + done.stderr
    assert "finds 1 test" in done.stdout
    assert done.stdout.endswith("Faults: 0. Warnings: 0. Unchecked: 1.\n")
    assert gitlab.token not in done.stdout + done.stderr


def test_one_fault_does_not_hide_the_others(tmp_path, monkeypatch):
    monkeypatch.chdir(make_project(tmp_path, {".flakefix.toml": "grens = 1", ".gitlab-ci.yml": "a: ["}))
    monkeypatch.delenv("CI_API_V4_URL", raising=False)
    result = CliRunner().invoke(doctor, catch_exceptions=False)
    assert result.exit_code == 1
    assert all(text in result.stdout for text in ("`greens`", "no `origin`", "not valid YAML", "Faults: 3."))


@pytest.mark.parametrize(
    ("token", "expected"),
    [
        ({"scopes": ["read_api", "write_repository"]}, "fault: It lacks the scope api."),
        ({"expires_at": (date.today() + timedelta(9)).isoformat()}, "warning: It expires on"),
        ({"expires_at": "2020-01-01"}, "fault: Cannot read acme/shop."),
        ({"role": 0}, "fault: Cannot read acme/shop."),
        ({"role": REPORTER}, "fault: flakefix-bot may not push"),
        ({"role": MAINTAINER}, "warning: flakefix-bot has more rights"),
    ],
)
def test_token_faults(gitlab, token, expected):
    (found,) = ask(gitlab, gitlab.add_token(**token))
    assert found.startswith(expected)


def test_exposure_is_read_from_the_settings_or_from_the_job(gitlab):
    job = gitlab.start_job(gitlab.pipelines[0])
    assert ask(gitlab, environ=job.env) == []
    gitlab.variables[0] |= {"environment_scope": "*"}
    job = gitlab.start_job(gitlab.pipelines[0], environment=None)
    assert ask(gitlab, environ=job.env) == [
        "warning: GITLAB_TOKEN reaches this job, outside the environment `flakefix`."
    ]

    gitlab.variables.append({"key": "ANTHROPIC_API_KEY", "value": "dummy", "environment_scope": "flakefix"})
    environ = {"GITLAB_TOKEN": gitlab.add_token(role=MAINTAINER)}
    server = Server(locate(environ, gitlab.web_url, None), environ)
    assert check_model(Settings(), environ, server).status == "warning"
    assert complaints(server.check())[1:] == [
        "warning: GITLAB_TOKEN is scoped to `*`.",
        "warning: ANTHROPIC_API_KEY is not protected and not masked.",
    ]
    assert check_model(Settings(), environ, server).status == "ok"


def test_project_faults(gitlab):
    assert ask(gitlab, token="") == ["fault: GITLAB_TOKEN is not set, so GitLab was not asked."]
    gitlab.protected, gitlab.schedules, gitlab.artifacts_expired = {"flake*"}, [], True
    expected = ["main is not protected", "`flake*` protects", "holds no JUnit report", "No schedule is active"]
    assert all(part in found for part, found in zip(expected, ask(gitlab), strict=True))


def test_the_token_is_not_sent_to_a_remote_that_is_not_gitlab():
    seen = []
    other = WebServer(lambda request: seen.append(request) or Response(401, {"message": "Bad credentials"}))
    environ = {"GITLAB_TOKEN": "dummy-token"}
    try:
        (found,) = Server(locate(environ, f"{other.url}/a/b.git", None), environ).check()
    finally:
        other.close()
    assert "the token was not sent" in found.text
    assert len(seen) == 1
    assert "dummy-token" not in str(seen)


@pytest.mark.parametrize(
    ("origin", "server", "expected"),
    [
        ("git@git.example.com:a/b/c.git", None, ("https://git.example.com", "a/b/c")),
        ("ssh://git@git.example.com:2222/a/b.git", None, ("https://git.example.com", "a/b")),
        ("https://me:secret@git.example.com:8443/a/b/", None, ("https://git.example.com:8443", "a/b")),
        ("https://example.com/gitlab/a/b.git", "example.com/gitlab/", ("https://example.com/gitlab", "a/b")),
    ],
)
def test_the_project_is_found_from_the_remote(origin, server, expected):
    context = locate({}, origin, server)
    assert (context.server, context.path) == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("gitlab-ci-component@", "other@", None),
        ("test_job: test", "test_job: tests", "fault: Found no job `tests`"),
        ("test_job: test", "suite: api", "fault: There is no suite `api`"),
        ("test_job: test", "", "warning: flakefix's own image lacks"),
        ("  script:", "  parallel: 50\n  script:", None),
        ("  script:", "  parallel: 51\n  script:", "fault: `test` makes more jobs"),
        ("  script:", "  parallel: {matrix: [{DB: [a, b]}]}\n  script:", "warning: flakefix runs one copy"),
        ("test_job: test}", "test_job: steps}\nsteps: {run: []}", "fault: `steps` has `run`"),
        ("/acme/", "/$CI_PROJECT_ROOT_NAMESPACE/", "warning: An include names its group"),
        ("[pytest", "[pip install ., pytest", "warning: The script of `test` prepares"),
        (", reports: {junit: junit.xml}", "", "fault: `test` has no artifacts:reports:junit"),
        ("when: always, ", "", "warning: `test` does not always keep"),
        (" -rfER", "", "warning: `test` can hide"),
        ("test:", "workflow: {rules: [{if: $CI_COMMIT_TAG}]}\ntest:", "fault: `test` does not run on our branches"),
        ("test:", "workflow: {auto_cancel: {on_job_failure: all}}\ntest:", "warning: A failure cancels"),
        ("test:", "deploy: {script: x}\ntest:", "fault: `deploy` may deploy"),
    ],
)
def test_faults_of_the_ci_file(tmp_path, old, new, expected):
    write_files(tmp_path, {".gitlab-ci.yml": CI.replace(old, new)})
    ci = CiFile.read(tmp_path)
    found = complaints(check_ci_file(ci, survey(tmp_path, list(FILES), ci), Settings(), "main"))
    assert [each[: len(expected or "")] for each in found] == ([expected] if expected else [])


def test_a_command_that_cannot_run_is_a_fault(tmp_path):
    repository = Repository.open(make_project(tmp_path, FILES))
    finding = check_command(repository, Settings(), Suite(command=("no-such-python", "-m", "pytest")))
    assert finding.status == "fault"
    assert "no-such-python" in finding.remedy
