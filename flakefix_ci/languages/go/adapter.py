"""Runs top-level Go tests. Each package is a process, and a short order is set by choosing a shuffle seed."""

import contextlib
import json
import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from flakefix_ci import process
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.domain.factors import CPU_LOAD, SHUFFLE
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.suites import OUTSIDE, Case, Inventory
from flakefix_ci.domain.trials import Execution, Limits, Signature, Trial, Watch
from flakefix_ci.languages.common.records import Frame, failure, source_line
from flakefix_ci.languages.common.runner import (
    FROM_OUTSIDE,
    MOST_PLAIN_TESTS,
    CommandRunner,
    Invocation,
    Request,
    with_variables,
)
from flakefix_ci.languages.common.steps import BUILD_SECONDS, in_turn, quoted, with_time_to_compile
from flakefix_ci.languages.go import wrapped
from flakefix_ci.languages.go.command import GoCommand, is_direct
from flakefix_ci.languages.go.events import Run, Stream, read_stream
from flakefix_ci.languages.go.order import impose_order
from flakefix_ci.process import Finished
from flakefix_ci.workspace.launch import Launcher, split_assignments

_LONGEST_PATTERN = 100_000
"""Linux allows 128 KiB for one argument."""
_MOST_BY_SEED = 6
_TEST = re.compile(r"(Test|Example|Fuzz)\w*")
# Marks the package whose test binary runs, so that a hang in `init` or `TestMain` is told from a slow compiler.
_MARKING = """pwd >{folder}/loading-$$
"$@"
status=$?
rm {folder}/loading-$$
exit $status
"""
_AT_START = re.compile(rb"^(?:func (?:init|TestMain)\(|var )", re.MULTILINE)
_LOGGING = re.compile(r"\.Logf?\(|^(defer |go )?[\w.]*(?i:log(?!in|out)|debug|trace|print|dump)[\w.]*\(")
_FAILING = re.compile(r"\b(t|tb|b)\.(Error|Fatal)f?\(|\b(assert|require)\w*[.(]")
_PRODUCT_BUG = (
    "The failure is {}, which may be a bug in the code under test and not in the test. "
    "Read the stack before you accept a change to tests alone."
)


@dataclass(frozen=True)
class _Package:
    folder: str
    """From the repository's root."""
    imports: tuple[str, ...]
    shuffled: tuple[str, ...]
    """Every `Test` function in the binary's order, whether the command selects it or not."""
    files: tuple[str, ...]
    """Those that hold its tests."""


