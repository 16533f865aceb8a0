"""The build tool compiles and says how it would start the test JVM. Each trial then starts that JVM on the probe."""

import glob
import json
import os
import re
import shlex
import shutil
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from flakefix_ci.domain.conditions import Condition, clock_offset
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.domain.factors import CLOCK
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.suites import Case, Inventory
from flakefix_ci.domain.trials import Execution, Limits, Trial, Watch
from flakefix_ci.languages.common.records import Record, failure, read_records, still_loading, unfinished
from flakefix_ci.languages.common.runner import FROM_OUTSIDE, CommandRunner, Invocation, Request
from flakefix_ci.languages.common.steps import in_turn, quoted
from flakefix_ci.languages.jvm.builds import Builds, Module
from flakefix_ci.process import Finished
from flakefix_ci.workspace.launch import Launcher

_BUILD_SECONDS = 3600.0
_SHORT_BUILD_SECONDS = 60.0
"""In a build that is shorter, the optimising compiler costs more than it saves."""
_SOURCES = (".java", ".kt", ".groovy", ".scala")
_FRAME = re.compile(r"^\s*at (?:\S+/)?([\w.$]+)\.[^.(]+\(([^:()]+):(\d+)\)", re.MULTILINE)
_FAKETIME = ("/usr/lib/*/faketime/libfaketimeMT.so.1", "/usr/lib*/faketime/libfaketimeMT.so.1")
# A coverage agent only slows a trial down.
_UNWANTED = re.compile(r"-javaagent:.*jacoco|-Djava\.io\.tmpdir=")


class BuildFailed(InfrastructureError):
    pass


