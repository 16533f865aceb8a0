"""Runs pytest suites through the probe."""

import contextlib
import copy
import os
import shutil
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from flakefix_ci import process
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import CannotFork, InfrastructureError
from flakefix_ci.domain.factors import HASH_SEED, RIVALS
from flakefix_ci.domain.protocols import Site
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.suites import Case, Inventory
from flakefix_ci.domain.trials import Limits, Trial, Watch
from flakefix_ci.languages.python.pytest.channel import Record
from flakefix_ci.languages.python.pytest.preloading import Preloading
from flakefix_ci.languages.python.pytest.session import FACTORS, Session, install_probe
from flakefix_ci.workspace.launch import Launcher, split_assignments

_MOST_WARM_PROCESSES = 4
_MOST_PLAIN_TESTS = 50
_USES = Watch(uses=True)
_CALMING_OPTIONS = {
    "xdist": ["-n0"],
    "rerunfailures": ["--reruns=0"],
    "randomly": ["--randomly-dont-reorganize", "--randomly-seed=0"],
}


class _Key(NamedTuple):
    """What a warm process has loaded. No `files` stands for the whole suite."""

    warm: Hashable
    files: tuple[str, ...] = ()
    hash_seed: int | None = None
    fixtures: tuple[str, ...] = ()


