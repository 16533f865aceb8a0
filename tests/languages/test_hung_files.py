"""A file that hangs while it loads is named, whatever the runner."""

from dataclasses import replace

import pytest

from flakefix_ci.config import Settings, Suite
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.lab.bench import Bench
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.workspace import Repository, Sandbox
from tests.support.node import bench_of, node_project
from tests.support.projects import make_project
from tests.support.toolchains import program


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    limits = Bench.limits
    monkeypatch.setattr(Bench, "limits", lambda *given: replace(limits(*given), loading=2, teardown=0.5))


def assert_named(repo, command, name):
    with bench_of(repo, *command) as bench, pytest.raises(InfrastructureError, match=f"Loading .*{name}.* hung"):
        assert bench.inventory


@pytest.mark.parametrize("command", [("jest",), ("vitest", "run"), ("playwright", "test")], ids=lambda each: each[0])
def test_javascript(tmp_path, command):
    repo = node_project(
        tmp_path / "shop", {"stuck.test.js": "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);"}
    )
    assert_named(repo, (f"node_modules/.bin/{command[0]}", *command[1:]), "stuck.test.js")


def test_rspec(tmp_path):
    repo = make_project(tmp_path / "shop", {"spec/stuck_spec.rb": "sleep"})
    assert_named(repo, (program("rspec"),), "spec/stuck_spec.rb")


def test_go(tmp_path):
    stuck = 'package shop\nimport "time"\nfunc init() { time.Sleep(time.Hour) }\n'
    repo = make_project(tmp_path / "shop", {"go.mod": "module example.com/shop\n", "a/stuck_test.go": stuck})
    assert_named(repo, (program("go"), "test", "./..."), "a/stuck_test.go")


def test_any_other_runner_is_quoted(tmp_path):
    command = ("sh", "-c", "echo loading stuck; sleep 3600")
    repository = Repository.open(make_project(tmp_path / "shop", {"a": ""}))
    with (
        Sandbox(repository, None) as sandbox,
        open_bench(sandbox, Suite(command=command, runner="generic", junit="out"), Settings()) as bench,
        pytest.raises(InfrastructureError, match=r"hung[\s\S]*loading stuck"),
    ):
        assert bench.inventory
