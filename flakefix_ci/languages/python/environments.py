"""Finds the environment and the runner's own command behind tox, Hatch, Poetry and their like.

They find their environment by the project's path, so in a copy each trial would make a new one. They are asked once,
in the checkout, and trials then start the runner themselves.
"""

import configparser
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from flakefix_ci.domain.errors import InfrastructureError
from flakefix_ci.languages.common.shell import commands_in
from flakefix_ci.languages.python import LANGUAGE, environment_in
from flakefix_ci.process import Finished
from flakefix_ci.workspace.launch import Launcher, split_assignments, with_assignments

_INSTALL_SECONDS = 1800.0
_PREFIX = ("python", "-c", "import sys; print(sys.prefix)")
_TOX_CHOICE = re.compile(r"(-[emfcx]|--(conf|workdir|root|override|skip-env))")
_HATCH_OWN = re.compile(r"-[rpca]|--(randomize|parallel|cover|cover-quiet|all)")
_HATCH_VALUED = re.compile(r"-py|-[ix]|--(python|include|exclude|retries|retry-delay)")


def enter(launcher: Launcher) -> Launcher:
    words = split_assignments(launcher.command)[1]
    names = [os.path.basename(word) for word in words]
    if "tox" in names and (names[0] in ("tox", "uvx") or names[names.index("tox") - 1] in ("-m", "run")):
        cut = names.index("tox") + 1
        return _tox(launcher, words[:cut], words[cut:])
    if names[0] == "hatch":
        return _hatch(launcher, words)
    if names[0] in ("poetry", "pipenv", "pdm") and words[1:2] == ["run"]:
        prefix = _last_line(launcher.ask([*words[:2], *_PREFIX]))
        return enter(_inside(launcher, Path(prefix), words[2:])) if prefix and words[2:] else launcher
    return _beside(launcher, words)


def _beside(launcher: Launcher, words: list[str]) -> Launcher:
    """A command that CI runs bare finds the checkout's environment, if it could not work without it."""
    folder, path = launcher.site.origin / launcher.folder, launcher.inherited.get("PATH")
    name = environment_in(folder)
    if not name or "/" in words[0] or not (folder / name / "bin" / words[0]).exists():
        return launcher
    works = shutil.which(words[0], path=path) is not None
    module = "pytest" if words[1:3] == ["-m", "pytest"] else "django" if words[1:2] == ["manage.py"] else ""
    if works and module:
        test = f"import importlib.util as u; raise SystemExit(not u.find_spec({module!r}))"
        works = launcher.ask([words[0], "-c", test]).status == 0
    return launcher if works else _inside(launcher, folder / name, words)


def _inside(launcher: Launcher, prefix: Path, words: Sequence[str], own: Mapping[str, str] | None = None) -> Launcher:
    """`own` are the variables that the manager would set."""
    program, here = prefix / "bin" / words[0], launcher.site.origin / launcher.folder
    named = "/" not in words[0] and program.exists()
    spelt = os.path.relpath(program, here) if prefix.is_relative_to(here) else str(program)
    variables = {**split_assignments(launcher.command)[0], **(own or {})}
    path = os.pathsep.join([str(prefix / "bin"), launcher.inherited.get("PATH", os.defpath)])
    return replace(
        launcher,
        command=tuple(with_assignments(variables, [spelt if named else words[0], *words[1:]])),
        inherited={**launcher.inherited, "VIRTUAL_ENV": str(prefix), "PATH": path},
        pasteable=launcher.pasteable and named,
    )


def _last_line(answer: Finished) -> str:
    return answer.output.strip().rpartition("\n")[2] if answer.status == 0 else ""


def _test_line(lines: Sequence[str]) -> list[str]:
    """The first that names a runner. A leading dash lets a line fail, in tox and Hatch alike."""
    commands = (words for line in lines for _, _, words in commands_in(re.sub(r"^[-!] ", "", line)))
    runs = (
        words
        for words in commands
        if any(each.starts(words[start:]) for each in LANGUAGE.toolchains for start in range(len(words)))
    )
    return next((words for words in runs if "install" not in words), [])


def _failed(tool: str, what: str, answer: Finished) -> InfrastructureError:
    return InfrastructureError(
        f"{tool} could not {what}. Check that the command works in the checkout. "
        f"Its output:\n{answer.output[-3000:].strip()}"
    )


def _no_runner(tool: str, where: str) -> InfrastructureError:
    return InfrastructureError(
        f"flakefix cannot drive this command of {tool}: {where} runs pytest, unittest or Django's `test`. "
        "Choose one that does, or give the runner's own command, such as `python -m pytest`."
    )


def _tox(launcher: Launcher, tox: list[str], arguments: list[str]) -> Launcher:
    """One environment serves: the first with tests that exists already, or else that tox can make."""
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    choice, keeping = [], False
    for word in arguments[:cut]:
        keeping = bool(_TOX_CHOICE.match(word)) if word.startswith("-") else keeping
        choice += [word] if keeping else []
    keys = ("commands", "change_dir", "set_env", "env_dir", "pass_env")
    answer = launcher.ask([*tox, "config", "--colored=no", "--hashseed=notset", *choice, "-k", *keys, *arguments[cut:]])
    config = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True, delimiters=("=",))
    if answer.status != 0 or "[testenv:" not in answer.output:
        raise _failed("tox", "list its environments, for which flakefix needs tox 4", answer)
    config.read_string(answer.output[answer.output.index("[testenv:") :])
    # A script that names no runner may still start one, but only the user can say that it is the suite.
    lines = {name: config[name].get("commands", "").splitlines() for name in config.sections()}
    found = {name: words for name in lines if (words := _test_line(lines[name]))}
    if not found and len(lines) == 1:
        found = {name: shlex.split(each[-1]) for name, each in lines.items() if each}
    if not found:
        raise _no_runner("tox", "none of the chosen environments")

    def exists(name: str) -> bool:
        return Path(config[name]["env_dir"], "bin/python").exists()

    others = _without_selection(choice)
    for name in sorted(found, key=lambda each: not exists(each)):
        if not exists(name):
            making = [*tox, "run", "--notest", *others, "-e", name.removeprefix("testenv:")]
            answer = launcher.ask(making, seconds=_INSTALL_SECONDS)
            if answer.status != 0 and exists(name):  # it has its Python, but not its packages
                break
        if exists(name):
            return _in_tox(launcher, config[name], found[name])
    raise _failed("tox", "make an environment for the tests", answer)


