"""Asks Gradle, through an init script, how each test task would start its JVM."""

import json
from collections.abc import Iterator
from pathlib import Path

from flakefix_ci.languages.common.runner import Invocation
from flakefix_ci.languages.jvm.adapter import Jvm
from flakefix_ci.languages.jvm.builds import Module


class Gradle(Jvm):
    tool = "Gradle"

    def build(self, folder: Path) -> Invocation:
        command = [word for word in self.launcher.command if word not in ("--daemon", "--configuration-cache")]
        # A daemon would outlive the trial, and a stored configuration would skip the script.
        options = ["--no-daemon", "-Dorg.gradle.configuration-cache=false", f"-Dflakefix.folder={folder}"]
        return Invocation([*command, *options, "--init-script", str(Path(__file__).with_name("describe.gradle"))])

    def modules(self, folder: Path) -> Iterator[Module]:
        for path in sorted(folder.glob("*.json")):
            yield Module(**json.loads(path.read_bytes()))
