"""The real command, in a job of a stand-in GitLab that really runs the project's tests."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import jsonschema
import pytest

from tests.agents import race
from tests.support.gitlab import GitLab, JobSpec, Result, junit
from tests.support.messages import Messages, answer
from tests.support.projects import flakefix, minimal_environment

ROOT = Path(__file__).parents[3]
VICTIM = "tests/test_checkout.py::test_total_includes_tax"
SHOP = {
    ".gitignore": "__pycache__/\n",
    "CODEOWNERS": "* @nobody-known\n/tests/ @shop-maintainer\n",
    "pytest.ini": "[pytest]\npythonpath = .\n",
    "pricing.py": """
        TAX_PERCENT = {"DE": 19}


        def total(cents, country):
            return sum(cents) * (100 + TAX_PERCENT[country]) // 100
    """,
    "tests/test_checkout.py": """
        import pricing


        def test_total_includes_tax():
            assert pricing.total([600, 400], "DE") == 1190


        def test_small_basket_is_rounded_down():
            assert pricing.total([99], "DE") == 117
    """,
    "tests/test_tax.py": """
        import pricing


        def test_reduced_rate():
            pricing.TAX_PERCENT["DE"] = 7
            assert pricing.total([100], "DE") == 107
    """,
}
# The order in which a shard might run them, and in which the suite by itself does not.
SHUFFLED = "python -m pytest --junitxml=junit.xml tests/test_tax.py tests/test_checkout.py"
# This interpreter may lie where only root can read. test_other_user.py covers the other user.
INPUTS = {"FLAKEFIX_GITLAB_USER": "root", "FLAKEFIX_RUNS_DIR": "flakefix-runs", "FLAKEFIX_GITLAB_TEST": ""}


def ci(job, *args, **env):
    done = flakefix(job.checkout, "ci", "--json", *args, env=job.env | INPUTS | env)
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    jsonschema.validate(result, json.loads((ROOT / "schemas/result.schema.json").read_text()))
    return done, result


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remedy")
    with GitLab(folder / "gitlab", SHOP, [JobSpec("test", SHUFFLED)], redirect_artifacts=True) as gitlab:
        gitlab.add_user("shop-maintainer")
        red = gitlab.run_pipeline()
        job = gitlab.start_job(red, folder / "shop")
        done, result = ci(job)
        gitlab.finish_job(job)
        writes = len(gitlab.writes())
        again = ci(gitlab.start_job(red, folder / "again"))[1]
        yield gitlab, job, done, result, again, gitlab.writes()[writes:]


def test_a_remedy_takes_a_red_pipeline_to_one_merge_request(fixed):
    gitlab, job, done, result, again, later_writes = fixed
    assert (done.returncode, result["outcome"], result["test"], result["others"]) == (0, "verified", VICTIM, [])
    assert result["reproduction"]["culprits"] == ["tests/test_tax.py::test_reduced_rate"]
    (request,) = gitlab.merge_requests
    assert (request.source_branch, request.target_branch, request.draft) == (result["branch"], "main", False)
    assert result["url"].endswith(f"/merge_requests/{request.iid}")
    assert [user["username"] for user in gitlab.users if user["id"] in request.reviewer_ids] == ["shop-maintainer"]
    assert gitlab.repository.changed("main", request.sha) == ["tests/test_tax.py"]
    (verifying,) = [each for each in gitlab.pipelines if each.sha == request.sha and each.jobs]
    assert verifying.upstream is job and [each.status for each in verifying.jobs] == ["success"] * 3
    text = request.description
    assert "**Verified in CI:**" in text and "**5 of 5**" in text and result["reproduction"]["replay"] in text
    opening = re.findall(r"^\*\*(\w+)", text, re.MULTILINE)
    assert opening == ["Cause", "Where", "Proof", "Verified", "Fix"] and "at `tests/test_checkout.py:5`" in text
    assert re.search(r"also cures:\s+- `tests/test_checkout.py::test_small_basket_is_rounded_down`", text)
    assert (again["outcome"], again["url"], later_writes) == ("nothing-to-do", result["url"], [])

    # Each phase is a section of the job's log.
    starts, ends = (re.findall(rf"section_{each}:\d+:(\w+)", done.stderr) for each in ("start", "end"))
    assert starts == ends and all(f"m{each}\x1b" in done.stderr for each in ("Recon", "Triage", "Remedy", "Verify"))

    # No secret leaves the process.
    files = [path for path in job.checkout.rglob("*") if path.is_file() and ".git" not in path.parts]
    assert any(path.name == "fix.patch" for path in files) and gitlab.storage_requests
    seen = [done.stdout, done.stderr, text, repr([each.headers for each in gitlab.storage_requests])]
    everything = "".join([*seen, *(path.read_text(errors="replace") for path in files)])
    assert gitlab.token not in everything + (job.checkout / ".git/config").read_text() and job.token not in everything

    if os.environ.get("WRITE_EXAMPLE"):
        write_example(gitlab, request)


def write_example(gitlab, request):
    text = request.description.replace(gitlab.url, "https://gitlab.example.com")
    assert not re.search(r"/(tmp|root|home|work)/", text)
    (ROOT / "docs/example-merge-request.md").write_text(
        "# An example merge request\n\n"
        "`flakefix ci` wrote the title and the description below in a test, against the stand-in GitLab, which really "
        "ran the jobs. Only the server's address is changed, so the links lead nowhere. To write this page again, run "
        "`WRITE_EXAMPLE=1 pytest tests/hosts/gitlab/test_end_to_end.py -k remedy`.\n\n"
        f"---\n\n## {request.title}\n\n{text}\n"
    )


def test_agents_and_pipelines_alone_take_a_test_that_cannot_run_here_to_a_draft(tmp_path):
    # The first job's machine is so slow that the worker starts late.
    late = (
        "import threading, time; run = threading.Thread.run; threading.Thread.run = lambda t: (time.sleep(1), run(t))"
    )
    script = f'python -c "{late}; import pytest; exit(pytest.main())" -k delivery --junitxml=junit.xml'
    with GitLab(tmp_path / "gitlab", race.FILES, [JobSpec("test", script)]) as gitlab, Messages() as model:
        race.one_lead(model)
        model.script("reviewer", answer(objections=[]))
        model.script("fixer", *race.edits(race.SLEEP, race.JOIN))
        job = gitlab.start_job(gitlab.run_pipeline(), tmp_path / "mail")
        settings = {"FLAKEFIX_GREENS": "1", "FLAKEFIX_COMMAND": "no-such-python -m pytest", "CI_JOB_MANUAL": "true"}
        done, result = ci(job, **settings, **model.environment)
        assert (done.returncode, result["outcome"]) == (0, "verified"), done.stderr
        (request,) = gitlab.merge_requests
        assert race.JOIN.encode() in gitlab.repository.read(request.sha, race.FILE)
        assert (
            request.draft and result["proof"]["grade"] == "green-runs" and "**Verified in CI:**" in request.description
        )
        assert "Written by agents" in request.description and f"${result['cost_usd']:.2f}" in request.description
        assert "sleeps instead of joining" in request.description and result["cost_usd"] > 0
        prompts = "".join(each.prompt for role in ("investigator", "fixer") for each in model.asked(role))
        assert "test_delivery" in prompts and gitlab.token not in prompts and job.token not in prompts


def test_the_button_without_a_token_leaves_the_patch_as_an_artifact(tmp_path):
    with GitLab(tmp_path / "gitlab", SHOP, [JobSpec("test", SHUFFLED)]) as gitlab:
        gitlab.commit({"README": "A feature\n"}, "feature")
        job = gitlab.start_job(gitlab.add_pipeline({}, "feature"), tmp_path / "shop", name="fix flaky")
        assert "GITLAB_TOKEN" not in job.env
        done, result = ci(job, FLAKEFIX_TEST="test_total_includes_tax", FLAKEFIX_GREENS="1")
        assert (done.returncode, result["outcome"], result["branch"]) == (0, "verified", None)
        assert "GITLAB_TOKEN is not set" in result["notes"][-1] and "fix.patch" in result["notes"][-1]
        (patch,) = job.checkout.glob("flakefix-runs/*/fix.patch")
        subprocess.run(["git", "apply", "--check", patch], cwd=job.checkout, check=True)
        assert not gitlab.writes()


def test_sigterm_ends_the_job_with_a_record(tmp_path):
    files = {"test_slow.py": "import time\n\ndef test_slow():\n    time.sleep(600)\n"}
    with GitLab(tmp_path / "gitlab", files) as gitlab:
        red = gitlab.add_pipeline({"test": Result("failed", {"r.xml": junit({"test_slow::test_slow": "boom"})})})
        job = gitlab.start_job(red, tmp_path / "slow")
        env = minimal_environment(job.checkout) | job.env | INPUTS
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-P", "-m", "flakefix_ci", "ci", "--json"]
        with subprocess.Popen(command, cwd=job.checkout, env=env, **pipes) as process:
            assert any("Collect" in line for line in process.stderr)
            process.send_signal(signal.SIGTERM)
            output = process.communicate(timeout=120)[0]
        assert (process.returncode, json.loads(output)["outcome"]) == (130, "cancelled")

        # The job's deadline does the same, before the runner would kill it with its artifacts.
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 3600))
        _, result = ci(job, CI_JOB_STARTED_AT=now, CI_JOB_TIMEOUT="3601")
        assert "time" in result["summary"] and not gitlab.writes()
