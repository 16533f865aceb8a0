"""Any runner that writes JUnit reports, told by the suite's `junit` and `select` settings."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.domain.reports import Entry, Report
from flakefix_ci.domain.suites import Case, Inventory
from flakefix_ci.domain.trials import Execution, Limits, Signature, Trial, Watch
from flakefix_ci.junit import read_reports
from flakefix_ci.languages.common.runner import CommandRunner, Invocation, Request, escape, with_variables
from flakefix_ci.languages.common.steps import with_time_to_compile
from flakefix_ci.process import Finished
from flakefix_ci.workspace.launch import Launcher

_SUITE_SECONDS = 3600.0
_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")
_FIELDS = ("name", "classname", "file", "pattern")
_VALUES = re.compile(r"0x[0-9a-f]+|\d+(\.\d+)?|'[^'\n]*'|\"[^\"\n]*\"")


class Generic(CommandRunner):
    def __init__(self, launcher: Launcher, junit: str, select: Sequence[str]) -> None:
        super().__init__(launcher)
        if not junit or Path(junit).is_absolute():
            raise UsageError(
                "The generic runner needs `junit` in .flakefix.toml: the report that the command writes, from the "
                'suite\'s folder, as in junit = "reports/*.xml".'
            )
        if unknown := {name for word in select for name in _PLACEHOLDER.findall(word)} - set(_FIELDS):
            raise UsageError(f"`select` has no {{{min(unknown)}}}. Use {', '.join(f'{{{x}}}' for x in _FIELDS)}.")
        self._junit, self._select = junit, select
        self._entries: dict[str, Entry] = {}
        self._old: set[tuple[Path, int, int]] = set()
        self._suite_seconds = 0.0

    def collect(self, limits: Limits) -> Inventory:
        """Only a run can tell which tests there are. They are sorted, since that run may have been shuffled."""
        self._old = self._reports()
        finished = self.execute(Invocation(self.launcher.command), limits, _SUITE_SECONDS, silence=limits.loading)
        if finished.status is None:
            raise InfrastructureError(
                f"The test command hung: it was stopped after {finished.seconds:.0f} s. If it is only slow and quiet, "
                f"raise `budget`. Its last output may name the file:\n{finished.output[-3000:].strip()}"
            )
        self._suite_seconds = max(self._suite_seconds, finished.seconds)
        report = self._report()
        if not report.tests:
            cause = f"{report.refused[0]}" if report.refused else f"It wrote no tests to {self._junit}."
            raise InfrastructureError(
                f"The test command left no usable report. {cause} Check `junit` and `command`. "
                f"Its output:\n{finished.output[-3000:].strip()}"
            )
        self._entries |= {entry.id: entry for entry in report.tests}
        cases = (Case(entry.id, entry.file and self.from_root(entry.file)) for entry in report.tests)
        return Inventory(tuple(sorted(cases, key=lambda case: case.id)), report.errors)

    def run(
        self, condition: Condition, inventory: Inventory, watch: Watch, limits: Limits, warm: Hashable | None
    ) -> Trial:
        limits = with_time_to_compile(replace(limits, start_up=max(limits.start_up, 3 * self._suite_seconds)))
        return super().run(condition, inventory, watch, limits, warm)

    def invocation(self, request: Request) -> Invocation:
        self._old = self._reports()
        return Invocation(self._command(request.condition.order))

    def _command(self, order: Sequence[str]) -> list[str]:
        if len(order) != 1 or not self._select:
            return list(self.launcher.command)
        entry = self._entries[order[0]]
        values = {"name": entry.name, "classname": entry.classname, "file": entry.file, "pattern": escape(entry.name)}
        # One pass over each word, and no shell, so that a test's name stays text.
        return [_PLACEHOLDER.sub(lambda match: values[match[1]], word) for word in self._select]

    def _reports(self) -> set[tuple[Path, int, int]]:
        found = (path for path in self.launcher.cwd.glob(self._junit) for path in (path, *path.glob("**/*.xml")))
        return {(path, path.stat().st_ctime_ns, path.stat().st_size) for path in found if path.is_file()}

    def _report(self) -> Report:
        """A report that was in the checkout before the command ran says nothing of this run."""
        return read_reports(sorted(path for path, _, _ in self._reports() - self._old))

    def read(self, request: Request, finished: Finished) -> Trial:
        report = self._report()
        executions = tuple(map(self._execution, report.tests))
        return Trial(request.condition, executions, errors=(*report.errors, *map(str, report.refused)))

    def _execution(self, entry: Entry) -> Execution:
        if entry.outcome in ("passed", "skipped"):
            return Execution(entry.id, "passed" if entry.outcome == "passed" else "skipped", entry.seconds)
        # A pass on the runner's own retry is still a failure. A report has no statement, so the message stands in.
        outline = _VALUES.sub("_", entry.message.partition("\n")[0])[:200]
        signature = Signature("failure", entry.file and self.from_root(entry.file), outline)
        return Execution(entry.id, "failed", entry.seconds, signature, entry.message or "Failed", entry.details)

    def identify(self, entry: Entry, inventory: Inventory) -> str | None:
        return entry.id if entry.id in inventory.by_id else None

    def plain_command(self, condition: Condition, inventory: Inventory) -> list[str] | None:
        return None if condition.needs else with_variables(condition, self._command(condition.order))

    def run_plain(self, command: list[str], timeout: float) -> bool:
        self._old = self._reports()
        return super().run_plain(command, timeout)

    def shows_failure(self, output: str) -> bool:
        return any(self._execution(entry).status == "failed" for entry in self._report().tests)
