"""What the pipelines of a pushed commit show so far. It is read from GitLab each time, so any job can take over."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field

from flakefix_ci.domain.reports import Entry, plain_name
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.hosts.gitlab.evidence import Evidence, Reader
from flakefix_ci.hosts.gitlab.history import last_attempts, troubles
from flakefix_ci.hosts.gitlab.ledger import Progress
from flakefix_ci.hosts.gitlab.values import ACTIVE, Build, Pipeline, family


class Red(Exception):
    """The pipelines refute the patch."""

    def __init__(self, reason: str, evidence: Evidence) -> None:
        super().__init__(reason)
        self.evidence = evidence


@dataclass
class Survey:
    progress: Progress
    reader: Reader
    is_known: Callable[[str], bool]
    """Whether one of `troubles` also happens without the patch."""
    expected: Callable[[], Set[str]]
    """The tests that the job ran before the patch."""

    greens: list[Evidence] = field(default_factory=list)
    """In a row, up to now."""
    cautions: list[str] = field(default_factory=list)
    active: list[Pipeline] = field(default_factory=list)
    running: bool = False
    """Whether any of their jobs has a runner."""
    runs: int = 0
    """Pipelines, and repeats of the test job."""
    barren: set[str] = field(default_factory=set)
    """The sources whose pipelines lack the test job."""
    fruitless: dict[int, bool] = field(default_factory=dict)
    """Pipelines that have the test job and no green. True if the job passed and only its report is missing."""
    repeatable: Build | None = None
    """The job whose retry would be another green."""
    denial: str = ""
    """Why a job could not run as its user, if one could not. A retry runs as the token's."""

    def add(self, pipeline: Pipeline, builds: Sequence[Build]) -> None:
        """Take in the next pipeline. Raises Red."""
        # A job that is only `created` may wait behind a manual one for ever.
        busy = pipeline.status in ACTIVE or any(build.status in ACTIVE - {"created"} for build in builds)
        if busy:
            self.active.append(pipeline)
        self.running |= any(build.status == "running" for build in builds)
        last, name = last_attempts(builds), self.progress.job_name
        found = [
            self.reader.read(build, latest=build.id in last and not busy)
            for build in builds
            if build.ran and (build.status == "failed" or "junit" in build.artifacts or family(build.name) == name)
        ]
        for evidence in found:
            self._require_pass(evidence)
            if evidence.denial:
                self.denial = (
                    f"The job {evidence.build.name} was refused something that it fetches ({evidence.denial}). "
                    "Let the token's user read the submodules and other projects that your jobs use."
                )
        name = name or next((family(each.build.name) for each in found if self._target(each)), "")
        own = [each for each in found if family(each.build.name) == name]
        self.runs += 1 + sum(family(build.name) == name and build.id not in last for build in builds)
        if not busy:  # Until then, a job that failed may still be retried.
            for evidence in found:
                self._weigh_others(evidence, builds)
        earned = self._count(own)
        if busy or pipeline.status == "canceled":
            return
        self.repeatable = None
        if earned:
            self._require_company(own, earned[-1], last)
            # GitLab caches its summary, so after a retry that would still describe the attempt before.
            if earned[-1].source == "report" and earned[-1].build.id in last:
                self.repeatable = earned[-1].build
        elif not any(
            family(build.name) == name and build.status != "manual" if name else build.status == "failed"
            for build in builds
        ):
            self.barren.add(pipeline.source)
        elif self._whole(own, last) and all(family(each.name) != name or each.ran for each in builds):
            raise Red(f"The job {name} ran without {self.progress.tests[0]}, or skipped it.", own[-1])
        else:
            self.fruitless[pipeline.id] = bool(own) and all(each.build.status == "success" for each in own)

    def _target(self, evidence: Evidence) -> Entry | None:
        report, test = evidence.report, self.progress.tests[0]
        if test == OUTSIDE:
            outside = Entry(OUTSIDE, outcome="failed" if report.errors else "passed", details="\n".join(report.errors))
            return outside if report.tests and family(evidence.build.name) == self.progress.job_name else None
        wanted = plain_name(self.progress.entry or test)
        return next(
            (each for each in report.tests if each.outcome != "skipped" and plain_name(each.id) == wanted), None
        )

    def _require_pass(self, evidence: Evidence) -> None:
        if (entry := self._target(evidence)) and entry.outcome != "passed" and not evidence.outage:
            how = "still fails" if entry.outcome == "failed" else "passed only when it was run again"
            raise Red(f"The test {how} in the job {evidence.build.name}: {_text(entry)}", evidence)

    def _weigh_others(self, evidence: Evidence, builds: Sequence[Build]) -> None:
        build, failed = evidence.build, evidence.report.having("failed", "flaky")
        if evidence.outage or (build.allow_failure and not failed):
            return
        recovered = any(
            (each.pipeline.id, each.name, each.status) == (build.pipeline.id, build.name, "success")
            for each in builds
            if each.id > build.id
        )
        entries = {plain_name(entry.id): entry for entry in failed}
        for trouble in sorted(troubles(evidence)):
            entry = entries.get(trouble)
            what = entry.id if entry else f"The job {build.name}"
            if self.is_known(trouble):
                self.cautions.append(f"{what} failed too, as it does without this patch.")
            elif recovered or (entry and entry.outcome == "flaky"):
                self.cautions.append(f"{what} failed and passed on this commit, and was not known to be flaky.")
            else:
                detail = _text(entry) if entry else "\n".join(evidence.report.errors) or evidence.log[-3000:]
                raise Red(
                    f"Regression: {what} fails with the patch, and is not known to without it: {detail}", evidence
                )

    def _count(self, own: Sequence[Evidence]) -> list[Evidence]:
        earned: list[Evidence] = []
        for evidence in own:
            entry, failed = self._target(evidence), evidence.build.status == "failed"
            if evidence.outage:
                continue
            if failed and not evidence.report.having("failed"):
                # Nothing says which test failed, so it may have been ours; and its retry is no first time.
                self.greens, earned = [], []
                if not entry:
                    break
            # GitLab's summary shows the same test under each shard.
            elif entry and not (evidence.source == "summary" and earned):
                earned.append(evidence)
        self.greens += earned
        return earned

    def _whole(self, own: Sequence[Evidence], last: Set[int]) -> bool:
        """Whether the reports list every test that the job ran."""
        final = [each for each in own if each.build.id in last]
        return bool(final) and all(
            each.source == "report" and not (each.report.refused or each.outage) for each in final
        )

    def _require_company(self, own: Sequence[Evidence], green: Evidence, last: Set[int]) -> None:
        order = [plain_name(entry.id) for entry in green.report.tests if entry.outcome != "skipped"]
        target = plain_name(self.progress.entry or self.progress.tests[0])
        # Under xdist, only the tests of one worker share a process.
        workers = ([plain_name(test) for test in tests] for tests in green.report.workers.values())
        order = next((each for each in workers if target in each), order)
        before = set(order[: order.index(target)] if target in order else order)
        if green.source == "report":
            self.cautions += [
                f"In the job {green.build.name} the test did not run after its polluter {name}, "
                "so that green does not test the fix."
                for name in self.progress.polluters
                if plain_name(name) not in before
            ]
        ran = {plain_name(entry.id) for each in own for entry in each.report.having("passed", "failed", "flaky")}
        if self._whole(own, last) and (lost := sorted(self.expected() - ran)):
            reason = f"{len(lost)} of the tests that ran before, such as {lost[0]}, did not run on this branch."
            # The lab has seen them run with the patch, so the branch differs, as by its protected variables.
            if not self.progress.suite_ran:
                raise Red(reason, green)
            self.cautions.append(reason)


def _text(entry: Entry) -> str:
    return "\n".join(dict.fromkeys((entry.message, entry.details[-3000:]))).strip()
