"""The flakes by cause, costliest first, each with what has been done about it."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from flakefix_ci.domain.reports import Entry, Report, plain_name
from flakefix_ci.hosts.gitlab.ledger import Record
from flakefix_ci.hosts.gitlab.values import Item
from flakefix_ci.nightly.flakes import Flake
from flakefix_ci.nightly.follow import Watch
from flakefix_ci.nightly.history import DAY, History, Lead, Run
from flakefix_ci.repair.ci.grouping import group
from flakefix_ci.repair.ci.triage import Sighting

BLOCKED_MINUTES = 10
"""What a blocked pipeline counts for in the ranking: somebody has to notice it, read it and retry."""
REST = 7 * DAY
SETTLED = ("watching", "held", "gone")


@dataclass
class Cause:
    """Tests that seem to flake for one reason. The first is the one to work on."""

    flakes: list[Flake] = field(default_factory=list)
    leads: dict[str, Lead] = field(default_factory=dict)
    state: str = "waiting"
    item: Item | None = None
    """The merge request or issue that gives it that state."""
    remark: str = ""
    relapse: Run | None = None
    tried: tuple[int, ...] = ()
    """Earlier merge requests."""

    @property
    def tests(self) -> list[str]:
        every = [*(each.test for each in self.flakes), *self.leads]
        first = {plain_name(test): test for test in reversed(every)}
        return [test for test in dict.fromkeys(every) if first[plain_name(test)] == test]

    @property
    def blocked(self) -> int:
        return len({pipeline for each in self.flakes for pipeline in each.blocked})

    @property
    def minutes(self) -> float:
        return sum(sum(each.minutes.values()) for each in self.flakes)

    @property
    def cost(self) -> float:
        return self.minutes + BLOCKED_MINUTES * self.blocked


class Ranking:
    def __init__(self, history: History, records: Sequence[Record], watches: Sequence[Watch], branch: str, now: float):
        """`records` are our merge requests, then our open issues, each newest first."""
        self._history, self._branch, self._now = history, branch, now
        self._watches = {each.record.item.iid: each for each in watches}
        self._records: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            for name in record.names:
                self._records[name].append(record)

    def causes(self, flakes: Sequence[Flake]) -> list[Cause]:
        singles: dict[str, Cause] = {}
        for flake in sorted(flakes, key=lambda each: (-Cause([each]).cost, -len(each.proofs), each.test)):
            singles.setdefault(plain_name(flake.test), Cause()).flakes.append(flake)
        for test, lead in self._history.leads.items():
            singles.setdefault(plain_name(test), Cause()).leads[test] = lead
        for name, single in singles.items():
            self._judge(single, name)
        joined: dict[Hashable, Cause] = {}
        for key, single in self._keyed(list(singles.values())):
            if (cause := joined.setdefault(key, single)) is not single:
                cause.flakes += single.flakes
                cause.leads |= single.leads
        return sorted(joined.values(), key=lambda each: (each.state in SETTLED, -each.cost))

    def _judge(self, cause: Cause, name: str) -> None:
        records = self._records.get(name, [])
        requests = [each for each in records if each.item.kind == "merge_requests"]
        standing = next((each for each in requests if each.progress.state != "withdrawn"), None)
        issue = next((each.item for each in records if each.item.kind == "issues"), None)
        cause.tried = tuple(each.item.iid for each in requests if each.item.state in ("merged", "closed"))
        if standing:
            item = cause.item = standing.item
            if item.state == "closed":
                cause.state = "declined"
            elif item.state != "merged":
                cause.state = "proposed" if standing.progress.state == "verified" else "draft"
            elif seen := self._watches.get(item.iid):
                again = {plain_name(test): run for test, run in seen.relapses.items()}
                cause.state = "relapsed" if name in again else "held" if seen.state == "held" else "watching"
                cause.relapse = again.get(name)
        if cause.state not in ("waiting", "relapsed"):
            return
        if issue:
            cause.state, cause.item = "escalated", issue
        elif not cause.leads and not self._is_current(cause.flakes[0].test):
            cause.state, cause.remark = "gone", "The default branch no longer runs it, or does not yet."
        else:
            merged = cause.item.merged.timestamp() if cause.item and cause.item.merged else 0
            for effort in self._history.efforts:
                recent = effort.time > max(self._now - REST, merged)
                if recent and plain_name(effort.test) == name and effort.outcome not in ("cancelled", "infrastructure"):
                    cause.state, cause.remark = "resting", effort.summary

    @cached_property
    def _latest(self) -> list[Run]:
        """Each job's latest report on the default branch."""
        return list({run.name: run for run in self._history.runs if run.ref == self._branch and run.ran}.values())

    def _is_current(self, test: str) -> bool:
        # A red job may have stopped before it reached the test.
        return not self._latest or any(self._history.ran(run, test) or not run.green for run in self._latest)

    def _keyed(self, singles: list[Cause]) -> Iterator[tuple[Hashable, Cause]]:
        """Tests share a cause if they share a request, a polluter, their failing jobs, or their way of failing."""
        alike = {
            each.entry.id: members[0].entry.id
            for members in group([_sighting(each.flakes[0]) for each in singles if each.flakes])
            for each in members
        }
        companions: dict[frozenset[int], str] = {}
        for single in singles:
            key: Hashable = single.tests[0]
            if single.item:
                key = single.item.reference
            elif single.flakes:
                key, jobs = alike[single.flakes[0].test], frozenset(run.id for run in single.flakes[0].proofs)
                key = companions.setdefault(jobs, str(key)) if len(jobs) > 1 else key
            elif (lead := next(iter(single.leads.values()))).kind == "victim" and lead.order:
                key = lead.order
            yield (single.state, key), single


def _sighting(flake: Flake) -> Sighting:
    trouble = flake.proofs[-1].troubles[flake.test]
    return Sighting(Entry(flake.test, message=trouble.message, details=trouble.place), "flaky", "", Report())
