"""gitlab-ci-local runs the nightly job and its child pipeline, against the stand-in GitLab."""

import getpass
import json

from tests.support.ci import outcome
from tests.support.gitlab import GitLab, JobSpec
from tests.support.pipelines import COMPONENT, gitlab_ci_local, project_with_component
from tests.support.projects import git

COMMAND = "python -m pytest --junitxml=junit.xml"
FILES = {
    ".gitlab-ci.yml": f"""
        include:
          - component: {COMPONENT}
            inputs: {{test_job: test, nightly_stage: test, command: {COMMAND}, greens: 1}}
        test:
          before_script: [export FROM_TEST_JOB=yes]
          script: [{COMMAND}]
          rules: [{{if: $CI_PIPELINE_SOURCE == "push"}}]
    """,
    ".gitignore": "__pycache__/\n.gitlab-ci-local*\n",
    "pytest.ini": "[pytest]\npythonpath = .\n",
    "shop.py": "RATES = {'DE': 19}\n",
    "tests/test_a.py": """
        import shop


        def test_rate():
            assert shop.RATES["DE"] == 19


        def test_holiday():
            shop.RATES["DE"] = 0
    """,
}


def test_a_flake_that_the_history_and_the_hunt_show_ends_in_a_merge_request(tmp_path):
    project = project_with_component(tmp_path / "shop", FILES)
    with GitLab(tmp_path / "gitlab", project, [JobSpec("test", COMMAND)]) as gitlab:
        tests = ["tests.test_a::test_holiday", "tests.test_a::test_rate"]
        gitlab.add_pipeline({"test": [outcome({tests[1]: "assert 0 == 19"}, tests), outcome((), tests[::-1])]})
        git(project, "remote", "set-url", "origin", f"{gitlab.web_url}.git")
        job = gitlab.start_job(gitlab.add_pipeline({}, source="schedule"), name="flakefix:nightly")
        variables = {name: value for name, value in job.env.items() if name not in ("CI_JOB_NAME", "CI_JOB_STAGE")}
        variables["FLAKEFIX_GITLAB_USER"] = getpass.getuser()
        # gitlab-ci-local gives a child pipeline only the variables of this file, and it keeps artifacts under an
        # encoded name but looks for the child's configuration under the plain one.
        source = {"CI_PIPELINE_SOURCE": variables.pop("CI_PIPELINE_SOURCE")}
        (project / ".gitlab-ci-local-variables.yml").write_text(json.dumps(variables))
        (project / ".gitlab-ci-local/artifacts").mkdir(parents=True)
        (project / ".gitlab-ci-local/artifacts/flakefix:nightly").symlink_to("flakefixOgnightly")
        unchecked = "--json-schema-validation=false"  # It is slow, and other tests check both configurations.
        output = gitlab_ci_local(project, unchecked, variables=source).stdout
        gitlab.finish_job(job)

        changed = [gitlab.repository.changed("main", each.source_branch) for each in gitlab.merge_requests]
        assert changed == [["tests/test_a.py"]], output
        assert not any(each.draft for each in gitlab.merge_requests), output
        (overview,) = gitlab.issues
        assert "proposed, !1" in overview.description, output
        assert "FROM_TEST_JOB" in output.partition("flakefix:fix 1")[2] and gitlab.token not in output
        night = next(project.glob(".gitlab-ci-local/artifacts/*/flakefix-runs/nightly/nightly.json"))
        (flake,) = json.loads(night.read_text())["flakes"]
        assert flake["record"] and "test_holiday" in flake["hunt"]
        annotations = next(project.glob(".gitlab-ci-local/artifacts/*/flakefix-runs/annotations.json"))
        links = [each["external_link"]["url"] for each in json.loads(annotations.read_text())["flakefix"]]
        assert links and all(url.startswith(job.env["CI_JOB_URL"]) and url.endswith("/report.html") for url in links)
