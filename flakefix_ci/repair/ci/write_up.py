"""The merge request and the issue for one flake, and the other failures that they speak for."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import FlakefixError
from flakefix_ci.domain.factors import HASH_SEED
from flakefix_ci.domain.findings import Result
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.text import one_line
from flakefix_ci.hosts.gitlab.submission import Post
from flakefix_ci.repair.ci.triage import Sighting
from flakefix_ci.repair.job import Job
from flakefix_ci.repair.records import watch_spending
from flakefix_ci.report.document import document
from flakefix_ci.report.markdown import render

MOST_LISTED = 200


class WriteUp:
    def __init__(self, job: Job, group: Sequence[Sighting], others: Sequence[Sighting], job_url: str) -> None:
        """`group` starts with the job's own failure. `others` are the pipeline's remaining ones."""
        self._job, self._lead, self._job_url = job, group[0], job_url
        self._group, self._others = list(group[1:]), list(others)
        self._started = time.monotonic()
        self._replays: dict[Patch, dict[str, bool]] = {}
        self.cured: dict[str, bool] = {}
        """By the id in reports: whether the latest patch cures it. A failure that was not replayed is absent."""
        self._spending = watch_spending(job.journal)  # A draft is written while the loop still runs.

    def reported_name(self, test: str) -> str:
        return next((entry.id for entry in self._lead.report.tests if self._ids.get(entry.id) == test), test)

    def request(self, result: Result) -> Post:
        patch = result.attempts[-1].patch
        if patch not in self._replays:
            self._replays[patch] = self._replay(patch)
        self.cured = self._replays[patch]
        cured = [self._name(each) for each in (*self._group, *self._others) if self.cured.get(each.entry.id)]
        alike = [self._name(each) for each in self._group if each.entry.id not in self.cured]
        body = self._render("merge_request.md.j2", result, cured=cured, alike=alike)
        title = f"Fix flaky {_short(self._job.failure.test)}: {one_line(patch.title, 120)}"
        return Post(title, body, (self._job.failure.test, *[*cured, *alike][:MOST_LISTED]))

    def issue(self, result: Result) -> Post:
        alike = list(map(self._name, self._group))
        body = self._render("issue.md.j2", result, cured=[], alike=alike)
        return Post(
            f"Flaky test {_short(self._job.failure.test)}", body, (self._job.failure.test, *alike[:MOST_LISTED])
        )

    def _render(self, template: str, result: Result, **lists: list[str]) -> str:
        job = self._job
        found = document(
            replace(result, spending=tuple(self._spending)),
            run_dir=job.journal.run_dir,
            commit=job.base,
            seconds=time.monotonic() - self._started,
            diff=lambda patch: job.repository.diff(job.base, patch),
        )
        return render(template, result=found, seen=self._lead, job_url=self._job_url, most=MOST_LISTED, **lists)

    def _replay(self, patch: Patch) -> dict[str, bool]:
        """Run the failing job's tests in their order, without the patch and with it."""
        bench, report = self._job.bench, self._lead.report
        ids = {each.entry.id: self._ids.get(each.entry.id) for each in (*self._group, *self._others)}
        if not any(ids.values()):
            return {}
        ran = next((order for order in report.workers.values() if self._job.failure.test in order), None)
        order = [test for test in ran or map(self._ids.get, (each.id for each in report.tests)) if test]
        condition = Condition(order=tuple(dict.fromkeys(each for each in order if each in bench.inventory.by_id)))
        if not bench.can(condition):
            condition = Condition()
        condition = condition.given(HASH_SEED, report.hash_seed)
        try:
            with bench.within(bench.ample):
                before, after = bench.run(condition), bench.run(condition, patch)
        except FlakefixError:
            return {}
        return {name: after.passed(test) for name, test in ids.items() if test and before.failed(test)}

    def _name(self, sighting: Sighting) -> str:
        return self._ids.get(sighting.entry.id) or sighting.entry.id

    @cached_property
    def _ids(self) -> dict[str, str | None]:
        if self._job.obstacle:
            return {}
        bench = self._job.bench
        entries = (*self._lead.report.tests, *(each.entry for each in (*self._group, *self._others)))
        return {entry.id: bench.runner.identify(entry, bench.inventory) for entry in entries}


def _short(test: str) -> str:
    return one_line(test.partition("::")[2] or test, 100)
