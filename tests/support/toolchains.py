"""Debian's Go, RSpec, Maven, Gradle and Kotlin, and the steps that their tests share."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.support.conditions import under
from tests.support.projects import flakefix, git, minimal_environment, write_files
from tests.support.tools import require

MAVEN_REPOSITORY = Path("/usr/share/maven-repo")


def program(name):
    return require(shutil.which(name), name)


def artifact(path):
    """A library in Debian's own Maven repository, which serves offline."""
    require((MAVEN_REPOSITORY / path).is_dir(), f"Debian's {path}")
    return MAVEN_REPOSITORY / path


def outcomes(trial):
    return [(each.test.rpartition("::")[2], each.status) for each in trial.executions if "::" in each.test]


def order(lab, *names, **factors):
    return under(order=tuple(map(lab.id, names)), **factors)


def shell(repo, line, **env):
    environment = minimal_environment(repo) | env
    return subprocess.run(line, shell=True, cwd=repo, env=environment, capture_output=True, text=True)


def statuses(result):
    return {check["name"]: check["status"] for check in result["attempts"][-1]["checks"]}


def commit_on(repo, branch, files):
    git(repo, "switch", "--quiet", "-c", branch)
    write_files(repo, files)
    git(repo, "commit", "--quiet", "--all", "-m", "Mend the test")
    git(repo, "switch", "--quiet", "main")


def result_of(repo, verb, *arguments, **env):
    done = flakefix(repo, verb, "--json", *arguments, env={"FLAKEFIX_GREENS": "1", **env})
    assert done.stdout, done.stderr
    return json.loads(done.stdout)
