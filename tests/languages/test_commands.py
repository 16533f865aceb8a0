"""Commands that hide their runner, and those that cannot be driven."""

import json
import re
import shlex

import pytest

from flakefix_ci.config import Settings, Suite
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.workspace import Repository, Sandbox
from tests.support.lab import open_lab
from tests.support.projects import git, make_project


@pytest.mark.parametrize(
    ("command", "files", "said"),
    [
        ("npm test", {"package.json": json.dumps({"scripts": {"test": "ava"}})}, "no adapter for ava. To run it as"),
        (
            "bundle exec parallel_rspec",
            {},
            "parallel_rspec. The nearest command that it can drive is `bundle exec rspec`",
        ),
        ("sh -c 'exit 1; jest'", {".pnp.cjs": ""}, "cannot drive Yarn's Plug'n'Play"),
        ("cargo test", {}, "no adapter for cargo"),
        ("docker compose run web pytest", {}, "cannot drive tests through docker"),
        ("make test", {"Makefile": "test:\n\tmvn -q verify\n"}, "can drive is `mvn -q verify`"),
        ("sh -c 'echo ok'", {"go.mod": ""}, "`sh -c 'echo ok'` started no test runner that flakefix can drive"),
        ("true", {"go.mod": ""}, "can drive is `go test ./...`"),
    ],
)
def test_a_command_that_cannot_be_driven_is_named_with_the_nearest_that_can(tmp_path, command, files, said):
    with (
        pytest.raises(InfrastructureError, match=re.escape(said)) as raised,
        open_lab(tmp_path, files, command=shlex.split(command)) as lab,
    ):
        _ = lab.bench.inventory
    assert "pytest" not in str(raised.value) and "dependencies" not in str(raised.value)


@pytest.mark.parametrize(
    ("command", "files", "adapter"),
    [
        ("make check", {"Makefile": "check: unit\nunit:\n\t@npm install jest\n\t@npx vitest run\n"}, "Vitest"),
        ("./ci.sh", {"ci.sh": "#!/bin/bash\n# not jest\nbundle exec rspec\n"}, "RSpec"),
        ("sh ci.sh", {"ci.sh": "npx jest && pytest\n"}, "Pytest"),
    ],
)
def test_the_runner_is_found_in_a_makefile_or_a_script(tmp_path, command, files, adapter):
    with open_lab(tmp_path, files, command=command.split()) as lab:
        assert type(lab.bench.runner).__name__ == adapter


@pytest.mark.parametrize("runner", ["", "generic"])
def test_the_generic_runner_runs_tox_as_it_is(tmp_path, runner):
    report = '<testsuite><testcase classname="shop" name="adds"/></testsuite>'
    repo = make_project(tmp_path / "shop", {"tox": f"#!/bin/sh\necho '{report}' >out.xml\n"})
    (repo / "tox").chmod(0o755)
    git(repo, "commit", "-am", "Let it run")
    suite = Suite(command=("./tox",), runner=runner, junit="out.xml")
    with Sandbox(Repository.open(repo), None) as sandbox, open_bench(sandbox, suite, Settings()) as bench:
        assert bench.inventory.ids == ("shop::adds",)


@pytest.mark.parametrize(
    ("scripts", "adapter", "run"),
    [
        ({"test": "vitest run && tsc"}, "Vitest", "npm test"),
        ({"test": "npm run unit && npm run types"}, "Mocha", "npm run unit"),
        ({"test": "npm run unit && tsc", "pretest": "make"}, "Mocha", "npm test"),
        ({"test": "npm run types && npm run unit && eslint ."}, "Mocha", "npm test"),
        ({"test": "nyc --reporter=text npm run unit"}, "Mocha", "npm test"),
        ({"test": "run-s un* types"}, "Mocha", "npm test"),
        ({"test": "npm test -w ui && tsc", "unit": ""}, "Packages", "npm test"),
    ],
)
def test_the_runner_is_found_in_any_step_of_a_packages_script(tmp_path, scripts, adapter, run):
    root = {"scripts": {"unit": "mocha", "types": "tsc", **scripts}, "workspaces": ["ui"]}
    files = {"package.json": json.dumps(root), "ui/package.json": json.dumps({"scripts": {"test": "jest && tsc"}})}
    with open_lab(tmp_path, files, command=("npm", "test")) as lab:
        assert type(runner := lab.bench.runner).__name__ == adapter
        assert shlex.join(getattr(runner, "launcher", lab.bench.launcher).command) == run
