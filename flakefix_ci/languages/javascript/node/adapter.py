"""Writes a trial's plan for the probe, and reads the probe's records."""

import json
import math
import os
import re
import shutil
from collections.abc import Hashable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from flakefix_ci.domain.conditions import Condition, clock_offset
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.domain.factors import CLOCK, FILE_TICK, OVERSLEEP, SECURE_SEED, SEED, SHUFFLE, SLOW_REMOVAL, THREAD_LAG
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.state import Leak
from flakefix_ci.domain.suites import OUTSIDE, Case, Inventory
from flakefix_ci.domain.trials import Execution, Limits, Trial, Watch
from flakefix_ci.languages.common.records import Record, read_records, still_loading, unfinished, uses_in
from flakefix_ci.languages.common.runner import (
    FROM_OUTSIDE,
    MOST_PLAIN_TESTS,
    CommandRunner,
    Invocation,
    Request,
    escape,
    with_variables,
)
from flakefix_ci.languages.common.steps import BUILD_SECONDS
from flakefix_ci.languages.javascript.node.failures import failure
from flakefix_ci.languages.javascript.node.modules import Modules
from flakefix_ci.languages.javascript.node.outputs import Outputs
from flakefix_ci.languages.javascript.node.shortcut import Shortcuts, only_starts
from flakefix_ci.process import Finished
from flakefix_ci.workspace.launch import Launcher, split_assignments

ABILITIES = FROM_OUTSIDE | {"order", "twice", "shuffle", "seed", "clock", "oversleep", "thread_lag", "outside"}
_LOADING = "::(loading)"
"""Ends the id that stands for a file which did not load when the tests were collected."""
_OWN_OUTPUT = re.compile(rb"""["'](?:\.\./?)+(?:["']|(?:dist|build|lib|out)[/"'])""")
_MOCKING = re.compile(rb"mock|spy|stub|\.fn\b|BeenCalled", re.IGNORECASE)


