"""Learns how Surefire would start each test JVM, by standing in for that JVM."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.languages.common.runner import Invocation
from flakefix_ci.languages.common.steps import quoted
from flakefix_ci.languages.jvm.adapter import Jvm
from flakefix_ci.languages.jvm.builds import Module

# Keeps the arguments, the environment and Surefire's property files, then lets the real JVM run with no test class.
_STAND_IN = r"""#!/bin/sh
kept=$(mktemp -d {folder}/fork-XXXXXX)
printf '%s\0' "$PWD" "$@" >"$kept/arguments"
env -0 >"$kept/environment"
for word; do
  if [ -d "$word" ]; then files=$word; elif [ -f "$files/$word" ] && [ "${{word#surefire}}" != "$word" ]; then
    cp "$files/$word" "$kept/$word" && grep -Ev '^(tc\.|forkTestSet=)' "$kept/$word" >"$files/$word"
  fi
done
exec {java} -XX:TieredStopAtLevel=1 "$@"
"""
_OPTIONS = (
    "--batch-mode",
    "-DforkCount=1",
    "-DfailIfNoTests=false",
    "-Dsurefire.failIfNoSpecifiedTests=false",
    "-Dsurefire.useModulePath=false",
    "-Dmaven.test.failure.ignore=true",
    "-Dmaven.install.skip=true",  # a patched build must not reach the user's repository
    "-Dmaven.deploy.skip=true",
    "-Djacoco.skip=true",
)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "f": "\f"}
_MAVENS_OWN = re.compile(r"_|OLDPWD|PWD|SHLVL|TZ|MAVEN_\w+|_FLAKEFIX\w+")


class Maven(Jvm):
    tool = "Maven"

    @property
    def _real_java(self) -> str:
        env = self.launcher.environment(Condition())
        found = f"{env['JAVA_HOME']}/bin/java" if env.get("JAVA_HOME") else shutil.which("java", path=env.get("PATH"))
        if not found:
            raise InfrastructureError("Found no `java`. Install a JDK, or set JAVA_HOME.")
        return found

    def build(self, folder: Path) -> Invocation:
        stand_in = folder / "bin" / "java"
        stand_in.parent.mkdir()
        stand_in.write_text(_STAND_IN.format(folder=quoted(folder), java=quoted(self._real_java)))
        stand_in.chmod(0o755)
        return Invocation([*self.launcher.command, *_OPTIONS, f"-Djvm={stand_in}"])

    def modules(self, folder: Path) -> Iterator[Module]:
        forks = filter(None, map(self._module, folder.glob("fork-*")))
        # Surefire and Failsafe start the same module with different classes.
        found: dict[tuple[str, ...], Module] = {}
        for module in forks:
            if not module.classes_per_jvm:
                found[module.classpath[0], *module.classes] = module
            elif (first := found.setdefault((module.classpath[0], "", *module.tags), module)) is not module:
                first.classes = sorted({*first.classes, *module.classes})
        return (found[key] for key in sorted(found))

    def _module(self, fork: Path) -> Module | None:
        cwd, *words = (fork / "arguments").read_text().split("\0")[:-1]
        files = [
            _properties((fork / word).read_text("latin-1")) for word in words if re.match(r"surefire[^/]*tmp$", word)
        ]
        if not files:
            return None
        booter, system = files[0], files[1] if len(files) > 1 else {}

        def listed(prefix: str) -> list[str]:
            return [booter[f"{prefix}.{n}"] for n in range(len(booter)) if f"{prefix}.{n}" in booter]

        start = next((index for index, word in enumerate(words) if word in ("-jar", "-classpath", "-cp")), None)
        options = words[:start] if start is not None else [word for word in words if word.startswith("-")]
        classes = Path(booter.get("testClassesDirectory", cwd))
        # With `reuseForks` off, each JVM is told its one class. Several JVMs that are reused get theirs as they go.
        only = booter.get("forkTestSet", "").partition("|")[2]
        names = ([only] if only else listed("tc")) or [
            ".".join(path.relative_to(classes).with_suffix("").parts) for path in classes.glob("**/*Test*.class")
        ]
        usual = self.launcher.environment(Condition())
        variables = (
            each.partition("=") for each in (fork / "environment").read_text(errors="replace").split("\0")[:-1]
        )
        return Module(
            self._real_java,
            [*options, *(f"-D{name}={value}" for name, value in system.items())],
            [*listed("classPathUrl"), *(x for x in listed("surefireClassPathUrl") if "surefire" not in Path(x).name)],
            cwd,
            sorted(names),
            [*_tags(booter.get("groups", "")), *(f"-{tag}" for tag in _tags(booter.get("excludegroups", "")))],
            {
                name: value
                for name, _, value in variables
                if usual.get(name) != value and not _MAVENS_OWN.fullmatch(name)
            },
            classes_per_jvm=1 if only else 0,
        )


def _tags(text: str) -> list[str]:
    return [tag.strip() for tag in text.split(",") if tag.strip()]


def _properties(text: str) -> dict[str, str]:
    """As `java.util.Properties.store` writes them."""

    def unescaped(part: str) -> str:
        plain = re.sub(r"\\u(\w{4})|\\(.)", lambda x: chr(int(x[1], 16)) if x[1] else _ESCAPES.get(x[2], x[2]), part)
        return plain.encode("utf-16", "surrogatepass").decode("utf-16")

    pairs = re.findall(r"^(?![#!])((?:\\.|[^\\=\n])+)=(.*)$", text, re.MULTILINE)
    return {unescaped(key): unescaped(value) for key, value in pairs}
