"""A night's work, in shares that can be done at the same time without passing any cap."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from flakefix_ci.config import Settings, Suite
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.reports import Entry, Report
from flakefix_ci.hosts.gitlab import ApiError, resume
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.hosts.gitlab.ledger import Record
from flakefix_ci.hosts.gitlab.posting import ensure_note
from flakefix_ci.nightly.history import Effort, Lead
from flakefix_ci.nightly.ranking import Cause
from flakefix_ci.repair.ci.flake import Terms
from flakefix_ci.repair.ci.pipeline import Assignment, run_assignment
from flakefix_ci.repair.ci.triage import Sighting
from flakefix_ci.report.document import Document
from flakefix_ci.report.joblog import JobLog
from flakefix_ci.report.markdown import render
from flakefix_ci.stored import decode, encode

VARIABLE = "_FLAKEFIX_TASK"
VERSION = 1
_MOST_COMPANIONS = 10
_MOST_EARLIER = 3


@dataclass(frozen=True)
class Task:
    kind: str
    """`fix`, `resume` (a draft's verification), or `close` (the night, after the others)."""
    tests: tuple[str, ...] = ()
    job: int = 0
    """One in which the first test failed."""
    why: str = ""
    lead: Lead | None = None
    requests: tuple[int, ...] = ()
    """The draft to resume, or the earlier fixes."""
    dollars: float = 0.0
    pipelines: int = 0
    may_file: bool = True
    notes: tuple[str, ...] = ()
    version: int = VERSION

    def pack(self) -> str:
        """In Base64 a test's name means nothing to YAML, to a shell or to GitLab's expansion of variables."""
        return base64.b64encode(encode(self)).decode()

    @classmethod
    def unpack(cls, text: str) -> Self:
        try:
            task = decode(cls, base64.b64decode(text, validate=True), VARIABLE)
            if task.version == VERSION and (task.kind == "close" or (task.kind in ("fix", "resume") and task.tests)):
                return task
        except ValueError:
            pass
        raise UsageError(f"{VARIABLE} was not written by this version of flakefix. Remove it, and run the schedule.")


@dataclass(frozen=True)
class Handover:
    """What a job of the child pipeline leaves for the closing one."""

    effort: Effort
    version: int = VERSION


def plan(
    causes: Sequence[Cause], drafts: Sequence[Record], settings: Settings, branch: str, requests: int, issues: int
) -> list[Task]:
    """`requests` and `issues` count those of ours that are open. Each job opens at most one of either."""
    caps = settings.gitlab
    jobs = max(1, caps.max_pipelines // settings.greens)
    tasks = [Task("resume", each.progress.tests[:1], requests=(each.item.iid,)) for each in drafts[:jobs]]
    room = max(0, min(caps.max_flakes, caps.max_open - requests, jobs - len(tasks)))
    chosen = [each for each in causes if each.state in ("waiting", "relapsed")][:room]
    filing = max(0, min(len(chosen), caps.max_open - issues))
    for number, cause in enumerate(chosen):
        # No money is spent on work whose failure could not be filed.
        dollars = settings.agents.dollars / filing if number < filing else 0.0
        tasks.append(replace(_fix(cause, branch), dollars=dollars, may_file=number < filing))
    share, rest = divmod(caps.max_pipelines, len(tasks) or 1)
    return [replace(task, pipelines=share + (number < rest)) for number, task in enumerate(tasks)]


def _fix(cause: Cause, branch: str) -> Task:
    task = Task("fix", requests=cause.tried[:_MOST_EARLIER])
    if cause.leads and (not cause.flakes or (cause.state == "relapsed" and not cause.relapse)):
        test, lead = next(iter(cause.leads.items()))
        return replace(task, tests=(test,), lead=lead, why=f"The nightly hunt found it. {lead.summary}")
    flake = cause.flakes[0]
    run = cause.relapse or max(flake.proofs, key=lambda run: (run.ref == branch, run.finished))
    tally = flake.tally()
    why = f"It failed in {tally.failures} of {tally.runs} recent runs, and has failed and passed on one commit."
    return replace(task, tests=tuple(cause.tests[: 1 + _MOST_COMPANIONS]), job=run.id, why=why)


def carry_out(task: Task, ci_job: CiJob, suites: Sequence[Suite], log: JobLog) -> tuple[list[Document], Effort]:
    settings, client = ci_job.settings, ci_job.client
    caps = replace(settings.gitlab, max_flakes=1, test="", job="")
    agents = replace(settings.agents, dollars=task.dollars)
    share = CiJob(client, ci_job.repository, replace(settings, gitlab=caps, agents=agents))
    share.started = max(0, caps.max_pipelines - task.pipelines)  # The other jobs' shares count as used.
    earlier = ""
    if task.kind == "resume":
        work = Assignment(drafts=[each for each in resume.waiting(share) if each.item.iid in task.requests])
    else:
        items = [client.item("merge_requests", iid) for iid in task.requests]
        earlier = render("tried.md.j2", items=items) if items else ""
        accounts = (f"{each.title} ({each.state})\n{each.description[:4000]}" for each in items)
        known: dict[str, object] = {"earlier": "\n\n".join(accounts)}
        if task.lead:
            known |= {"order": task.lead.order, "seed": task.lead.seed, "hash_seed": task.lead.hash_seed}
        work = Assignment(sightings=_sightings(task, share), terms=Terms(known=known, may_file=task.may_file))
    results = run_assignment(share, suites, log, work)
    result = results[0]
    if earlier and result["url"] and result["outcome"] != "nothing-to-do" and ci_job.may_write:
        *_, kind, iid = result["url"].split("/")
        try:
            item = client.item("merge_requests" if kind == "merge_requests" else "issues", int(iid))
            ensure_note(client, item, "tried", earlier)
        except ApiError as error:  # The work is done, and its cost must still be counted.
            log.say(f"The earlier requests were not linked. {error}")
    # A draft's verification is no attempt at a fix, so it earns the flake no rest.
    test = task.tests[0] if task.kind == "fix" else ""
    dollars = sum(each["cost_usd"] for each in results)
    return results, Effort(
        ci_job.context.job, client.clock.now(), test, result["outcome"], result["summary"][:300], dollars
    )


def _sightings(task: Task, ci_job: CiJob) -> list[Sighting]:
    if task.lead:
        return [Sighting(Entry(task.tests[0]), "suspect", task.why, Report())]
    build = ci_job.client.build(task.job)
    evidence = ci_job.reader.read(build, latest=False) if build else None
    report = evidence.report if evidence else Report()
    entries = {entry.id: entry for entry in report.having("failed", "flaky")}
    if (test := task.tests[0]) not in entries:  # The report has expired since the history was read.
        classname, _, name = test.partition("::")
        entries = {test: Entry(test, classname, name, outcome="failed")}
        report = Report((entries[test],))
    log = evidence.log if evidence else ""
    return [Sighting(entries[test], "flaky", task.why, report, log, build) for test in task.tests if test in entries]
