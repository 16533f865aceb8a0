"""Takes the user's `go test` or gotestsum command apart."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from flakefix_ci.domain.errors import UsageError

_BUILD = {"tags", "mod", "modfile", "overlay", "race", "msan", "asan"}
_VALUED = frozenset(
    """C asmflags bench benchtime blockprofile buildmode compiler count covermode coverpkg coverprofile cpu cpuprofile
    exec fuzz fuzztime gccgoflags gcflags installsuffix ldflags list memprofile mod modfile mutexprofile o outputdir
    overlay p parallel pgo pkgdir run shuffle skip tags timeout toolexec trace vet""".split()  # noqa: SIM905
)
# The lab decides these for each trial.
_OURS = {"count", "cover", "covermode", "coverpkg", "coverprofile", "failfast", "json", "run", "shuffle", "v", "bench"}


@dataclass(frozen=True)
class GoCommand:
    go: str
    flags: tuple[str, ...]
    """Each as one word, without those that the lab sets."""
    packages: tuple[str, ...]
    run: str
    """The user's own `-run`."""
    for_binary: tuple[str, ...]
    """Flags that the tests define themselves. They must come last."""

    @property
    def build_flags(self) -> list[str]:
        """Those that decide which files belong to a package."""
        return [flag for flag in self.flags if _name(flag) in _BUILD]

    @property
    def top_level(self) -> str:
        """The part of `run` that picks top-level tests."""
        return "|".join(levels[0] for levels in _alternatives(self.run))

    @property
    def subtests(self) -> str:
        """The rest of `run`, from its slash. Nothing if its alternatives differ in that."""
        rests = {"/".join(["", *levels[1:]]) for levels in _alternatives(self.run)}
        return rests.pop() if len(rests) == 1 else ""

    @classmethod
    def of(cls, words: Sequence[str]) -> "GoCommand":
        go, arguments, default = _go_test(list(words))
        flags, packages, run, rest = [], [], "", iter(arguments)
        for_binary: list[str] = []
        for word in rest:
            name = _name(word)
            if not word.startswith("-"):
                packages.append(word)
            elif name == "args":
                for_binary += [word, *rest]
            else:
                flag = f"{word}={next(rest, '')}" if name in _VALUED and "=" not in word else word
                if name == "run":
                    run = flag.partition("=")[2]
                elif name in _VALUED | _BUILD | {"short", "trimpath"} and name not in _OURS:
                    flags.append(flag)
                elif name not in _OURS:
                    for_binary.append(flag)
        return cls(go, tuple(flags), tuple(packages or default), run, tuple(for_binary))


def _alternatives(pattern: str) -> list[list[str]]:
    """Go splits `-run` at each `|` and then each `/` that no brackets hold."""
    found, depth = [[""]], 0
    for token in re.findall(r"\\.|\[(?:\[:\w+:\]|\\.|[^\]\\])*\]|.", pattern, re.DOTALL):
        depth += (token == "(") - (token == ")")
        if token == "|" and not depth:
            found.append([""])
        elif token == "/" and not depth:
            found[-1].append("")
        else:
            found[-1][-1] += token
    return found


def _name(flag: str) -> str:
    return flag.lstrip("-").partition("=")[0].removeprefix("test.")


def is_direct(words: Sequence[str]) -> bool:
    """Whether the command is `go test` or gotestsum itself, and not a Makefile's target or a script."""
    return _is_go_test(words) or any(os.path.basename(word).startswith("gotestsum") for word in words)


def _is_go_test(words: Sequence[str]) -> bool:
    return list(words[1:2]) == ["test"] and os.path.basename(words[0]).startswith("go")


def _go_test(words: list[str]) -> tuple[str, list[str], list[str]]:
    """The go program, the arguments of `go test`, and the packages that are meant if those name none."""
    if _is_go_test(words):
        return words[0], words[2:], ["."]
    if not is_direct(words):
        raise UsageError("For Go, give the `go test` or `gotestsum` command itself, as in `-- go test ./...`.")
    cut = words.index("--") if "--" in words else len(words)
    own, passed = words[:cut], words[cut + 1 :]
    if "--raw-command" in own:
        return _go_test(passed)
    listed = [word.partition("=")[2] for word in own if word.startswith("--packages=")]
    listed += [own[index + 1] for index, word in enumerate(own[:-1]) if word == "--packages"]
    return "go", passed, " ".join(listed).split() or (["."] if passed else ["./..."])