class Pytest:
    name = "pytest"
    abilities = frozenset(factor.name for factor in FACTORS).union(
        ("order", "imports", "twice", "swap", "uses", "lines", "suspects", "spread", "plain")
    )

    def __init__(self, launcher: Launcher, refusal: str = "") -> None:
        """`refusal` is what to say if the command turns out to start no Python test runner."""
        self._launcher, self._refusal = launcher, refusal
        self._session: Record = {}
        self._warm: dict[_Key, Session] = {}
        self._most_warm = _MOST_WARM_PROCESSES
        self._collector: Session | None = None
        self._expected: tuple[str, ...] = ()
        self._only_expected = False
        self._early: Session | None = None
        """A fresh process that has loaded the expected file, and waits to watch the uses of one of its tests."""
        self.forkable = True
        self._has_services = False
        """Loading the tests loads a database client, so trials that run together might share a database."""
        self._junit_names: dict[tuple[str, str], str] = {}
        self._preloading = Preloading()

    def beside(self, site: Site) -> Self:
        twin = copy.copy(self)
        twin._launcher, twin._warm, twin._collector, twin._early = replace(self._launcher, site=site), {}, None, None
        twin._most_warm = 1
        probe = install_probe(self._launcher.site.private)
        shutil.copytree(probe, site.private / probe.name)  # with its bytecode
        return twin

    def expect(self, file: str, *, only: bool) -> None:
        self._expected, self._only_expected = (file,), only

    def collect(self, limits: Limits) -> Inventory:
        self._dismiss_collector()
        if self._early:
            self._dismiss_early()
        elif self._expected:
            self._early = Session(self._launcher, Condition(), _USES, self._expected, serve=True)
        self._collector = session = Session(
            self._launcher,
            Condition(),
            Watch(),
            collect=True,
            serve=True,
            explained=self._expected if self._only_expected else (),
        )
        record: Record = {"record": "loading"}
        while record["record"] == "loading":
            record = session.channel.until("loading", "inventory", seconds=limits.loading, limits=limits)
        if record["record"] == "timeout":  # it would hang just the same if it ran alone
            raise InfrastructureError(self._why_hung(session, limits))
        if self._early and not self._loaded_in_peace(session, self._early, limits):
            self._dismiss_early()
            self._dismiss_collector()
            raise CannotFork
        if record["record"] != "inventory":
            raise InfrastructureError(self._why_not_started(session, record))
        self._session = session.channel.facts["session"]
        self._preloading.collected(session.channel.facts.get("fixtures", {}))
        ready, inventory = self._is_ready(session, limits), self._inventory(session)
        if not ready:
            self._dismiss_collector()
        return inventory

    def collected(self, warm: Hashable) -> Inventory | None:
        session = next((each for key, each in self._warm.items() if key[:3] == _Key(warm)[:3]), None)
        return self._inventory(session) if session else None

    def _inventory(self, session: Session) -> Inventory:
        record = session.channel.facts["inventory"]
        cases = tuple(Case(**{**case, "names": tuple(case["names"])}) for case in record["cases"])
        errors = tuple(session.channel.load_errors) or (() if cases else (session.child.output()[-2000:].strip(),))
        return Inventory(cases, errors, frozenset(record["packages"]), parallel=self._session["parallel"])

    def _loaded_in_peace(self, collector: Session, early: Session, limits: Limits) -> bool:
        """Whether two processes that loaded tests at the same time had nothing to quarrel over."""
        if "inventory" not in collector.channel.facts or collector.channel.load_errors or collector.channel.strays:
            return False
        record = early.channel.until("ready", "unforkable", seconds=limits.start_up, limits=limits)
        return record["record"] == "ready" and not early.channel.load_errors and self._launcher.site.is_clean()

    def _dismiss_early(self) -> None:
        if self._early:
            self._early.close()
        self._early, self._expected = None, ()

    def keep_warm(self, warm: Hashable) -> None:
        if self._collector:
            self._warm[_Key(warm)], self._collector = self._collector, None

    def _dismiss_collector(self) -> None:
        if self._collector:
            self._collector.close()
            self._collector = None

    def _is_ready(self, session: Session, limits: Limits) -> bool:
        """Whether a process that has collected its tests is safe to fork."""
        record = session.channel.until("ready", "unforkable", seconds=limits.start_up, limits=limits)
        kind = record["record"]
        self._has_services |= record.get("services", False)
        # Files made during collection would be gone after the next reset, while the process still expects them.
        ready = kind == "ready" and self._launcher.site.is_clean()
        self.forkable &= ready or kind not in ("ready", "unforkable")
        if not ready:
            session.dismiss()
        return ready

    def _why_hung(self, session: Session, limits: Limits) -> str:
        file = session.channel.facts.get("loading", {}).get("file")
        what = f"Importing {file}" if file else "Starting pytest, before its first test file,"
        remedy = f"leave it out with `--ignore={file}` in the test command" if file else "check conftest.py and plugins"
        return (
            f"{what} hung: it did not end in {limits.loading:.0f} s. Mend that, or {remedy}. If it is only slow, "
            f"raise `budget`. The output:\n{session.child.output()[-3000:].strip()}"
        )

    def _why_not_started(self, session: Session, record: Record) -> str:
        output = session.child.output()[-3000:].strip()
        if self._refusal and "session" not in session.channel.facts:
            return f"{self._refusal} Its output:\n{output}"
        if "flakefix_probe" in output or (record.get("status") == 0 and "session" not in session.channel.facts):
            remedy = f"It must run {self.name} and pass PYTHONPATH and PYTEST_ADDOPTS on; call {self.name} directly."
        else:
            remedy = "Check that it works in the checkout, with the project's dependencies installed."
        return f"The test command ended before {self.name} collected its tests. {remedy} Its output:\n{output}"

    def run(
        self, condition: Condition, inventory: Inventory, watch: Watch, limits: Limits, warm: Hashable | None
    ) -> Trial:
        trial = self._run(condition, inventory, watch, limits, warm)
        self._preloading.observe(trial)
        return trial

    def _run(
        self, condition: Condition, inventory: Inventory, watch: Watch, limits: Limits, warm: Hashable | None
    ) -> Trial:
        self._dismiss_collector()
        if self._early:
            if (watch, _files(condition, inventory)) == (_USES, self._expected) and not (
                condition.needs or condition.factors
            ):
                self._early.request([condition], watch)
                trial = self._early.follow(condition, limits)
                self._dismiss_early()
                return trial
            self._dismiss_early()
        if watch.plain:
            return self._run_plainly(condition, inventory, watch, limits)
        if warm is not None and self._can_fork(condition) and not watch.uses:
            return self._fork([condition], inventory, watch, limits, warm)[0]
        if watch.spread:  # nothing is heard while every worker is in a slow test
            limits = replace(limits, start_up=limits.start_up + max(map(limits.per_test, inventory.ids), default=0))
        with Session(self._launcher, condition, watch, _files(condition, inventory)) as session:
            return session.follow(condition, limits)

    def run_together(
        self, conditions: Sequence[Condition], inventory: Inventory, limits: Limits, warm: Hashable
    ) -> list[Trial]:
        self._dismiss_collector()
        if self._has_services or not self._can_fork(conditions[0]):
            raise CannotFork
        return self._fork(conditions, inventory, Watch(), limits, warm)

    def _can_fork(self, condition: Condition) -> bool:
        return self.forkable and not condition.needs_fresh_start

    def _run_plainly(self, condition: Condition, inventory: Inventory, watch: Watch, limits: Limits) -> Trial:
        with Session(self._launcher, condition, watch, plain=self.plain_command(condition, inventory)) as session:
            trial = session.follow(condition, limits)
            status = session.channel.facts.get("done", {}).get("status")
        as_asked = status == 1 and tuple(each.test for each in trial.executions) == condition.order
        return trial if as_asked else replace(trial, executions=())

    def _key(self, conditions: Sequence[Condition], inventory: Inventory, warm: Hashable) -> _Key:
        first = conditions[0]
        return _Key(warm, _files(first, inventory), first[HASH_SEED], self._preloading.shared_by(conditions))

    def _start(self, key: _Key, condition: Condition) -> Session:
        """A process that collects the files, and sets up the fixtures."""
        while len(self._warm) >= self._most_warm:
            self._warm.pop(next(iter(self._warm))).close()
        preload = {"test": condition.order[0], "fixtures": key.fixtures} if key.fixtures else None
        seeded = Condition().given(HASH_SEED, key.hash_seed)
        return Session(self._launcher, seeded, Watch(), key.files, collect=not key.files, serve=True, preload=preload)

    def _await(self, key: _Key, session: Session, limits: Limits) -> Session:
        """That process, once it is safe to fork."""
        ready, forkable = False, self.forkable
        try:
            ready = self._is_ready(session, self._preloading.limits(limits) if key.fixtures else limits)
        finally:
            if not ready:
                session.close()
        if not ready:
            if key.fixtures:
                self._preloading.give_up()
                self.forkable = forkable
            raise CannotFork
        return session

    @contextlib.contextmanager
    def warming(self, condition: Condition, inventory: Inventory, limits: Limits, warm: Hashable) -> Iterator[None]:
        if (key := self._key([condition], inventory, warm)) in self._warm or self._has_services:
            yield
            return
        with contextlib.ExitStack() as cleanup:
            session = cleanup.enter_context(self._start(key, condition))
            yield
            if self._launcher.site.is_clean():  # or it may have loaded what the trial left
                cleanup.pop_all()
                with contextlib.suppress(CannotFork):
                    self._warm[key] = self._await(key, session, limits)

    def _fork(
        self, conditions: Sequence[Condition], inventory: Inventory, watch: Watch, limits: Limits, warm: Hashable
    ) -> list[Trial]:
        key = self._key(conditions, inventory, warm)
        session = self._warm.pop(key, None) or self._await(key, self._start(key, conditions[0]), limits)
        try:
            trials = session.fork(conditions, watch, limits)
        except BaseException:
            session.close()
            raise
        if session.child.wait(0) is None:
            self._warm[key] = session
        else:
            session.close()
        return trials

    def identify(self, entry: Entry, inventory: Inventory) -> str | None:
        if not self._junit_names:
            self._junit_names = {_junit_name(test): test for test in inventory.ids}
        # xdist's groups add a suffix to the name, and --junit-prefix adds to the class name.
        for name in (entry.name, entry.name.rpartition("@")[0]):
            for classname in (entry.classname, entry.classname.partition(".")[2]):
                if test := self._junit_names.get((classname, name)):
                    return test
        return None

    def plain_command(self, condition: Condition, inventory: Inventory) -> list[str] | None:
        assignments, words = split_assignments(self._launcher.command)
        start = next((i for i, word in enumerate(words) if os.path.basename(word) in ("pytest", "py.test")), None)
        expressible = condition.needs <= {"order", HASH_SEED.name} and not condition.imports
        if (
            start is None
            or not self._launcher.pasteable
            or not expressible
            or not len(set(condition.order)) == len(condition.order) < _MOST_PLAIN_TESTS
        ):
            return None
        if condition.sets(HASH_SEED):
            assignments["PYTHONHASHSEED"] = str(condition[HASH_SEED])
        assignments |= condition.variables
        options = words[start + 1 :]
        for argument in self._session["arguments"]:
            matches = [index for index, word in enumerate(options) if word == argument]
            if matches:
                del options[matches[-1]]
        options += [option for plugin in self._session["plugins"] for option in _CALMING_OPTIONS.get(plugin, ())]
        tests = [
            os.path.relpath(inventory.by_id[test].file, self._launcher.folder) + "::" + test.partition("::")[2]
            for test in condition.order
        ]
        return [*(f"{name}={value}" for name, value in assignments.items()), *words[: start + 1], *options, *tests]

    def run_plain(self, command: list[str], timeout: float) -> bool:
        launcher = self._launcher
        env = launcher.environment(Condition(), command)
        if "PYTHONHASHSEED" not in split_assignments(command)[0]:
            del env["PYTHONHASHSEED"]
        return process.run(launcher.argv(command), cwd=launcher.cwd, env=env, timeout=timeout).status == 1

    def close(self) -> None:
        self._dismiss_early()
        self._dismiss_collector()
        for session in self._warm.values():
            session.release()  # so that they end side by side
        while self._warm:
            self._warm.popitem()[1].close()


def _files(condition: Condition, inventory: Inventory) -> tuple[str, ...]:
    """The files to collect. None stands for the command's own collection."""
    files = tuple(
        dict.fromkeys(inventory.by_id[test].file for test in (*condition.imports, *condition[RIVALS], *condition.order))
    )
    return () if not condition.order or (set(files) == inventory.files and condition.imports) else files


def _junit_name(test: str) -> tuple[str, str]:
    """The class name and name under which pytest's JUnit report lists the test."""
    path, bracket, parameters = test.partition("[")
    file, *names = path.split("::")
    parts = [file.removesuffix(".py").replace("/", "."), *names]
    return ".".join(parts[:-1]), parts[-1] + bracket + parameters
