"""gitlab-ci-local runs the template's jobs, against the stand-in GitLab."""

import getpass
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from flakefix_ci.config import load_settings
from tests.support.gitlab import GitLab, JobSpec
from tests.support.pipelines import COMPONENT, ROOT, gitlab_ci_local, project_with_component
from tests.support.projects import git

# In this order the tax holiday leaks into the checkout's tests.
COMMAND = "python -m pytest --junitxml=junit.xml tests/test_tax.py tests/test_checkout.py"
SHOP_CI = f"""
    include:
      - component: {COMPONENT}
        inputs: {{test_job: test, command: {COMMAND}, greens: 1}}
    test:
      script: [{COMMAND}]
      artifacts: {{when: always, paths: [junit.xml], reports: {{junit: junit.xml}}}}
"""


def play(project, gitlab, job, *args, variables=None, env=None):
    """Run jobs as if on the stand-in's runner, and return the output and the run folder that `job` kept."""
    git(project, "remote", "set-url", "origin", f"{gitlab.web_url}.git")
    theirs = {name: value for name, value in job.env.items() if name not in ("CI_JOB_NAME", "CI_JOB_STAGE")}
    # Under root, `nobody` may be unable to reach this interpreter or pytest's folders.
    theirs["FLAKEFIX_GITLAB_USER"] = getpass.getuser()
    unchecked = "--json-schema-validation=false"  # the editor's schema has no null, which GitLab itself takes
    done = gitlab_ci_local(project, unchecked, *args, variables=theirs | (variables or {}), env=env)
    gitlab.finish_job(job)
    kept = list(project.glob(".gitlab-ci-local/artifacts/*/flakefix-runs"))
    assert len(kept) == 1, done.stdout
    return done.stdout, kept[0]


@pytest.fixture
def shop(tmp_path):
    shutil.copytree(ROOT / "examples/shop", tmp_path / "shop", ignore=shutil.ignore_patterns("__pycache__"))
    return project_with_component(tmp_path / "shop", {".gitlab-ci.yml": SHOP_CI})


def test_a_failure_starts_the_job_that_opens_a_merge_request(shop, tmp_path):
    with GitLab(tmp_path / "gitlab", shop, [JobSpec("test", COMMAND)]) as gitlab:
        red = gitlab.run_pipeline()
        assert red.status == "failed"
        output, runs = play(shop, gitlab, gitlab.start_job(red))
        assert " FAIL  test" in output and " PASS  flakefix:auto" in output, output
        (request,) = gitlab.merge_requests
        assert not request.draft
        assert gitlab.repository.changed("main", request.source_branch) == ["tests/test_tax.py"]
        verifying = [job for job in gitlab.jobs.values() if job.pipeline.sha == request.sha]
        assert [job.status for job in verifying] == ["success"]
        kept = b"".join(path.read_bytes() for path in runs.rglob("*") if path.is_file())
        assert b"test_total_includes_tax" in kept
        assert gitlab.token.encode() not in kept + output.encode()


# In flakefix's place, a package that installs with no download, and records how it was called.
RECORDER = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "backend.py": """
        import os, zipfile

        def build_wheel(folder, *args, **options):
            assert "GITLAB_TOKEN" not in os.environ
            with zipfile.ZipFile(f"{folder}/recorder-1-py3-none-any.whl", "w") as wheel:
                wheel.write("record.py", "flakefix_ci/__main__.py")
                wheel.writestr("flakefix_ci/__init__.py", "")
                wheel.writestr("recorder-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: recorder\\nVersion: 1")
                wheel.writestr("recorder-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
                wheel.writestr("recorder-1.dist-info/RECORD", "")
            return "recorder-1-py3-none-any.whl"
    """,
    "record.py": """
        import json, os, sys

        os.mkdir(runs := os.environ["FLAKEFIX_RUNS_DIR"])
        with open(f"{runs}/call.json", "w") as file:
            json.dump([sys.argv[1:], dict(os.environ)], file)
    """,
}


def test_an_image_without_flakefix_installs_it_and_every_input_arrives(tmp_path):
    ci = f"""
        include:
          - component: {COMPONENT}
            inputs:
              test_job: test
              project: acme/shop
              version: recorder
              suite: my api
              setup: |
                export FROM_SETUP="$FROM_TEST_JOB, ${{GITLAB_TOKEN:-no token}}"
                cd templates
              jobs: ["unit *", "test: [3.12, pg]"]
              allowlist: [src/]
              command: pytest -k "not slow"
              checks: |
                ruff check "$PWD"
                echo 'a: b'
              reset: psql "$DATABASE_URL"
              budget: 2m
              max_open: 2
              max_dollars: 1.5
        test:
          before_script: [export FROM_TEST_JOB=before]
          script: [exit 1]
    """
    project = project_with_component(tmp_path / "project", {".gitlab-ci.yml": ci, ".flakefix.toml": "greens = 7"})
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(Path(sys.executable).resolve())
    folders = [each for each in os.environ["PATH"].split(os.pathsep) if not shutil.which("flakefix", path=each)]
    env = {"PATH": os.pathsep.join([str(tmp_path / "bin"), *folders]), "PIP_NO_INDEX": "1", "TMPDIR": str(tmp_path)}
    with GitLab(tmp_path / "gitlab", project, [], tls=True) as gitlab:
        gitlab.commit(RECORDER, "recorder")
        job, typed = gitlab.start_job(gitlab.add_pipeline({})), {"FLAKEFIX_TEST": "test_total"}
        output, runs = play(project, gitlab, job, "fix flaky", variables=typed, env=env)
        assert " PASS  fix flaky" in output, output
        assert {request.token for request in gitlab.requests} == {None}

    arguments, environ = json.loads((runs / "call.json").read_text())
    assert arguments == ["ci", "--suite", "my api"]
    assert (environ["FROM_SETUP"], environ["GITLAB_TOKEN"]) == ("before, no token", gitlab.token)
    assert environ.pop("FLAKEFIX_TEST") == "test_total" and "ANTHROPIC_API_KEY" not in environ
    settings = load_settings(project, environ=environ)
    (suite,) = settings.suites
    assert (suite.jobs, suite.allowlist) == (("unit *", "test: [3.12, pg]"), ("src/",))
    assert suite.command == ("pytest", "-k", "not slow")
    assert (suite.checks, suite.reset) == (('ruff check "$PWD"', "echo 'a: b'"), 'psql "$DATABASE_URL"')
    assert (settings.budget, settings.gitlab.max_open, settings.agents.dollars) == (120, 2, 1.5)
    assert (settings.greens, settings.gitlab.max_pipelines) == (7, 10)
