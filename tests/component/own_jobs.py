"""Whether real projects keep exactly their own jobs once they include the component, under gitlab-ci-local.

    .venv/bin/python -m tests.component.own_jobs REPOSITORY...

Each repository is cloned, and gets the lines that `flakefix init` prints. No job runs.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import yaml

from flakefix_ci.hosts.gitlab.ci_file import FILE, CiFile, is_our_job
from flakefix_ci.onboarding import scaffold
from flakefix_ci.onboarding.ci_edit import with_changes
from flakefix_ci.onboarding.survey import survey
from flakefix_ci.workspace import Repository
from tests.support.pipelines import COMPONENT, planned, project_with_component
from tests.support.projects import git

PIPELINES = {
    "push": {"CI_PIPELINE_SOURCE": "push"},
    "merge request": {
        "CI_PIPELINE_SOURCE": "merge_request_event",
        "CI_COMMIT_BRANCH": "",
        "CI_COMMIT_REF_NAME": "feature",
        "CI_MERGE_REQUEST_ID": "1",
        "CI_MERGE_REQUEST_IID": "1",
        "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "feature",
        "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
    },
    "tag": {
        "CI_PIPELINE_SOURCE": "push",
        "CI_COMMIT_BRANCH": "",
        "CI_COMMIT_REF_NAME": "v1.2.3",
        "CI_COMMIT_TAG": "v1.2.3",
    },
}


def changes(root, ci):
    """Where init knows no test job, as in a C project, the include alone borrows from the likeliest one."""
    suites = [each for each in survey(root, Repository.open(root).working_files(), ci) if each.jobs]
    if suites:
        found = yaml.safe_load(scaffold.ci_lines(suites, ci, "acme/flakefix-ci", "main"))
    else:
        scripted = [name for name, job in ci.jobs.items() if "script" in job]
        found = {"include": [{"inputs": {"test_job": min(scripted, key=lambda x: not re.search("test|check", x))}}]}
    for each in found["include"]:
        each.update(component=COMPONENT, inputs=each["inputs"] | {"hunt": True})
    return found


def jobs(root, variables):
    """Each job's stage, `when`, `needs` and `allow_failure`. Not its rules, to which init may add one."""
    return {name: job | {"rules": None} for name, job in planned(root, **variables).items()}


def check(source, root):
    git(root.parent, "clone", "--quiet", "--shared", source, root)
    # gitlab-ci-local would take its own settings from the last.
    for path in (root / ".git", root / "templates", *root.glob(".gitlab-ci-local*")):
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
    ci = CiFile.read(root)
    assert ci, f"It has no {FILE}."
    assert not ci.unseen, "It includes files from a server, which gitlab-ci-local would fetch."
    project_with_component(root, {})
    # A job with `rules:changes` must see a changed file both times.
    text = (root / FILE).read_text()
    (root / FILE).write_text(f"{text}\n")
    before = {kind: jobs(root, variables) for kind, variables in PIPELINES.items()}

    wanted = changes(root, ci)
    edited = with_changes(text, wanted)
    assert edited, f"init --apply would refuse to edit its {FILE}."
    (root / FILE).write_text(edited)
    counts = []
    for kind, variables in PIPELINES.items():
        after = jobs(root, variables)
        own = {name: job for name, job in after.items() if not is_our_job(name)}
        differing = [name for name in own | before[kind] if own.get(name) != before[kind].get(name)]
        assert not differing, f"In a {kind}, these differ: {', '.join(differing)}"
        counts.append(f"{kind} {len(own)} + {len(after) - len(own)}")
    return f"{', '.join(counts)} (its jobs + ours), borrowing from {wanted['include'][0]['inputs']['test_job']}"


def main(*sources):
    failures = 0
    for source in sources:
        with tempfile.TemporaryDirectory() as folder:
            try:
                print(f"same    {source}: {check(Path(source).resolve(), Path(folder, 'project'))}", flush=True)
            except AssertionError as error:
                failures += 1
                print(f"FAILED  {source}: {error}", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
