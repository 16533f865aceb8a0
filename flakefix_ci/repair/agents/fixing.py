"""The fixer's steps, with checks, checkpoints and review."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from flakefix_ci.agents import Task, Tool, ToolError, quoted
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError, OutOfTime, UsageError
from flakefix_ci.domain.findings import Check
from flakefix_ci.domain.patches import UNPATCHED, Patch
from flakefix_ci.domain.text import one_line
from flakefix_ci.guards import confine
from flakefix_ci.lab.wording import describe
from flakefix_ci.repair.agents.excerpts import failure_text
from flakefix_ci.repair.agents.experiments import experiment_tools
from flakefix_ci.repair.agents.inquiry import LENSES, Lead
from flakefix_ci.repair.agents.investigation import Investigation, objections

_ONLY_OF_A_WHOLE_PATCH = ("substance", "waits")
_MOST_REVIEWED = 100_000
_ALONE = "Find the cause yourself, and remove it."
_AGAIN = (
    "The diagnosis stands, but the last patch in the history was rejected. Work out why from its refuting trial, "
    "and write a patch that holds there too. The plan's details may be what was wrong."
)


class NotSolved(Exception):
    def __init__(self, why: str, patch: Patch = UNPATCHED, checks: Sequence[Check] = ()) -> None:
        """`patch` is the last try, and `checks` are its own."""
        super().__init__(why)
        self.patch, self.checks = patch, tuple(checks)


class OutOfReach(Exception):
    """The cure lies in files that may not be edited. The message is the change proposed."""


class Fixer:
    def __init__(self, case: Investigation, lead: Lead | None) -> None:
        """Without a lead, it works alone."""
        self.case, self.lead, self.settings = case, lead, case.pool.settings
        self.checkpoint = Patch(author="agents")
        self.lesson = ""
        """A line for the project's notes."""
        self._commit = case.job.base

    def carry_out(self, *, again: bool = False) -> Patch:
        """The plan's steps, each checked. `again`: the plan's own patch was refuted. Raises NotSolved or OutOfReach."""
        self.case.job.phase("fix")
        steps = (_AGAIN,) if again else self.lead.hypothesis.steps if self.lead else (_ALONE,)
        for number, step in enumerate(steps, 1):
            last = number == len(steps)
            order = f"Take step {number} of {len(steps)}{'' if last else ', and no later one'}."
            ours = step in (_ALONE, _AGAIN)
            self._step(f"step {number}", step if ours else f"{order}\n\n{quoted('the step', step)}", last)
        return self.checkpoint

    def review(self) -> tuple[Check, ...]:
        """The reviewer's last word, on a diff that is large or that no sure failure tests. It may change the diff."""
        case, settings = self.case, self.settings
        is_large = self.lead and _changed_lines(case.diff(self.checkpoint)) > settings.review_lines
        if case.settled and not is_large:
            return ()
        for round_ in range(1, settings.review_rounds + 2):
            check = self.opinion(round_)
            if check.status != "failed" or round_ > settings.review_rounds:
                break
            case.job.phase("fix")
            before = self.checkpoint.edits
            order = f"A reviewer sent the patch back. Mend it.\n\n{quoted('the review', check.detail)}"
            try:
                self._step(f"review round {round_}", order, last=True)
            except NotSolved:
                break
            if self.checkpoint.edits == before:  # asking again about the same diff would be a lottery
                break
        return (check,)

    def opinion(self, round_: int = 1) -> Check:
        case = self.case
        case.job.phase("review")
        check = self._ask_reviewer()
        case.job.journal.emit("review", cycle=case.cycle, round=round_, status=check.status, detail=check.detail)
        return check

    def _ask_reviewer(self) -> Check:
        diff = self.case.diff(self.checkpoint)
        if len(diff) > _MOST_REVIEWED:
            return Check("review", "failed", "The diff is too large to review. Make a smaller change.")
        criteria = "\n".join(f"- {each}" for each in self.settings.criteria) or "None beyond yours."
        failure, parts = self.case.job.failure, [f"# The project's criteria\n\n{criteria}"]
        if not self.case.settled:
            parts += [
                "No trial makes this test fail at will, so no measurement can show that the diff cures it.",
                quoted(f"the failure of {failure.test}", failure_text(failure.message, failure.details), 4_000),
                quoted("its author's account", self.checkpoint.reason, 3_000),
            ]
        text = "\n\n".join([*parts, quoted("the diff", diff, _MOST_REVIEWED)])
        [answer] = self.case.ask(Task("reviewer", text, self.settings.reviewer))
        if answer.value is None:
            return Check("review", "not-run", answer.detail)
        found = [f"{each['file']}: {each['problem']} {each['remedy']}" for each in answer.value["objections"]]
        return Check("review", "failed" if found else "passed", "\n".join(found))

    def _step(self, name: str, order: str, last: bool) -> None:
        case, journal = self.case, self.case.job.journal
        patch, checks, feedback = self.checkpoint, list[Check](), ""
        case.checkout.reset(patch)
        why = f"it still failed its checks after {self.settings.tries} tries."
        for try_ in range(1, self.settings.tries + 1):
            [answer] = case.ask(self._task(order, patch, feedback))
            said = answer.value
            if said and said["status"] == "needs-other-files":
                raise OutOfReach(said["reason"])
            if answer.status in ("budget", "no-access", "unavailable") or (said and said["status"] == "stuck"):
                why = f"the fixer gave up: {said['reason']}" if said else answer.detail
                break
            patch, checks = self._collect(said)
            where = {"cycle": case.cycle, "step": name, "try": try_}
            journal.emit("diff", **where, title=patch.title, diff=case.diff(patch))
            if said is None:
                checks.append(Check("answer", "failed", f"{answer.detail} Finish the step, then answer."))
            checks = checks or self._checked(patch, last)
            feedback = objections(checks)
            journal.emit("tried", **where, passed=not feedback, checks=checks)
            if said and not feedback:
                self.lesson = said.get("lesson") or self.lesson
                return self._keep(patch, name)
        case.checkout.reset(self.checkpoint)
        journal.emit("rollback", cycle=case.cycle, step=name, commit=self._commit, why=why)
        raise NotSolved(f"Not solved at {name}: {why}", patch, checks)

    def _task(self, order: str, patch: Patch, feedback: str) -> Task:
        case, commands = self.case, self.settings.commands
        text = case.briefing(
            f"# The diagnosis\n\n{self.lead.quoted('the chosen hypothesis')}" if self.lead else "",
            quoted("the changes so far, which are in your files", case.diff(patch)) if patch.edits else "",
            f"# Your task\n\n{order}",
            f"Your last try failed its checks.\n\n{quoted('what failed', feedback, 12_000)}" if feedback else "",
        )
        choice = {"type": "object", "required": ["command"], "properties": {"command": {"enum": list(commands)}}}
        run = [Tool("run", "Run one of the project's commands on your edits.", choice, self._run)] if commands else []
        return Task(
            "fixer",
            text,
            self.settings.fixer,
            cwd=case.checkout.root,
            writable=("*",),
            refusal=case.job.allowlist.refusal,
            tools=(*run, *experiment_tools(case, self._runnable_edits)),
            shared=case.dossier,
            lenses=tuple(f"lens-{lens}" for lens in ((self.lead.lens,) if self.lead else LENSES)),
        )

    def _runnable_edits(self) -> Patch:
        case = self.case
        patch = confine(case.checkout.changes(), case.job.allowlist)[0]
        checks = case.inspect(patch) if patch.edits else ()
        if found := objections([check for check in checks if check.name not in _ONLY_OF_A_WHOLE_PATCH]):
            raise ToolError(f"The guards object to your edits, so they were not run.\n{quoted('objections', found)}")
        return patch

    def _run(self, arguments: dict[str, Any]) -> str:
        case, line = self.case, arguments["command"]
        if line not in self.settings.commands:
            return "That is not one of the project's commands."
        finished = case.job.bench.commands.run(line, confine(case.checkout.changes(), case.job.allowlist)[0])
        ending = "It timed out." if finished.status is None else f"Exit status {finished.status}."
        return f"{ending}\n{quoted('output', finished.output, 12_000)}"

    def _collect(self, said: dict[str, Any] | None) -> tuple[Patch, list[Check]]:
        """The fixer's edits as a patch, without any that it should not have been able to make."""
        case = self.case
        patch, reverted = confine(case.checkout.changes(), case.job.allowlist)
        checks = [Check("paths", "failed", f"Reverted, as not editable: {', '.join(reverted)}")] if reverted else []
        try:
            case.diff(patch)
        except UsageError as error:
            patch, checks = self.checkpoint, [Check("paths", "failed", f"Your edits were reverted. {error}")]
        if checks:
            case.checkout.reset(patch)
        said = said or {"title": "An unfinished change", "reason": ""}
        return Patch(
            patch.edits, one_line(said["title"], 72), said["reason"], "agents", said.get("caution", "")
        ), checks

    def _keep(self, patch: Patch, name: str) -> None:
        job = self.case.job
        # On the base and on no branch: the patch holds all the steps so far, and only a proven one is offered.
        self._commit = job.repository.commit(job.base, patch, f"Checkpoint after {name}")
        self.checkpoint = patch
        record = f"checkpoints/cycle-{self.case.cycle}.patch"
        job.journal.write(record, self.case.diff(patch))
        job.journal.emit("checkpoint", cycle=self.case.cycle, step=name, commit=self._commit, record=record)

    def _checked(self, patch: Patch, last: bool) -> list[Check]:
        """Cheapest first. Code that the guards object to is never run."""
        case, bench = self.case, self.case.job.bench
        checks = [check for check in case.inspect(patch) if last or check.name not in _ONLY_OF_A_WHOLE_PATCH]
        if objections(checks):
            return checks
        for line in bench.suite.checks:
            checks.append(check := bench.commands.check(line, patch))
            if check.status == "not-run":
                case.note(f"The check `{line}` fails on the untouched code too, so it was not held against any patch.")
        if objections(checks) or case.job.obstacle:
            return checks
        try:
            with bench.within(bench.ample):
                return [*checks, next(self._test_failures(patch, last), Check("tests", "passed"))]
        except OutOfTime:
            return [*checks, Check("tests", "failed", "The tests did not finish in time with this patch.")]
        except InfrastructureError as error:
            bench.collect(UNPATCHED)  # if this fails too, the fault is not the patch's
            return [*checks, Check("tests", "failed", str(error))]

    def _test_failures(self, patch: Patch, last: bool) -> Iterator[Check]:
        """A quick look at the tests near the change. The proof runs the rest."""
        job, bench, diagnosis = self.case.job, self.case.job.bench, self.case.result.diagnosis
        test = job.failure.test

        def failure(name: str, condition: Condition, where: str) -> Iterator[Check]:
            trial = bench.run(condition, patch, fresh=False)
            if not trial.passed(name):
                run = trial.of(name)
                said = failure_text(run.message, run.details) if run else "\n".join(trial.errors) or trial.output
                yield Check("tests", "failed", f"{name} {where}:\n{said[-6_000:]}")

        if last and diagnosis:
            failing = diagnosis.reproduction.failing
            yield from failure(test, failing, f"still does not pass {describe(failing)}")
        files = {job.target.file, *(edit.path for edit in patch.edits)}
        near = Condition(order=tuple(each.id for each in bench.inventory.cases if each.file in files))
        near = near if bench.can(near) else replace(near, order=())
        trial = bench.run(near, patch, fresh=False)
        if suspects := [name for name in near.order or bench.inventory.ids if not trial.passed(name)]:
            before = bench.run(near, fresh=False).passing
            for name in [name for name in suspects if name in before][:3]:
                yield from failure(name, near, "passed before this patch, and no longer does")


def _changed_lines(diff: str) -> int:
    return sum(line.startswith(("+", "-")) for line in diff.split("\n")) - 2 * diff.count("\n+++ ")
