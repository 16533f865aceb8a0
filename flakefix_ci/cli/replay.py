"""`flakefix replay`."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, cast, get_args

import click

from flakefix_ci.cli.local import Project, WithTestCommand, suite_options
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.domain.factors import RIVALS
from flakefix_ci.domain.interruptions import Action, Interruption
from flakefix_ci.domain.patches import UNPATCHED
from flakefix_ci.domain.text import printable
from flakefix_ci.kinds import KINDS
from flakefix_ci.lab.bench import Bench
from flakefix_ci.lab.notebook import with_hash_seed
from flakefix_ci.lab.wording import describe
from flakefix_ci.repair.targets import resolve
from flakefix_ci.secrets import redact

_FACTORS = sorted((factor for kind in KINDS for factor in kind.factors), key=lambda each: each.rank)
_PLACE = "PATH:LINE:SECONDS[:PASS]"
_SPELT = re.compile(r"(.+?):(\d{1,7})(?:\.(\d{1,3}))?:(\d{1,2}(?:\.\d+)?)(?::([1-9]\d{0,6})(?:-(\d{1,7}))?)?")
F = TypeVar("F", bound=Callable[..., Any])


def _factor_options(command: F) -> F:
    for factor in reversed(_FACTORS):
        option = factor.option
        values: dict[str, Any] = {"type": option.parse, "multiple": factor.neutral == (), "metavar": option.metavar}
        if option.bounds:
            values["type"] = (click.IntRange if option.parse is int else click.FloatRange)(*option.bounds)
        if factor.neutral is False:
            values = {"is_flag": True}
        command = click.option(option.flag, factor.name, help=option.help, **values)(command)
    return command


def _interruption(bench: Bench, test: str, action: Action, text: str) -> Interruption:
    if not (match := _SPELT.fullmatch(text)) or int(match[6] or match[5] or 1) < int(match[5] or 1):
        raise UsageError(f"--{action} {text} is not {_PLACE}. Write it as in src/outbox.py:21:0.25.")
    path, line, slot, seconds, first, last = match.groups()
    statements = bench.hooks.around(test, UNPATCHED).on_line(path, int(line))
    if not (found := next((each for each in statements if each.slot == int(slot or 0)), None)):
        raise UsageError(
            f"No statement that the test can reach starts at {path}:{line}. Give the path from the repository's root. "
            "If the file has changed since the command was printed, correct the line."
        )
    return Interruption(found, float(seconds), range(int(first or 1), int(last or first or 1) + 1), action)


@click.command(cls=WithTestCommand)
@click.argument("test")
@click.option("--after", metavar="TEST", multiple=True, help="Run this test first, in the same process. Repeatable.")
@click.option("--load", metavar="TEST", multiple=True, help="Load this test's file without running it. Repeatable.")
@click.option("--load-all", is_flag=True, help="Load every test file.")
@click.option("--pause", metavar=_PLACE, multiple=True, help="Let that statement run late. Repeatable.")
@click.option("--collect", metavar=_PLACE, multiple=True, help="Collect garbage there, and not before.")
@click.option("--meanwhile", metavar=_PLACE, multiple=True, help="Run the rivals there, and wait that long at most.")
@_factor_options
@click.option("--repeat", type=click.IntRange(1), default=1, metavar="N", help="Run up to N times, until it fails.")
@suite_options
def replay(
    test: str,
    after: tuple[str, ...],
    load: tuple[str, ...],
    load_all: bool,
    repeat: int,
    suite_name: str | None,
    **flags: object,
) -> None:
    """Run TEST under a condition, in a copy of the working tree. Exits 1 if it fails and 0 if it passes."""
    condition = Condition()
    for factor in _FACTORS:
        if (value := flags.pop(factor.name)) is not None:
            condition = condition.given(factor, value)
    spelt = [(action, text) for action in get_args(Action) for text in cast(tuple[str, ...], flags.pop(action))]
    with Project.here(test, suite_name, flags).bench(None) as bench:
        *order, test = (resolve(name, bench.inventory) for name in (*after, test))
        imports = bench.every_file if load_all else tuple(resolve(name, bench.inventory) for name in load)
        condition = replace(condition, order=(*order, test), imports=imports)
        condition = condition.given(RIVALS, tuple(resolve(name, bench.inventory) for name in condition[RIVALS]))
        if unable := sorted(condition.needs.union(action for action, _ in spelt) - bench.abilities):
            raise UsageError(f"This test runner cannot impose: {', '.join(unable)}. Leave that out.")
        condition = replace(condition, edits=tuple(_interruption(bench, test, *each) for each in spelt))
        for run in range(repeat):
            trial = bench.run(with_hash_seed(condition, run))
            if not trial.passed(test):
                break
    click.echo(printable(redact(trial.output), keep="\n\t"))
    if not (trial.passed(test) or trial.failed(test)):
        raise InfrastructureError(f"{test} did not run. The output above says why.")
    verdict = "passed" if trial.passed(test) else "failed"
    click.echo(printable(f"{test} {verdict} {describe(condition)}" + (f" (run {run + 1})" if repeat > 1 else "") + "."))
    raise click.exceptions.Exit(int(verdict == "failed"))
