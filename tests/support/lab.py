"""A real bench on a throwaway project, for tests below the command line."""

import contextlib
import sys
from dataclasses import replace

from flakefix_ci.config import Settings, Suite
from flakefix_ci.domain.findings import Failure
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.journal import Journal
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.repair.job import Job
from flakefix_ci.repair.targets import resolve
from flakefix_ci.workspace import Repository, Sandbox
from tests.support.projects import make_project

# Our own environment's plugins would only slow each start.
PYTEST = ("env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", sys.executable, "-m", "pytest")


class Lab:
    def __init__(self, bench, repository, folder):
        self.bench, self.repository, self.folder = bench, repository, folder

    def id(self, name):
        return resolve(name, self.bench.inventory)

    def job(self, name, **reported):
        journal = Journal.create(self.folder / "runs", name)
        return Job(Failure(self.id(name), **reported), self.repository, self.repository.head(), self.bench, journal)

    def edit(self, path, old, new):
        before = self.bench.read(path)
        assert old.encode() in before
        return Patch((Edit(path, before, before.replace(old.encode(), new.encode(), 1)),), "Edit", author="person")


@contextlib.contextmanager
def open_lab(folder, files, *, command=PYTEST, reset="", checks=(), allowlist=(), **settings):
    repository = Repository.open(make_project(folder / "project", files))
    suite = Suite(command=tuple(command), reset=reset, checks=checks, allowlist=allowlist)
    with (
        Sandbox(repository, repository.head()) as sandbox,
        open_bench(sandbox, suite, replace(Settings(greens=1), **settings)) as bench,
    ):
        yield Lab(bench, repository, folder)
