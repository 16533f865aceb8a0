"""The first phase: make the test fail at will, and name the cause."""

from dataclasses import replace

from flakefix_ci import process, secrets
from flakefix_ci.domain.findings import Diagnosis, Reproduction, Result
from flakefix_ci.domain.patches import UNPATCHED
from flakefix_ci.kinds import KINDS, diagnose
from flakefix_ci.lab.replay import replay_command
from flakefix_ci.lab.search import Search
from flakefix_ci.repair.ahead import can_run_ahead, start_trials
from flakefix_ci.repair.job import Job

_NAMING_SHARE = 0.25
"""Of the budget, which naming the state gets even if the search used it all."""
_UNCONFINED = (
    "No state was named. That takes trials with state undone, which could change your files and databases, and this "
    "kernel cannot confine them. Use Linux 5.5 or newer, outside gVisor; or, on a machine that holds and reaches "
    "nothing of value, set `confine = false`."
)


def reproduce(job: Job, *, writers: bool = True) -> Result:
    """`writers`: also find every test that changes the leaked state, as a remedy needs to know."""
    bench, test = job.bench, job.failure.test
    if job.obstacle:
        return Result("not-reproduced", f"The tests cannot run here. {job.obstacle}", test)
    job.phase("reproduce")
    bench.lanes.abandon()  # those for an earlier flake
    bench.naming_imports = bench.every_file if writers else ()
    with bench.within(bench.budget):
        findings = Search(KINDS, bench, job.failure, job.journal).run()
        time_left = bench.time_left
    result = Result(findings.outcome, findings.summary, test, None, findings.experiments, notes=findings.notes)
    if findings.reproduction is None:
        if result.outcome == "broken" and (names := secrets.withheld(bench.settings.pass_env)):
            hint = f"Tests did not get {', '.join(names)}, which look secret. If they need one, name it in `pass_env`."
            return replace(result, notes=(*result.notes, hint))
        return result
    reproduction = replace(findings.reproduction, replay=replay_command(bench, findings.reproduction))
    job.journal.emit("reproduced", kind=reproduction.kind, summary=reproduction.summary, replay=reproduction.replay)
    if reproduction.cause.by_order and bench.settings.confine and not process.can_confine():
        notes = (*result.notes, _UNCONFINED, *_bug(job, reproduction))
        return replace(result, diagnosis=Diagnosis(reproduction), notes=notes)
    if writers and can_run_ahead(bench, reproduction):
        start_trials(bench, reproduction, UNPATCHED)
    with bench.within(max(time_left, _NAMING_SHARE * bench.budget) if reproduction.minimal else 0):
        diagnosis = diagnose(bench, reproduction, thorough=writers)
    job.journal.emit("diagnosed", state=[leak.label for leak in diagnosis.leaks], writers=diagnosis.writers)
    return replace(result, diagnosis=diagnosis, notes=(*result.notes, *_bug(job, reproduction)))


def _bug(job: Job, found: Reproduction) -> list[str]:
    if found.failure.raised_in in ("", job.target.file):
        return []
    from flakefix_ci.guards.crashes import crash_report  # most runs of `reproduce` start faster without the guards

    return list(filter(None, [crash_report(job.bench, found, job.allowlist.is_test)]))