def _without_selection(choice: Sequence[str]) -> list[str]:
    kept, keeping = [], False
    for word in choice:
        keeping = not re.match(r"-[emf]", word) if word.startswith("-") else keeping
        kept += [word] if keeping else []
    return kept


def _in_tox(launcher: Launcher, section: Mapping[str, str], words: list[str]) -> Launcher:
    origin, folder = launcher.site.origin, Path(section["change_dir"]).resolve()
    if not folder.is_relative_to(origin) or folder.is_relative_to(section["env_dir"]):
        folder = origin / launcher.folder  # an empty folder, meant to keep the sources off the path
    passed = ["PATH", *(each.upper() for each in section["pass_env"].split())]

    def kept(variables: Mapping[str, str]) -> dict[str, str]:
        """What tox holds back, such as the address of a real database, must not reach the tests."""
        return {name: value for name, value in variables.items() if any(fnmatch(name.upper(), x) for x in passed)}

    pairs = (line.partition("=") for line in section["set_env"].splitlines())
    own = {name: value for name, _, value in pairs if name}
    usual = {name: own.pop(name) for name in list(own) if re.match(r"PIP_|TOX_|VIRTUAL_ENV$|PYTHONIOENCODING$", name)}
    moved = replace(
        launcher,
        folder=folder.relative_to(origin).as_posix(),
        command=tuple(with_assignments(kept(split_assignments(launcher.command)[0]), words)),
        inherited=kept(launcher.inherited) | usual,
        pasteable=folder == (origin / launcher.folder),
    )
    return _inside(moved, Path(section["env_dir"]), words, own)


def _hatch(launcher: Launcher, words: list[str]) -> Launcher:
    verb = next((index for index, word in enumerate(words) if word in ("run", "test")), 0)
    if words[verb - 1] in ("-e", "--env") and words[verb + 1 : verb + 2] in (["run"], ["test"]):
        verb += 1
    if not verb:
        return launcher
    answer = launcher.ask([words[0], "env", "show", "--json"])
    if not (listed := _last_line(answer)).startswith("{"):
        raise _failed("Hatch", "list its environments", answer)
    environments, options, rest = json.loads(listed), words[1:verb], words[verb + 1 :]
    given = {**launcher.inherited, **split_assignments(launcher.command)[0]}
    group = given.get("HATCH_ENV", "default")
    group = next((after for word, after in zip(options, words[2:], strict=False) if word in ("-e", "--env")), group)
    if words[verb] == "test":
        group, script, (wanted, rest) = "hatch-test", "run", _hatch_test(rest)
    else:
        wanted = next((word.partition("=")[2] for word in rest if re.match(r"\+py(thon)?=", word)), "")
        script, *rest = rest[next((i for i, word in enumerate(rest) if word[:1] not in "+-"), len(rest)) :] or [""]
        group, script = script.split(":", 1) if ":" in script else (group, script)
    names = [name for name in environments if name == group or name.startswith(f"{group}.")]
    if group == "default":  # its matrix has no prefix
        names = names or [name for name in environments if not name.startswith("hatch-")]
    version = wanted or "{}.{}".format(*sys.version_info)
    if not (name := next((each for each in names if re.search(rf"py{version}\b", each)), names and names[0])):
        raise _no_runner("Hatch", f"it has no environment {group!r} that")
    settings = environments[name]
    if lines := settings.get("scripts", {}).get(script):
        if not (line := _test_line(lines)):
            raise _no_runner("Hatch", f"no line of the script {script!r}")
        if words[verb] == "test":
            rest = [*settings.get("extra-args", ()), *(rest or settings.get("default-args", ["tests"]))]
    else:
        line = [script]
    shown = "import json, os; print(json.dumps(dict(os.environ)))"
    answer = launcher.ask([words[0], "run", f"{name}:python", "-c", shown], seconds=_INSTALL_SECONDS)
    if not (variables := _last_line(answer)).startswith("{"):
        raise _failed("Hatch", f"make the environment {name}", answer)
    inside, (own, line) = json.loads(variables), split_assignments(line)
    own = {key: inside[key] for key in settings.get("env-vars", ()) if key in inside} | own
    return _inside(launcher, Path(inside.get("VIRTUAL_ENV", "/")), [*line, *rest], own)


def _hatch_test(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """The version of Python that `hatch test` is asked for, and the arguments that it passes on."""
    passed: list[str] = []
    version, rest = "", iter(arguments)
    for word in rest:
        option, equals, value = word.partition("=")
        if word == "--":
            passed += rest
        elif _HATCH_VALUED.fullmatch(option):
            value = value if equals else next(rest, "")
            version = value if option in ("-py", "--python") else version
        elif not _HATCH_OWN.fullmatch(word):
            passed.append(word)
    return version, passed
