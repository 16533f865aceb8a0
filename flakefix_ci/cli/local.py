"""What `reproduce`, `fix`, `prove` and `replay` share: their arguments, and the choice of suite."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import click

from flakefix_ci.cli.job_secrets import out_of_reach
from flakefix_ci.config import Settings, Suite, load_settings
from flakefix_ci.domain.errors import UsageError
from flakefix_ci.domain.text import slug
from flakefix_ci.journal import Journal
from flakefix_ci.lab.bench import Bench
from flakefix_ci.languages.detect import project_folder
from flakefix_ci.repair.bench import open_bench
from flakefix_ci.workspace import Repository, Sandbox

_Function = TypeVar("_Function", bound=Callable[..., Any])


class WithTestCommand(click.Command):
    """A command whose words after `--` are the project's test command, even when no test is named before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:cut])
        except click.UsageError as error:
            if cut == len(args) and (isinstance(error, click.NoSuchOption) or "extra argument" in error.message):
                ctx.fail(f"{error.message} If that is part of the test command, put `--` before the command.")
            raise
        words = args[cut + 1 :]
        ctx.params["command"] = words[0] if len(words) == 1 else tuple(words)  # one word may be a quoted line
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND]"]


def suite_options(function: _Function) -> _Function:
    for option in (
        click.option("--test-timeout", metavar="TIME", help="The time after which one test counts as hung."),
        click.option("--reset", metavar="LINE", help="A shell line that restores the database between trials."),
        click.option("--runner", metavar="NAME", help="The test runner, if the command does not show it."),
        click.option("--suite", "suite_name", metavar="NAME", help="Which [[suite]] of .flakefix.toml."),
    ):
        function = option(function)
    return function


def lab_options(function: _Function) -> _Function:
    path = click.Path(path_type=Path, readable=False)
    for option in (
        click.option("--json", "wants_json", is_flag=True, help="Print one JSON document."),
        click.option("--runs-dir", type=path, metavar="DIR", help="Where run folders go."),
        suite_options,
        click.option("--budget", metavar="TIME", help="The lab's time for one flake, such as 90s or 10m."),
        click.option("--log", "logs", type=path, metavar="FILE", multiple=True, help="That run's console log."),
        click.option(
            "--junit", "reports", type=path, metavar="REPORT", multiple=True, help="The failing run's report."
        ),
    ):
        function = option(function)
    return function


def patch_options(function: _Function) -> _Function:
    for option in (
        click.option("--allowlist", metavar="PATTERN", multiple=True, help="Product code that a patch may edit."),
        click.option("--greens", metavar="N", help="Green runs of the suite that a patch needs."),
    ):
        function = option(function)
    return function


@dataclass(frozen=True)
class Project:
    repository: Repository
    settings: Settings
    suite: Suite

    @classmethod
    def here(cls, test: str | None, suite_name: str | None, flags: Mapping[str, object]) -> "Project":
        repository = Repository.open(Path.cwd())
        settings = load_settings(repository.root, flags)
        here = Path.cwd().resolve().relative_to(repository.root)
        suite = _choose(settings.suites, suite_name, here, test)
        # A command typed here runs here.
        if suite.folder == "." and flags.get("command"):
            suite = replace(suite, folder=here.as_posix())
        elif suite.folder == "." and not suite.command:
            suite = replace(suite, folder=project_folder(repository.root, here).as_posix())
        return cls(repository, settings, suite)

    @contextlib.contextmanager
    def bench(self, commit: str | None) -> Iterator[Bench]:
        sandbox = Sandbox(self.repository, commit, self.settings.keep_home)
        in_job = os.environ.get("GITLAB_CI")
        hiding = out_of_reach(self.repository, self.settings) if in_job else contextlib.nullcontext()
        with hiding, sandbox, open_bench(sandbox, self.suite, self.settings) as bench:
            yield bench

    def journal(self, test: str | None) -> Journal:
        return Journal.create(self.settings.runs_dir or self.repository.runs_dir, slug(test or "report"))


def _choose(suites: Sequence[Suite], name: str | None, here: Path, test: str | None) -> Suite:
    if name is None and len(suites) == 1:
        return suites[0]
    path = here / (test or "").partition("::")[0]
    fitting = [each for each in suites if (each.name == name if name else path.is_relative_to(each.folder))]
    if not fitting:
        raise UsageError(f"Say which suite with --suite: {', '.join(each.name for each in suites)}.")
    return max(fitting, key=lambda each: len(Path(each.folder).parts))
