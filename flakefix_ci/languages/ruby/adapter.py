"""Writes a trial's plan for the probe, and reads its records."""

import json
import os
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from pathlib import Path

from flakefix_ci.domain.conditions import Condition, clock_offset
from flakefix_ci.domain.errors import CannotFork, InfrastructureError
from flakefix_ci.domain.factors import OVERSLEEP, SECURE_SEED, SEED, SHUFFLE, SLOW_REMOVAL, THREAD_LAG
from flakefix_ci.domain.suites import OUTSIDE, Case, Inventory
from flakefix_ci.domain.trials import Execution, Limits, Trial, Watch
from flakefix_ci.languages.common.records import Record, failure, read_records, still_loading, unfinished, uses_in
from flakefix_ci.languages.common.runner import (
    FROM_OUTSIDE,
    CommandRunner,
    Invocation,
    Request,
)
from flakefix_ci.languages.ruby.warm import WarmProcess
from flakefix_ci.process import Child, Finished
from flakefix_ci.workspace.launch import Launcher

_BY_THE_PROBE = {"order", "twice", "outside", "lines", "fork"}
_BY_THE_SURROUNDINGS = {"seed", "secure_seed", "slow_removal", "clock", "oversleep", "thread_lag", "uses"}
_IN_A_FORK = (SEED, SECURE_SEED)
"""The other factors act from the process's start."""
_MOST_WARM = 3


