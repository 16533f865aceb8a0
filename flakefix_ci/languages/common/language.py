"""What a language tells the rest of flakefix. Heavy parts are named as `module:name`, and load when they are used."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True, eq=False)
class Toolchain:
    """A test runner: how to recognise it, drive it, and have it write a JUnit report in CI."""

    name: str
    adapter: str
    """A `Runner`, made from a `Launcher`."""
    programs: tuple[str, ...]
    """The words that show it in a command."""
    phrase: str = ""
    """A regex for several words that do, where one alone does not."""
    runs_tests: str = ""
    """A regex that such a command matches if it runs tests, and does not only build or install."""
    markers: tuple[str, ...]
    """Files at the top of such a project."""
    tests: str
    """A regex for the path of a test file."""
    command: str
    wrapper: str = ""
    """A script that projects commit, to call in the program's place."""
    image: str
    install: str = ""
    report: str = "junit.xml"
    report_variable: str = ""
    """It must name the report."""
    flags: str = ""
    """They write the report."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """They add the retries and file names to it."""
    needs: str = ""
    """What the flags need."""
    advice: str = ""

    def is_program(self, word: str) -> bool:
        """Also true of a path, as in `node_modules/vitest/vitest.mjs`."""
        return re.sub(r"(\.m?js|@.*)$", "", os.path.basename(word)) in self.programs

    def starts(self, words: Sequence[str]) -> bool:
        """Whether its part of a command begins with the first of those words."""
        line = " ".join([os.path.basename(words[0]), *words[1:]])
        return self.is_program(words[0]) or bool(self.phrase and re.match(rf"({self.phrase})( |$)", line))

    def is_wrapped_in(self, words: Sequence[str]) -> bool:
        """Whether the command names no runner, but is one of those that usually start this one."""
        return False

    def is_used_in(self, folder: Path) -> bool:
        return any((folder / name).exists() for name in self.markers)

    def usual_command(self, folder: Path) -> str:
        """For a fresh CI job."""
        if self.wrapper and (folder / self.wrapper).exists():
            return f"./{self.wrapper} {self.command.partition(' ')[2]}"
        return self.command

    def new_job(self, folder: Path) -> tuple[list[str], str]:
        """The lines that install the tests' tools in an empty image, and the command that then runs them."""
        return [self.install] if self.install else [], self.usual_command(folder)

    def local_command(self, folder: Path) -> Sequence[str]:
        """What runs the folder's tests on this machine. Empty if they are not this runner's."""
        return shlex.split(self.usual_command(folder)) if self.is_used_in(folder) else ()

    def report_of(self, command: str) -> str:
        """Where `reporting` has that command write its reports."""
        return self.report

    def reporting(self, command: str, has_report: bool) -> str:
        """The command, changed to write a report unless it has one, and to name its retries in the log."""
        return command if has_report or not self.flags else with_flags(command, self.flags)


def with_flags(command: str, flags: str) -> str:
    through_npm = re.match(r"(\w+=\S* )*npm ", command) and "--" not in command.split()
    return f"{command} -- {flags}" if through_npm else f"{command} {flags}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Language:
    name: str
    toolchains: tuple[Toolchain, ...]
    rules: Mapping[str, str]
    """The guards' `SourceRules`, by the suffix of a file."""
    editor: str = "flakefix_ci.domain.edits:Editor"
    """An `Editor`. The default can write nothing."""
    slow_imports: tuple[str, ...] = ()
    """The editor's libraries that are worth importing ahead of need, each after its parent package."""
    instrumenter: str = ""
    """An `Instrumenter`. Without one, no statement can be paused."""
    unwrap: Callable[[Sequence[str], Path], Sequence[str]] = lambda command, folder: command
    """The command behind one such as `npm test`, if it is run in that folder."""
    steps: Callable[[Sequence[str], Path], Iterable[Sequence[str]]] = lambda command, folder: ()
    """Like `unwrap`, but all the commands, the last first. An option added to `command` may not reach them."""
    enter: str = ""
    """Turns a `Launcher` for a manager of environments, such as tox, into one for the runner inside it."""
    spread: str = ""
    """Makes a `Runner` from a `Launcher` whose command runs several packages' suites, and None from any other."""