class Jvm(CommandRunner):
    tool: str

    def __init__(self, launcher: Launcher) -> None:
        super().__init__(launcher)
        self._faketime = next((path for pattern in _FAKETIME for path in glob.glob(pattern)), None)
        self.abilities = FROM_OUTSIDE | {"order", "twice"} | ({"clock"} if self._faketime else set())
        self._builds = Builds(launcher.site.root, launcher.site.private / "builds")
        self._builds_are_short = False
        self._modules: list[Module] = []
        self._reported: dict[tuple[str, str], str] = {}
        self._files: dict[str, list[str]] = defaultdict(list)
        """The project's sources, by their own names."""

    @abstractmethod
    def build(self, folder: Path) -> Invocation:
        """The user's command, changed to write into `folder` how it would start each test JVM, and to run no test."""

    @abstractmethod
    def modules(self, folder: Path) -> Iterator[Module]: ...

    def collect(self, limits: Limits) -> Inventory:
        self._prepare(limits)
        self._files.clear()
        for folder, _, names in os.walk(self.launcher.site.root):
            for name in (name for name in names if name.endswith(_SOURCES)):
                self._files[name].append(self.from_root(os.path.join(folder, name)))
        found = {each["id"]: each for module in self._modules for each in module.cases}
        return Inventory(tuple(map(self._case, found.values())))

    def _case(self, record: Record) -> Case:
        test = record["id"]
        owner, _, method = test.partition("::")
        *_, short = owner.split(".")
        for classname in (owner, record["group"]):
            self._reported[classname, method] = test
            self._reported.setdefault((classname, record["title"]), test)
        aliases = tuple(f"{name}{joint}{method}" for name in (owner, short) for joint in "#.")
        return Case(test, self._source_of(owner), (*short.split("$"), method), aliases=aliases)

    def _source_of(self, owner: str, name: str = "") -> str:
        """The file of a class. In Kotlin it need not be named after the class, nor lie in its package's folder."""
        package, _, short = owner.partition("$")[0].rpartition(".")
        named = [path for each in ([name] if name else [short + x for x in _SOURCES]) for path in self._files[each]]
        folder = f"/{package.replace('.', '/')}" if package else ""
        if placed := [path for path in named if f"/{os.path.dirname(path)}".endswith(folder)]:
            return placed[0]
        kotlin = (path for each, paths in self._files.items() if each.endswith(".kt") for path in paths)
        header = rf"^package {re.escape(package)}(?![\w.])" if package else r"\A(?!.*^package )"
        declared = re.compile(header + ("" if name else rf".*\bclass `?{re.escape(short)}(?!\w)"), re.M | re.S)
        root = self.launcher.site.root
        candidates = named if name else (*named, *kotlin)
        return next((path for path in candidates if declared.search((root / path).read_text(errors="replace"))), "")

    def _prepare(self, limits: Limits) -> None:
        """Put the build of the present sources in place."""
        version = self._builds.version()
        if (modules := self._builds.restore(version)) is None:
            with self.scratch() as folder:
                modules = self._compile(folder, limits)
                for index, module in enumerate(modules):
                    self._list(module, folder / f"list-{index}", limits)
            self._builds.keep(version, modules)
        self._modules = modules

    def _compile(self, folder: Path, limits: Limits) -> list[Module]:
        build = self.build(folder)
        usual = self.launcher.environment(Condition()).get("JAVA_TOOL_OPTIONS", "")
        quick = f"-XX:TieredStopAtLevel=1 {usual}"
        if self._builds_are_short:
            build = replace(build, env={**build.env, "JAVA_TOOL_OPTIONS": quick})
        finished = self.execute(build, limits, _BUILD_SECONDS)
        modules = list(self.modules(folder)) if finished.status == 0 else []
        if not modules:
            cause = "started no test JVM" if finished.status == 0 else "could not build the tests"
            raise BuildFailed(f"{self.tool} {cause}. Check the command.\n{finished.output[-4000:].strip()}")
        self._builds_are_short = finished.seconds < _SHORT_BUILD_SECONDS
        for module in modules:
            if module.env.get("JAVA_TOOL_OPTIONS") == quick:  # the tests' JVM keeps the project's own options
                del module.env["JAVA_TOOL_OPTIONS"]
        return modules

    def _list(self, module: Module, folder: Path, limits: Limits) -> None:
        folder.mkdir()
        lines = [*self._probe_for(module, folder), self._java(module, ["list"], folder, Condition())]
        finished = self.load(in_turn(self.launcher, [" && ".join(lines)], folder), limits, _BUILD_SECONDS, folder)
        if finished.status != 0:
            raise BuildFailed(
                "flakefix could not list the tests. It needs a JDK, and JUnit 4 or the JUnit Platform with its "
                f"launcher; for another framework use the generic runner.\n{finished.output[-3000:].strip()}"
            )
        module.cases = read_records(folder / "records")["case"]

    def _probe_for(self, module: Module, folder: Path) -> list[str]:
        """The line that compiles those parts of the probe for which the module has the framework, if that is due."""
        jars = " ".join(map(os.path.basename, module.classpath))
        platform = "junit-platform-engine" in jars
        four = "junit-vintage" in jars if platform else bool(re.search(r"\bjunit(4|-4|-debian|\.jar)", jars))
        parts = ["Probe", "Hooks", *(["OnPlatform"] if platform else []), *(["OnJUnit4"] if four else [])]
        classes = self.launcher.site.private / "-".join([*parts, re.sub(r"\W", "_", module.java)[-100:]])
        module.classpath.append(str(classes))
        if classes.exists():
            return []
        javac = os.path.join(os.path.dirname(os.path.realpath(shutil.which(module.java) or module.java)), "javac")
        sources = [str(Path(__file__).with_name(f"{part}.java")) for part in parts]
        words = ["-proc:none", "-nowarn", "-cp", os.pathsep.join(module.classpath), "-d", str(folder / "out"), *sources]
        (folder / "javac").write_text(_argument_file(words))
        (folder / "out").mkdir()
        compiler = shlex.join([javac if os.path.exists(javac) else "javac", "-J-XX:TieredStopAtLevel=1"])
        return [f"{compiler} {quoted(f'@{folder}/javac')}", f"mv {quoted(folder / 'out')} {quoted(classes)}"]

    def _java(self, module: Module, plan: Sequence[str], folder: Path, condition: Condition) -> str:
        site, path = self.launcher.site, folder / f"plan-{len(os.listdir(folder))}"
        given = [*(f"class {name}" for name in module.classes), *(f"tag {tag}" for tag in module.tags), *plan]
        path.write_text("\n".join(given), encoding="utf-8")
        # The JVM takes its home and temporary folders from no variable.
        options = [f"-Duser.home={site.home}", f"-Djava.io.tmpdir={site.temp}"]
        options += [option for option in module.options if not _UNWANTED.match(option)]
        env = module.env | {"CLASSPATH": os.pathsep.join(module.classpath)}
        if condition[CLOCK] and self._faketime:
            env |= {"LD_PRELOAD": self._faketime, "FAKETIME": f"{clock_offset(condition):+.0f}"}
            env |= {"FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0"}
        words = [*map("=".join, env.items()), module.java, *options, "flakefix.Probe", str(path), f"{folder}/records"]
        return f"(mkdir -p {quoted(module.folder)} && cd {quoted(module.folder)} && exec env {shlex.join(words)})"

    def run(
        self, condition: Condition, inventory: Inventory, watch: Watch, limits: Limits, warm: Hashable | None
    ) -> Trial:
        try:
            self._prepare(limits)
        except BuildFailed as error:
            return Trial(condition, (), errors=(str(error),))
        return super().run(condition, inventory, watch, limits, warm)

    def invocation(self, request: Request) -> Invocation:
        """Each module has JVMs of its own, and the last test's goes last."""
        steps = []
        for module in self._modules:
            known = {each["id"]: each["key"] for each in module.cases}
            tests = list(known) if request.whole else [test for test in request.tests if test in known]
            for together in module.by_jvm(tests) if tests else ():
                plan = [f"run {test}\t{known[test]}" for test in together]
                steps.append((request.tests[-1] in known, self._java(module, plan, request.folder, request.condition)))
        lines = [line for _, line in sorted(steps, key=lambda step: step[0] and not request.whole)]
        return in_turn(self.launcher, lines, request.folder)

    def loading(self, folder: Path) -> str | None:
        owner = still_loading(folder / "records")
        return owner and (self._source_of(owner) or owner)

    def running(self, request: Request) -> str | None:
        return unfinished(request.folder / "records")

    def read(self, request: Request, finished: Finished) -> Trial:
        records, executions = read_records(request.folder / "records"), []
        for result in records["result"]:
            test, seconds = result["test"], float(result["seconds"])
            if result["status"] != "failed":
                executions.append(Execution(test, result["status"], seconds))
            elif case := request.inventory.by_id.get(test):
                executions.append(replace(self._failure(case, result), seconds=seconds))
        errors = tuple(f"{each['where']}: {each['error']}: {each['message']}" for each in records["error"])
        return Trial(request.condition, tuple(executions), errors=errors)

    def _failure(self, case: Case, result: Record) -> Execution:
        frames = []
        for owner, name, line in _FRAME.findall(result["stack"]):
            if self._files.get(name) and (file := self._source_of(owner, name)):
                frames.append((file, int(line)))
        error, root = result["error"], self.launcher.site.root
        details = re.sub(
            r"(?m)^\s*at (\S+/)?(org\.junit|jdk\.internal|java\.|sun\.|flakefix\.).*\n", "", result["stack"]
        )
        return failure(case.id, error, result["message"] or error, details, frames, own_file=case.file, root=root)

    def identify(self, entry: Entry, inventory: Inventory) -> str | None:
        """Reports add parameters and an invocation's number, as in `adds(int)[2]`, but a name may hold brackets too."""
        cuts = [found.start() for found in re.finditer(r"[(\[{]", entry.name)]
        names = (entry.name[:cut].strip() for cut in (None, *reversed(cuts)))
        return next(filter(None, (self._reported.get((entry.classname, name)) for name in names)), None)


def _argument_file(words: Sequence[str]) -> str:
    return "\n".join(json.dumps(word, ensure_ascii=False) for word in words)
