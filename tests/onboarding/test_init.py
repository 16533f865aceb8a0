import json
import subprocess

import pytest
import yaml
from click.testing import CliRunner

from flakefix_ci import __version__
from flakefix_ci.cli.init import init
from flakefix_ci.config import load_settings
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.hosts.gitlab.ci_file import CiFile, merged
from flakefix_ci.junit import read_reports
from flakefix_ci.onboarding.checks import check_ci_file
from flakefix_ci.onboarding.survey import survey
from flakefix_ci.workspace import Repository
from flakefix_ci.workspace.plumbing import Git
from tests.support.pipelines import schema_errors
from tests.support.projects import make_project, minimal_environment

CI = ".gitlab-ci.yml"
UNKNOWN = "YOUR-GROUP/flakefix-ci"
PYTHON = {"pyproject.toml": "", "tests/test_a.py": "def test_a(): pass"}


def package(name, test=""):
    return json.dumps({"devDependencies": {name: "*"}, "scripts": {"test": test}})


@pytest.fixture
def run_init(tmp_path, monkeypatch):
    def run(files, *args):
        if files:
            make_project(tmp_path, files)
        monkeypatch.chdir(tmp_path)
        return yaml.safe_load(CliRunner().invoke(init, args, catch_exceptions=False).stdout) or {}

    return run


def follow(root, lines):
    """Merge the lines in, as the user is told to. Afterwards the file is valid, and doctor has no complaint."""
    config = merged(yaml.safe_load((root / CI).read_text()) if (root / CI).exists() else {}, lines)
    (root / CI).write_text(yaml.safe_dump(config).replace("YOUR-GROUP", "acme"))  # No origin.
    assert schema_errors(config) == []
    ci = CiFile.read(root)
    findings = check_ci_file(ci, survey(root, Repository.open(root).working_files(), ci), load_settings(root), "main")
    assert [each for each in findings if each.status != "ok"] == []


@pytest.mark.parametrize(
    ("files", "script", "command", "changed", "report"),
    [
        (PYTHON, "pytest -x", "pytest -x", "pytest -x --junitxml=junit.xml -o junit_family=xunit1 -rfER", "junit.xml"),
        (PYTHON, "pytest -ra \\\n  --junitxml r.xml", "pytest -ra --junitxml r.xml", None, "r.xml"),
        (PYTHON, "pytest --junitxml=out/r.xml", None, "pytest --junitxml=out/r.xml -rfER", "out/r.xml"),
        (
            {"package.json": package("jest", "jest --ci"), "a.test.js": ""},
            "npm test",
            "npm test",
            "npm test -- --reporters=default --reporters=jest-junit",
            "junit.xml",
        ),
        (
            {"package.json": package("vitest"), "src/a.spec.ts": ""},
            "npx vitest run --shard=$CI_NODE_INDEX/2",
            "npx vitest run",
            "npx vitest run --shard=$CI_NODE_INDEX/2 --reporter=verbose --reporter=junit --outputFile.junit=junit.xml",
            "junit.xml",
        ),
        (
            {"package.json": package("@playwright/test"), "e2e/a.spec.ts": ""},
            "npx playwright test | tee log",
            "npx playwright test",
            "npx playwright test --reporter=list,junit | tee log",
            "junit.xml",
        ),
        (
            {"go.mod": "", "a/a_test.go": ""},
            "go test -race ./...",
            "go test -race ./...",
            "go run gotest.tools/gotestsum@latest --junitfile junit.xml -- -race ./...",
            "junit.xml",
        ),
        (
            {"Gemfile": "", "spec/a_spec.rb": ""},
            "bundle exec rspec # all",
            "bundle exec rspec",
            "bundle exec rspec --format progress --format RspecJunitFormatter --out junit.xml # all",
            "junit.xml",
        ),
        (
            {"settings.gradle.kts": "", "app/build.gradle.kts": "", "app/src/test/A.kt": "", "gradlew": ""},
            "./gradlew $OPTIONS check",
            "./gradlew test",
            None,
            "**/build/test-results/**/TEST-*.xml",
        ),
        (
            {"pom.xml": "", "src/test/A.java": ""},
            "mvn verify",
            "mvn verify",
            None,
            "**/target/surefire-reports/TEST-*.xml",
        ),
    ],
)
@pytest.mark.parametrize("has_job", [True, False])
def test_each_runner_gets_a_working_set_up(run_init, tmp_path, files, script, command, changed, report, has_job):
    jobs = {CI: yaml.safe_dump({"lint": {"script": "pip install pytest"}, "unit": {"script": [script]}})}
    lines = run_init(files | (jobs if has_job else {}))
    if has_job:
        assert " ".join(load_settings(tmp_path).suites[0].command) == (command or script)
        assert lines["unit"].get("script") == (changed and [changed])
        assert lines["unit"]["artifacts"] == {"when": "always", "paths": [report], "reports": {"junit": [report]}}
    assert lines["include"][0]["inputs"] == {"project": UNKNOWN, "test_job": "unit" if has_job else "test"}
    follow(tmp_path, lines)
    assert run_init(None) == {}


