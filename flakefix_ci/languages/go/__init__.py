"""Go, with `go test`, also behind gotestsum."""

import re
from collections.abc import Sequence

from flakefix_ci.languages.common.language import Language, Toolchain


class _GoTest(Toolchain):
    def is_wrapped_in(self, words: Sequence[str]) -> bool:
        return re.fullmatch(r"make \S*test\S*", " ".join(words)) is not None

    def reporting(self, command: str, has_report: bool) -> str:
        if has_report:
            return command
        command = command.replace("go test", "go run gotest.tools/gotestsum@latest --", 1)
        return re.sub(r"gotestsum(@\S+)?", r"\g<0> --junitfile junit.xml", command, count=1)


LANGUAGE = Language(
    name="Go",
    toolchains=(
        _GoTest(
            name="go",
            adapter=f"{__name__}.adapter:Go",
            programs=("go", "gotestsum"),
            runs_tests=r"go test( |$)|gotestsum",
            markers=("go.mod",),
            tests=r"_test\.go$",
            command="go test ./...",
            image="golang:1",
        ),
    ),
    editor=f"{__name__}.edits:GoEditor",
    instrumenter=f"{__name__}.hooks:GoHooks",
    rules={".go": f"{__name__}.dialect:RULES"},
)