class NodeRunner(CommandRunner):
    name: str
    """Also that of its file in the probe."""
    abilities = ABILITIES | {"uses", "lines", SECURE_SEED.name, FILE_TICK.name, SLOW_REMOVAL.name}

    def __init__(self, launcher: Launcher) -> None:
        super().__init__(launcher)
        self.cases: dict[str, Record] = {}
        """What the probe said of each test."""
        self._modules = Modules(launcher.site)
        self._outputs = Outputs(launcher.site)
        self._shortcuts = Shortcuts(launcher.cwd)
        self._tested_as_built: set[Path] = set()
        """The suite's own package, if its tests import its build output."""
        self.session: Record = {}
        self._unloaded: list[str] | None = None
        self._files_share_state = False
        self._reported: dict[str, list[str]] = {}

    def share_packages(self, other: "NodeRunner") -> None:
        """The runners of one workspace use the same links and builds."""
        self._modules, self._outputs = other._modules, other._outputs

    def selection(self, cases: Sequence[Case], shuffle: int | None) -> list[str]:
        """The runner's own arguments for running just these tests. Empty if none can go at the end of its command."""
        return []

    def plan(self, request: Request, collect: bool) -> Record:
        """What this runner's part of the probe needs beside the common plan."""
        return {}

    def evidence(self, result: Record) -> str:
        """What is known of a failure beside its errors."""
        return ""

    def _prepare(self, limits: Limits) -> None:
        """Put the copy's packages in place, after each reset of the site."""

        def build(folder: Path) -> Finished:
            variables = map("=".join, split_assignments(self.launcher.command)[0].items())
            command = [*variables, "npm", "--prefix", str(folder), "run", "--silent", "build"]
            return self.execute(Invocation(command, self._environment(command)), limits, BUILD_SECONDS)

        self._modules.relink()
        self._outputs.refresh(self._modules.packages | self._tested_as_built, build)

    def run(
        self, condition: Condition, inventory: Inventory, watch: Watch, limits: Limits, warm: Hashable | None
    ) -> Trial:
        self._prepare(limits)
        return super().run(condition, inventory, watch, limits, warm)

    def perform(self, request: Request, limits: Limits, seconds: float, warm: Hashable | None) -> tuple[Finished, bool]:
        # Only the script knows whether it overrides a condition's variable.
        if warm is None or request.condition.variables:
            return super().perform(request, limits, seconds, warm)
        if not only_starts(self.name, self.launcher.command, self.launcher.cwd):
            return super().perform(request, limits, seconds, warm)
        invocation = self._shortcuts.take(warm, self.invocation(request), request.folder)
        finished = self.execute(invocation, limits, seconds, request)
        self._shortcuts.learn(warm, request.folder)
        return finished, False

    def collect(self, limits: Limits) -> Inventory:
        self._prepare(limits)
        with self.scratch() as folder:
            request = Request(Condition(), (), Inventory(()), Watch(), folder)
            finished = self.load(self._invocation(request, collect=True), limits, limits.start_up, folder)
            records = read_records(folder / "records")
        if not records["session"] and any((each / ".pnp.cjs").exists() for each in self._folders_above()):
            raise InfrastructureError(
                "flakefix cannot drive Yarn's Plug'n'Play, whose map of packages does not hold in a scratch copy. "
                "Install with `YARN_NODE_LINKER=node-modules yarn install`, and keep that variable set for flakefix. "
                f"The command's output:\n{finished.output[-3000:].strip()}"
            )
        if not records["session"] or finished.status is None:
            raise InfrastructureError(
                f"The test command {'hung' if finished.status is None else 'ended'} before {self.name} collected its "
                "tests. Check that it works in the checkout, with the project's dependencies installed, and that "
                f"it leaves NODE_OPTIONS in place. Its output:\n{finished.output[-3000:].strip()}"
            )
        self.session = session = records["session"][0]
        if feature := session.get("unsupported"):
            raise InfrastructureError(f"flakefix cannot run {self.name} with {feature}. Leave that project out.")
        self._files_share_state = bool(session.get("shared"))
        self.cases |= {each["id"]: each for each in records["case"]}
        cases = [Case(each["id"], each["file"], tuple(each["names"])) for each in records["case"]]
        if self._unloaded is None:
            self._unloaded = list(dict.fromkeys(each["file"] for each in records["error"] if each.get("file")))
        cases += [Case(file + _LOADING, file) for file in self._unloaded]
        files = (self.launcher.site.root / file for file in {case.file for case in cases})
        if any(file.is_file() and _OWN_OUTPUT.search(file.read_bytes()) for file in files):
            self._tested_as_built.add(Path(self.launcher.folder))
        errors = [self._error_text(each) for each in records["error"]]
        if not cases and not errors:
            errors = [finished.output[-2000:].strip()]
        return Inventory(tuple(dict.fromkeys(cases)), tuple(errors), frozenset({self.name}), outside=True)

    def invocation(self, request: Request) -> Invocation:
        return self._invocation(request, collect=False)

    def _invocation(self, request: Request, collect: bool) -> Invocation:
        site, condition, by_id = self.launcher.site, request.condition, request.inventory.by_id
        # Under node_modules, no runner transforms it.
        probe = site.private / "node_modules" / "flakefix-probe"
        if not probe.exists():
            shutil.copytree(Path(__file__).with_name("probe"), probe)
        # A file's tests run together, and the last test's file runs last.
        last = {by_id[test].file: index for index, test in enumerate(request.tests)}
        order = sorted(request.tests, key=lambda test: last[by_id[test].file])
        imports = condition.imports if request.outside or self._files_share_state else ()
        files = [
            *(by_id[test].file for test in imports if by_id[test].file not in last),
            *sorted(last, key=last.__getitem__),
        ]
        plan = {
            "runner": self.name,
            "root": str(site.root),
            "records": str(request.folder / "records"),
            "cache": str(site.private / "cache"),
            "collect": collect,
            "order": None if request.whole else order,
            "files": None if request.whole or collect else files,
            "target": None if request.outside or not condition.order else order and order[-1],
            "shuffle": condition[SHUFFLE],
            "watch": asdict(request.watch),
            "surroundings": {
                "root": str(site.root),
                "testFiles": sorted(request.inventory.files),
                "seed": condition[SEED],
                "clockOffset": condition[CLOCK] and round(1000 * clock_offset(condition)),
                "secureSeed": condition[SECURE_SEED],
                "fileTick": condition[FILE_TICK],
                "slowRemoval": condition[SLOW_REMOVAL],
                "oversleep": condition[OVERSLEEP],
                "lag": condition[THREAD_LAG],
                "uses": request.watch.uses and "uses" in self.abilities,
            },
        }
        (request.folder / "plan").write_text(json.dumps(plan | self.plan(request, collect)))
        env = self._environment(self.launcher.command)
        env["NODE_OPTIONS"] = (
            f"{env.get('NODE_OPTIONS', '')} --require {json.dumps(str(probe / 'boot.cjs'), ensure_ascii=False)}"
        )
        return Invocation(self.launcher.command, env | {"_FLAKEFIX_PLAN": str(request.folder / "plan")})

    def _folders_above(self) -> list[Path]:
        """From the suite's own up to the copy's root."""
        cwd = self.launcher.cwd
        return [each for each in (cwd, *cwd.parents) if each.is_relative_to(self.launcher.site.root)]

    def _environment(self, command: Sequence[str]) -> dict[str, str]:
        usual = self.launcher.environment(Condition(), command)
        folders = [f"{each}/node_modules/.bin" for each in self._folders_above()]
        return {
            "PATH": os.pathsep.join([*folders, usual.get("PATH", os.defpath)]),
            "NODE_OPTIONS": usual.get("NODE_OPTIONS", ""),
            "npm_config_update_notifier": "false",
            "npm_config_yes": "false",  # or npx would download a runner that the project lacks
        }

    def caches(self) -> dict[str, str]:
        return {"NODE_COMPILE_CACHE": str(self.launcher.site.private / "compiled")}

    def loading(self, folder: Path) -> str | None:
        return still_loading(folder / "records")

    def running(self, request: Request) -> str | None:
        return unfinished(request.folder / "records")

    def read(self, request: Request, finished: Finished) -> Trial:
        records, root = read_records(request.folder / "records"), self.launcher.site.root
        stacks = {each["task"]: each["errors"] for each in records["stacks"]}
        latest = {each["test"]: each for each in records["result"]}
        executions = []
        for result in records["result"]:
            test = result["test"]
            if result["status"] != "failed":
                executions.append(Execution(test, result["status"], result["seconds"]))
                continue
            errors = (latest[test] is result and stacks.get(result.get("task"))) or result["errors"]
            failed = failure(test, test.partition("::")[0], errors, root, result["seconds"])
            executions.append(replace(failed, details=failed.details + self.evidence(result)))
        blamed = {each.get("task") for each in records["result"]} - {None}
        outside = [each for each in records["error"] if each.get("task") not in blamed]
        unloaded = {each.get("file"): each["error"] for each in outside}
        ran = {test.partition("::")[0] for test in latest}
        loaded = {each["file"] for each in records["loaded"]}
        for test in request.tests:
            file = request.inventory.by_id[test].file
            if file in unloaded and file not in ran:
                executions.append(failure(test, file, [unloaded[file]], root))
            elif test.endswith(_LOADING) and file in loaded:
                executions.append(Execution(test, "passed"))
        if outside:
            executions.append(failure(OUTSIDE, "", [each["error"] for each in outside], root))
        lines: dict[str, frozenset[int]] = {}
        for file, numbers in (pair for each in records["lines"] for pair in each["lines"]):
            lines[file] = lines.get(file, frozenset()).union(numbers)
        return Trial(
            request.condition,
            tuple(executions),
            errors=tuple(map(self._error_text, outside)),
            uses=uses_in(records),
            lines=lines,
            leaks=self._leaks(request, records["leaks"]),
            writers=tuple(each["test"] for each in records["writer"]),
        )

    def _leaks(self, request: Request, records: list[Record]) -> tuple[Leak, ...]:
        """The probe always suspects mocks. Ruling them out here, where none are made, saves the lab five trials."""
        leaks = [Leak(**leak) for each in records for leak in each["leaks"]]
        files = {self.launcher.site.root / request.inventory.by_id[test].file for test in request.tests}
        mocking = leaks and any(file.is_file() and _MOCKING.search(file.read_bytes()) for file in files)
        return tuple(leak for leak in leaks if leak.kind != "mock" or mocking)

    def _error_text(self, record: Record) -> str:
        message = failure(OUTSIDE, "", [record["error"]], self.launcher.site.root).message
        return f"{record['file']}: {message}" if record.get("file") else message

    def identify(self, entry: Entry, inventory: Inventory) -> str | None:
        if not self._reported:
            for case in (each for each in inventory.cases if each.names):
                self._reported.setdefault(_title(" ".join(case.names)), []).append(case.id)
        # jest-junit's templates are often set to put the groups in the class name.
        titles = (entry.name, f"{entry.classname} {entry.name}")
        found = next(filter(None, (self._reported.get(_title(title)) for title in titles)), [])
        hints = [hint for hint in (entry.file, entry.classname, entry.suite) if re.search(r"\.[cm]?[jt]sx?$", hint)]
        for hint in hints[:1]:
            found = [test for test in found if _same_file(inventory.by_id[test].file, hint)]
        found = [test for test in found if self.cases[test].get("project") == entry.project] or found
        return found[0] if len({inventory.by_id[test].file for test in found}) == 1 else None

    def plain_command(self, condition: Condition, inventory: Inventory) -> list[str] | None:
        cases = [inventory.by_id[test] for test in condition.order]
        declared = tuple(test for test in inventory.ids if test in condition.order[:MOST_PLAIN_TESTS])
        if (
            not condition.needs <= {"order", SHUFFLE.name}
            or not all(case.names and case.file == cases[-1].file for case in cases)
            or (declared != condition.order and condition[SHUFFLE] is None)
            or _has_namesake(cases, inventory)
        ):
            return None
        words = split_assignments(self.launcher.command)[1]
        separator = ["--"] if os.path.basename(words[0]) == "npm" and "--" not in words else []
        selection = self.selection(cases, condition[SHUFFLE])
        return with_variables(condition, [*self.launcher.command, *separator, *selection]) if selection else None

    def run_plain(self, command: list[str], timeout: float) -> bool:
        self._prepare(Limits(lambda _: timeout, timeout, math.inf))
        return super().run_plain(command, timeout)

    def shows_failure(self, output: str) -> bool:
        return re.search(r"^\s*(Tests:?\s+)?\d+ failed", output, re.MULTILINE) is not None

    def from_folder(self, file: str) -> str:
        return os.path.relpath(file, self.launcher.folder)


def name_pattern(cases: Sequence[Case]) -> str:
    return "^(" + "|".join(escape(" ".join(case.names)) for case in cases) + ")$"


def _has_namesake(cases: Sequence[Case], inventory: Inventory) -> bool:
    """Whether a runner's own filter would also pick another test.

    Jest ignores case, Vitest takes every file whose path holds the given one, and neither tells a group from a title.
    """
    titles, name = {" ".join(case.names).lower() for case in cases}, os.path.basename(cases[-1].file).lower()
    return any(
        name in other.file.lower() and " ".join(other.names).lower() in titles and other not in cases
        for other in inventory.cases
    )


def _title(text: str) -> str:
    return " ".join(word for word in text.split() if word not in (">", "\u203a"))


def _same_file(file: str, hint: str) -> bool:
    """A report's path may start from the tests' folder, or from the root of another machine."""
    hint = hint.replace("\\", "/").removeprefix("./")
    return f"/{file}".endswith(f"/{hint}") or hint.endswith(f"/{file}")