class RubyRunner(CommandRunner):
    name: str
    abilities = FROM_OUTSIDE | _BY_THE_PROBE | _BY_THE_SURROUNDINGS

    def __init__(self, launcher: Launcher) -> None:
        super().__init__(launcher)
        self._cases: dict[str, Record] = {}
        self._described: dict[str, list[str]] = defaultdict(list)
        self._forkable = True
        self._warm: dict[Hashable, WarmProcess] = {}
        """The one that served last comes last."""

    @abstractmethod
    def variables(self, condition: Condition, usual: dict[str, str]) -> dict[str, str]:
        """Those that bring the probe into the runner, made from the ones that the command has anyway."""

    def collect(self, limits: Limits) -> Inventory:
        with self.scratch() as folder:
            request = Request(Condition(), (), Inventory(()), Watch(), folder)
            finished = self.load(self._invocation(request, collect=True), limits, limits.start_up, folder)
            records = read_records(folder / "records")
        if not records["session"] or finished.status is None:
            raise InfrastructureError(
                f"The test command did not get as far as {self.name}'s tests. Check that it works in the checkout, and "
                f"that it keeps RUBYOPT, RUBYLIB and SPEC_OPTS. Its output:\n{finished.output[-3000:].strip()}"
            )
        # A warm process would keep the command from ever getting to its next runner.
        self._forkable &= len(records["session"]) == 1
        for each in records["case"]:
            if each["id"] not in self._cases:
                self._cases[each["id"]] = each
                self._described[each["description"]].append(each["id"])
        cases = (
            Case(x["id"], x["file"], tuple(x["names"]), aliases=tuple(y.removeprefix("./") for y in x["aliases"]))
            for x in records["case"]
        )
        errors = tuple(map(self._error_text, records["error"]))
        return Inventory(tuple(cases), errors, frozenset({self.name.lower()}), outside=True)

    def invocation(self, request: Request) -> Invocation:
        return self._invocation(request, collect=False)

    def perform(self, request: Request, limits: Limits, seconds: float, warm: Hashable | None) -> tuple[Finished, bool]:
        at_start = any(factor not in _IN_A_FORK for factor, _ in request.condition.factors)
        if warm is None or not self._forkable or at_start or request.watch.uses or not request.condition.order:
            return super().perform(request, limits, seconds, warm)
        key = (warm, self._files(request) if "imports" in self.abilities else ())
        self._write_plan(request, collect=False)
        for dead in [each for each, server in self._warm.items() if not server.is_alive]:
            self._warm.pop(dead).close()
        while key not in self._warm and len(self._warm) >= _MOST_WARM:
            self._warm.pop(next(iter(self._warm))).close()
        server = self._warm.pop(key, None) or WarmProcess(self.launcher.site, partial(self._warm_up, request))
        try:
            server.begin(request.folder)
            finished = self.follow(server, limits, seconds, request)
        except BaseException as error:
            self._forkable &= not isinstance(error, CannotFork)
            server.close()
            raise
        self._warm[key] = server
        return finished, server.has_forked

    def _warm_up(self, request: Request, folder: Path) -> Child:
        condition = Condition(order=request.condition.order, imports=request.condition.imports)
        invocation = self._invocation(replace(request, condition=condition, folder=folder), collect=False, serve=True)
        return self.start(invocation, condition, folder / "log")

    def close(self) -> None:
        while self._warm:
            self._warm.popitem()[1].close()

    def _files(self, request: Request) -> tuple[str, ...]:
        tests = (*request.tests, *request.condition.imports)
        return tuple(sorted({request.inventory.by_id[test].file for test in tests}))

    def _write_plan(self, request: Request, collect: bool, serve: bool = False) -> None:
        launcher, condition, everything = self.launcher, request.condition, collect or request.whole
        plan = {
            "root": str(launcher.site.root),
            "folder": str(launcher.cwd),
            "records": str(request.folder / "records"),
            "collect": collect,
            "serve": str(request.folder) if serve else None,
            "order": None if everything else request.tests,
            "files": None if everything else self._files(request),
            "target": request.tests[-1] if request.tests else None,
            "shuffle": condition.sets(SHUFFLE),
            "seed": condition[SEED],
            "secureSeed": condition[SECURE_SEED],
            "lines": request.watch.lines,
        }
        (request.folder / "plan").write_text(json.dumps(plan))

    def _invocation(self, request: Request, collect: bool, serve: bool = False) -> Invocation:
        self._write_plan(request, collect, serve)
        launcher, condition = self.launcher, request.condition
        usual, here = launcher.environment(condition), Path(__file__).parent
        usual["RUBYOPT"] = f"-rflakefix_surroundings {usual.get('RUBYOPT', '')}"
        env = {
            "RUBYLIB": os.pathsep.join(filter(None, (usual.get("RUBYLIB"), str(here)))),
            "RUBYOPT": usual["RUBYOPT"],
            "_FLAKEFIX_PLAN": str(request.folder / "plan"),
            "_FLAKEFIX_SURROUNDINGS": f"{clock_offset(condition)} {condition[OVERSLEEP]} {condition[THREAD_LAG]}",
            "DISABLE_SPRING": "1",  # or a preloaded application would serve old code
            **self.variables(condition, usual),
        }
        env |= {} if condition[SEED] is None else {"_FLAKEFIX_SEED": str(condition[SEED])}
        env |= {"_FLAKEFIX_SLOW_REMOVAL": str(condition[SLOW_REMOVAL])} if condition.sets(SLOW_REMOVAL) else {}
        env |= {"_FLAKEFIX_WARM": "1"} if serve else {}
        return Invocation(launcher.command, env | ({"_FLAKEFIX_USES": "1"} if request.watch.uses else {}))

    def loading(self, folder: Path) -> str | None:
        return still_loading(folder / "records")

    def running(self, request: Request) -> str | None:
        return unfinished(request.folder / "records")

    def read(self, request: Request, finished: Finished) -> Trial:
        records, wanted = read_records(request.folder / "records"), set(request.tests)
        executions = []
        # A failing context hook fails all of its group's examples, whether they were asked for or not.
        for result in (each for each in records["result"] if request.whole or each["test"] in wanted):
            test, seconds = result["test"], result["seconds"]
            if result["status"] == "failed":
                executions.append(replace(self._failure(test, result["error"]), seconds=seconds))
            else:
                executions.append(Execution(test, "passed" if result["status"] == "passed" else "skipped", seconds))
        executions += [self._failure(OUTSIDE, each["error"]) for each in records["error"][:1]]
        return Trial(
            request.condition,
            tuple(executions),
            errors=tuple(map(self._error_text, records["error"])),
            uses=uses_in(records),
            lines={file: frozenset(lines) for each in records["lines"][-1:] for file, lines in each["lines"]},
        )

    def _failure(self, test: str, error: Record) -> Execution:
        places = (re.match(r"(.+?):(\d+)", line) for line in error["stack"])
        frames = [(self.from_root(each[1]), int(each[2])) for each in places if each and each[1][0] != "<"]
        frames = [(file, line) for file, line in frames if file and "/gems/" not in file]
        details = "\n".join([f"{error['name']}: {error['message']}", *(f"  {file}:{line}" for file, line in frames)])
        own_file, root = test.partition("::")[0], self.launcher.site.root
        return failure(test, error["name"], error["message"], details, frames, own_file=own_file, root=root)

    def _error_text(self, record: Record) -> str:
        return f"{record['context'].strip()} {self._failure(OUTSIDE, record['error']).message}"
