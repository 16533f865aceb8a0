"""`fix` and `prove`, each as its list of phases."""

from collections.abc import Sequence
from dataclasses import replace

from flakefix_ci.domain.findings import Result
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.protocols import Host
from flakefix_ci.kinds import kind_of
from flakefix_ci.repair.examiner import Examiner
from flakefix_ci.repair.job import Job
from flakefix_ci.repair.mechanical import try_remedies
from flakefix_ci.repair.records import keeping
from flakefix_ci.repair.reproduction import reproduce


def fix(job: Job, host: Host, *, remedies: bool = True, agents: bool = True, earlier: Sequence[Result] = ()) -> Result:
    """`earlier` holds the results for other tests of the same commit."""
    if standing := host.standing(job.failure.test):
        return standing
    result = reproduce(job)
    if result.outcome not in ("reproduced", "not-reproduced") or (job.must_reproduce and not result.diagnosis):
        return result
    with keeping(result):
        return _shared_fix(job, result, earlier) or _repair(job, host, result, remedies, agents)


def _shared_fix(job: Job, result: Result, earlier: Sequence[Result]) -> Result | None:
    """One cause gets one fix. Two would conflict."""
    found = result.diagnosis.reproduction if result.diagnosis else None
    for other in (each for each in earlier if each.outcome == "verified"):
        patch = other.attempts[-1].patch
        if found and found.certain and job.bench.run(found.failing, patch, fresh=False).passed(found.test):
            job.phase("prove")
            if (attempt := Examiner(job, result).examine(patch)).proof:
                notes = (*result.notes, f"The fix of {other.test} cures this test too.")
                return replace(result, outcome="verified", attempts=(attempt,), branch=other.branch, notes=notes)
    return None


def _repair(job: Job, host: Host, result: Result, remedies: bool, agents: bool) -> Result:
    examiner = Examiner(job, result, host)
    if remedies and result.diagnosis:
        job.phase("remedy")
        result = replace(result, attempts=try_remedies(job, result.diagnosis, examiner))
    if result.attempts and result.attempts[-1].proof:
        result = replace(result, outcome="verified")
    elif agents:
        result = _with_agents(job, host, result, examiner, remedies)
    else:
        result = _unfixed(job, result, remedies)
    if result.outcome != "verified":
        return result
    with keeping(result):
        job.phase("propose")
        return host.propose(result)


def _with_agents(job: Job, host: Host, result: Result, examiner: Examiner, remedies: bool) -> Result:
    # A run that needs no agent starts faster without them.
    from flakefix_ci.agents import HOW_TO_GET_ACCESS, provider
    from flakefix_ci.repair.agents.cycles import try_agents

    if not provider(job.bench.settings.agents):
        offer = "With credentials for Claude, agents would look for the cause, write a patch and put it to the proof."
        return _unfixed(job, replace(result, notes=(*result.notes, f"{offer} {HOW_TO_GET_ACCESS}")), remedies)
    result = try_agents(job, host, result, examiner)
    if result.outcome == "escalated":
        return replace(result, summary=" ".join([result.summary, *_out_of_reach(job, result)]))
    return result


def _unfixed(job: Job, result: Result, remedies: bool) -> Result:
    if result.diagnosis is None:
        return result
    why = "No remedy passed the proof." if result.attempts else "No remedy fits this cause."
    found = result.diagnosis.reproduction
    sentences = [
        result.summary,
        why if remedies else "",
        *_out_of_reach(job, result),
        kind_of(found.cause).advice(found),
    ]
    return replace(result, outcome="escalated", summary=" ".join(filter(None, sentences)))


def _out_of_reach(job: Job, result: Result) -> list[str]:
    """A sentence for each file of the test and its culprits that no commit of ours may hold."""
    if result.diagnosis is None or job.obstacle:
        return []
    cases = map(job.bench.inventory.by_id.get, (*result.diagnosis.reproduction.culprits, job.failure.test))
    files = dict.fromkeys(case.file for case in cases if case and case.file)
    reasons = (job.repository.uncommittable(job.base, file) for file in files)
    return [f"{reason}, so no patch may change it." for reason in reasons if reason]


def prove(job: Job, patch: Patch) -> Result:
    job = replace(job, commits=False)
    result = reproduce(job)
    if result.outcome not in ("reproduced", "not-reproduced"):
        return result
    job.phase("prove")
    with keeping(result):
        attempt = Examiner(job, result).examine(patch)
    if attempt.proof:
        return replace(result, outcome="verified", attempts=(attempt,))
    return replace(result, outcome="rejected", summary=attempt.objections[0].detail, attempts=(attempt,))
