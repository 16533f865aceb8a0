"""Runs the suites of a workspace's packages as one.

Each package's script is started directly. Turborepo and its like would answer from their caches, hold back the
probe's variables, and stop at the first package that fails.
"""

import pkgutil
import posixpath
import re
import shlex
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.domain.reports import Entry
from flakefix_ci.domain.suites import OUTSIDE, Inventory
from flakefix_ci.domain.trials import Limits, Trial, Watch
from flakefix_ci.languages.javascript import narrowed, runner_in, step_with_tests
from flakefix_ci.languages.javascript.node.adapter import NodeRunner
from flakefix_ci.languages.javascript.scripts import manifest
from flakefix_ci.languages.javascript.workspaces import Spread, package_folders, spread_of
from flakefix_ci.workspace.launch import Launcher, split_assignments, with_assignments

_PLACEHOLDER = re.compile(r"(echo [^&;]*|true|exit \d)( && exit \d)?")


def spread(launcher: Launcher) -> "Packages | None":
    variables, words = split_assignments(step_with_tests(launcher.command, launcher.cwd))
    if not (asked := spread_of(words)):
        return None
    chosen = list(_chosen(launcher, asked))
    if not (runners := dict(_runners(launcher, chosen, asked, variables))):
        raise InfrastructureError(
            f"`{shlex.join(words)}` runs Vitest, Jest, Mocha, Playwright or `node --test` in no package of the "
            "workspace. Give the command of one that does; or have the tests write JUnit reports, and set `junit`."
        )
    return Packages(
        runners, [each for each in chosen if each not in runners and _has_tests(launcher.cwd / each, asked)]
    )


def _patterns(folder: Path) -> list[str]:
    listed = manifest(folder).get("workspaces")
    if (path := folder / "pnpm-workspace.yaml").is_file():
        try:
            listed = yaml.safe_load(path.read_bytes())
        except yaml.YAMLError as error:
            raise UsageError(f"pnpm-workspace.yaml is not YAML: {error}. Correct it.") from error
    listed = listed.get("packages") if isinstance(listed, dict) else listed
    return list(map(str, listed)) if isinstance(listed, list) else []


def _chosen(launcher: Launcher, asked: Spread) -> Iterator[str]:
    for folder in package_folders(launcher.cwd, _patterns(launcher.cwd)):
        if asked.chooses(str(manifest(launcher.cwd / folder).get("name", "")), folder):
            yield folder


def _has_tests(folder: Path, asked: Spread) -> bool:
    scripts = manifest(folder).get("scripts")
    texts = [str(scripts.get(name, "")) for name in asked.scripts] if isinstance(scripts, dict) else []
    return any(text and not _PLACEHOLDER.fullmatch(text) for text in texts)


def _runners(
    launcher: Launcher, folders: Sequence[str], asked: Spread, variables: Mapping[str, str]
) -> Iterator[tuple[str, NodeRunner]]:
    for folder in folders:
        commands = (["npm", "run", script, "--", *asked.arguments] for script in asked.scripts)
        for command in commands:
            if toolchain := runner_in(step_with_tests(command, launcher.cwd / folder)):
                own = posixpath.normpath(posixpath.join(launcher.folder, folder))
                inner = replace(launcher, folder=own, command=tuple(with_assignments(variables, command)))
                yield folder, pkgutil.resolve_name(toolchain.adapter)(narrowed(inner))
                break


class Packages:
    def __init__(self, runners: Mapping[str, NodeRunner], left_out: Sequence[str]) -> None:
        """By their folders, from the workspace's root."""
        self._runners, self._left_out = runners, left_out
        self._inventories: dict[str, Inventory] = {}
        self._homes: dict[str, str] = {}
        first, *others = runners.values()
        for each in others:
            each.share_packages(first)
        self.abilities = frozenset.intersection(*(each.abilities for each in runners.values()))

    def collect(self, limits: Limits) -> Inventory:
        found = {folder: runner.collect(limits) for folder, runner in self._runners.items()}
        self._inventories = self._inventories or found  # trials are given the first, which is the unpatched code's
        self._homes |= {test: folder for folder, each in found.items() for test in each.ids}
        runners = self._runners.values()
        return Inventory(
            tuple(case for each in found.values() for case in each.cases),
            tuple(error for each in found.values() for error in each.errors),
            frozenset(f"{each.name} in {each.launcher.folder}/" for each in runners),
            outside=True,
            notes=tuple(
                f"Left out {each}/, whose script starts no runner that flakefix knows." for each in self._left_out
            ),
        )

    def _part(self, condition: Condition, folder: str) -> Condition:
        def own(tests: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(test for test in tests if test == OUTSIDE or self._homes.get(test) == folder)

        return replace(condition, order=own(condition.order), imports=own(condition.imports))

    def run(
        self, condition: Condition, inventory: Inventory, watch: Watch, limits: Limits, warm: Hashable | None
    ) -> Trial:
        """Packages share only files and services, so each runs by itself, and the last test's goes last."""
        tests = (*(condition.imports if OUTSIDE in condition.order else ()), *condition.order)
        folders = list(dict.fromkeys(self._homes[test] for test in reversed(tests) if test in self._homes))[::-1]
        if not condition.order:
            folders = [folder for folder, each in self._inventories.items() if each.cases]
        folders = folders or list(self._runners)[:1]
        trials = [
            self._runners[folder].run(
                self._part(condition, folder),
                self._inventories[folder],
                watch if folder == folders[-1] else Watch(),
                limits,
                warm,
            )
            for folder in folders
        ]
        executions = [each for trial in trials for each in trial.executions]
        outside = sorted((each for each in executions if each.test == OUTSIDE), key=lambda x: x.status != "failed")
        known = len(outside) == len(trials) or any(each.status == "failed" for each in outside)
        return replace(
            trials[-1],
            condition=condition,
            executions=(*(outside[:1] if known else ()), *(each for each in executions if each.test != OUTSIDE)),
            seconds=sum(trial.seconds for trial in trials),
            output="".join(trial.output for trial in trials),
            errors=tuple(error for trial in trials for error in trial.errors),
        )

    def identify(self, entry: Entry, inventory: Inventory) -> str | None:
        found = {runner.identify(entry, self._inventories[folder]) for folder, runner in self._runners.items()} - {None}
        return found.pop() if len(found) == 1 else None

    def plain_command(self, condition: Condition, inventory: Inventory) -> list[str] | None:
        folder, *others = {self._homes.get(test) for test in condition.order} or [None]
        if folder is None or others:
            return None
        command = self._runners[folder].plain_command(self._part(condition, folder), self._inventories[folder])
        variables, words = split_assignments(command or ())
        return command and with_assignments(variables, [words[0], "--prefix", folder, *words[1:]])

    def run_plain(self, command: list[str], timeout: float) -> bool:
        variables, (program, _, folder, *words) = split_assignments(command)
        return self._runners[folder].run_plain(with_assignments(variables, [program, *words]), timeout)

    def close(self) -> None:
        for runner in self._runners.values():
            runner.close()
