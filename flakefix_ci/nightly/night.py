"""One night, as its list of phases."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from flakefix_ci.config import Suite
from flakefix_ci.domain.errors import FlakefixError, InfrastructureError, UsageError, refuse_newer
from flakefix_ci.domain.factors import HASH_SEED, SEED
from flakefix_ci.hosts.gitlab import ApiError, marker, resume
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.hosts.gitlab.posting import LABEL, ensure_note, open_issue, own_items
from flakefix_ci.hosts.gitlab.values import Item
from flakefix_ci.journal import ignored_folder
from flakefix_ci.nightly import child, quarantine, summary
from flakefix_ci.nightly.flakes import find_flakes
from flakefix_ci.nightly.follow import watch
from flakefix_ci.nightly.history import DAY, Lead, Store
from flakefix_ci.nightly.hunt import hunt
from flakefix_ci.nightly.ranking import REST, Cause, Ranking
from flakefix_ci.nightly.reading import Reading, catch_up
from flakefix_ci.nightly.summary import Document
from flakefix_ci.nightly.tasks import Handover, Task, carry_out, plan
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.repair.ci.evidence import suites_of
from flakefix_ci.report import html, markdown
from flakefix_ci.report.joblog import JobLog
from flakefix_ci.secrets import redact, redact_data
from flakefix_ci.stored import decode, encode
from flakefix_ci.workspace import Sandbox

FOLDER = "nightly"
_MOST_HINTED = 20
_MOST_LEADS = 200
_LEAST_SECONDS = 60.0
_WORTH_SAVING = 200
"""Jobs read, from which the history is saved at once, in case the hunt is cancelled."""


def folder(ci_job: CiJob) -> Path:
    return ignored_folder(ci_job.runs_dir / FOLDER)


def work_on(task: Task, ci_job: CiJob, suites: Sequence[Suite], log: JobLog) -> list[Document]:
    """A job of the child pipeline. It leaves its effort for the closing job, which alone writes the history."""
    results, effort = carry_out(task, ci_job, suites, log)
    name = hashlib.sha256(task.pack().encode()).hexdigest()[:12]
    (folder(ci_job) / f"effort-{name}.json").write_bytes(encode(Handover(effort)))
    return results


class Night:
    def __init__(self, ci_job: CiJob, suite_name: str, suites: Sequence[Suite], log: JobLog) -> None:
        self._ci_job, self._client = ci_job, ci_job.client
        self._context, self._settings = ci_job.context, ci_job.settings
        self._suite_name, self._suites, self._log = suite_name, suites, log
        self._now, self._notes, self._folder = ci_job.client.clock.now(), list[str](), folder(ci_job)
        self._today = date.fromisoformat(summary.day(self._now))
        self._store = Store(ci_job.client, suite_name, self._notes)
        self._history = self._store.load()
        self._reading = Reading()

    def run(self, job_name: str) -> Document:
        own = self._own_job(job_name)
        self._keep(child.FILE, child.idle(own))
        self._read()
        if self._settings.nightly.hunt:
            if self._reading.jobs >= _WORTH_SAVING:
                self._store.save(self._history)
            for suite in self._suites:
                self._hunt(suite)
        self._assess()
        drafts = [each for each in resume.waiting(self._ci_job) if self._is_ours(each.progress.job_name)]
        branch = self._context.default_branch
        tasks = plan(self._causes, drafts, self._settings, branch, len(self._open), len(self._issues))
        if tasks and self._ci_job.may_write and own and self._settings.nightly.fan_out:
            self._keep(child.FILE, child.pipeline(own, tasks, Task("close", notes=tuple(map(redact, self._notes)))))
            given = {each.tests[0] for each in tasks}
            for cause in self._causes:
                if cause.state == "waiting" and not given.isdisjoint([*cause.tests, *cause.leads]):
                    cause.state = "queued"
        elif tasks and self._ci_job.may_write:
            self._work_here(tasks)
        else:
            self._quarantine()
        return self._publish(tasks)

    def close(self, task: Task) -> Document:
        self._notes += task.notes
        for path in sorted(self._folder.glob("effort-*.json")):
            try:
                effort = decode(Handover, path.read_bytes(), "it").effort
            except (OSError, ValueError, UsageError) as error:
                self._notes.append(f"A job's result, {path.name}, cannot be read: {error}")
                continue
            if effort not in self._history.efforts:
                self._history.efforts.append(effort)
        if not self._history.runs:  # It could not be saved.
            self._read()
        self._assess()
        self._quarantine()
        return self._publish([])

    def _own_job(self, name: str) -> Document | None:
        try:
            return child.own_job(self._client, name)
        except InfrastructureError as error:
            if self._settings.nightly.fan_out:
                self._notes.append(f"No child pipeline could be made, so this job takes the flakes in turn. {error}")
            return None

    def _is_ours(self, job_name: str) -> bool:
        return not job_name or any(each in self._suites for each in suites_of(job_name, self._settings.suites))

    def _read(self) -> None:
        def watched(name: str) -> bool:
            return not name.startswith(("flakefix", "fix flaky")) and self._is_ours(name)

        self._log.section("Read the pipelines")
        since, until = self._now - self._settings.nightly.days * DAY, self._now + self._ci_job.time_left / 2
        self._reading = catch_up(self._client, self._history, watched, since, until)
        self._notes += filter(None, [self._reading.gap])
        self._log.say(f"Read {self._reading.jobs} new jobs, of {len(self._history.runs)} in the history.")
        if self._history.runs and not any(run.ran for run in self._history.runs):
            self._notes.append("No job has a JUnit report. Give the test jobs `artifacts:reports:junit`.")

    def _hunt(self, suite: Suite) -> None:
        self._log.section(f"Hunt in {suite.name}")
        ci_job, history, settings = self._ci_job, self._history, self._settings
        seconds = max(1.0, min(settings.nightly.hunt_budget, ci_job.time_left / 2) / len(self._suites))
        try:
            with (
                Sandbox(ci_job.repository, ci_job.repository.head(), settings.keep_home) as sandbox,
                open_bench(sandbox, suite, replace(settings, budget=seconds)) as bench,
            ):
                inventory = bench.inventory
                digests = {file: hashlib.sha256(bench.read(file) or b"").hexdigest()[:16] for file in inventory.files}
                changed = {file for file, digest in digests.items() if history.digests.get(file) != digest}
                first = [case.id for case in inventory.cases if case.file in changed] if history.digests else []
                catch = hunt(bench, first, self._context.pipeline, self._log.say)
        except FlakefixError as error:
            self._notes.append(f"Nothing was hunted in the suite {suite.name}. {str(error)[:500]}")
            return
        history.digests |= digests
        # Somebody may have mended a test that is not found again.
        history.leads = {
            test: lead
            for test, lead in history.leads.items()
            if lead.file not in changed and lead.time > self._now - 2 * REST
        }
        for each in catch.finds[:_MOST_LEADS]:
            failing, file = each.failing, inventory.by_id[each.test].file
            order = failing.order[:-1] if len(failing.order) <= _MOST_HINTED else ()
            seeds = (failing[SEED], failing[HASH_SEED])
            history.leads[each.test] = Lead(
                self._now, ci_job.repository.head(), file, each.kind, redact(each.summary), order, *seeds
            )
        self._notes += catch.notes
        self._log.say(f"{len(catch.finds)} of {catch.tests} tests flipped, in {sum(catch.trials.values())} trials.")

    def _assess(self) -> None:
        self._log.section("Rank, and follow the fixes")
        history, ledger = self._history, self._ci_job.ledger
        root = self._ci_job.repository.root
        history.leads = {test: lead for test, lead in history.leads.items() if (root / lead.file).exists()}
        flakes, requests = find_flakes(history), ledger.records("merge_requests")
        self._issues = ledger.records("issues", state="opened")
        self._quarantining = {
            item.branch: item
            for item in reversed(list(self._client.items("merge_requests", labels=LABEL, scope="all")))
            if item.branch.startswith(quarantine.BRANCH) and not item.from_fork
        }
        items = [*(each.item for each in requests), *self._quarantining.values()]
        self._open = [item for item in items if item.state == "opened"]
        merged = [each for each in requests if each.item.state == "merged" and self._is_ours(each.progress.job_name)]
        self._watches = [watch(self._client, history, flakes, each) for each in merged]
        ranking = Ranking(history, [*requests, *self._issues], self._watches, self._context.default_branch, self._now)
        self._causes = ranking.causes(flakes)
        self._mark_quarantined()

    def _mark_quarantined(self) -> None:
        try:
            entries = quarantine.read(self._ci_job.repository.root)
        except UsageError as error:
            if str(error) not in self._notes:
                self._notes.append(str(error))
            return
        for entry in entries:
            ended = entry.expires < self._today
            for cause in (each for each in self._causes if any(map(entry.covers, each.tests))):
                when = f"Its quarantine ended on {entry.expires}" if ended else f"In quarantine until {entry.expires}"
                cause.remark = f"{when}. Its owner is {entry.owner}."
                if cause.state == "escalated" and not ended:
                    cause.state = "quarantined"

    def _work_here(self, tasks: Sequence[Task]) -> None:
        self._store.save(self._history)
        for task in tasks:
            if self._ci_job.time_left < _LEAST_SECONDS:
                self._notes.append("This job had no time for all of its flakes. Raise its `timeout`.")
                break
            try:
                _, effort = carry_out(task, self._ci_job, self._suites, self._log)
            except InfrastructureError as error:  # The earlier tasks' efforts are not saved yet.
                self._notes.append(f"No work was done on {task.tests[0]}. {error}")
                continue
            self._history.efforts.append(effort)
            if effort.outcome == "cancelled":
                self._store.save(self._history)
                raise KeyboardInterrupt
        self._assess()
        self._quarantine()

    def _quarantine(self) -> None:
        """Only for a flake that blocks pipelines and has had its investigation. It is offered once."""

        def due(cause: Cause) -> bool:
            offered = any(quarantine.branch(test) in self._quarantining for test in cause.tests)
            return cause.state == "escalated" and cause.blocked > 0 and not (offered or cause.remark)

        for cause in filter(due, self._causes) if self._settings.nightly.quarantine and self._ci_job.may_write else ():
            if len(self._open) >= self._settings.gitlab.max_open:
                return
            try:
                request = quarantine.propose(self._ci_job, cause, self._today)
            except InfrastructureError as error:
                self._notes.append(f"No quarantine was proposed for {cause.tests[0]}. {error}")
                continue
            self._open += filter(None, [request])
            if not request:
                self._notes.append(f"{cause.tests[0]} needs an owner for a quarantine: CODEOWNERS, or `nightly.owner`.")

    def _publish(self, tasks: Sequence[Task]) -> Document:
        self._log.section("Report")
        self._store.save(self._history)
        context = self._context
        found: Document = summary.night(
            self._history, self._causes, self._watches, f"{context.server}/{context.path}", self._now
        )
        found |= {
            "project": " ".join(filter(None, [context.path, self._suite_name])),
            "days": self._settings.nightly.days,
            "new_jobs": self._reading.jobs,
            "requests": list(map(summary.link, self._open)),
            "tasks": [
                {"kind": each.kind, "test": each.tests[0], "dollars": each.dollars, "pipelines": each.pipelines}
                for each in tasks
            ],
            "notes": self._notes,
            "report_url": f"{context.job_url}/artifacts/file/flakefix-runs/{FOLDER}/report.html",
            "url": None,
        }
        found = dict(redact_data(found))
        text = markdown.render("overview.md.j2", night=found)
        self._keep("overview.md", text)
        if self._ci_job.may_write:
            try:
                for fix in (each for each in found["fixes"] if each["state"] == "relapsed"):
                    request = self._client.item("merge_requests", int(fix["reference"][1:]))
                    ensure_note(self._client, request, "relapse", markdown.render("relapse.md.j2", fix=fix))
                found["url"] = self._overview(text).url
            except (ApiError, UsageError) as error:
                found["notes"].append(f"The overview issue is not up to date. {error}")
        self._keep("report.html", html.render("nightly.html.j2", night=found))
        self._keep("nightly.json", json.dumps(found, indent=2) + "\n")
        return found

    def _keep(self, name: str, text: str) -> None:
        (self._folder / name).write_bytes(text.encode(errors="backslashreplace"))

    def _overview(self, text: str) -> Item:
        """Our one issue. If somebody has closed it, it stays closed."""
        client = self._client
        description = f"{marker.write('overview', {'suite': self._suite_name})}\n\n{text}"

        def existing() -> list[Item]:
            marked = ((item, marker.read("overview", item.description)) for item in own_items(client, "issues"))
            found = [(item, mark[0]) for item, mark in marked if mark and mark[1].get("suite") == self._suite_name]
            for item, version in found[:1]:
                refuse_newer({"version": version}, marker.VERSION, item.reference)
            return [item for item, _ in found]

        if found := existing():
            return client.update(found[0], description=description)
        title = " ".join(filter(None, ["Flaky tests: overview", self._suite_name]))
        return open_issue(client, existing, title=title, description=description)
