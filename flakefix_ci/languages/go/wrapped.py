"""Learns which `go test` a Makefile or a script runs, by standing in for `go` while it runs once."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.languages.common.runner import Invocation
from flakefix_ci.languages.common.steps import quoted
from flakefix_ci.languages.go.command import GoCommand
from flakefix_ci.workspace.launch import Launcher, split_assignments, with_assignments

_STAND_IN = r"""#!/bin/sh
[ "$1" = test ] || exec {go} "$@"
kept={folder}/call-$(ls {folder} | wc -l | xargs printf %05d)-$$
mkdir "$kept" && printf '%s\0' "$PWD" "$@" >"$kept/arguments" && env -0 >"$kept/environment"
"""
_THE_WRAPPERS_OWN = re.compile(r"_|OLDPWD|PWD|PATH|SHLVL|MAKE\w*|MFLAGS|GOCACHE|GOPATH|GOVERSION")


def standing_in(launcher: Launcher, folder: Path) -> Invocation:
    path = launcher.environment(Condition()).get("PATH", os.defpath)
    if not (go := shutil.which("go", path=path)):
        raise InfrastructureError("Found no `go`. Install it, or put it on PATH.")
    stand_in = folder / "bin" / "go"
    stand_in.parent.mkdir()
    stand_in.write_text(_STAND_IN.format(go=quoted(go), folder=quoted(folder)))
    stand_in.chmod(0o755)
    return Invocation(launcher.command, {"PATH": os.pathsep.join([str(stand_in.parent), path])})


def unwrapped(launcher: Launcher, folder: Path) -> Launcher | None:
    """The first `go test` that was asked for, with the packages of later ones that differ in nothing else."""
    calls = [(path / "arguments").read_text().split("\0")[:-1] for path in sorted(folder.glob("call-*"))]
    if not calls or not (cwd := Path(calls[0][0])).is_relative_to(launcher.site.root):
        return None
    first, *later = (GoCommand.of(["go", *words]) for where, *words in calls if where == calls[0][0])
    alike = (each for each in later if replace(each, packages=first.packages) == first)
    packages = dict.fromkeys(package for each in (first, *alike) for package in each.packages)
    words = ["go", "test", *first.flags, *([f"-run={first.run}"] if first.run else []), *packages, *first.for_binary]

    usual, variables = launcher.environment(Condition()), split_assignments(launcher.command)[0]
    for entry in (min(folder.glob("call-*")) / "environment").read_text(errors="replace").split("\0")[:-1]:
        name, _, value = entry.partition("=")
        if usual.get(name) != value and name.isidentifier() and not _THE_WRAPPERS_OWN.fullmatch(name):
            variables[name] = value.replace(str(launcher.site.root), str(launcher.site.origin))
    return replace(
        launcher,
        folder=cwd.relative_to(launcher.site.root).as_posix(),
        command=tuple(with_assignments(variables, words)),
        pasteable=cwd == launcher.cwd,
    )
