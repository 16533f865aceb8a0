"""Runs the agents' cycles on a small project."""

import contextlib
import json
import sys
from dataclasses import dataclass, replace

import jsonschema

from flakefix_ci.config import Agents, Settings, Suite
from flakefix_ci.domain.findings import Check, Failure, Result
from flakefix_ci.hosts.local import LocalHost
from flakefix_ci.journal import Journal, read_events
from flakefix_ci.repair import loop
from flakefix_ci.repair.agents.cycles import try_agents
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.repair.examiner import Examiner
from flakefix_ci.repair.job import Job
from flakefix_ci.repair.records import recorded
from flakefix_ci.resources import resource
from flakefix_ci.workspace import Repository, Sandbox
from tests.agents.race import FILE, FILES, TEST
from tests.support.messages import answer
from tests.support.projects import git, make_project

SCHEMA = json.loads(resource("schemas", "result.schema.json").read_text())
COMMAND = (sys.executable, "-m", "pytest")


class Pipelines(LocalHost):
    """A host whose verification fails with each of `logs` in turn, and then passes."""

    logs = ()

    def verify(self, result, attempt):
        if not self.logs:
            return attempt
        log, *self.logs = self.logs
        return replace(attempt, proof=None, checks=(*attempt.checks, Check("pipelines", "failed", log)))


@dataclass
class Run:
    job: Job
    result: dict

    def events(self, name):
        return [each for each in read_events(self.job.journal.run_dir) if each["event"] == name]

    def record(self, name):
        return (self.job.journal.run_dir / name).read_text()

    @property
    def branches(self):
        return git(self.job.repository.root, "branch", "--list", "flakefix/*")


def runner(tmp_path, model):
    """Unless `runnable`, the tests cannot run beside flakefix. That skips the lab, and is much the cheaper."""
    model.always("reviewer", answer(objections=[]))

    def run(*, runnable=False, checks=(), logs=(), files=None, allowlist=(), **agents):
        repository = Repository.open(make_project(tmp_path / "repo", FILES | (files or {})))
        base, journal = repository.head(), Journal(tmp_path / "run")
        host = Pipelines(repository, base)
        host.logs = logs
        suite = Suite(command=COMMAND, checks=checks, allowlist=allowlist)
        settings = Settings(greens=1, agents=Agents(**agents))
        with contextlib.ExitStack() as stack:
            bench = stack.enter_context(open_bench(stack.enter_context(Sandbox(repository, base)), suite, settings))
            failure = Failure(TEST, "AssertionError: assert [] == ['HI']", file=FILE)
            job = Job(failure, repository, base, bench, journal, "" if runnable else "They need a GPU.")

            def work():
                if not runnable:
                    return loop.fix(job, host)
                unreproduced = Result("not-reproduced", "It did not fail.", TEST)
                return try_agents(job, host, unreproduced, Examiner(job, unreproduced, host))

            result = recorded(work, journal, repository, base, TEST)
        jsonschema.validate(result, SCHEMA)
        assert git(repository.root, "status", "--porcelain") == ""
        return Run(job, result)

    return run
