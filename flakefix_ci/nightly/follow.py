"""Watches merged fixes. Only commits that contain a fix say anything about it."""

import itertools
from dataclasses import dataclass
from typing import Literal

from flakefix_ci.domain.findings import Tally
from flakefix_ci.domain.reports import plain_name
from flakefix_ci.hosts.gitlab import Client
from flakefix_ci.hosts.gitlab.ledger import Record
from flakefix_ci.lab.statistics import runs_needed
from flakefix_ci.nightly.flakes import Flake
from flakefix_ci.nightly.history import Baseline, History, Lead, Run

_MOST_COMPARED = 20
_UNKNOWN_RATE = Tally(5, 100)


@dataclass(frozen=True)
class Watch:
    record: Record
    clean: int
    """Runs with the fix in which the test passed at once."""
    needed: int
    """Clean runs that the old code would hardly have had."""
    relapses: dict[str, Run | None]
    """The tests that flaked with the fix, each with the latest job in which it did. None if only the hunt saw it."""
    saved: float
    """Minutes, at the rate at which they were wasted before."""

    @property
    def state(self) -> Literal["relapsed", "held", "watching"]:
        return "relapsed" if self.relapses else "held" if self.clean >= self.needed else "watching"


def watch(client: Client, history: History, flakes: list[Flake], record: Record) -> Watch:
    item, own = record.item, record.names
    merged = item.merged.timestamp() if item.merged else 0.0
    flakes = [each for each in flakes if plain_name(each.test) in own]
    answers: dict[str, bool] = {item.merged_as: True}

    def has_fix(seen: Run | Lead) -> bool:
        if seen.sha not in answers:
            answers[seen.sha] = client.contains(seen.sha, item.merged_as)
        return answers[seen.sha]

    relapses: dict[str, Run | None] = {
        test: None for test, lead in history.leads.items() if plain_name(test) in own and has_fix(lead)
    }
    for flake in flakes:
        later = (run for run in reversed(flake.proofs) if run.finished >= merged)
        if run := next(filter(has_fix, itertools.islice(later, _MOST_COMPARED)), None):
            relapses[flake.test] = run

    # The failures leave the window long before the fix does.
    if flakes and str(item.iid) not in history.baselines and (tally := flakes[0].tally(merged)).failures:
        earlier = {run.id for run in history.runs if run.finished < merged}
        minutes = sum(lost for flake in flakes for job, lost in flake.minutes.items() if job in earlier)
        history.baselines[str(item.iid)] = Baseline(tally.failures, tally.runs, minutes)
    before = history.baselines.get(str(item.iid))

    test = record.progress.entry or next((each for each in history.tests if plain_name(each) in own), "")
    # A pipeline that the default branch got after the merge has the fix, so GitLab need not be asked.
    clean = sum(
        history.ran(run, test) and test not in run.troubles
        for run in history.runs
        if answers.get(run.sha, run.ref == client.context.default_branch and run.created >= merged)
    )
    if not (before and before.failures):
        return Watch(record, clean, runs_needed(_UNKNOWN_RATE), relapses, 0.0)
    saved = 0.0 if relapses else clean * before.minutes / before.runs
    return Watch(record, clean, runs_needed(Tally(before.failures, before.runs)), relapses, saved)