WORKSPACE = {
    "package.json": package("vitest", "turbo run test"),
    "pnpm-workspace.yaml": "packages: [ui]",
    "ui/package.json": package("vitest", "vitest run"),
    "ui/a.test.ts": "",
}


@pytest.mark.parametrize(
    ("files", "command", "install"),
    [
        (PYTHON | {".venv/bin/python": ""}, ".venv/bin/python -m pytest", ".venv/bin/pip install pytest"),
        (PYTHON | {"uv.lock": ""}, "uv run python -m pytest", "uv sync"),
        (PYTHON | {"poetry.lock": ""}, "poetry run python -m pytest", "poetry install"),
        ({"manage.py": "", "shop/tests.py": ""}, "python manage.py test", "pip install django unittest-xml-reporting"),
        (PYTHON | {"manage.py": "", "pytest.ini": ""}, "python -m pytest", "pip install pytest"),
        (WORKSPACE, "pnpm -r test", "pnpm install --frozen-lockfile"),
        (
            {"package.json": package("jest"), "yarn.lock": "", "a.test.js": ""},
            "yarn jest",
            "yarn install --frozen-lockfile",
        ),
        (
            {"package.json": package("mocha", "mocha spec"), "test/a.js": "", "package-lock.json": ""},
            "npm test",
            "npm ci",
        ),
        ({"package.json": package("a", "node --test"), "a.test.mjs": ""}, "npm test", "npm install"),
        ({"Gemfile": "", "bin/rails": "", "test/models/a_test.rb": ""}, "bin/rails test", "bundle install"),
    ],
)
def test_a_new_job_uses_the_projects_own_environment(run_init, tmp_path, files, command, install):
    lines = run_init(files)
    assert [" ".join(each.command) for each in load_settings(tmp_path).suites] == [command]
    assert lines["test"]["before_script"][-1] == install
    assert (lines["test"]["artifacts"]["paths"] == ["**/junit.xml"]) is (files is WORKSPACE)


@pytest.mark.parametrize(
    ("files", "script"),
    [
        (PYTHON, "tox -e py312"),
        (PYTHON, "python -m unittest discover -s tests"),
        (WORKSPACE, "pnpm test"),
        ({"go.mod": "", "a_test.go": ""}, "make test"),
    ],
)
def test_the_command_that_the_job_runs_is_kept(run_init, tmp_path, files, script):
    run_init(files | {CI: yaml.safe_dump({"test": {"script": ["pip install tox", script]}})})
    assert [" ".join(each.command) for each in load_settings(tmp_path).suites] == [script]


def test_a_job_that_runs_tox_is_the_test_job_whatever_its_name(run_init):
    lines = run_init(PYTHON | {CI: "check: {script: [tox -e lint]}\npy312: {script: [tox]}"})
    assert lines["include"][0]["inputs"]["test_job"] == "py312"


