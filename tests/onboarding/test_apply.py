"""`flakefix init --apply`, against the stand-in GitLab."""

import contextlib
import textwrap

import pytest
import yaml
from click.testing import CliRunner

from flakefix_ci.cli.doctor import doctor
from flakefix_ci.cli.init import init
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.onboarding.ci_edit import with_changes
from tests.support.gitlab import MAINTAINER, GitLab
from tests.support.projects import git, make_project, write_files

CI = "# Our pipeline.\ntest:\n  script:\n    - pytest\n"
FILES = {"pyproject.toml": "", "tests/test_a.py": "def test_a(): pass"}


@pytest.fixture
def start(tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:

        def serve(ci=CI, **switches):
            project = make_project(tmp_path / "project", FILES | {".gitlab-ci.yml": ci})
            gitlab = stack.enter_context(GitLab(tmp_path / "gitlab", project, **switches))
            gitlab.variables.clear()
            git(project, "remote", "add", "origin", f"{gitlab.web_url}.git")
            monkeypatch.chdir(project)
            monkeypatch.delenv("CI_API_V4_URL", raising=False)
            monkeypatch.setenv("GITLAB_TOKEN", gitlab.token)
            monkeypatch.setenv("GITLAB_SETUP_TOKEN", gitlab.add_token(gitlab.person, role=MAINTAINER))
            return gitlab, project

        yield serve


def apply(*args, answer="y\n"):
    return CliRunner().invoke(init, ["--apply", *args], input=answer, catch_exceptions=False)


def test_it_shows_its_plan_asks_and_leaves_a_set_up_that_doctor_accepts(start):
    gitlab, project = start()
    declined = apply(answer="n\n")
    assert declined.exit_code == 1 and gitlab.writes() == [] and gitlab.token not in declined.output
    assert "Store the token of flakefix-bot" in declined.output and "+      test_job: test" in declined.output

    assert apply().exit_code == 0 and git(project, "status", "--porcelain") == ""
    hidden = {"protected": True, "masked": True, "raw": True, "environment_scope": "flakefix"}
    assert gitlab.variables == [{"key": "GITLAB_TOKEN", "value": gitlab.token, **hidden}]
    assert [(each["ref"], each["owner"]) for each in gitlab.schedules] == [("main", gitlab.person)]
    (request,) = gitlab.merge_requests
    writes = len(gitlab.writes())
    assert "The merge request is open" in apply(answer="").output and len(gitlab.writes()) == writes

    gitlab.merge(request)
    git(project, "pull", "--quiet", gitlab.repository.path, "main")
    assert (project / ".gitlab-ci.yml").read_text().startswith("# Our pipeline.\n")
    checked = CliRunner().invoke(doctor, catch_exceptions=False)
    assert checked.exit_code == 0 and "GitLab accepts" in checked.output and "button:" not in checked.output


def test_an_older_server_gets_no_form_and_a_schedule_that_would_deploy_is_not_made(start):
    gitlab, _ = start(f"{CI}deploy: {{script: [x], only: [main]}}\n", version="18.9.0")
    assert "No schedule is added, since it would start deploy" in apply("--yes", answer="").output
    includes = yaml.safe_load(gitlab.repository.read("flakefix/set-up", ".gitlab-ci.yml"))["include"]
    assert not gitlab.schedules
    assert [each["component"].partition("@")[0] for each in includes] == [
        "$CI_SERVER_FQDN/acme/flakefix-ci/gitlab-ci-component"
    ]


def test_a_developer_gets_the_merge_request_and_is_told_of_the_rest(start, monkeypatch):
    gitlab, _ = start()
    monkeypatch.delenv("GITLAB_SETUP_TOKEN")
    assert apply().output.count("Only a Maintainer") == 2
    assert (len(gitlab.merge_requests), gitlab.variables, gitlab.schedules) == (1, [], [])


def test_nothing_is_written_for_a_wrong_copy_or_a_stale_checkout(start):
    gitlab, project = start()
    with pytest.raises(UsageError, match="GitLab would refuse"):
        apply("--project", "acme/typo")
    write_files(project, {".gitlab-ci.yml": f"{CI}# Changed.\n"})
    with pytest.raises(UsageError, match="differs from that of main"):
        apply()
    assert gitlab.writes() == []


INCLUDE = {"include": [{"component": "c"}]}


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        ("", INCLUDE, "include:\n  - component: c\n"),
        ("include: a.yml\n", INCLUDE, "include:\n  - a.yml\n  - component: c\n"),
        ("include:\n- a.yml\n\n# A job.\nb: {}\n", INCLUDE, "include:\n- a.yml\n- component: c\n\n# A job.\nb: {}\n"),
        ("spec: {}\n---\nb: {}\r\n", INCLUDE, "spec: {}\r\n---\r\ninclude:\r\n  - component: c\r\n\r\nb: {}\r\n"),
        (
            """\
            .base: &base
              when: always
            a:
                artifacts: *base
                script: !reference [.x, script]  # Shared.
            """,
            {"a": {"artifacts": {"paths": ["r.xml"]}, "variables": {"DISPLAY": ":99"}}, "b": {"needs": None}},
            """\
            .base: &base
              when: always
            a:
                artifacts:
                  when: always
                  paths:
                    - r.xml
                script: !reference [.x, script]  # Shared.
                variables:
                  DISPLAY: ":99"

            b:
              needs: null
            """,
        ),
        ("a: &a\n  script: x\nb: *a\n", {"a": {"script": "y"}}, None),
        ("a:\n  rules:\n    - !reference [.elsewhere, rules]\n", {"a": {"rules": [{"when": "never"}]}}, None),
    ],
    ids=["empty", "one include", "comments", "header", "alias", "anchor that others use", "reference"],
)
def test_an_edit_keeps_the_rest_of_the_file_or_is_refused(before, changes, after):
    assert with_changes(textwrap.dedent(before), changes) == (after and textwrap.dedent(after))
