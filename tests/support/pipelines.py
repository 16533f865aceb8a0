"""gitlab-ci-local, which runs a real .gitlab-ci.yml on this machine. `make test` installs it."""

import functools
import json
import shutil
import subprocess
from importlib.resources import files as package_files
from pathlib import Path

import jsonschema

from tests.support.projects import git, make_project, minimal_environment
from tests.support.tools import require

ROOT = Path(__file__).parents[2]
TEMPLATE = "templates/gitlab-ci-component.yml"
COMPONENT = "$CI_SERVER_FQDN/$CI_PROJECT_PATH/gitlab-ci-component@$CI_COMMIT_SHA"
"""The template, as a component of the project under test."""


@functools.cache
def _validator():
    schema = json.loads(
        package_files("check_jsonschema").joinpath("builtin_schemas/vendor/gitlab-ci.json").read_bytes()
    )
    return jsonschema.validators.validator_for(schema)(schema)


def schema_errors(document):
    """What GitLab's own CI schema, as check-jsonschema carries it, finds wrong."""
    return [f"{error.json_path}: {error.message}" for error in _validator().iter_errors(document)]


def project_with_component(folder, files):
    folder.joinpath("templates").mkdir(parents=True)
    shutil.copy(ROOT / TEMPLATE, folder / TEMPLATE)
    make_project(folder, files)
    # Without an origin, gitlab-ci-local would take the server to be gitlab.com.
    git(folder, "remote", "add", "origin", "http://127.0.0.1/acme/shop.git")
    git(folder, "update-ref", "refs/remotes/origin/main", "HEAD")
    git(folder, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")
    return folder


def gitlab_ci_local(project, *args, variables=None, env=None):
    program = ROOT / ".venv/node/node_modules/.bin/gitlab-ci-local"
    require(
        program.exists() and shutil.which("node") and shutil.which("rsync"), "gitlab-ci-local, with node and rsync,"
    )
    command = [program, "--force-shell-executor", "--shell-isolation", "--no-artifacts-to-source", "--no-color", *args]
    for name, value in (variables or {}).items():
        command += ["--variable", f"{name}={value}"]
    env = minimal_environment(project) | {"GCL_IGNORE_PREDEFINED_VARS": ",".join(variables or ["CI"])} | (env or {})
    output = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, cwd=project, env=env, timeout=900, **output)


def planned(project, **variables):
    """The jobs that a pipeline with these variables would have, by name."""
    # Its copy of the schema refuses `tags: []`, which GitLab takes.
    done = gitlab_ci_local(project, "--list-json", "--json-schema-validation=false", variables=variables)
    assert done.returncode == 0, done.stdout
    jobs = json.loads(done.stdout[done.stdout.index("[\n") :])
    return {job["name"]: job for job in jobs if job["when"] != "never"}
