"""A flakefix job inside the stand-in GitLab, in this process, on a clock that never sleeps."""

import time
from dataclasses import replace
from pathlib import Path

from flakefix_ci.config import Settings
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.findings import Attempt, Check, Diagnosis, Failure, Proof, Reproduction, Result, Tally
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.domain.trials import Execution
from flakefix_ci.hosts.gitlab import Client, Clock, Context
from flakefix_ci.hosts.gitlab.ci_job import CiJob
from flakefix_ci.hosts.gitlab.ledger import Progress
from flakefix_ci.hosts.gitlab.submission import Submission
from flakefix_ci.hosts.gitlab.values import family
from flakefix_ci.journal import Journal
from flakefix_ci.repair.ci.evidence import recon
from flakefix_ci.repair.ci.host import GitLabHost
from flakefix_ci.repair.ci.write_up import WriteUp
from flakefix_ci.repair.job import Job
from flakefix_ci.repair.records import recorded
from flakefix_ci.workspace import Repository
from tests.support import gitlab as standin
from tests.support.conditions import CAUSES

FILE = "tests/test_a.py"
FILES = {FILE: "old\n"}
TEST, ENTRY = f"{FILE}::test_victim", "tests.test_a::test_victim"
POLLUTER, OTHER = "tests.test_a::test_polluter", "tests.test_b::test_other"


class FakeClock:
    """Each sleep lets the stand-in's runner finish, unless its only slot is ours."""

    def __init__(self, gitlab):
        self.gitlab, self.slept, self.on_sleep = gitlab, [], None
        self.clock = Clock(lambda: time.time() + sum(self.slept), self.sleep)

    def sleep(self, seconds):
        self.slept.append(seconds)
        if self.on_sleep:
            self.on_sleep()
        elif not self.gitlab.one_slot:
            self.gitlab.wait()


def outcome(failures=(), tests=(POLLUTER, ENTRY, OTHER), **fields):
    """A test job's ending. `failures` holds names, or maps them to their texts."""
    texts = failures if isinstance(failures, dict) else dict.fromkeys(failures, "assert 1 == 2")
    report = standin.junit({test: texts.get(test) for test in tests})
    return standin.Result("failed" if texts else "success", {"junit.xml": report}, **fields)


def scripted(*patched, name="test", **fields):
    """A job that fails on the default branch, and on ours ends as `patched` says in turn. The last one repeats."""
    endings = list(patched or [outcome()])

    def script(job):
        if job.pipeline.ref == "main":
            return outcome([ENTRY])
        return endings.pop(0) if len(endings) > 1 else endings[0]

    return standin.JobSpec(name, script, **fields)


def client_for(gitlab, pipeline=None, env=None, **options):
    job = gitlab.start_job(pipeline or gitlab.add_pipeline({}))
    timer = FakeClock(gitlab)
    client = Client(Context.of(job.env | (env or {})), timer.clock, **options)
    client.timer = timer
    return client


def patch(text="new\n", title="Restore the rate"):
    return Patch((Edit(FILE, b"old\n", text.encode()),), title, "The polluter leaves the rate changed.", "restore")


class ScriptedJob:
    """One CI job, which plays the lab's part with a ready patch."""

    def __init__(self, gitlab, pipeline, folder: Path, env=None, dry_run=False, greens=3, depth=20, **caps):
        folder = folder / f"build-{len(gitlab.jobs)}"
        self.gitlab, self.job = gitlab, gitlab.start_job(pipeline, folder / "checkout", depth=depth)
        self.timer = FakeClock(gitlab)
        client = Client(Context.of(self.job.env | (env or {})), self.timer.clock, read_only=dry_run)
        settings = Settings(greens=greens, runs_dir=folder / "runs", gitlab=replace(Settings().gitlab, **caps))
        self.ci_job = CiJob(client, Repository.open(self.job.checkout), settings)
        self.journal = Journal(folder / "run")

    def host(self, test=TEST, asked=False):
        ci_job = self.ci_job
        self.seen = recon(ci_job, ci_job.context.pipeline, ci_job.settings.suites).sightings[0]
        base, entry = ci_job.repository.head(), test.replace(".py::", "::").replace("/", ".")
        job = Job(Failure(test), ci_job.repository, base, None, self.journal, obstacle="There is no lab in this test.")
        write_up = WriteUp(job, [self.seen], [], ci_job.context.job_url)
        name = family(self.seen.build.name)
        progress = Progress(
            (test,), entry=entry, job_name=name, origin=ci_job.context.pipeline, base=base, job=ci_job.context.job
        )
        self.result = Result("reproduced", "It fails after its polluter.", test)
        return GitLabHost(ci_job, Submission(progress, asked), write_up, self.journal)

    def fix(self, *patches, **options):
        """As in the product, the result also goes through the run's records."""
        result = self._fix(*patches, **options)
        recorded(lambda: result, self.journal, self.ci_job.repository, self.ci_job.repository.head(), result.test)
        return result

    def _fix(self, *patches, test=TEST, host=None, lab_greens=3, polluter=None, **fields):
        """The loop's part after the lab: each patch in turn, until the host accepts one."""
        host = host or self.host(test)
        if standing := host.standing(test):
            return standing
        proof = Proof("forced", Tally(5, 5), Tally(0, 5), greens=lab_greens)
        if polluter:
            failure = Execution(test, "failed")
            found = Reproduction(test, CAUSES["victim"], Condition(), None, failure, Tally(5, 5), (polluter,))
            self.result = replace(self.result, diagnosis=Diagnosis(found))
        result = self.result
        for each in patches or [patch()]:
            attempt = host.verify(self.result, Attempt(each, (Check("paths", "passed"),), proof, **fields))
            result = replace(result, attempts=(*result.attempts, attempt))
            if attempt.proof:
                return host.conclude(host.propose(replace(result, outcome="verified")), escalate=False)
        return host.conclude(replace(result, outcome="escalated"), escalate=True)

    def end(self):
        self.gitlab.finish_job(self.job)
        self.gitlab.wait()