def test_the_new_pytest_job_really_writes_its_report(run_init, tmp_path):
    job = run_init(PYTHON)["test"]
    subprocess.run(job["script"][0], shell=True, cwd=tmp_path, env=minimal_environment(tmp_path), check=True)
    assert len(read_reports([tmp_path / job["artifacts"]["reports"]["junit"][0]]).tests) == 1


def test_a_monorepo_gets_a_suite_and_an_include_for_each_part(run_init, tmp_path):
    ci = """
        api:
          parallel: {matrix: [{PYTHON: ["3.12", "3.13"]}]}
          script: [cd api && pip install -e . pytest && pytest]
        worker:
          parallel: 2
          before_script: [cd worker]
          script: [pytest]
        browser:
          script: [cd web, npm ci, npm test]
    """
    files = {f"{folder}/{path}": text for folder in ("api", "worker", "examples/x") for path, text in PYTHON.items()}
    files |= {"web/package.json": package("vitest", "vitest run"), "web/a.test.ts": "", CI: ci}
    lines = run_init(files, "--project", "tools/flakefix")
    assert [(each.name, each.folder, each.jobs) for each in load_settings(tmp_path).suites] == [
        ("api", "api", ("api", "api: *")),
        ("web", "web", ("browser",)),
        ("worker", "worker", ("worker", "worker */*")),
    ]
    assert lines["include"][0] == {
        "component": f"$CI_SERVER_FQDN/tools/flakefix/gitlab-ci-component@{__version__}",
        "inputs": {
            "project": "tools/flakefix",
            "test_job": "api",
            "setup": "cd api && pip install -e . pytest",
            "suite": "api",
            "suffix": ":api",
        },
    }
    assert lines[".flakefix:api"] == {"variables": {"PYTHON": "3.12"}}
    assert lines["worker"]["artifacts"]["reports"] == {"junit": ["worker/junit.xml"]}
    follow(tmp_path, lines)


def test_only_deployments_that_would_run_on_our_branches_get_a_rule(run_init, tmp_path):
    ci = """
        test: {script: pytest}
        review: {script: x, environment: review, rules: [{if: $CI_MERGE_REQUEST_IID}]}
        publish_docs: {script: x, except: [tags]}
        production: {script: x, environment: production, only: [main]}
        staging: {script: x, environment: staging, when: manual}
    """
    lines = run_init(PYTHON | {CI: ci})
    assert list(lines) == ["include", "test", "review", "publish_docs"]
    assert lines["review"]["rules"][1:] == [{"if": "$CI_MERGE_REQUEST_IID"}]
    assert lines["publish_docs"]["except"]["refs"] == ["tags"]
    follow(tmp_path, lines)


def test_it_changes_no_file_that_exists_and_odd_names_stay_text(run_init, tmp_path):
    name = 'a: "b"\n# c'
    files = PYTHON | {".flakefix.toml": "greens = 5\n", CI: yaml.safe_dump({name: {"script": "pytest"}})}
    assert run_init(files)["include"][0]["inputs"] == {"project": UNKNOWN, "test_job": name}
    assert Git(tmp_path).status() == []


def test_setup_picks_no_shard_and_an_unknown_group_is_left_to_fill_in(run_init):
    shard = "FILES=$(./split $CI_NODE_INDEX \\\n  $CI_NODE_TOTAL)"
    script = [f"pip install .\n{shard}", "export DB=shop_$CI_NODE_INDEX", "pytest $FILES"]
    [include] = run_init(PYTHON | {CI: yaml.safe_dump({"test": {"parallel": 2, "script": script}})})["include"]
    assert include["inputs"]["setup"] == "pip install .\nexport DB=shop_$CI_NODE_INDEX"
    assert include["component"].startswith("$CI_SERVER_FQDN/YOUR-GROUP/flakefix-ci/")


def test_a_project_without_tests_is_refused(run_init, tmp_path):
    with pytest.raises(UsageError, match="Found no tests for pytest, django, unittest, vitest"):
        run_init({"package.json": "{}"})
    assert not (tmp_path / ".flakefix.toml").exists()