class Go(CommandRunner):
    abilities = FROM_OUTSIDE | {"order", "twice", "shuffle", "outside", "lines"}

    def __init__(self, launcher: Launcher) -> None:
        super().__init__(launcher)
        self._packages: dict[str, _Package] = {}
        self._tests: dict[str, tuple[str, str]] = {}
        """Each id's package and function."""
        self._ids: dict[tuple[str, str], str] = {}
        self._seeds: dict[tuple[int, ...], int] = {}
        self._failed_below: set[str] = set()

    @cached_property
    def _command(self) -> GoCommand:
        return GoCommand.of(self.launcher.argv())

    def _see_through_wrapper(self, limits: Limits) -> None:
        with self.scratch() as folder:
            finished = self.execute(wrapped.standing_in(self.launcher, folder), limits, BUILD_SECONDS)
            if not (inner := wrapped.unwrapped(self.launcher, folder)):
                raise InfrastructureError(
                    f"`{shlex.join(self.launcher.command)}` did not get as far as a `go test` from PATH. Give that "
                    f"command itself, as in `-- go test ./...`. The output:\n{finished.output[-3000:].strip()}"
                )
        self.launcher = inner

    def collect(self, limits: Limits) -> Inventory:
        if not is_direct(self.launcher.argv()):
            self._see_through_wrapper(limits)
        command = self._command
        with self.scratch() as folder:
            listing = [command.go, "list", "-e", "-json", *command.build_flags, *command.packages]
            (folder / "marking.sh").write_text(_MARKING.format(folder=quoted(folder)))
            own = any(flag.lstrip("-").startswith("exec=") for flag in command.flags)
            marked = ["-vet=off"] if own else ["-vet=off", f"-exec=sh '{folder}/marking.sh'"]
            lines = [
                f"{shlex.join(listing)} >{quoted(folder / 'packages')}",
                self._line(["-list=.", *marked], command.packages, folder),
            ]
            if command.top_level:  # only Go reads its own patterns rightly
                lines.append(self._line([f"-list={command.top_level}", *marked], command.packages, folder, "chosen"))
            finished = self.load(in_turn(self.launcher, lines, folder), limits, BUILD_SECONDS, folder)
            described, stream = list(_documents((folder / "packages").read_text())), read_stream(folder / "events")
            chosen = read_stream(folder / "chosen") if command.top_level else stream
        output = finished.output + "".join(stream.text)
        if not any("Dir" in each for each in described):
            raise InfrastructureError(f"Go found no package. Check the command in the checkout.\n{output[-3000:]}")
        cases = [case for each in described if "Dir" in each for case in self._cases(each, stream, chosen)]
        return Inventory(tuple(cases), (output[-3000:].strip(),) if finished.status != 0 else (), outside=True)

    def _cases(self, described: dict[str, list[str]], stream: Stream, chosen: Stream) -> Iterator[Case]:
        package, folder = str(described["ImportPath"]), self.from_root(str(described["Dir"]))
        files: dict[str, str] = {}
        for name in (*described.get("TestGoFiles", ()), *described.get("XTestGoFiles", ())):
            file = os.path.normpath(f"{folder}/{name}")
            text = (self.launcher.site.root / file).read_text(errors="replace")
            files |= dict.fromkeys(re.findall(r"^func (\w+)\(", text, re.MULTILINE), file)
        names, wanted = (
            [line for line in "".join(each.packages[package]).split("\n") if line in files and _TEST.fullmatch(line)]
            for each in (stream, chosen)
        )
        imports = (each for kind in ("Imports", "TestImports", "XTestImports") for each in described.get(kind, ()))
        shuffled = tuple(name for name in names if name.startswith("Test"))
        self._packages[package] = _Package(folder, tuple(imports), shuffled, tuple(dict.fromkeys(files.values())))
        for name in wanted:
            test = f"{files[name]}::{name}"
            self._tests[test], self._ids[package, name] = (package, name), test
            yield Case(test, files[name], (name,), aliases=(name, f"{package}.{name}"))

    def run(
        self, condition: Condition, inventory: Inventory, watch: Watch, limits: Limits, warm: Hashable | None
    ) -> Trial:
        return super().run(condition, inventory, watch, with_time_to_compile(limits), warm)

    def invocation(self, request: Request) -> Invocation:
        command, folder, condition = self._command, request.folder, request.condition
        if request.whole:
            shuffle = "off" if condition[SHUFFLE] is None else condition[SHUFFLE]
            flags = ["-count=1", f"-run={command.run}", f"-shuffle={shuffle}"]
            return in_turn(self.launcher, [self._line(flags, command.packages, folder)], folder)
        by_package: dict[str, list[str]] = defaultdict(list)
        for test in request.tests:
            by_package[self._tests[test][0]].append(self._tests[test][1])
        target = self._tests[request.tests[-1]][0] if request.tests else None
        # Other packages share only files and services with the target's, so they go first, in their own order.
        loaded = (self._tests[test][0] for test in condition.imports if request.outside)
        others = {package: by_package.get(package, []) for package in (*by_package, *loaded) if package != target}
        lines = [
            self._line(["-vet=off", "-count=1", self._filter(names)], packages, folder)
            for packages, names in self._batches(others)
        ]
        if target:
            flags = ["-vet=off", *self._ordering(target, by_package[target], condition[SHUFFLE])]
            if request.watch.lines:
                near = {target, *self._packages[target].imports} & self._packages.keys()
                flags += [f"-coverpkg={','.join(sorted(near))}", f"-coverprofile={folder / 'cover'}"]
            lines.append(self._line(flags, [target], folder))
        return in_turn(self.launcher, lines, folder)

    def _batches(self, wanted: Mapping[str, list[str]]) -> Iterator[tuple[list[str], list[str]]]:
        """Packages that can share one `-run`, with its names. One goes alone if it has a namesake of another's test."""
        names = list(dict.fromkeys(name for each in wanted.values() for name in each))
        strays = {package: set(names).difference(own) for package, own in wanted.items()}
        alone = {package for package, name in self._ids if name in strays.get(package, ())}
        if together := [package for package in wanted if package not in alone]:
            yield together, names
        yield from (([package], wanted[package]) for package in wanted if package in alone)

    def _line(self, flags: Sequence[str], packages: Sequence[str], folder: Path, log: str = "events") -> str:
        command = self._command
        words = [command.go, "test", "-json", *command.flags, *flags, *packages, *command.for_binary]
        return f"{shlex.join(words)} >>{quoted(folder / log)} 2>&1"

    def caches(self) -> dict[str, str]:
        """The home folder is emptied for each trial. Go keys its caches by content, so they cannot go stale."""
        site, given = self.launcher.site, self.launcher.environment(Condition())
        usual = {"GOCACHE": ".cache/go-build", "GOPATH": "go"}
        return {
            name: str(site.private / name)
            for name, path in usual.items()
            if not given.get(name) and not (site.home / path).exists()
        }

    def _filter(self, names: Sequence[str]) -> str:
        pattern = f"^({'|'.join(dict.fromkeys(names))})$"
        below = self._command.subtests
        return f"-run={pattern + below if len(pattern) < _LONGEST_PATTERN else self._command.run}"

    def _ordering(self, package: str, names: Sequence[str], shuffle: int | None) -> list[str]:
        """A seed needs no build of its own, but there is seldom one for more than a few tests."""
        described = self._packages[package]
        wanted = set(names)
        declared = [name for name in described.shuffled if name in wanted]
        if shuffle is not None or len(declared) <= _MOST_BY_SEED or declared == list(names):
            return self._selection(package, names, shuffle)
        site = self.launcher.site
        impose_order([site.root / file for file in described.files], names, site.private / "go-names")
        return ["-count=1", self._filter(names)]

    def _selection(self, package: str, names: Sequence[str], shuffle: int | None) -> list[str]:
        # Any `-count` also keeps Go from answering with a cached result.
        flags = [f"-count={max(Counter(names).values())}", self._filter(names)]
        shuffled = self._packages[package].shuffled
        places = {name: index for index, name in enumerate(shuffled)}
        wanted = [places[name] for name in dict.fromkeys(names) if name in places]
        if shuffle is None and wanted != sorted(wanted):
            shuffle = self._seed((len(shuffled), *wanted))
        return flags if shuffle is None else [*flags, f"-shuffle={shuffle}"]

    def _seed(self, question: tuple[int, ...]) -> int:
        """Asked of the project's own Go, so that the generator is the one that will shuffle."""
        if question not in self._seeds:
            site = self.launcher.site
            finder, asked = site.private / "go-seeds", site.private / "go-order"
            asked.write_text(" ".join(map(str, question)))
            build = shlex.join(
                [self._command.go, "build", "-o", str(finder), str(Path(__file__).with_name("seeds.go"))]
            )
            line = f"{{ [ -x {quoted(finder)} ] || {build}; }} && {quoted(finder)} <{quoted(asked)}"
            env = self.launcher.environment(Condition()) | self.caches() | {"GOFLAGS": ""}
            answer = process.run(["sh", "-c", line], cwd=self.launcher.cwd, env=env, timeout=BUILD_SECONDS)
            if answer.status != 0:
                raise InfrastructureError(f"Go could not build flakefix's seed finder:\n{answer.output[-2000:]}")
            self._seeds[question] = int(answer.output.split()[-1])
        return self._seeds[question]

    def loading(self, folder: Path) -> str | None:
        marks = []
        for mark in folder.glob("loading-*"):
            with contextlib.suppress(FileNotFoundError):
                marks.append((mark.stat().st_mtime_ns, mark.read_text().strip()))
        if not marks:
            return None
        package = Path(min(marks)[1])
        files = (path for path in sorted(package.glob("*_test.go")) if _AT_START.search(path.read_bytes()))
        suspects = ", ".join(self.from_root(str(path)) for path in files)
        where = f"the package in {self.from_root(str(package))}"
        return f"{where} (see {suspects})" if suspects else where

    def running(self, request: Request) -> str | None:
        stream = read_stream(request.folder / "events")
        waiting = (run for run in stream.runs if not (run.status or run.paused or stream.panic(run.package)))
        return next(filter(None, (self._ids.get((run.package, run.name)) for run in waiting)), None)

    def read(self, request: Request, finished: Finished) -> Trial:
        stream, wanted = read_stream(request.folder / "events"), set(request.tests)
        executions, fatal, outside = [], [], []
        for package in list(stream.packages):
            panic, race = stream.panic(package), stream.race(package)
            runs = [run for run in stream.runs if run.package == package]
            # A test that panics is reported as failed, and nothing runs after it. One whose goroutine does never ends.
            victims = [run for run in runs if not run.status and not run.paused]
            victims = victims or [run for run in runs if run.status == "failed"][-1:]
            for run in runs:
                if (test := self._ids.get((package, run.name))) not in wanted or test is None:
                    continue
                if panic and run in victims and (not run.status or "panic: " in "".join(run.failed_lines)):
                    fatal.append(self._accident(test, package, panic))
                elif run.status == "failed":
                    executions.append(self._failure(test, run, race))
                elif run.status:
                    executions.append(Execution(test, run.status, run.seconds))
            if panic or race:
                outside.append(self._accident(OUTSIDE, package, panic or race))
        output = "".join(stream.text)
        errors = [f"{each.raised_in}: {each.message}".removeprefix(": ") for each in outside]
        if not (stream.runs or errors) and finished.status:
            errors.append(output[-3000:].strip())
        found = (*executions, *fatal, *outside[:1])
        return Trial(request.condition, found, output=output, errors=tuple(errors), lines=self._covered(request.folder))

    def _failure(self, test: str, run: Run, race: str) -> Execution:
        details = "".join(run.failed_lines)
        if race and "race detected during execution of test" in details:
            return self._accident(test, run.package, race)
        folder = self._packages[run.package].folder
        file, root = test.partition("::")[0], self.launcher.site.root
        # A project's own assertions may print their place themselves, without the indent that `testing` gives it.
        printed = re.findall(r"^\s+([\w.-]+\.go):(\d+): ?(.*)", details, re.MULTILINE)
        printed += re.findall(r"^([\w.-]+_test\.go):(\d+): ?(.*)", details, re.MULTILINE)
        said = [((os.path.normpath(f"{folder}/{name}"), int(line)), text) for name, line, text in printed]
        # What a test logs looks just like its failures, and so does what a library logs through it.
        doubts = {at: _doubt(source_line(root / at[0], at[1])) for at, _ in said}
        said = [(at, text) for at, text in said if doubts[at] == min(doubts.values())]
        message = ""
        if said:
            (name, line), text = said[0]
            testify = re.search(r"^\s+Error: +\t(.*)", details, re.MULTILINE)
            message = f"{os.path.basename(name)}:{line}: {text or (testify[1] if testify else '')}"
        found = failure(test, "FAIL", message, details, [at for at, _ in said], own_file=file, root=root)
        return replace(found, seconds=run.seconds)

    def _accident(self, test: str, package: str, report: str) -> Execution:
        """A panic or a race. Which goroutine meets it varies, so its place is no part of its signature."""
        root, race = self.launcher.site.root, report.startswith("WARNING")
        places = re.findall(rf"^\s+{re.escape(str(root))}/(.+\.go):(\d+)", report, re.MULTILINE)
        frames: list[Frame] = [(file, int(line)) for file, line in places]
        found = failure(test, "", "", report, frames, own_file=test.partition("::")[0], root=root)
        if test != OUTSIDE and report.startswith("panic: test timed out"):
            return replace(found, signature=Signature("hang"))
        # After a `crash`, the lab gives the tests that are left a new process.
        error = "DATA RACE" if race else "panic" if test == OUTSIDE else "crash"
        caution = _PRODUCT_BUG.format("a data race" if race else "a panic")
        return replace(found, signature=Signature(error, self._packages[package].folder), caution=caution)

    def _covered(self, folder: Path) -> dict[str, frozenset[int]]:
        """The product's lines. Go does not instrument test files."""
        lines: dict[str, set[int]] = defaultdict(set)
        profile = (folder / "cover").read_text() if (folder / "cover").exists() else ""
        for package, name, first, last in re.findall(r"^(.+)/(.+):(\d+)\.\d+,(\d+)\.\d+ \d+ [1-9]", profile, re.M):
            if package in self._packages:
                file = os.path.normpath(f"{self._packages[package].folder}/{name}")
                lines[file].update(range(int(first), int(last) + 1))
        return {file: frozenset(numbers) for file, numbers in lines.items()}

    def identify(self, entry: Entry, inventory: Inventory) -> str | None:
        """A subtest stands for its parent where it failed, since the parent's own entry does not say why."""
        name, slash, _ = entry.name.partition("/")
        bad = entry.outcome in ("failed", "flaky")
        packages = [each for each in self._packages if each in (entry.classname, entry.suite)]
        packages = packages or [each for each in self._packages if each.endswith(f"/{entry.classname}")]
        if name == "TestMain" and packages and bad:  # gotestsum's name for the failure of a package
            return OUTSIDE
        found = [test for package in packages if (test := self._ids.get((package, name)))]
        if len(found) != 1 or (slash and not bad) or (not slash and found[0] in self._failed_below):
            return None
        self._failed_below.update(found if slash else ())
        return found[0]

    def plain_command(self, condition: Condition, inventory: Inventory) -> list[str] | None:
        tests = [self._tests[test] for test in condition.order if test != OUTSIDE]
        packages = {package for package, _ in tests}
        if (
            condition[CPU_LOAD]
            or not self.launcher.pasteable
            or len(packages) != 1
            or len(set(tests)) > MOST_PLAIN_TESTS
        ):
            return None
        words = split_assignments(self.launcher.command)[1]
        command, package = GoCommand.of(words), packages.pop()
        selection = self._selection(package, [name for _, name in tests], condition[SHUFFLE])
        variables = self.launcher.command[: -len(words)]
        line = [*variables, command.go, "test", *command.flags, *selection, package, *command.for_binary]
        return with_variables(condition, line)

    def shows_failure(self, output: str) -> bool:
        """A package that does not compile has no time after its name."""
        return re.search(r"^FAIL\t\S+\t\d", output, re.MULTILINE) is not None


def _documents(text: str) -> Iterator[dict[str, list[str]]]:
    """`go list -json` prints one object after another, each starting a line."""
    return map(json.loads, filter(str.strip, re.split(r"^(?=\{)", text, flags=re.MULTILINE)))


def _doubt(line: str) -> int:
    """How unlikely it is that what this line of source printed is a failure."""
    if not line:  # a library's logger
        return 3
    if _FAILING.search(line):
        return 0
    return 2 if _LOGGING.search(line) else 1
